/** @import { Outbox } from "./index.js" */
/** @import { Queue } from "./ledger.js" */
/** @import { Item, ItemView, Landing, Outcome, Transport } from "./types.js" */
import { newKey } from "./new-items.js";
import { nextCheckIn, runRound } from "./round.js";
import { mayBeRunning, timeoutFor } from "./rules.js";

const OUTCOMES = [
  "sent",
  "retry",
  "busy",
  "conflict",
  "refused",
  "no_answer",
  "offline",
  "postponed",
];
const PROBE_SECONDS = 5;
const IDLE_SECONDS = 60;
// Chromium ends a sync event after three minutes.
const SYNC_SECONDS = 120;
const TAG = "sendonce:";

export const isOffline = () => globalThis.navigator?.onLine === false;

/** @param {number} seconds @param {(_?: unknown) => void} fn */
const after = (seconds, fn) => setTimeout(fn, Math.min(seconds * 1000, 2 ** 31 - 1));

/** @param {number} seconds */
export const sleep = (seconds) => new Promise((resolve) => after(seconds, resolve));

/** Commits a round, starts its attempts, and waits. */
export class Sender {
  sent = 0;
  isStopped = false;
  #queue;
  #transport;
  #locks;
  #isPoked = false;
  #tendAt = 0;
  /** @type {((_?: unknown) => void) | undefined} */
  #wake;
  /** By token, what ends each attempt. */
  #inFlight = new Map();
  #gone = new Map();
  /** @type {Landing[]} */
  #landings = [];

  /** @param {Queue} queue @param {Transport} transport */
  constructor(queue, transport) {
    this.#queue = queue;
    this.#transport = transport;
    this.#locks = queue.store.name ? navigator.locks : null;
  }

  poke = () => {
    this.#isPoked = true;
    this.#wake?.();
  };

  /** If the store fails, outcomes are kept until it works again. */
  async run() {
    let isFailing = false;
    while (!this.isStopped) {
      let next = 1;
      try {
        next = Math.min((await this.drain()) ?? Infinity, IDLE_SECONDS);
        isFailing = false;
      } catch (error) {
        if (!isFailing) console.error(error);
        isFailing = true;
        this.#isPoked = false;
      }
      if (!this.isStopped) await this.#nap(next);
    }
  }

