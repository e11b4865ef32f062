// Apart from index.js, so that a page which has IndexedDB never loads it.
/** @import { Item, KeyValueStorage, Position, View } from "./types.js" */
import { demand } from "./checks.js";
import { storeError } from "./errors.js";
import { FORMAT, upgraded } from "./rules/item.js";
import { positionsOf } from "./stores/positions.js";

/** IndexedDB's order. @param {Position} a @param {Position} b */
function isBefore(a, b) {
  const at = a.findIndex((part, n) => part !== b[n]);
  if (at < 0 || at === b.length) return a.length < b.length;
  return Array.isArray(b[at]) || (!Array.isArray(a[at]) && a[at] < b[at]);
}

/**
 * Each item has a numbered slot, as such storage cannot list its keys. One write of the journal
 * commits an update; the slots follow, and catch up later if that fails.
 */
export class KeyValueStore {
  #storage;
  #prefix;
  #isLoaded = false;
  #lastId = 0;
  #slotCount = 0;
  /** @type {Map<number, {item: Item, slot: number}>} */
  #items = new Map();
  /** Sorted, each with the item's id at its end. @type {Position[]} */
  #index = [];
  /** @type {number[]} */
  #freeSlots = [];
  /** @type {Record<string, Item | null>} */
  #unwritten = {};
  /** @type {Promise<unknown>} */
  #last = Promise.resolve();

  /** @param {KeyValueStorage} storage @param {string} prefix */
  constructor(storage, prefix) {
    demand(prefix && typeof prefix === "string", "A store needs a prefix.");
    this.#storage = storage;
    this.#prefix = `sendonce:${prefix}:`;
  }

  /** @template T @param {(view: View) => Promise<T>} fn */
  update = (fn) => {
    const done = this.#last.then(() => this.#run(fn));
    this.#last = done.catch(() => {});
    return done;
  };

  read = this.update;

  /** @template T @param {(view: View) => Promise<T>} fn */
  async #run(fn) {
    const fail = (/** @type {unknown} */ error) => Promise.reject(storeError(error));
    if (!this.#isLoaded) await this.#load().catch(fail);
    /** @type {Record<string, Item | null>} */
    const writes = {};
    /** @param {number} id @param {Item | null} item */
    const write = (id, item) => {
      const slot = this.#items.get(id)?.slot ?? this.#freeSlots.pop() ?? this.#slotCount++;
      writes[slot] = item;
      this.#place(id, item, slot);
      return id;
    };
    const get = (/** @type {any} */ id) => JSON.parse(JSON.stringify(this.#items.get(id)?.item));
    try {
      const result = await fn({
        get: async (id) => (this.#items.has(id) ? get(id) : undefined),
        scan: async (low, high, limit = Infinity) => {
          const start = this.#find(low);
          const found = this.#index.slice(start, Math.min(start + limit, this.#find(high)));
          return found.map((entry) => get(entry.at(-1)));
        },
        put: async (item) => {
          demand(typeof (item.body ?? "") === "string", "Files and forms need an IndexedDbStore.");
          const id = item.id || ++this.#lastId;
          return write(id, JSON.parse(JSON.stringify({ ...item, id })));
        },
        delete: async (id) => write(id, null),
      });
      if (Object.keys(writes).length) await this.#commit(writes).catch(fail);
      return result;
    } catch (error) {
      this.#isLoaded = !Object.keys(writes).length; // Loading again undoes them.
      throw error;
    }
  }

  async #load() {
    const read = async (/** @type {string | number} */ name) =>
      JSON.parse((await this.#storage.getItem(this.#prefix + name)) ?? "null");
    const [format, ...journal] = (await read("journal")) ?? [FORMAT, 0, 0, {}];
    if (![1, FORMAT].includes(format))
      throw new Error(`the queue has the unknown format ${format}.`);
    [this.#lastId, this.#slotCount, this.#unwritten] = journal;
    [this.#items, this.#index, this.#freeSlots] = [new Map(), [], []];
    for (let slot = 0; slot < this.#slotCount; slot++) {
      const item = slot in this.#unwritten ? this.#unwritten[slot] : await read(slot);
      this.#place(item?.id, upgraded(item), slot);
    }
    this.#isLoaded = true;
  }

  /** @param {Record<string, Item | null>} writes */
  async #commit(writes) {
    const unwritten = { ...this.#unwritten, ...writes };
    const journal = JSON.stringify([FORMAT, this.#lastId, this.#slotCount, unwritten]);
    await this.#storage.setItem(`${this.#prefix}journal`, journal);
    this.#unwritten = unwritten;
    for (const [slot, item] of Object.entries(unwritten)) {
      try {
        if (item) await this.#storage.setItem(this.#prefix + slot, JSON.stringify(item));
        else await this.#storage.removeItem(this.#prefix + slot);
        delete unwritten[slot];
      } catch {} // The journal still has it.
    }
  }

  /** @param {number} id @param {Item | null} item @param {number} slot */
  #place(id, item, slot) {
    const before = this.#items.get(id)?.item;
    for (const at of before ? positionsOf(before) : []) {
      this.#index.splice(this.#find([...at, id]), 1);
    }
    for (const at of item ? positionsOf(item) : []) {
      this.#index.splice(this.#find([...at, id]), 0, [...at, id]);
    }
    if (item) return this.#items.set(id, { item, slot });
    this.#items.delete(id);
    this.#freeSlots.push(slot);
  }

  /** How many entries come before this position. @param {Position} position */
  #find(position) {
    let [low, high] = [0, this.#index.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (isBefore(this.#index[middle], position)) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
