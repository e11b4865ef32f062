// Telling a captive portal from the server, over plain http.
//
// A web page or a redirect may be the server's own, after it did the work. So the request is not
// repeated. Instead we GET a path that no server has, which a portal answers as it did the request.
// Some servers also answer every path alike. So the item goes again only once that GET gets neither
// a page nor a redirect, which on such a server is never. The answer's mark is kept with the item,
// so that this holds in any tab and after a reload.
/** @import { Answer, Outcome } from "../types.js" */
import { hashOf } from "../payloads.js";
import { isPage } from "../protocol/classify.js";

const PORTAL =
  "A captive portal, such as a Wi-Fi sign-in page, seems to have the link: a made-up path gets the same web page or redirect. If the server itself answers every path alike, the request may have been carried out.";

/** What stays the same in a redirect or a web page; null for any other answer. @param {Answer | null} answer */
function markOf(answer) {
  if (!answer) return null;
  const { status, body } = answer;
  if (status >= 300 && status < 400) return "redirect";
  if (![200, 203].includes(status) || !isPage(answer)) return null;
  // A portal may put the URL that was asked for, a time or a session's number in its page.
  const words = body.replace(/<(script|style)[^<]*|<[^<>]*>/gi, " ").split(/\s+/);
  const lasting = words.filter((word) => !/[\d/%]/.test(word)).join("");
  return hashOf(new TextEncoder().encode(lasting)).join();
}

/**
 * The outcome, if a portal gave this answer.
 * @param {Answer} answer @param {() => Promise<Answer | null>} probe @returns {Promise<Outcome | null>}
 */
export async function byPortal(answer, probe) {
  const portalMark = markOf(answer);
  const isAlike = portalMark && portalMark === markOf(await probe());
  return isAlike ? { name: "no_answer", error: PORTAL, portalMark } : null;
}

/**
 * Why an item whose last answer had this mark must not go yet, if it must not.
 * @param {string | null} mark @param {() => Promise<Answer | null>} probe @returns {Promise<Outcome | null>}
 */
export async function reasonToWait(mark, probe) {
  if (!mark) return null;
  const answer = await probe();
  const [seen, status = 500] = [markOf(answer), answer?.status];
  if (seen && seen !== mark) {
    const error =
      "It got a web page or a redirect, and a made-up path now gets another. If both are the server's own, the request may have been carried out.";
    return { name: "unclear", error };
  }
  const isNoAnswer = [407, 408, 429].includes(status) || (status >= 500 && status !== 501);
  return seen || isNoAnswer ? { name: "postponed", error: PORTAL } : null;
}
