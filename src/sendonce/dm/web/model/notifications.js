// Turns Web Push on and off for this browser. push-worker.js shows what comes.
/** @import { Api } from "./api.js" */

const worker = async () => (await navigator.serviceWorker?.getRegistration()) ?? null;

/** On only if the service has the very subscription that the browser holds. @param {Api} api */
export async function pushState(api) {
  const manager = (await worker())?.pushManager;
  if (!manager) return "unavailable";
  if (Notification.permission === "denied") return "blocked";
  const [{ endpoint }, held] = await Promise.all([api("GET", "/push"), manager.getSubscription()]);
  return held && held.endpoint === endpoint ? "on" : "off";
}

/** @param {Api} api */
export async function turnPushOn(api) {
  // First, because a browser asks only straight after a tap.
  if ((await Notification.requestPermission()) !== "granted") return;
  const { pushManager } = await navigator.serviceWorker.ready;
  const { public_key } = await api("GET", "/push");
  // An earlier one may be another account's, or for another key.
  await (await pushManager.getSubscription())?.unsubscribe();
  const subscription = await pushManager
    .subscribe({ userVisibleOnly: true, applicationServerKey: public_key })
    .catch(() => {
      throw new Error("This browser could not reach its push service. Notifications are off.");
    });
  await api("PUT", "/push", subscription.toJSON());
}

/** @param {Api} api */
export async function turnPushOff(api) {
  await api("DELETE", "/push");
  await (await (await worker())?.pushManager.getSubscription())?.unsubscribe();
}

/** They hold an account's words, so they go when it signs out. */
export async function closeNotifications() {
  for (const each of (await (await worker())?.getNotifications?.()) ?? []) each.close();
}
