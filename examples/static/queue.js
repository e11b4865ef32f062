// The page and its service worker open the same queue in the same way.
import { Http, IndexedDbStore, Outbox } from "/sendonce/index.js";

/** @param {string} name */
export function openQueue(name) {
  return new Outbox(new IndexedDbStore(name), { send: new Http("/", { sendonceServer: true }) });
}
