/** @import { Answer, ClassifyOptions, Outcome } from "../types.js" */

const PORTAL = "It may come from a captive portal, such as a Wi-Fi sign-in page, or from a proxy.";
export const REDIRECT = "a login page or a wrong URL";

/** @param {Answer} answer @param {ClassifyOptions} options @returns {Outcome} */
export function classifyResponse(answer, { now = 0, mustEcho, plainHttp, mayBeRunning } = {}) {
  const { status, headers } = answer;
  const said = `HTTP ${status}`;
  const isPage = /^\s*text\/html\s*(;|$)/i.test(headers["content-type"]);
  const echo = headers["idempotency-key"]?.trim();
  const isOurs = mustEcho ? [mustEcho, `"${mustEcho}"`].includes(echo) : echo;
  if (status >= 200 && status < 300) {
    if (mustEcho && !isOurs) {
      return {
        name: "no_answer",
        error: `${said} without our Idempotency-Key: is sendonce on that route? ${PORTAL}`,
      };
    }
    if (!mustEcho && plainHttp && isPage) {
      return { name: "refused", error: `${said} with a web page, over plain http. ${PORTAL}` };
    }
    return { name: "sent", answer };
  }
  let { codes, words } = explanation(answer.body, isPage);
  const has = (/** @type {string[]} */ ...any) => any.some((code) => codes.includes(code));
  if (status === 410 && has("gone") && isOurs) return { name: "sent", answer };
  if (status >= 300 && status < 400) {
    words = `redirected to ${headers.location ?? "nowhere"}: ${REDIRECT}`;
  }
  /** @type {Outcome["name"]} */
  let name = "refused";
  if (status < 400 || status >= 500 || [408, 425, 429].includes(status)) name = "retry";
  else if (status === 401) name = "busy";
  else if (status === 409 && has("in_progress", "idempotency_key_in_use")) name = "busy";
  else if (has("key_conflict", "idempotency_error")) name = "conflict";
  else if (status === 409 && !codes.length && mayBeRunning) name = "busy";
  const serverNow = now + (secondsUntil(headers.date, now) ?? 0);
  const retryAfter = secondsUntil(headers["retry-after"], serverNow);
  const error = words ? `${said}: ${words}` : said;
  const isLimited = status === 429 || (status === 503 && retryAfter !== null);
  const pause = isLimited ? "rate_limit" : null;
  return { name, error, answer, retryAfter, pause, mayBeRunning: status === 502 || status === 504 };
}

/** Date.parse alone takes almost anything for a date. @param {string} header @param {number} now */
function secondsUntil(header, now) {
  if (/^\d+$/.test(header)) return Math.min(Number(header), Number.MAX_VALUE);
  const date = Date.parse(/ \d{4}$/.test(header) ? `${header} GMT` : header);
  return /[a-z]{3}.* \d\d:\d\d/i.test(header) && date ? date / 1000 - now : null;
}

/** @param {string} body @param {boolean} isPage */
function explanation(body, isPage) {
  const text = isPage ? "" : body.slice(0, 2000).trim().replace(/\s+/g, " ");
  let problem;
  try {
    problem = JSON.parse(body);
  } catch {}
  const isNested = problem?.error?.constructor === Object;
  const { code, type, detail, message, error, title } = (isNested ? problem.error : problem) ?? {};
  const texts = (/** @type {unknown[]} */ ...all) => all.filter((each) => typeof each === "string");
  return {
    codes: texts(code, isNested && type),
    words: texts(detail, message, error, title, text)[0],
  };
}
