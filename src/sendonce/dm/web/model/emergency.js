/** @import { HandOff, Item, Session } from "../types.js" */
import { holdsBack } from "/sendonce/emergency.js";
import { requestBackgroundSync } from "/sendonce/index.js";
import { openEmergency, queueName } from "./queues.js";
import { namesAfter, recall, remember } from "./storage.js";
import { addressOf, Unsent } from "./unsent.js";

// An iPad says that it is a Mac.
export const PLATFORM = /iPhone|iPad|Macintosh/.test(navigator.userAgent) ? "ios" : "other";

/** @param {Item} item @returns {HandOff["fate"]} */
function fateOf({ status, touched, withdrawing }) {
  if (status === "sent") return "arrived";
  if (status === "dropped" || (status === "removed" && !touched)) return "stopped";
  if (status === "removed" || (withdrawing && status === "stuck")) return "unknown";
  return withdrawing ? "asking" : undefined;
}

/** Urgent messages, on a store and a sender of their own. */
export class Emergency extends Unsent {
  /** @type {"background" | "foreground"} */
  route = "foreground";
  #session;
  #queue;
  #prefix;

  /** @param {Session} session */
  constructor(session) {
    const queue = openEmergency(session.me.id);
    super(session, queue.outbox);
    this.#session = session;
    this.#queue = queue;
    this.#prefix = `sms ${session.me.id} `;
    this.outbox.subscribe((item) => this.#noteFate(item));
  }

  async start() {
    await super.start();
    // The service worker may have ended a withdrawal while no page was open.
    for (const { key } of this.handOffs) await this.#lookUpFate(key);
  }

  /** @param {string} address */
  entries(address) {
    return this.items.filter((item) => addressOf(item) === address).map((i) => this.entryFor(i));
  }

  /** Whether other words, written now, would be held. */
  get wouldHold() {
    return this.items.some((item) => holdsBack(item, Date.now() / 1000));
  }

  /** @returns {HandOff[]} */
  get handOffs() {
    return namesAfter(this.#prefix).map((key) => recall(this.#prefix + key));
  }

  /** This account's, newest first. @param {number} time */
  arrivedSince(time) {
    const { conversations, me } = this.#session;
    return [...conversations.values()]
      .flatMap((conversation) =>
        conversation.messages
          .filter(
            (each) => each.emergency && each.sender === me.id && Date.parse(each.created_at) > time,
          )
          .map((message) => ({ ...message, state: conversation.stateOf(message) })),
      )
      .sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
  }

  async findRoute() {
    this.route = await requestBackgroundSync(queueName("emergency", this.#session.me.id));
    this.#session.changed();
  }

  /** @param {string} address @param {string} text */
  async write(address, text) {
    const kind = `POST /conversations/${address}/emergency`;
    const written = await this.#queue.write(text, { kind });
    this.findRoute();
    return written;
  }

  /** One held or failed message, or else all that are held. @param {string} [key] */
  async release(key) {
    const isStuck = this.items.some((item) => item.key === key && item.status === "stuck");
    if (!key) await this.#queue.sendAll();
    else await (isStuck ? this.outbox.retry(key) : this.#queue.send(key));
    this.findRoute();
  }

  /** The copy is stored before the item is withdrawn. @param {string} key @param {string[]} numbers */
  async handOff(key, numbers) {
    const handed = await this.#queue.handOff(key, numbers, PLATFORM, {
      keepCopy: (item) => {
        this.#session.changed();
        const { payload, writtenAt } = item;
        const copy = { key, address: addressOf(item), text: payload.text, writtenAt };
        if (remember(this.#prefix + key, copy)) return;
        throw new Error("This browser cannot store a copy, so the message stays queued. Use Copy.");
      },
    });
    // It may have arrived just before the copy was stored.
    await this.#lookUpFate(key).catch(() => {});
    return handed;
  }

  /** @param {HandOff} copy */
  async queueAgain({ key, address, text }) {
    // The original is still queued if the page died before it was withdrawn.
    if (!this.items.some((item) => item.key === key)) await this.write(address, text);
    this.forget(key);
  }

  /** @param {string} key */
  forget(key) {
    remember(this.#prefix + key, null);
    this.#session.changed();
  }

  /** @param {string} key */
  async #lookUpFate(key) {
    const item = await this.outbox.get(key);
    if (item) this.#noteFate(item);
  }

  /** Kept with the copy, which outlasts the item. @param {Item} item */
  #noteFate(item) {
    const [fate, copy] = [fateOf(item), recall(this.#prefix + item.key)];
    if (fate && copy) remember(this.#prefix + item.key, { ...copy, fate });
    // Asking again would tell no more. If that fails, the item only stays unseen.
    if (item.withdrawing && item.status === "stuck") this.outbox.discard(item.key).catch(() => {});
    this.#session.changed();
  }
}
