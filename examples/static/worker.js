import { drainOnSync } from "/sendonce/index.js";
import { openQueue } from "./queue.js";

drainOnSync(openQueue);

// The page opens offline too, from the copy that it keeps of itself.
addEventListener("fetch", (/** @type {any} */ event) => {
  const { request } = event;
  const fromCopy = async () => (await caches.match(request)) ?? Response.error();
  if (request.method === "GET") event.respondWith(fetch(request).catch(fromCopy));
});
