// An account's queues, opened in the same way by the page and by the service worker.
import { EmergencyOutbox } from "/sendonce/emergency.js";
import { IndexedDbStore, Outbox, Policy } from "/sendonce/index.js";
import { transport as send } from "./transport.js";

/** Names the database and the Background Sync tag. @param {"messages" | "emergency" | "receipts"} queue @param {string} owner */
export const queueName = (queue, owner) => `${queue} ${owner}`;

/** Whether the browser has promised not to delete the queues by itself. @param {string} owner */
export const isKept = (owner) => new IndexedDbStore(queueName("messages", owner)).persist();

/** @param {string} owner */
export const openMessages = (owner) =>
  new Outbox(new IndexedDbStore(queueName("messages", owner)), {
    send,
    owner,
    // Hung uploads must leave one of the six HTTP/1.1 connections for an emergency.
    // The transport ends an attempt that stops moving, so a slow upload may take its time.
    policy: Policy.interactive({ concurrency: 2, attemptTimeout: 6 * 3600 }),
  });

/** @param {string} owner */
export const openReceipts = (owner) =>
  new Outbox(new IndexedDbStore(queueName("receipts", owner)), {
    send,
    owner,
    policy: Policy.unattended({ concurrency: 1, keepSent: 60 }),
  });

/** @param {string} owner */
export const openEmergency = (owner) =>
  new EmergencyOutbox(new IndexedDbStore(queueName("emergency", owner)), { send, owner });

/** @param {string} name */
export function openByName(name) {
  const [queue, owner] = name.split(" ");
  return queue === "emergency" ? openEmergency(owner).outbox : openMessages(owner);
}

/** An outbox keeps the answers to what it sent, and those hold the words. @param {"messages" | "emergency"} queue @param {Outbox} outbox */
export function forgetSent(queue, { owner, policy }) {
  return new Outbox(new IndexedDbStore(queueName(queue, `${owner}`)), {
    send: () => "offline",
    owner,
    policy: new Policy({ ...policy, keepSent: 0 }),
  }).flush();
}
