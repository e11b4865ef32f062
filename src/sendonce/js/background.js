// Sending after the page has closed, where the browser has Background Sync.
/** @import { Outbox } from "./outbox.js" */
import { after, isOffline } from "./sender.js";

const TAG = "sendonce:";
// Chromium ends a sync event after three minutes.
const TRYING_SECONDS = 120;

const sleep = (/** @type {number} */ seconds) => new Promise((end) => after(seconds, () => end(0)));

/** In a page. @param {string} name The queue's. @returns {Promise<"background" | "foreground">} */
export async function requestBackgroundSync(name) {
  try {
    const workers = /** @type {any} */ (navigator).serviceWorker;
    // `ready` never settles if no worker is registered, or if it fails to install.
    const registration = await Promise.race([workers.ready, sleep(3)]);
    await registration.sync.register(TAG + name);
    return "background";
  } catch {
    return "foreground";
  }
}

/** In a service worker. @param {(name: string) => Outbox | null | Promise<Outbox | null>} open */
export function drainOnSync(open) {
  addEventListener("sync", (/** @type {any} */ event) => {
    if (event.tag.startsWith(TAG)) event.waitUntil(drain(open(event.tag.slice(TAG.length))));
  });
}

/** A rejection asks the browser to try later. @param {Outbox | null | Promise<Outbox | null>} opened */
async function drain(opened) {
  const outbox = await opened;
  const deadline = performance.now() + TRYING_SECONDS * 1000;
  try {
    while (outbox) {
      const { waiting, sending, nextCheckIn } = await outbox.flush();
      if (!(waiting + sending) || (nextCheckIn === null && !isOffline())) return;
      if (isOffline() || performance.now() > deadline) throw new Error("Items are still waiting.");
      await sleep(Math.min(nextCheckIn ?? 0, 2)); // Soon, in case the page closes in mid-request.
    }
  } finally {
    await outbox?.close();
  }
}
