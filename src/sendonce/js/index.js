/** @import { Action, AddOptions, EmergencyOptions, ItemView, Listener, OutboxOptions, Platform, Status, Store } from "./types.js" */
import * as rules from "./rules.js";
import { demand, Policy } from "./rules.js";
import { Sender, sleep } from "./sending.js";
import { Ledger } from "./store.js";

export {
  DiskFullError,
  InvalidInputError,
  KeyInUseError,
  NotFoundError,
  newKey,
  Policy,
  StoreError,
} from "./rules.js";
export { classifyResponse, drainOnSync, Http, requestBackgroundSync } from "./sending.js";
export { IndexedDbStore } from "./store.js";

const NONE = { waiting: 0, sending: 0, sent: 0, stuck: 0, needs_confirmation: 0 };

/** One owner's items in a store. Tells of their changes, here and in other tabs. */
export class Queue {
  /** @type {Set<Listener>} */
  listeners = new Set();
  pokes = new Set();
  offlineAt = -Infinity;

  /** @param {Store} store @param {string} owner @param {Policy} policy @param {() => number} clock */
  constructor(store, owner, policy, clock) {
    this.store = store;
    this.owner = owner;
    this.policy = policy;
    this.clock = clock;
    this.channel = store.name ? new BroadcastChannel(`${store.name}\n${owner}`) : null;
    this.channel?.addEventListener("message", ({ data }) => this.#hear(data));
  }

  moment = () => ({ owner: this.owner, now: this.clock(), policy: this.policy });

  /** @template T @param {(ledger: Ledger) => Promise<T>} fn */
  read(fn) {
    return this.store.read((view) => fn(new Ledger(view, this.moment())));
  }

  /** @template T @param {(ledger: Ledger) => Promise<T>} fn @param {() => void} [butFor] */
  async update(fn, butFor) {
    const { result, news } = await this.store.update(async (view) => {
      const ledger = new Ledger(view, this.moment());
      return { result: await fn(ledger), news: await ledger.showAll([...ledger.changes.values()]) };
    });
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

  /** Read again, as the news may be stale. @param {(string | ItemView)[]} news */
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
    rules.noOthers(rest);
    demand(store?.update, "store must be a store, such as new IndexedDbStore(name).");
    demand(policy instanceof Policy, "policy must be a Policy.");
    this.#transport = typeof send === "function" ? { send } : send;
    demand(!send || this.#transport?.send, "send must be a function, or new Http(url).");
    this.owner = owner == null ? null : rules.checkedName("owner", owner);
    this.policy = policy;
    this.clock = clock;
    this.#queue = new Queue(store, this.owner ?? "", policy, clock);
  }

  /** @param {string} kind @param {unknown} payload @param {AddOptions} options */
  async add(kind, payload, options = {}) {
    const item = rules.withPayload(this.#blank(kind, options), payload);
    return this.#queue.update((ledger) => ledger.add(item, options.decide));
  }

  /** @param {string} kind @param {Blob} file @param {AddOptions & {contentType?: string}} options */
  async addFile(kind, file, { contentType, ...options } = {}) {
    const item = await rules.withFile(this.#blank(kind, options), file, contentType);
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
    rules.noOthers(rest);
    const isAny = !status || status === "unsent";
    demand(isAny || status in NONE, `status must be unsent, ${Object.keys(NONE).join(", ")}.`);
    const items = await this.#queue.read(async (ledger) =>
      ledger.showAll(await ledger.list(!status || status === "sent", lane)),
    );
    return items.filter((item) => isAny || item.status === status);
  }

  counts = () => this.#count(true);
  cancel = async (/** @type {string} */ key) => (await this.#act(rules.cancel, [key]))[0];
  discard = async (/** @type {string} */ key) => (await this.#act(rules.discard, [key]))[0];
  retry = async (/** @type {string} */ key) => (await this.retryMany([key]))[0];
  approve = async (/** @type {string} */ key) => (await this.approveMany([key]))[0];
  retryMany = (/** @type {string[]} */ keys) => this.#act(rules.retry, keys);
  approveMany = (/** @type {string[]} */ keys) => this.#act(rules.approve, keys);

  async flush() {
    const sender = this.#sender();
    const nextCheckIn = await sender.drain(this.clock());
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
    this.#queue.offlineAt = -Infinity;
    await this.#queue.update(async (ledger) => {
      for (const item of await ledger.scan(["delayed", ledger.owner])) {
        await ledger.put(rules.cutShort(item, ledger));
      }
    });
    this.#queue.tell([]);
  }

  /** @param {string} key */
  async wait(key, timeout = Infinity) {
    const deadline = performance.now() + rules.seconds("timeout", timeout, { zero: true }) * 1000;
    for (; ; await sleep(0.03)) {
      const item = await this.get(key);
      if (!item) throw new rules.NotFoundError(`The outbox holds no item ${key}.`);
      if (performance.now() >= deadline || !["waiting", "sending"].includes(item.status))
        return item;
    }
  }

  /** @param {Listener} listener */
  subscribe(listener) {
    this.#queue.listeners.add(listener);
    return () => this.#queue.listeners.delete(listener);
  }

  /** @param {string} kind @param {AddOptions} options */
  #blank(kind, options) {
    const item = rules.blankItem(kind, options, this.#queue.moment());
    this.#transport?.check?.(kind);
    return item;
  }

  /** @param {boolean} withSent */
  #count(withSent) {
    return this.#queue.read(async (ledger) => {
      const counts = { ...NONE };
      for (const item of await ledger.list(withSent)) {
        counts[rules.statusOf(item, ledger)]++;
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

/** This contacts no emergency service: tell people to call their local number first. */
export class EmergencyOutbox {
  #options;

  /** @param {Store} store @param {EmergencyOptions} options */
  constructor(
    store,
    {
      autoSend = "first",
      dedupeWithin = 600,
      confirmAfter = rules.DAY,
      maxLength = 1000,
      ...rest
    } = {},
  ) {
    demand(["first", "all", "none"].includes(autoSend), "autoSend must be first, all or none.");
    rules.seconds("dedupeWithin", dedupeWithin, { zero: true });
    rules.count("maxLength", maxLength);
    this.#options = { autoSend, dedupeWithin, maxLength };
    const policy = Policy.unattended({
      retryDelays: [1, 2, 4, 8, 15],
      attemptTimeout: 30,
      confirmAfter,
      strictOrder: false,
    });
    this.outbox = new Outbox(store, { ...rest, policy });
  }

  /** @param {string} text */
  async write(text, { kind = "POST /emergency" } = {}) {
    const { autoSend, dedupeWithin, maxLength } = this.#options;
    text = typeof text === "string" ? text.trim() : "";
    demand(
      text && [...text].length <= maxLength,
      `A message must be 1 to ${maxLength} characters.`,
    );
    let repeated;
    const decide = (/** @type {ItemView[]} */ unsent) => {
      const now = this.outbox.clock();
      const pending = unsent.filter((item) => !item.stuckReason);
      repeated = pending.find(
        (item) =>
          Math.abs(now - +item.writtenAt / 1000) <= dedupeWithin &&
          item.kind === kind &&
          comparable(`${item.payload?.text}`) === comparable(text),
      );
      // A message that was ignored for days must not silence a new one.
      const hasGrownOld = (/** @type {ItemView} */ { status, reason, askBy }) =>
        status === "needs_confirmation" && (reason !== "held" || (askBy && now >= +askBy / 1000));
      const goes = autoSend === "first" ? pending.every(hasGrownOld) : autoSend === "all";
      return repeated ?? (goes ? null : "hold");
    };
    const askAfter = this.outbox.policy.confirmAfter;
    const item = await this.outbox.add(kind, { text }, { lane: "emergency", askAfter, decide });
    return { item, duplicate: !!repeated, held: item.status === "needs_confirmation" };
  }

  /** @param {string} key */
  send(key) {
    return this.outbox.approve(key);
  }

  async sendAll() {
    const asking = await this.outbox.items({ status: "needs_confirmation" });
    return this.outbox.approveMany(asking.map((item) => item.key));
  }

  /**
   * @param {string} key @param {string | string[]} to @param {Platform} [platform]
   * @param {{keepCopy?: (item: ItemView) => unknown}} options
   */
  async handOff(key, to, platform, { keepCopy } = {}) {
    const item = await this.outbox.get(key);
    if (!item) throw new rules.NotFoundError(`The outbox holds no item ${key}.`);
    demand(item.payload, "The message has already been delivered.");
    const link = smsLink(to, item.payload.text, platform);
    await keepCopy?.(item);
    return { link, mayArriveTwice: !(await this.outbox.cancel(key)).ok };
  }
}

/** Case folding leaves ı alone. @param {string} text */
const comparable = (text) =>
  text
    .normalize("NFD")
    .toLowerCase()
    .replace(/[^ı]+/g, (part) => part.toUpperCase())
    .replace(/\s+/g, " ");

/** @param {string | string[]} to @param {string} body @param {Platform} platform */
export function smsLink(to, body, platform = "other") {
  demand(["ios", "android", "other"].includes(platform), "platform must be ios, android or other.");
  demand(typeof body === "string" && !/\p{Cs}/u.test(body), "The body of an SMS must be text.");
  const given = [to].flat().map((each) => {
    const number = (each?.trim?.() ?? "")
      .replace(/^(\W*(\+|00)\d{1,3}\W*)\(0\)/, "$1")
      .replace(/[ \xa0.()[\]\-\u2009\u200e-\u2015\u202a-\u202f]/g, "");
    demand(
      /^(\+|00|011)?\d{1,15}$/.test(number),
      `"${each}" is not a phone number, such as +1 555 0100.`,
    );
    return number;
  });
  demand(given.length, "An SMS needs a phone number.");
  const numbers = [...new Set(given)].join();
  const text = encodeURIComponent(body).replace(
    /[!'()*]/g,
    (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`,
  );
  return platform === "ios" && numbers.includes(",")
    ? `sms://open?addresses=${numbers.replaceAll("+", "%2B")}&body=${text}`
    : `sms:${numbers}?body=${text}`;
}
