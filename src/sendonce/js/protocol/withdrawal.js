// Asking a server to close a key, and reading what it says. docs/protocol.md has the format.
/** @import { Answer, Outcome } from "../types.js" */
import { classifyResponse, isPage } from "./classify.js";

// These describe the item's content, or could make a framework treat OPTIONS as another method.
const LEFT_OUT = /^(content-|if-|(repr-)?digest$|expect$|x-(http-)?method(-override)?$)/;

/**
 * The withdrawal of the item whose attempts have this method, key and headers.
 * @param {string} method @param {string} key @param {Record<string, string>} headers
 */
export function withdrawalFor(method, key, headers) {
  const kept = Object.entries(headers).filter(([name]) => !LEFT_OUT.test(name));
  const asking = { "idempotency-key": `withdraw ${method} ${key}`, "sendonce-expect": "echo" };
  return { method: "OPTIONS", headers: { ...Object.fromEntries(kept), ...asking } };
}

/**
 * What the answer to the withdrawal of `key` means. Only the server's proof settles an item.
 * @param {Answer} answer @param {string} key @param {number} now @returns {Outcome}
 */
export function readWithdrawal(answer, key, now) {
  const { status, headers } = answer;
  const said = headers["idempotency-key"];
  const isSuccess = status >= 200 && status < 300;
  if (said === `withdrawn ${key}` && status === 200) return { name: "withdrawn" };
  if (said === `recorded ${key}` && (isSuccess || status === 410)) {
    return { name: "sent", answer: { ...answer, headers: { ...headers, "idempotency-key": key } } };
  }
  const outcome = classifyResponse(answer, { now, mustEcho: key });
  if (["retry", "busy"].includes(outcome.name) && status !== 501) return outcome;
  // A repeat is harmless, so a portal needs no proof. Only the server would list its methods.
  if (isSuccess ? isPage(answer) && !headers.allow : status >= 300 && status < 400) {
    return { name: "no_answer", error: "A redirect or a web page came, as from a sign-in page." };
  }
  const words = (!isSuccess && outcome.error) || `HTTP ${status}`;
  return { name: "unclear", error: `The server did not withdraw it (${words}).` };
}