  /** Send all that is due. The lock tells others that our claims are alive. */
  async drain(dueBy = Infinity) {
    const sender = TAG + newKey();
    const rounds = () => this.#rounds(sender, dueBy);
    await (this.#locks?.request(sender, rounds) ?? rounds());
    return this.#pause() || this.#queue.read((ledger) => nextCheckIn(ledger, sender));
  }

  #pause() {
    if (isOffline()) return PROBE_SECONDS;
    return Math.max(0, PROBE_SECONDS - (performance.now() - this.#queue.offlineAt) / 1000);
  }

  /** @param {string} sender @param {number} dueBy */
  async #rounds(sender, dueBy) {
    const upkeep = Math.min(1, this.#queue.policy.claimTimeout / 4);
    for (this.#tendAt = 0; ; ) {
      this.#isPoked = false;
      const landings = [...this.#landings];
      const tend = !landings.length || performance.now() > this.#tendAt;
      if (tend) this.#tendAt = performance.now() + upkeep * 1000;
      const plan = {
        ...{ sender, dueBy, landings, tend, chance: Math.random },
        gone: this.#gone,
        hasLocks: !!this.#locks,
        inFlight: new Set(this.#inFlight.keys()),
        keyLifetime: this.#transport.keyLifetime ?? Infinity,
        mayClaim: !this.isStopped && !this.#pause(),
      };
      const round = await this.#queue.update(async (ledger) => {
        const round = await runRound(ledger, plan);
        return { ...round, shown: await ledger.showAll(round.claimed) };
      }, this.poke);
      this.#landings.splice(0, landings.length);
      this.sent += round.sent;
      for (const [at, item] of round.claimed.entries()) this.#fly(item, round.shown[at]);
      if (this.isStopped) for (const land of this.#inFlight.values()) land({ name: "abandoned" });
      if (tend) await this.#watch(round.others);
      if (round.hasMore) continue;
      if (!this.#inFlight.size && !this.#isPoked) return;
      await this.#nap(upkeep);
    }
  }

  /** Learn which other senders live. @param {string[]} others */
  async #watch(others) {
    for (const id of this.#gone.keys()) if (!others.includes(id)) this.#gone.delete(id);
    for (const id of others) {
      if (!this.#locks || this.#gone.has(id)) continue;
      this.#gone.set(id, false);
      const { held } = await this.#locks.query();
      const gone = this.#locks.request(id, () => {
        this.#gone.set(id, true);
        this.#tendAt = 0;
        this.poke();
      });
      if (!held?.some((lock) => lock.name === id)) await gone;
    }
  }

  /** A success counts even after its time is up. @param {Item} item @param {ItemView} shown */
  async #fly(item, shown) {
    const token = item.claim?.token;
    const control = new AbortController();
    /** @param {Outcome} outcome */
    const land = (outcome) => {
      if (!this.#inFlight.delete(token) && outcome.name !== "sent") return;
      clearTimeout(timer);
      control.abort();
      // Time offline uses no attempt.
      if (outcome.name === "no_answer" && isOffline()) outcome = { name: "abandoned" };
      if (outcome.name === "offline") this.#queue.offlineAt = performance.now();
      const error = `${outcome.error ?? ""}`.slice(0, 1000);
      this.#landings.push([item, { ...outcome, error, retryAfter: Number(outcome.retryAfter) }]);
      this.poke();
    };
    this.#inFlight.set(token, land);
    const timeout = timeoutFor(item, this.#queue);
    const timer = after(timeout, () => {
      land({ name: "no_answer", error: `No answer within ${timeout} s.`, timedOut: true });
    });
    try {
      const more = { body: item.body ?? "", mayBeRunning: mayBeRunning(item) };
      const said = await this.#transport.send({ ...shown, ...more, signal: control.signal });
      // A value that cannot be stored would fail every round from now on.
      const outcome = typeof said === "object" ? JSON.parse(JSON.stringify(said)) : { name: said };
      if (!OUTCOMES.includes(outcome?.name)) throw new Error("send gave no outcome.");
      land(outcome);
    } catch (error) {
      land({ name: "no_answer", error: String(error) });
    }
  }

  /** @param {number} seconds */
  async #nap(seconds) {
    if (this.#isPoked) return;
    const timer = after(seconds, this.poke);
    await new Promise((resolve) => {
      this.#wake = resolve;
    });
    clearTimeout(timer);
  }
}

/** @param {string} name @returns {Promise<"background" | "foreground">} */
export async function requestBackgroundSync(name) {
  try {
    // `ready` never settles if there is no worker.
    const registration = await Promise.race([
      /** @type {any} */ (navigator).serviceWorker.ready,
      sleep(3),
    ]);
    await registration.sync.register(TAG + name);
    return "background";
  } catch {
    return "foreground";
  }
}

/** @param {(name: string) => Outbox | null | Promise<Outbox | null>} open */
export function drainOnSync(open) {
  /** A rejection asks the browser to try later. @param {string} name */
  const drain = async (name) => {
    const outbox = await open(name);
    const deadline = performance.now() + SYNC_SECONDS * 1000;
    try {
      while (outbox) {
        const { waiting, sending, nextCheckIn } = await outbox.flush();
        if (!(waiting + sending) || nextCheckIn === null) return;
        if (isOffline() || performance.now() > deadline)
          throw new Error("Items are still waiting.");
        await sleep(Math.min(nextCheckIn, 1));
      }
    } finally {
      await outbox?.close();
    }
  };
  addEventListener("sync", (/** @type {any} */ event) => {
    if (event.tag.startsWith(TAG)) event.waitUntil(drain(event.tag.slice(TAG.length)));
  });
}
