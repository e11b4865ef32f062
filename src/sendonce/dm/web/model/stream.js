import { API } from "./api.js";

const PAUSES_MS = [1000, 2000, 4000, 8000, 15_000];

/**
 * Keeps the event stream open. Each connection starts with `ready`; `lost` says that it ended.
 * @param {string} owner @param {Record<string, (data: any) => unknown>} handlers
 */
export function listen(owner, handlers) {
  /** @type {EventSource | null} */
  let source = null;
  let timer = 0;
  let failures = 0;
  // Over HTTP/1.1 a site gets six connections, so hidden tabs leave theirs to the newest listener.
  const tabs = new BroadcastChannel("listening");
  tabs.onmessage = () => document.hidden && close();

  function close() {
    clearTimeout(timer);
    source?.close();
    source = null;
  }

  function open() {
    if (source || !navigator.onLine) return;
    clearTimeout(timer);
    tabs.postMessage(null);
    source = new EventSource(`${API}/events?owner=${owner}`);
    for (const [name, handle] of Object.entries(handlers)) {
      source.addEventListener(name, ({ data }) => {
        failures = 0;
        handle(JSON.parse(data));
      });
    }
    source.onerror = () => {
      lose();
      timer = setTimeout(open, PAUSES_MS[failures++] ?? PAUSES_MS.at(-1));
    };
  }

  function lose() {
    close();
    handlers.lost(null);
  }

  const ending = new AbortController();
  addEventListener("online", open, ending);
  addEventListener("offline", lose, ending);
  addEventListener("visibilitychange", () => document.hidden || open(), ending);
  open();
  return () => {
    ending.abort();
    close();
  };
}
