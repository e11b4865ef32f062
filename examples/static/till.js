/** @import { ItemView } from "/sendonce/types.js" */
import { requestBackgroundSync } from "/sendonce/index.js";
import { openQueue } from "./queue.js";

const form = document.forms[0];
const notice = /** @type {Element} */ (document.querySelector("[role=status]"));
const list = /** @type {Element} */ (document.querySelector("ol"));
const outbox = openQueue("sales");
let route = "foreground";

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const sell = /** @type {HTMLButtonElement} */ (form.querySelector("button"));
  const sale = { total: form.total.valueAsNumber };
  sell.disabled = true;
  try {
    // `meta` is still there to show once the payload has gone.
    await outbox.add("POST /sales", sale, { lane: "till", meta: sale });
    form.reset();
  } catch (error) {
    notice.textContent = `Not saved. ${/** @type {Error} */ (error).message}`;
    return;
  } finally {
    sell.disabled = false;
  }
  route = await requestBackgroundSync("sales");
  draw();
});

/** @param {ItemView} item */
function wordsFor({ status, reason, withdrawing }) {
  if (status === "dropped") return "cancelled";
  if (status === "needs_confirmation") return "not sent, since it is old";
  if (reason === "refused") return "refused by the server";
  if (status === "stuck") return "not confirmed by the server";
  return withdrawing ? "being cancelled" : status;
}

/** @param {ItemView} item */
function rowFor(item) {
  const row = document.createElement("li");
  const sale = item.meta ?? item.payload;
  row.textContent = `Sale${sale ? ` for ${sale.total}` : ""}: ${wordsFor(item)}.`;
  /** @param {string} label @param {(key: string) => unknown} action */
  const offer = (label, action) => {
    const button = row.appendChild(document.createElement("button"));
    button.textContent = label;
    button.addEventListener("click", () => action(item.key));
  };
  if (item.status === "needs_confirmation") offer("Send anyway", outbox.approve);
  if (item.status === "stuck") {
    offer("Retry", outbox.retry);
    offer("Discard", outbox.discard);
  } else if (item.payload && !item.withdrawing) offer("Cancel", outbox.withdraw);
  return row;
}

/** @param {ItemView[]} items */
function adviceFor(items) {
  const has = (/** @type {string[]} */ ...any) => items.some((item) => any.includes(item.status));
  if (has("stuck", "needs_confirmation")) return "A sale needs you. Those after it wait.";
  if (!has("waiting", "sending")) return "Nothing is left to send.";
  return route === "background"
    ? "Saved here. If you close this page, the browser tries only a few more times."
    : "Saved here. Keep this page open, or open it again later.";
}

async function draw() {
  const items = await outbox.items();
  list.replaceChildren(...items.map(rowFor));
  notice.textContent = adviceFor(items);
}

/** The worker answers from this copy when the server cannot be reached. */
async function keepForOffline() {
  const loaded = performance.getEntriesByType("resource").map((each) => each.name);
  const cache = await caches.open("till");
  await cache.addAll([location.pathname, ...loaded.filter((url) => url.endsWith(".js"))]);
  await navigator.serviceWorker.register("/worker.js", { type: "module" });
}

outbox.subscribe(draw);
outbox.start();
draw();
// Without a worker the page still works, and says that it must stay open.
keepForOffline().catch(console.warn);
