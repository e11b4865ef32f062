// Offline means that the service does not answer a ping. The browser's own word is only a hint:
// it says online on a dead link, and can say offline on a working one.
import { newKey } from "/sendonce/index.js";

export const API = "/api/v1";

// Together these bound how long a link that has come back goes unnoticed.
const PING_MS = 10_000;
const PAUSE_MS = 2000;
// A request that has been silent for this long is a reason to ping.
const SILENCE_MS = 5000;

async function ping() {
  const nonce = newKey();
  try {
    const answer = await fetch(`${API}/ping?nonce=${nonce}`, {
      signal: AbortSignal.timeout(PING_MS),
    });
    return (await answer.json()).nonce === nonce;
  } catch {
    return false;
  }
}

/** Fires `change` when `isOnline` does. While offline, it pings until the service answers. */
class Reachability extends EventTarget {
  isOnline = navigator.onLine;
  /** @type {Promise<boolean> | null} */
  #checking = null;
  #timer = 0;

  check = () => {
    this.#checking ??= ping().then((isOnline) => {
      this.#checking = null;
      clearTimeout(this.#timer);
      // A ping can still get through just after the browser has said that the link is gone.
      if (!isOnline || !navigator.onLine)
        this.#timer = setTimeout(this.check, isOnline ? SILENCE_MS : PAUSE_MS);
      if (isOnline !== this.isOnline) {
        this.isOnline = isOnline;
        this.dispatchEvent(new Event("change"));
      }
      return isOnline;
    });
    return this.#checking;
  };

  /**
   * Runs a request, and aborts it once it is silent on a dead link, or for `limit` on a live one.
   * @template T @param {number} limit In milliseconds.
   * @param {(control: AbortController, moved: () => void) => Promise<T>} request
   */
  async watch(limit, request) {
    const control = new AbortController();
    let movedAt = performance.now();
    const timer = setInterval(async () => {
      const since = movedAt;
      const silence = performance.now() - since;
      if (silence < SILENCE_MS / 2) return;
      if (silence >= limit || (!(await this.check()) && since === movedAt)) control.abort();
    }, SILENCE_MS);
    try {
      return await request(control, () => {
        movedAt = performance.now();
      });
    } finally {
      clearInterval(timer);
    }
  }
}

export const reachability = new Reachability();
// Twice, since the first may only join a ping that left before the change.
for (const hint of ["online", "offline"])
  addEventListener(hint, () => reachability.check().then(reachability.check));
if (!reachability.isOnline) reachability.check();
