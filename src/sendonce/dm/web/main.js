// Finds out who is signed in, and shows the screen that the address names.
/** @import { Account, View } from "./types.js" */
import { apiFor } from "./model/api.js";
import { Session } from "./model/session.js";
import { recall, remember } from "./model/storage.js";
import { emergencyScreen } from "./views/emergency.js";
import { shell } from "./views/shell.js";
import { codeScreen, signInScreen } from "./views/sign-in.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
/** @type {Session | undefined} */
let session;
/** @type {ReturnType<typeof shell> | undefined} */
let messenger;
/** @type {View | undefined} */
let outside;

/** @param {Account} account */
async function begin(account) {
  session = new Session(account, () => messenger?.update());
  await session.start();
  messenger = shell(session, () => changeAccount(null));
}

/** A page serves one account in its life, so nothing of one can show under another. @param {Account | null} account */
async function changeAccount(account) {
  remember("account", account ?? false);
  history.replaceState(null, "", "/");
  if (session || !account) return location.reload();
  await begin(account);
  route();
}

function route() {
  const [, purpose, code] = /^#(join|reset)=(.+)/.exec(location.hash) ?? [];
  const path = location.hash.slice(2);
  outside = undefined;
  if (purpose) outside = codeScreen(code, changeAccount);
  else if (!messenger && path.startsWith("emergency")) outside = emergencyScreen(null);
  else if (!messenger || path === "sign-in") outside = signInScreen(changeAccount, session?.me);
  const { element } = /** @type {View} */ (outside ?? messenger);
  if (!element.isConnected) app.replaceChildren(element);
  messenger?.open(outside ? "" : path);
}

/** Asks the service only where storage fails, so as to open with no network. @returns {Promise<Account | null>} */
async function knownAccount() {
  const account = recall("account");
  if (account || remember("account", false)) return account || null;
  return apiFor()("GET", "/me").catch(() => null);
}

const account = await knownAccount();
if (account) await begin(account);
route();
addEventListener("hashchange", route);
addEventListener("storage", ({ key }) => {
  if (key === "account" && recall(key)?.id !== session?.me.id) location.reload();
});
navigator.serviceWorker?.register("/sw.js", { type: "module" }).then(
  (registration) => registration?.active?.postMessage("check for an upgrade"),
  () => {}, // The site works without it while it is open, and the next visit tries again.
);
