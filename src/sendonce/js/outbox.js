/** @import { Action, AddOptions, ItemView, Listener, Outage, OutboxOptions, Status, Store } from "./types.js" */
import { demand, NotFoundError, noOthers } from "./errors.js";
import { Ledger } from "./ledger.js";
import { blankItem, checkedName, withFile, withPayload } from "./new-item.js";
import { Policy, seconds } from "./policy.js";
import { cutPausesShort } from "./round.js";
import * as rules from "./rules.js";
import { after, Sender } from "./sender.js";

const NONE = { waiting: 0, sending: 0, sent: 0, stuck: 0, needs_confirmation: 0 };

/** One owner's part of a store, which tells of its changes here and in other tabs. */
export class Queue {
  /** @type {Set<Listener>} */
  listeners = new Set();
  /** Senders, who need no detail. @type {Set<() => void>} */
  pokes = new Set();
  /** @type {Outage | null} */
  outage = null;

  /** @param {Store} store @param {string} owner @param {Policy} policy @param {() => number} clock */
  constructor(store, owner, policy, clock) {
    this.store = store;
    this.owner = owner;
    this.policy = policy;
    this.clock = clock;
    this.channel = store.name ? new BroadcastChannel(`${store.name}\n${owner}`) : null;
    this.channel?.addEventListener("message", ({ data }) => this.#hear(data));
  }

  /** @template T @param {(ledger: Ledger) => Promise<T>} fn @param {"read" | "update"} mode */
  read(fn, mode = "read") {
    return this.store[mode]((view) => fn(new Ledger(view, this.owner, this.clock(), this.policy)));
  }

  /** @template T @param {(ledger: Ledger) => Promise<T>} fn @param {() => void} [butFor] */
  async update(fn, butFor) {
    const { result, news } = await this.read(
      async (ledger) => ({ result: await fn(ledger), news: await ledger.news() }),
      "update",
    );
    if (news.length) {
      this.channel?.postMessage(news.map((item) => (item.status === "removed" ? item : item.key)));
      this.tell(news, butFor);
    }
    return result;
  }

  /** @param {ItemView[]} news @param {() => void} [butFor] */
  tell(news, butFor) {
    for (const poke of this.pokes) if (poke !== butFor) poke();
    for (const item of news) {
      for (const listener of [...this.listeners]) {
        (async () => listener(item))().catch(console.error);
      }
    }
  }

  /** Read again, as a message may be older than our own change. @param {(string | ItemView)[]} news */
  async #hear(news) {
    const read = this.read(async (ledger) => {
      const shown = [];
      for (const each of this.listeners.size ? news : []) {
        const item = await ledger.find(typeof each === "string" ? each : each.key);
        if (item) shown.push(await ledger.show(item));
        else if (typeof each !== "string") shown.push(each);
      }
      return shown;
    });
    this.tell(await read.catch(() => []));
  }
}

/** Keeps one owner's items until the server has them. docs/browser.md describes each call. */
export class Outbox {
  #queue;
  #transport;
  /** @type {(() => Promise<void>) | undefined} */
  #stop;

  /** @param {Store} store @param {OutboxOptions} options */
  constructor(store, options = {}) {
    const {
      send,
      policy = new Policy(),
      owner,
      clock = () => Date.now() / 1000,
      ...rest
    } = options;
    noOthers(rest);
    demand(store?.update, "store must be a store, such as new IndexedDbStore(name).");
    demand(policy instanceof Policy, "policy must be a Policy.");
    this.#transport = typeof send === "function" ? { send } : send;
    demand(!send || this.#transport?.send, "send must be a function, or new Http(url).");
    this.owner = owner == null ? null : checkedName("owner", owner);
    this.policy = policy;
    this.clock = clock;
    this.#queue = new Queue(store, this.owner ?? "", policy, clock);
  }

  /** @param {string} kind @param {unknown} payload @param {AddOptions} options */
  async add(kind, payload, options = {}) {
    const item = withPayload(this.#blank(kind, options), payload);
    return this.#queue.update((ledger) => ledger.add(item, options.decide));
  }

  /** @param {string} kind @param {Blob} file @param {AddOptions & {contentType?: string}} options */
  async addFile(kind, file, { contentType, ...options } = {}) {
    const item = await withFile(this.#blank(kind, options), file, contentType);
    return this.#queue.update((ledger) => ledger.add(item, options.decide));
  }

  /** @param {string} key */
  get(key) {
    return this.#queue.read(async (ledger) => {
      const item = await ledger.find(key);
      return item ? ledger.show(item) : null;
    });
  }

  /** @param {{status?: Status | "unsent", lane?: string}} filter */
  async items({ status, lane, ...rest } = {}) {
    noOthers(rest);
    const isAny = !status || status === "unsent";
    demand(isAny || status in NONE, `status must be unsent, ${Object.keys(NONE).join(", ")}.`);
    const items = await this.#queue.read(async (ledger) =>
      ledger.showAll(await ledger.list(status && status === "sent", lane)),
    );
    return items.filter((item) => isAny || item.status === status);
  }

