// From an HTTP answer to an outcome, by the table in meanings.js.
/** @import { Answer, ClassifyOptions, Meaning, Outcome } from "../types.js" */
import { CODE_PATHS, MEANINGS, RESET_HEADERS, WORD_PATHS } from "./meanings.js";

// A larger number is a time, not a length of time.
const EPOCH_SECONDS = 1e9;

/**
 * What an HTTP answer means for the item.
 * @param {Answer} answer The request must not have followed redirects.
 * @param {ClassifyOptions} options @returns {Outcome}
 */
export function classifyResponse(answer, options = {}) {
  const { now, mustEcho, plainHttp = true, mayBeRunning, mayBeDeleted } = options;
  const { status, headers } = answer;
  const said = headers["idempotency-key"]?.trim();
  const echo = mustEcho ? [mustEcho, `"${mustEcho}"`].includes(said) : said;
  const statusClass = Math.floor(status / 100);
  const document = statusClass === 2 ? null : documentIn(answer);
  const known = {
    echo,
    erased: document?.code === "gone",
    page: !echo && plainHttp && isPage(answer),
    must_echo: mustEcho,
    may_be_running: mayBeRunning,
    may_be_deleted: mayBeDeleted,
  };
  const [found, words] = statusClass === 2 ? [[], ""] : explanation(answer, document);
  /** @param {Meaning} meaning */
  const fits = ([, statuses, { facts = [], codes, phrase = "", headers: wanted = {} } = {}]) =>
    (statuses.includes(status) || statuses.includes(statusClass)) &&
    facts.every((fact) => known[fact]) &&
    Object.entries(wanted).every(
      ([name, value]) =>
        name in headers && ["*", headers[name].trim().toLowerCase()].includes(value),
    ) &&
    (!codes || found.some((code) => codes.includes(code))) &&
    words.toLowerCase().includes(phrase);
  const [name, , row = {}] = /** @type {Meaning} */ (MEANINGS.find(fits));
  if (name === "sent") return { name, answer };
  const error = `HTTP ${status}${words && `: ${words}`}`;
  return {
    name,
    error: row.note ? `${error.slice(0, 700).replace(/\.+$/, "")}. ${row.note}` : error,
    answer,
    retryAfter: waitAskedFor(headers, row.pause === "rate_limit", now) ?? row.wait ?? null,
    mayBeRunning: !!row.mayBeRunning,
    pause: row.pause ?? null,
  };
}

/** Many frameworks label any text as HTML, so only a body with markup is a page. @param {Answer} answer */
export function isPage({ headers, body, truncated }) {
  const type = headers["content-type"] ?? "";
  const mayBeOne = /^\s*(text\/html|application\/xhtml\+xml|)\s*(;|$)/i.test(type);
  if (!mayBeOne || /^\s*[{["]/.test(body)) return false;
  // The markup may be in the part that did not arrive.
  return /<(!doctype\s|!--|\/?[a-z][a-z\d]*[\s/>])/i.test(body) || (!!type && truncated && !body);
}

/** @param {Answer["headers"]} headers @param {boolean} isRateLimit @param {number} [ourTime] */
function waitAskedFor(headers, isRateLimit, ourTime) {
  // A time is read against the server's own clock where it gave one, since ours may be wrong.
  const now = timeIn(headers.date) ?? ourTime;
  const until = (/** @type {number | undefined} */ time) => (time && now ? time - now : undefined);
  const wait = secondsIn(headers["retry-after"]) ?? until(timeIn(headers["retry-after"]));
  // An answer may tell of a quota that is not the limit which was met.
  const isSpent = (headers["x-ratelimit-remaining"] ?? "0").trim() === "0";
  if (wait !== undefined || !isRateLimit || !isSpent) return wait;
  const reset = RESET_HEADERS.map((name) => secondsIn(headers[name])).find((n) => n !== undefined);
  return reset && reset > EPOCH_SECONDS ? until(reset) : reset;
}

/** The standard has only whole numbers, but some servers send a fraction. */
const secondsIn = (header = "") =>
  /^\s*\d+(\.\d+)?\s*$/.test(header) ? Math.min(+header, Number.MAX_VALUE) : undefined;

/** Date.parse alone takes almost anything for a date. */
function timeIn(header = "") {
  const date = Date.parse(/ \d{4}$/.test(header) ? `${header} GMT` : header);
  return /[a-z]{3}.* \d\d:\d\d/i.test(header) && date ? date / 1000 : undefined;
}

/** @param {Answer} answer */
function documentIn({ body }) {
  try {
    return JSON.parse(body.replace(/^\ufeff/, ""));
  } catch {
    return null;
  }
}

/** The codes of an error, in lower case, and its words. @param {Answer} answer @param {unknown} document @returns {[string[], string]} */
function explanation(answer, document) {
  const { status, headers, body } = answer;
  if (status >= 300 && status < 400) return [[], `redirected to ${headers.location ?? "nowhere"}`];
  const valuesAt = (/** @type {string} */ path) =>
    path
      .split(".")
      .reduce((values, step) => values.flatMap((each) => within(each, step)), [document]);
  const codes = CODE_PATHS.flatMap(valuesAt)
    .filter((code) => typeof code === "string" || typeof code === "number")
    .map((code) => `${code}`.toLowerCase());
  const text = isPage(answer) ? "" : body.slice(0, 2000).trim().replace(/\s+/g, " ");
  return [codes, WORD_PATHS.flatMap(valuesAt).find((each) => typeof each === "string") ?? text];
}

/** @param {any} value @param {string} step @returns {unknown[]} */
const within = (value, step) => (step === "*" && Array.isArray(value) ? value : [value?.[step]]);
