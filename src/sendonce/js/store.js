/** @import { Action, AddOptions, Item, ItemView, Moment, Plan, Position, Store, View } from "./types.js" */
import * as rules from "./rules.js";

/** Where an item is indexed. With these, no change reads the backlog. @param {Item} item */
export function positionsOf(item) {
  const { state, delay, askedAt } = item;
  const owner = item.owner ?? "";
  const isFree = state === "waiting" && !delay && !rules.awaitsPerson(item);
  const deadline = Math.min(item.askBy ?? Infinity, item.keyExpiresAt ?? Infinity);
  const asksForAge = askedAt !== null && askedAt < deadline && !item.held;
  const all = [
    ["key", owner, item.key],
    ["state", state, owner],
    ["lane", owner, item.lane, rules.placeOf(item)],
    ["ready", owner, isFree ? item.turnAt : null],
    ["delayed", owner, delay?.endsAt],
    ["stamped", owner, delay?.startedAt ?? askedAt],
    ["asked", owner, asksForAge && item.approvedAt === null ? item.writtenAt : null],
    ["sent", item.sentAt],
  ];
  return /** @type {Position[]} */ (all.filter((each) => each.every((part) => part != null)));
}

/** @param {any} cause */
export function storeError(cause) {
  if (cause?.name === "QuotaExceededError") {
    return new rules.DiskFullError("This device's storage is full.", { cause });
  }
  return new rules.StoreError(`This device's storage cannot be used: ${cause?.message}`, { cause });
}

/** @param {() => IDBRequest} make @returns {Promise<any>} */
const request = (make) =>
  new Promise((resolve, reject) => {
    const made = make();
    made.onsuccess = () => resolve(made.result);
    made.onerror = () => reject(made.transaction?.error ?? made.error);
  }).catch((error) => Promise.reject(storeError(error)));

/**
 * A file is stored apart, as each write of its item would copy it.
 * @param {IDBTransaction} transaction @returns {View}
 */
function viewOf(transaction) {
  const items = transaction.objectStore("items");
  const files = transaction.objectStore("files");
  /** @param {any} item */
  const withFile = async (item) =>
    item?.body === true ? { ...item, body: await request(() => files.get(item.id)) } : item;
  return {
    get: (id) => request(() => items.get(id)).then(withFile),
    async scan(low, high, limit) {
      const found = request(() =>
        items.index("positions").getAll(IDBKeyRange.bound(low, high), limit),
      );
      return Promise.all((await found).map(withFile));
    },
    async put(item) {
      const { id, body, ...rest } = item;
      const isFile = body instanceof Blob;
      const more = { ...(id && { id }), body: isFile || body, positions: positionsOf(item) };
      const given = await request(() => items.put({ ...rest, ...more }));
      if (isFile && !id) await request(() => files.put(body, given));
      if (!body) files.delete(id);
      return given;
    },
    delete: (id) => request(() => files.delete(id) && items.delete(id)),
  };
}

export class IndexedDbStore {
  /** @type {Promise<IDBDatabase> | undefined} */
  #database;

  /** @param {string} name */
  constructor(name) {
    rules.demand(name && typeof name === "string", "A store needs a name.");
    this.name = `sendonce:${name}`;
  }

  /** @type {Store["update"]} */
  update = (fn) => this.#run("readwrite", fn);

  /** @type {Store["read"]} */
  read = (fn) => this.#run("readonly", fn);

  async close() {
    const opening = this.#database;
    this.#database = undefined;
    (await opening?.catch(() => {}))?.close();
  }

  /** @template T @param {IDBTransactionMode} mode @param {(view: View) => Promise<T>} fn */
  async #run(mode, fn) {
    // A browser may drop the connection at any time.
    const transaction = await this.#begin(mode).catch(() => this.#begin(mode));
    const ended = new Promise((resolve) => {
      transaction.oncomplete = transaction.onabort = ({ type }) => resolve(type);
    });
    let result;
    try {
      result = await fn(viewOf(transaction));
    } catch (error) {
      try {
        transaction.abort();
      } catch {} // It has aborted by itself.
      throw error;
    }
    if ((await ended) === "abort") throw storeError(transaction.error);
    return result;
  }

  /** @param {IDBTransactionMode} mode */
  async #begin(mode) {
    this.#database ??= this.#open();
    const opening = this.#database;
    try {
      return (await opening).transaction(["items", "files"], mode, { durability: "strict" });
    } catch (error) {
      if (this.#database === opening) this.#database = undefined;
      throw error instanceof rules.StoreError ? error : storeError(error);
    }
  }

  async #open() {
    /** @type {IDBDatabase} */
    const database = await request(() => {
      const opening = indexedDB.open(this.name, 1);
      opening.onupgradeneeded = () => {
        opening.result.createObjectStore("files");
        opening.result
          .createObjectStore("items", { keyPath: "id", autoIncrement: true })
          .createIndex("positions", "positions", { multiEntry: true });
      };
      return opening;
    });
    database.onversionchange = () => database.close();
    /** @type {any} */ (navigator).storage?.persist?.().catch(() => {});
    return database;
  }
}