  counts = () => this.#count();
  cancel = async (/** @type {string} */ key) => (await this.#act(rules.cancel, [key]))[0];
  discard = async (/** @type {string} */ key) => (await this.#act(rules.discard, [key]))[0];
  retry = async (/** @type {string} */ key) => (await this.retryMany([key]))[0];
  approve = async (/** @type {string} */ key) => (await this.approveMany([key]))[0];
  retryMany = (/** @type {string[]} */ keys) => this.#act(rules.retry, keys);
  approveMany = (/** @type {string[]} */ keys) => this.#act(rules.approve, keys);

  /** @returns {Promise<import("./types.js").FlushReport>} */
  async flush() {
    const sender = this.#sender();
    const nextCheckIn = await sender.drain(true);
    return { ...(await this.#count(false)), sent: sender.sent, nextCheckIn };
  }

  start() {
    if (this.#stop) return;
    const sender = this.#sender();
    const wake = () => this.wake().catch(sender.poke);
    const listen = (/** @type {"addEventListener" | "removeEventListener"} */ how) => {
      globalThis[how]?.("online", wake);
      globalThis[how]?.("visibilitychange", sender.poke);
    };
    listen("addEventListener");
    this.#queue.pokes.add(sender.poke);
    const running = sender.run();
    this.#stop = () => {
      listen("removeEventListener");
      this.#queue.pokes.delete(sender.poke);
      sender.isStopped = true;
      sender.poke();
      return running;
    };
  }

  /** Resolves once the attempts in flight have ended. */
  async stop() {
    const stopped = this.#stop?.();
    this.#stop = undefined;
    await stopped;
  }

  async close() {
    await this.stop();
    this.#queue.channel?.close();
    this.#queue.channel = null;
    await this.#queue.store.close?.();
  }

  async wake() {
    this.#queue.outage = null;
    await this.#queue.update(cutPausesShort);
    this.#queue.tell([]);
  }

  /** @param {string} key */
  async wait(key, timeout = Infinity) {
    let isOver = false;
    let changed = () => {};
    const timer = after(seconds("timeout", timeout, { zero: true }), () => {
      isOver = true;
      changed();
    });
    const unsubscribe = this.subscribe((item) => item.key === key && changed());
    try {
      for (;;) {
        const change = new Promise((resolve) => {
          changed = () => resolve(null);
        });
        const item = await this.get(key);
        if (!item) throw new NotFoundError(`The outbox holds no item ${key}.`);
        if (isOver || !["waiting", "sending"].includes(item.status)) return item;
        await change;
      }
    } finally {
      clearTimeout(timer);
      unsubscribe();
    }
  }

  /** @param {Listener} listener */
  subscribe(listener) {
    this.#queue.listeners.add(listener);
    return () => this.#queue.listeners.delete(listener);
  }

  /** @param {string} kind @param {AddOptions} options */
  #blank(kind, options) {
    const item = blankItem(kind, options, this.owner, this.clock(), this.policy);
    this.#transport?.check?.(kind);
    return item;
  }

  /** @param {boolean} [sent] */
  #count(sent) {
    return this.#queue.read(async (ledger) => {
      const counts = { ...NONE };
      for (const item of await ledger.list(sent)) {
        counts[rules.statusOf(item, ledger.now, this.policy)]++;
      }
      return counts;
    });
  }

  /** @param {Action} action @param {string[]} keys */
  #act(action, keys) {
    return this.#queue.update(async (ledger) => {
      const results = [];
      for (const key of keys) results.push(await ledger.act(action, key));
      return results;
    });
  }

  #sender() {
    demand(this.#transport, "This outbox only queues. To send, give it send: new Http(url).");
    return new Sender(this.#queue, this.#transport);
  }
}
