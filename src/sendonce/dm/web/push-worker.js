// The service worker's part in Web Push. The payload is described in docs/dm-api.md.
const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));

worker.addEventListener("push", (event) => {
  const { address, name, seq, sender_name, text, emergency, created_at, written_at } =
    event.data?.json() ?? {};
  const written = new Date(written_at ?? created_at);
  const from = address.startsWith("g:") ? `${sender_name} in ${name}` : sender_name;
  const when = written.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const options = {
    body: emergency ? `${text}\nWritten ${when}` : text || "Sent a file",
    icon: "/icon.png",
    data: address,
    // A newer message replaces the last from its conversation, but nothing replaces an emergency.
    tag: emergency ? `${address} ${seq}` : address,
    renotify: true,
    requireInteraction: emergency,
  };
  const title = emergency ? `Emergency: ${from}` : from;
  event.waitUntil(worker.registration.showNotification(title, options));
});

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(open(`/#/${event.notification.data}`));
});

/** @param {string} url */
async function open(url) {
  const [page] = await worker.clients.matchAll({ type: "window" });
  return page ? (await page.focus()).navigate(url) : worker.clients.openWindow(url);
}

export {};
