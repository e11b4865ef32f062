/** @import { ItemView } from "/sendonce/types.js" */
import { requestBackgroundSync } from "/sendonce/index.js";
import { openQueue } from "./queue.js";

const form = document.forms[0];
const notice = /** @type {Element} */ (document.querySelector("[role=status]"));
const list = /** @type {Element} */ (document.querySelector("ol"));
const outbox = openQueue("sales");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const sell = /** @type {HTMLButtonElement} */ (form.querySelector("button"));
  sell.disabled = true;
  try {
    await outbox.add("POST /sales", { total: form.total.valueAsNumber }, { lane: "till" });
    form.reset();
  } catch (error) {
    notice.textContent = `Not saved. ${/** @type {Error} */ (error).message}`;
    return;
  } finally {
    sell.disabled = false;
  }
  const route = await requestBackgroundSync("sales");
  notice.textContent =
    route === "background" ? "Saved. You can close this page." : "Saved. Keep this page open.";
});

/** @param {ItemView} item */
function rowFor(item) {
  const row = document.createElement("li");
  const total = item.payload ? ` for ${item.payload.total}` : "";
  row.textContent = `Sale${total}: ${item.status.replace("_", " ")}. ${item.lastError ?? ""}`;
  /** @param {string} label @param {(key: string) => unknown} action */
  const offer = (label, action) => {
    const button = row.appendChild(document.createElement("button"));
    button.textContent = label;
    button.addEventListener("click", () => action(item.key));
  };
  if (!item.touched) offer("Cancel", outbox.cancel);
  if (item.status === "needs_confirmation") offer("Send anyway", outbox.approve);
  if (item.status === "stuck") {
    offer("Retry", outbox.retry);
    offer("Discard", outbox.discard);
  }
  return row;
}

async function draw() {
  list.replaceChildren(...(await outbox.items()).map(rowFor));
}

outbox.subscribe(draw);
outbox.start();
draw();
// Without a worker the page still works, and says that it must stay open.
navigator.serviceWorker?.register("worker.js", { type: "module" }).catch(console.warn);
