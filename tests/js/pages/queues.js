// The queues that the test page and its service worker share.
import { EmergencyOutbox } from "/sendonce/emergency.js";
import { Http, IndexedDbStore, Outbox, Policy } from "/sendonce/index.js";

const send = new Http("/api", { sendonceServer: true });

export function openOutbox({ name = "notes", owner, http, ...changes } = {}) {
  return new Outbox(new IndexedDbStore(name), {
    owner,
    send: http ?? send,
    policy: Policy.interactive({ retryDelays: [0.01], ...changes }),
  });
}

export function openEmergency(options) {
  return new EmergencyOutbox(new IndexedDbStore("emergency"), { send, ...options });
}

export const failure = (promise) =>
  promise.then(
    () => "no error",
    (error) => `${error.name}: ${error.message}`,
  );
