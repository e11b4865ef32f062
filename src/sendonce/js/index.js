export { drainOnSync, requestBackgroundSync } from "./background.js";
export { EmergencyOutbox, smsLink } from "./emergency.js";
export {
  DiskFullError,
  InvalidInputError,
  KeyInUseError,
  NotFoundError,
  StoreError,
} from "./errors.js";
export { classifyResponse, Http } from "./http.js";
export { newKey } from "./new-item.js";
export { Outbox } from "./outbox.js";
export { Policy } from "./policy.js";
export { IndexedDbStore, KeyValueStore } from "./stores.js";
