// Opens the site with no network, and sends what is queued after the page has closed.
import { drainOnSync } from "/sendonce/index.js";
import { openByName } from "./model/queues.js";
import "./push-worker.js";

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));

/** Keeps one whole version of the site: `addAll` stores every file or none. */
async function keepSite() {
  const { version, files } = await (await fetch("/site.json", { cache: "no-cache" })).json();
  const current = `site ${version}`;
  const cache = await caches.open(current);
  if (!(await cache.match("/"))) await cache.addAll(files);
  for (const name of await caches.keys()) {
    if (name.startsWith("site ") && name !== current) await caches.delete(name);
  }
}

drainOnSync(openByName);

worker.addEventListener("install", (event) => {
  worker.skipWaiting();
  event.waitUntil(keepSite());
});

// A page asks once it has loaded, so that an upgrade never changes the files under it.
worker.addEventListener("message", (event) => event.waitUntil(keepSite().catch(() => {})));

worker.addEventListener("fetch", (event) => {
  const { origin, pathname } = new URL(event.request.url);
  if (origin !== location.origin || pathname.startsWith("/api/")) return;
  const kept = caches.match(pathname, { ignoreVary: true });
  event.respondWith(kept.then((response) => response ?? fetch(event.request)));
});
