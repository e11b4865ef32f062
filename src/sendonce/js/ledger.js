/** @import { Action, AddOptions, Item, ItemView, PolicyValues, Position, View } from "./types.js" */
import { demand, KeyInUseError } from "./errors.js";
import { newKey } from "./new-item.js";
import * as rules from "./rules.js";

const { DONE, TURN, BEHIND, ASIDE } = rules;

/** @param {number | null} time */
const dateOf = (time) => (time === null ? null : new Date(Math.round(time * 1000)));

/** One owner's queue during one update or read. `save` keeps each lane's turn where it belongs. */
export class Ledger {
  /** By key, each item that changed, and whether it is kept. @type {Map<string, [Item, boolean]>} */
  changes = new Map();

  /** @param {View} view @param {string} owner @param {number} now @param {PolicyValues} policy */
  constructor(view, owner, now, policy) {
    this.view = view;
    this.owner = owner;
    this.now = now;
    this.policy = policy;
  }

  /**
   * Items whose position starts with `prefix`, and goes on above `after` and at most to `upTo`.
   * @param {Position} prefix @param {number} [limit] @param {{after?: number, upTo?: number}} range
   */
  scan(prefix, limit, { after, upTo } = {}) {
    const past = (/** @type {number[]} */ ...next) => [...prefix, ...next, []];
    const low = after === undefined ? prefix : past(after);
    return this.view.scan(low, upTo === undefined ? past() : past(upTo), limit);
  }

  /** @param {string} key @returns {Promise<Item | undefined>} */
  async find(key) {
    demand(typeof key === "string", "Expected an item's key, a string.");
    return (await this.scan(["key", this.owner, key]))[0];
  }

  /** Sent items, unsent ones or (undefined) all. @param {boolean} [sent] @param {string} [lane] */
  async list(sent, lane) {
    const range = sent === undefined ? {} : sent ? { upTo: DONE } : { after: DONE };
    const states = [
      ...(sent ? [] : ["waiting", "sending", "stuck"]),
      ...((sent ?? 1) ? ["sent"] : []),
    ];
    const found = lane
      ? [this.scan(["lane", this.owner, lane], undefined, range)]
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
    if (item.lane && (rules.placeOf(item) === ASIDE || (await this.#line(item, 1)).length)) {
      item = { ...item, turnAt: null };
    }
    return this.show(await this.put(item));
  }

  /** @param {Action} action @param {string} key */
  async act(action, key) {
    const item = await this.find(key);
    if (!item) return rules.result({ key }, "not_found");
    const [after, result] = action(item, this.now, this.policy, newKey());
    if (!result.ok) return result;
    this.changes.set(key, [item, false]);
    await (after ? this.put(after) : this.view.delete(item.id));
    await this.#passTurn(item);
    return result;
  }

  /** Write, and leave the turn alone. @param {Item} item */
  async put(item) {
    item = { ...item, id: await this.view.put(item) };
    this.changes.set(item.key, [item, true]);
    return item;
  }

  /** @param {Item} item */
  async save(item) {
    await this.#passTurn(await this.put(item));
  }

  /** To the oldest in line, unless the one that has it is in flight. @param {Item} changed */
  async #passTurn(changed) {
    const [first, second] = changed.lane ? await this.#line(changed, 2) : [];
    if (first?.turnAt === null) await this.put({ ...first, turnAt: this.now });
    else if (second?.id < first?.id && first.state !== "sending") {
      await this.put({ ...first, turnAt: null });
      await this.put({ ...second, turnAt: this.now });
    }
  }

  /** The front of an item's lane. @param {Item} item @param {number} limit */
  #line({ owner, lane }, limit) {
    return this.scan(["lane", owner ?? "", lane ?? ""], limit, { after: TURN - 1, upTo: BEHIND });
  }

  /** @param {Item[]} items */
  showAll(items) {
    const heads = new Map();
    return Promise.all(items.map((item) => this.show(item, heads)));
  }

  /** @param {Item} item @param {Map<unknown, Promise<Item[]>>} heads @returns {Promise<ItemView>} */
  async show(item, heads = new Map()) {
    const { id, key, kind, owner, lane, contentType, size, answer, touched, held, body } = item;
    const { now, policy } = this;
    const { delay, stuckReason } = item;
    const status = rules.statusOf(item, now, policy);
    const isBehind = item.state !== "sending" && rules.placeOf(item) === BEHIND;
    if (isBehind && !heads.has(lane)) heads.set(lane, this.#line(item, 1));
    const isPaused = status === "waiting" && delay && rules.isRunning(delay, now);
    return {
      ...{ id, key, kind, owner, lane, contentType, size, answer, touched, held, stuckReason },
      headers: { ...item.headers },
      payload: typeof body === "string" ? JSON.parse(body) : null,
      file: typeof body === "string" ? null : body,
      status,
      reason: status === "needs_confirmation" ? rules.questionFor(item, now, policy) : stuckReason,
      attempts: item.tries.counted,
      lastError: item.error,
      waitsBehind: (isBehind && (await heads.get(lane))?.[0]?.key) || null,
      writtenAt: /** @type {Date} */ (dateOf(item.writtenAt)),
      nextTryAt: dateOf(isPaused ? delay.endsAt : null),
      askBy: dateOf(item.askBy),
      sentAt: dateOf(item.sentAt),
    };
  }

  /** How each of this owner's items that changed stands now. @returns {Promise<ItemView[]>} */
  async news() {
    const changes = [...this.changes.values()];
    const shown = await this.showAll(changes.map(([item]) => item));
    return shown.map((item, at) => (changes[at][1] ? item : { ...item, status: "removed" }));
  }
}
