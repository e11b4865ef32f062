// Telling a captive portal from the server, over plain http.
//
// A web page or a redirect may be the server's own, after it did the work. So the request is not
// repeated. Instead we GET a path that no server has, which a portal answers as it did the request.
// Some servers also answer every path alike. So the item goes again only once that GET gets neither
// a page nor a redirect, which on such a server is never. The answer's mark is kept in the item's
// error, so that this holds in any tab and after a reload.
/** @import { Answer, Outcome } from "../types.js" */
import { hashOf } from "../payloads.js";
import { isPage } from "../protocol/classify.js";

const PORTAL =
  "A captive portal, such as a Wi-Fi sign-in page, seems to have the link: a made-up path gets the same web page or redirect. If the server itself answers every path alike, the request may have been carried out.";

/** The error for a portal that gave this answer, if one could have. @param {Answer | null} answer */
function errorFor(answer) {
  if (!answer) return null;
  const { status, body } = answer;
  if (status >= 300 && status < 400) return `${PORTAL} (redirect)`;
  if (![200, 203].includes(status) || !isPage(answer)) return null;
  // A portal may put the URL that was asked for, a time or a session's number in its page.
  const words = body.replace(/<(script|style)[^<]*|<[^<>]*>/gi, " ").split(/\s+/);
  const lasting = words.filter((word) => !/[\d/%]/.test(word)).join("");
  return `${PORTAL} (page ${hashOf(new TextEncoder().encode(lasting))[0] >>> 0})`;
}

/**
 * The outcome, if a portal gave this answer.
 * @param {Answer} answer @param {() => Promise<Answer | null>} probe @returns {Promise<Outcome | null>}
 */
export async function byPortal(answer, probe) {
  const error = errorFor(answer);
  return error && error === errorFor(await probe()) ? { name: "no_answer", error } : null;
}

/**
 * Why an item with this last error must not go yet, if it must not.
 * @param {string | null} error @param {() => Promise<Answer | null>} probe @returns {Promise<Outcome | null>}
 */
export async function reasonToWait(error, probe) {
  if (!error?.startsWith(PORTAL)) return null;
  const answer = await probe();
  const [seen, status = 500] = [errorFor(answer), answer?.status];
  if (seen && seen !== error) {
    error =
      "It got a web page or a redirect, and a made-up path now gets another. If both are the server's own, the request may have been carried out.";
    return { name: "unclear", error };
  }
  const isNoAnswer = [407, 408, 429].includes(status) || (status >= 500 && status !== 501);
  return seen || isNoAnswer ? { name: "postponed", error } : null;
}
