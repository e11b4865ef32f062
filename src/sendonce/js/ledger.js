/** @import { Policy } from "./rules.js" */
/** @import { Action, AddOptions, Item, ItemView, Listener, Moment, Position, Store, View } from "./types.js" */
import { demand, KeyInUseError } from "./checks.js";
import { newKey } from "./new-items.js";
import * as rules from "./rules.js";

/** @param {number | null} time */
const dateOf = (time) => (time === null ? null : new Date(Math.round(time * 1000)));

/** One owner's queue during one update or read. */
export class Ledger {
  /** @type {Map<string, Item & {isRemoved?: true}>} */
  changes = new Map();
  #heads = new Map();

  /** @param {View} view @param {Moment} moment */
  constructor(view, { owner, now, policy }) {
    this.view = view;
    this.owner = owner;
    this.now = now;
    this.policy = policy;
  }

  /** @param {Position} prefix @param {number} [limit] @param {{after?: number, upTo?: number}} next */
  scan(prefix, limit, { after, upTo } = {}) {
    const low = after === undefined ? prefix : [...prefix, after, []];
    return this.view.scan(low, upTo === undefined ? [...prefix, []] : [...prefix, upTo, []], limit);
  }

  /** @param {string} key @returns {Promise<Item | undefined>} */
  async find(key) {
    demand(typeof key === "string", "Expected an item's key, a string.");
    return (await this.scan(["key", this.owner, key]))[0];
  }

  /** @param {boolean} withSent @param {string} [lane] */
  async list(withSent, lane) {
    const states = ["waiting", "sending", "stuck", ...(withSent ? ["sent"] : [])];
    const found = lane
      ? [this.scan(["lane", this.owner, lane], undefined, withSent ? {} : { after: rules.DONE })]
      : states.map((state) => this.scan(["state", state, this.owner]));
    return (await Promise.all(found)).flat().sort((a, b) => a.id - b.id);
  }

  /** @param {Item} item @param {AddOptions["decide"]} decide */
  async add(item, decide) {
    const same = await this.find(item.key);
    if (same?.digest === item.digest) return this.show(same);
    if (same) throw new KeyInUseError(`The outbox already holds ${item.key}, with other content.`);
    if (decide) {
      const unsent = await this.showAll(await this.list(false));
      const verdict = decide([...unsent]);
      if (verdict === "hold") item = { ...item, held: true };
      else if (verdict != null) {
        demand(unsent.includes(verdict), 'decide must return one of its items, "hold" or null.');
        return verdict;
      }
    }
    if (item.lane && (rules.placeOf(item) === rules.ASIDE || (await this.#head(item)))) {
      item = { ...item, turnAt: null };
    }
    return this.show(await this.put(item));
  }

  /** @param {Action} action @param {string} key */
  async act(action, key) {
    const item = await this.find(key);
    if (!item) return rules.result({ key }, "not_found");
    const [after, result] = action(item, this, newKey());
    if (!result.ok) return result;
    this.changes.set(key, { ...item, isRemoved: true });
    await (after ? this.put(after) : this.view.delete(item.id));
    await this.#passTurn(item);
    return result;
  }

  /** @param {Item} item */
  async put(item) {
    item = { ...item, id: await this.view.put(item) };
    if ((item.owner ?? "") === this.owner) this.changes.set(item.key, item);
    return item;
  }

  /** @param {Item} item */
  async save(item) {
    await this.#passTurn(await this.put(item));
  }

  /** @param {Item} item */
  async #passTurn(item) {
    this.#heads.clear();
    const [first, second] = item.lane ? await this.#line(item, 2) : [];
    if (first?.turnAt === null) await this.put({ ...first, turnAt: this.now });
    else if (second?.id < first?.id && first.state !== "sending") {
      await this.put({ ...first, turnAt: null });
      await this.put({ ...second, turnAt: this.now });
    }
  }

  /** @param {Item} item @param {number} limit */
  #line({ owner, lane }, limit) {
    return this.scan(["lane", owner ?? "", lane ?? ""], limit, {
      after: rules.DONE,
      upTo: rules.BEHIND,
    });
  }

  /** @param {Item} item */
  async #head(item) {
    const { lane } = item;
    if (!this.#heads.has(lane)) this.#heads.set(lane, this.#line(item, 1));
    return (await this.#heads.get(lane))[0];
  }

  /** @param {Item[]} items */
  showAll(items) {
    return Promise.all(items.map((item) => this.show(item)));
  }

  /** @param {Item & {isRemoved?: true}} item @returns {Promise<ItemView>} */
  async show(item) {
    const { id, key, kind, owner, lane, contentType, size, answer, touched, held } = item;
    const { body, delay, stuckReason } = item;
    const status = item.isRemoved ? "removed" : rules.statusOf(item, this);
    const place = rules.placeOf(item);
    const isBack = place === rules.ASIDE && status === "waiting";
    const isBehind = isBack || (item.state !== "sending" && place === rules.BEHIND);
    const isPaused = delay && rules.within(delay.startedAt, this.now, delay.endsAt);
    return {
      ...{ id, key, kind, owner, lane, contentType, size, answer, touched, held, stuckReason },
      headers: { ...item.headers },
      payload: typeof body === "string" ? JSON.parse(body) : null,
      file: typeof body === "string" ? null : body,
      status,
      reason: status === "needs_confirmation" ? rules.questionFor(item, this) : stuckReason,
      attempts: item.tries.counted,
      lastError: item.error,
      waitsBehind: (isBehind && (await this.#head(item))?.key) || null,
      writtenAt: /** @type {Date} */ (dateOf(item.writtenAt)),
      nextTryAt: dateOf(isPaused && status === "waiting" ? delay.endsAt : null),
      askBy: dateOf(item.askBy),
      sentAt: dateOf(item.sentAt),
    };
  }
}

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
