// What a page imports. emergency.js and key-value-store.js are apart, so that only a page which
// needs them loads them.
//
//   outbox.js        checks a caller's arguments, with new-items.js and payloads.js
//   queue.js         runs each change as one update of the store, and notifies listeners
//   unit-of-work.js  applies the rules within one update
//   rules/           how an item may change
//   stores/          IndexedDB, and how items are indexed
//   sender/          claims items, runs their attempts and records what came of them
//   transports/      turn an attempt into a request, or a call of the user's function
//   protocol/        what an HTTP answer means
export {
  DiskFullError,
  InvalidInputError,
  KeyInUseError,
  NotFoundError,
  StoreError,
} from "./errors.js";
export { newKey } from "./new-items.js";
export { Outbox } from "./outbox.js";
export { classifyResponse } from "./protocol/classify.js";
export { Policy } from "./rules/policy.js";
export { Ref } from "./rules/references.js";
export { drainOnSync, requestBackgroundSync } from "./sender/background.js";
export { IndexedDbStore } from "./stores/indexed-db.js";
export { Http } from "./transports/http.js";
