// The sender loop: commit a round, start its attempts, wait for something to happen.
/** @import { Item, ItemView, Landing, Outcome, Transport } from "./types.js" */
/** @import { Queue } from "./outbox.js" */
import { newKey } from "./new-item.js";
import { nextCheckIn, runRound } from "./round.js";
import { MAX_PROBE_DELAY, mayBeRunning, timeoutFor } from "./rules.js";

const OUTCOMES = ["sent", "retry", "busy", "conflict", "refused", "no_answer", "offline"];
const UPKEEP_SECONDS = 1;
const IDLE_SECONDS = 60;

export const isOffline = () => globalThis.navigator?.onLine === false;

/** setTimeout fires at once if asked for over 24 days. @param {number} seconds @param {() => void} fn */
export const after = (seconds, fn) => setTimeout(fn, Math.min(seconds * 1000, 2 ** 31 - 1));

/** Used once, for `flush` or for `run`. */
export class Sender {
  sent = 0;
  isStopped = false;
  #queue;
  #transport;
  #id = "";
  #isPoked = false;
  #wake = () => {};
  /** @type {Set<string>} */
  #inFlight = new Set();
  /** @type {Landing[]} */
  #landings = [];
  /** @type {Map<string, boolean>} */
  #alive = new Map();

  /** @param {Queue} queue @param {Transport} transport */
  constructor(queue, transport) {
    this.#queue = queue;
    this.#transport = transport;
  }

  poke = () => {
    this.#isPoked = true;
    this.#wake();
  };

  /** Until it is stopped. If the store fails, outcomes are kept until it works again. */
  async run() {
    let isFailing = false;
    while (!this.isStopped) {
      let pause = UPKEEP_SECONDS;
      try {
        const longest = isOffline() ? MAX_PROBE_DELAY : IDLE_SECONDS;
        const next = await this.drain(false);
        pause = Math.min(longest, isOffline() ? next || longest : (next ?? longest));
        isFailing = false;
      } catch (error) {
        if (!isFailing) console.error("sendonce: sending is paused.", error);
        isFailing = true;
      }
      if (!this.isStopped) await this.#nap(pause);
    }
  }

  /**
   * Send until nothing is due, under a Web Lock that tells others that our claims are alive.
   * In a flush, what fails is not due again. @param {boolean} isFlush
   */
  async drain(isFlush) {
    this.#id = `sendonce:${newKey()}`;
    const rounds = () => this.#rounds(isFlush);
    const locks = globalThis.navigator?.locks;
    await (locks && this.#queue.store.name ? locks.request(this.#id, rounds) : rounds());
    return this.#queue.read((ledger) => nextCheckIn(ledger, this.#id, this.#queue.outage));
  }

  /** @param {boolean} isFlush */
  async #rounds(isFlush) {
    const queue = this.#queue;
    const upkeep = Math.min(UPKEEP_SECONDS, queue.policy.claimTimeout / 4);
    let [dueBy, tendedAt] = [Infinity, -Infinity];
    for (;;) {
      this.#isPoked = false;
      const landings = [...this.#landings];
      const tend = !landings.length || performance.now() - tendedAt > upkeep * 1000;
      if (tend) tendedAt = performance.now();
      const plan = {
        ...{ landings, tend, dueBy, sender: this.#id, alive: this.#alive, outage: queue.outage },
        inFlight: new Set(this.#inFlight),
        keyLifetime: this.#transport.keyLifetime ?? Infinity,
        mayClaim: !this.isStopped && !isOffline(),
        chance: Math.random,
      };
      const round = await queue.update(async (ledger) => {
        const done = await runRound(ledger, plan);
        return { ...done, shown: await ledger.showAll(done.claimed) };
      }, this.poke);
      this.#landings.splice(0, landings.length);
      this.sent += round.sent;
      if (landings.length) queue.outage = round.outage;
      if (isFlush) dueBy = Math.min(dueBy, round.now);
      for (const [at, item] of round.claimed.entries()) this.#fly(item, round.shown[at]);
      if (tend) await this.#watch(round.others);
      if (round.hasMore) continue;
      if (!this.#inFlight.size && !this.#isPoked) return;
      await this.#nap(upkeep);
    }
  }

  /** Learn from their locks which other senders live, and hear when one goes. @param {string[]} others */
  async #watch(others) {
    const locks = globalThis.navigator?.locks;
    for (const id of this.#alive.keys()) if (!others.includes(id)) this.#alive.delete(id);
    for (const id of locks && this.#queue.store.name ? others : []) {
      if (this.#alive.has(id)) continue;
      const gone = () => {
        this.#alive.set(id, false);
        this.poke();
      };
      this.#alive.set(id, true);
      await locks.request(id, { mode: "shared", ifAvailable: true }, (lock) => {
        if (lock) gone();
        else locks.request(id, { mode: "shared" }, gone).catch(() => {});
      });
    }
  }

  /** A success counts even after its time is up. @param {Item} item @param {ItemView} shown */
  async #fly(item, shown) {
    const token = item.claim?.token ?? "";
    const land = (/** @type {Outcome} */ outcome) => {
      if (!this.#inFlight.delete(token) && outcome.name !== "sent") return;
      // It may have left, but time offline uses no attempt.
      const isCutOff = outcome.name === "no_answer" && isOffline();
      this.#landings.push([item, isCutOff ? { name: "abandoned" } : outcome]);
      this.poke();
    };
    this.#inFlight.add(token);
    const timeout = timeoutFor(item, this.#queue.policy);
    const control = new AbortController();
    const timer = after(timeout, () => {
      land({ name: "no_answer", error: `No answer within ${timeout} s.`, timedOut: true });
      control.abort();
    });
    try {
      const more = { body: item.body ?? "", mayBeRunning: mayBeRunning(item) };
      const said = await this.#transport.send({ ...shown, ...more, signal: control.signal });
      // A copy, as a value that cannot be stored would fail every round from now on.
      const outcome =
        typeof said === "string" ? { name: said } : JSON.parse(JSON.stringify(said ?? {}));
      if (!OUTCOMES.includes(outcome.name)) throw new TypeError("send gave no outcome.");
      const error = outcome.error && `${outcome.error}`.slice(0, 1000);
      land({ ...outcome, error, retryAfter: Number(outcome.retryAfter) });
    } catch (error) {
      land({ name: "no_answer", error: String(error).slice(0, 1000) });
    }
    clearTimeout(timer);
  }

  /** @param {number} seconds */
  async #nap(seconds) {
    if (this.#isPoked) return;
    const timer = after(seconds, this.poke);
    await new Promise((resolve) => {
      this.#wake = () => resolve(null);
    });
    clearTimeout(timer);
  }
}
