// An account's two queues, opened in the same way by the page and by the service worker.
import { EmergencyOutbox } from "/sendonce/emergency.js";
import { Http, IndexedDbStore, Outbox, Policy } from "/sendonce/index.js";
import { API } from "./api.js";

/** Names the database and the Background Sync tag. @param {"messages" | "emergency"} queue @param {string} owner */
export const queueName = (queue, owner) => `${queue} ${owner}`;

/** Every route of DM keeps keys, so an answer from something in between is safe to try again. */
class ToService extends Http {
  /** @type {Http["send"]} */
  async send(attempt) {
    const outcome = await super.send(attempt);
    const error = "Something other than DM answered, such as a sign-in page.";
    return outcome.name === "unclear" ? { name: "retry", error } : outcome;
  }
}

const send = new ToService(API, { sendonceServer: true });

/** Whether the browser has promised not to delete the queues by itself. @param {string} owner */
export const isKept = (owner) => new IndexedDbStore(queueName("messages", owner)).persist();

/** @param {string} owner */
export const openMessages = (owner) =>
  new Outbox(new IndexedDbStore(queueName("messages", owner)), {
    send,
    owner,
    // Hung uploads must leave one of the six HTTP/1.1 connections for an emergency.
    policy: Policy.interactive({ concurrency: 2 }),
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