// One update tends this many items.
const STEP = 256;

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
    rules.demand(typeof key === "string", "Expected an item's key, a string.");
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
    if (same)
      throw new rules.KeyInUseError(`The outbox already holds ${item.key}, with other content.`);
    if (decide) {
      const unsent = await this.showAll(await this.list(false));
      const verdict = decide([...unsent]);
      if (verdict === "hold") item = { ...item, held: true };
      else if (verdict != null) {
        rules.demand(
          unsent.includes(verdict),
          'decide must return one of its items, "hold" or null.',
        );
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
    const [after, result] = action(item, this, rules.newKey());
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
    const isBehind = item.state !== "sending" && rules.placeOf(item) === rules.BEHIND;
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

/** Settle what has ended, and claim what can follow. @param {Ledger} ledger @param {Plan} plan */
export async function runRound(ledger, plan) {
  let sent = 0;
  for (const [{ id, key, claim }, outcome] of plan.landings) {
    const item = await ledger.view.get(id);
    if (item?.key !== key) continue;
    const after = rules.settle(item, ledger, claim?.token, outcome, plan.chance());
    if (after === item) continue;
    await ledger.save(after);
    if (after.state === "sent") sent++;
  }
  const others = plan.tend ? await tendClaims(ledger, plan) : [];
  let hasMore = plan.tend && (await endPauses(ledger, plan));
  const claimed = [];
  const room = plan.mayClaim ? ledger.policy.concurrency - plan.inFlight.size : 0;
  for (const item of room > 0 ? await ledger.scan(["ready", ledger.owner], room) : []) {
    const dated = rules.withKeyPeriod(item, ledger, plan.keyLifetime);
    if (rules.questionFor(dated, ledger)) {
      await ledger.save({ ...dated, askedAt: ledger.now });
      hasMore = true;
    } else {
      const after = rules.claim(item, ledger, plan.keyLifetime, plan.sender, rules.newKey());
      claimed.push(await ledger.put(after));
    }
  }
  return { claimed, sent, others, hasMore };
}

/** @param {Ledger} ledger @param {Plan} plan */
async function tendClaims(ledger, plan) {
  const { now, policy } = ledger;
  const others = [];
  for (const item of await ledger.scan(["state", "sending"])) {
    const { claim } = item;
    if (!claim) continue;
    const isOurs = plan.inFlight.has(claim.token);
    const isGone = claim.sender === plan.sender || plan.gone.get(claim.sender);
    // A hidden tab's timers run late, so its lock speaks for it.
    const endsAt = claim.startedAt + rules.timeoutFor(item, ledger);
    if (isOurs || (plan.hasLocks && !isGone && rules.within(claim.startedAt, now, endsAt))) {
      if (
        Math.abs(now - claim.renewedAt) > policy.claimTimeout / 3 ||
        !rules.isLive(item, ledger)
      ) {
        const times = { renewedAt: now, lapsesAt: now + policy.claimTimeout };
        await ledger.put({ ...item, claim: { ...claim, ...times } });
      }
    } else if (isGone || !rules.isLive(item, ledger)) {
      await ledger.save(rules.release(item));
      continue;
    }
    if (!isOurs) others.push(claim.sender);
  }
  return others;
}

/** @param {Ledger} ledger @param {Plan} plan */
async function endPauses(ledger, plan) {
  const { now, policy, owner } = ledger;
  const upTo = policy.confirmAfter === Infinity ? Infinity : now + rules.MAX_AHEAD;
  const [due, stampedAhead, asked, expired] = await Promise.all([
    ledger.scan(["delayed", owner], STEP, { upTo: Math.min(plan.dueBy, now) }),
    ledger.scan(["stamped", owner], STEP, { after: now + rules.CLOCK_SLACK }),
    ledger.scan(["asked", owner], undefined, { after: now - policy.confirmAfter, upTo }),
    ledger.scan(["sent"], STEP, { upTo: now - policy.keepSent }),
  ]);
  const answered = asked.filter((item) => !rules.questionFor(item, ledger));
  const ids = new Set([...due, ...stampedAhead, ...answered].map((item) => item.id));
  for (const id of ids) {
    const item = /** @type {Item} */ (await ledger.view.get(id));
    const freed = item.delay ? { delay: null } : { ...rules.rejoined(item), askedAt: null };
    await ledger.save({ ...item, ...freed });
  }
  await Promise.all(expired.map((item) => ledger.view.delete(item.id)));
  return Math.max(ids.size, expired.length) >= STEP;
}

/** @param {Ledger} ledger @param {string} sender */
export async function nextCheckIn(ledger, sender) {
  const [delayed] = await ledger.scan(["delayed", ledger.owner], 1);
  let next = delayed?.delay?.endsAt ?? Infinity;
  for (const { claim } of await ledger.scan(["state", "sending", ledger.owner])) {
    if (claim && claim.sender !== sender) next = Math.min(next, claim.lapsesAt);
  }
  return next === Infinity ? null : Math.max(0, next - ledger.now);
}
