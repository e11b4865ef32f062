/** @import { Action, AddOptions, Listener, OutboxOptions, Status, Store } from "./types.js" */
import { checkedName, demand, noOthers, seconds } from "./checks.js";
import { NotFoundError } from "./errors.js";
import { blankItem, withFile, withPayload } from "./new-items.js";
import { checkPlatform, sleep } from "./platform.js";
import { Queue } from "./queue.js";
import { approve, cancel, discard, retry } from "./rules/actions.js";
import { Policy } from "./rules/policy.js";
import { statusOf } from "./rules/status.js";
import { cutShort } from "./rules/transitions.js";
import { Sender } from "./sender/sender.js";

const NONE = { waiting: 0, sending: 0, sent: 0, stuck: 0, needs_confirmation: 0 };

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
    checkPlatform();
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
    return this.#queue.update((work) => work.add(item, options.decide));
  }

  /** @param {string} kind @param {Blob} file @param {AddOptions & {contentType?: string}} options */
  async addFile(kind, file, { contentType, ...options } = {}) {
    const item = await withFile(this.#blank(kind, options), file, contentType);
    return this.#queue.update((work) => work.add(item, options.decide));
  }

  /** @param {string} key */
  get(key) {
    return this.#queue.read(async (work) => {
      const item = await work.find(key);
      return item ? work.show(item) : null;
    });
  }

  /** @param {{status?: Status | "unsent", lane?: string}} filter */
  async items({ status, lane, ...rest } = {}) {
    noOthers(rest);
    const isAny = !status || status === "unsent";
    demand(isAny || status in NONE, `status must be unsent, ${Object.keys(NONE).join(", ")}.`);
    const items = await this.#queue.read(async (work) =>
      work.showAll(await work.list(!status || status === "sent", lane)),
    );
    return items.filter((item) => isAny || item.status === status);
  }

  counts = () => this.#count(true);
  cancel = async (/** @type {string} */ key) => (await this.#act(cancel, [key]))[0];
  discard = async (/** @type {string} */ key) => (await this.#act(discard, [key]))[0];
  retry = async (/** @type {string} */ key) => (await this.retryMany([key]))[0];
  approve = async (/** @type {string} */ key) => (await this.approveMany([key]))[0];
  retryMany = (/** @type {string[]} */ keys) => this.#act(retry, keys);
  approveMany = (/** @type {string[]} */ keys) => this.#act(approve, keys);

  async flush() {
    const sender = this.#sender();
    const nextCheckIn = await sender.drain(this.clock());
    return { ...(await this.#count(false)), sent: sender.sent, nextCheckIn };
  }

  start() {
    if (this.#stop) return;
    const sender = this.#sender();
    const wake = () => this.wake().catch(sender.wakeup);
    const listen = (/** @type {"addEventListener" | "removeEventListener"} */ how) => {
      globalThis[how]?.("online", wake);
      globalThis[how]?.("visibilitychange", sender.wakeup);
    };
    listen("addEventListener");
    this.#queue.wakeups.add(sender.wakeup);
    const running = sender.run();
    this.#stop = () => {
      listen("removeEventListener");
      this.#queue.wakeups.delete(sender.wakeup);
      sender.isStopped = true;
      sender.wakeup();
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
    await this.#queue.update(async (work) => {
      for (const item of await work.scan(["delayed", work.owner])) {
        await work.put(cutShort(item, work));
      }
    });
    this.#queue.notify([]);
  }

  /** @param {string} key */
  async wait(key, timeout = Infinity) {
    const deadline = performance.now() + seconds("timeout", timeout, { zero: true }) * 1000;
    for (; ; await sleep(0.03)) {
      const item = await this.get(key);
      if (!item) throw new NotFoundError(`The outbox holds no item ${key}.`);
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
    const item = blankItem(kind, options, this.#queue.moment());
    this.#transport?.check?.(kind);
    return item;
  }

  /** @param {boolean} withSent */
  #count(withSent) {
    return this.#queue.read(async (work) => {
      const counts = { ...NONE };
      for (const item of await work.list(withSent)) {
        counts[statusOf(item, work)]++;
      }
      return counts;
    });
  }

  /** @param {Action} action @param {string[]} keys */
  #act(action, keys) {
    return this.#queue.update(async (work) => {
      const results = [];
      for (const key of keys) results.push(await work.act(action, key));
      return results;
    });
  }

  #sender() {
    demand(this.#transport, "This outbox only queues. To send, give it send: new Http(url).");
    return new Sender(this.#queue, this.#transport);
  }
}
