/** @import { Answer, Attempt, ClassifyOptions, HttpOptions, Outcome } from "./types.js" */
import { checkedHeaders, DAY, demand, noOthers, seconds } from "./checks.js";
import { isOffline } from "./sender.js";

const MAX_ANSWER_BYTES = 64 * 1024;
const KIND = /^(?:([a-z]+) +)?(https?:\/\/[^\s/?#\\@]+)?([/?][^\s#\\]*)?$/i;
// These would let a path leave the prefix that credentials are for.
const DOT_SEGMENT = /^[^?]*\/(\.|%2e){1,2}([/?]|$)/i;
const PORTAL = "It may come from a captive portal, such as a Wi-Fi sign-in page, or from a proxy.";
const REDIRECT = "a login page or a wrong URL";

export class Http {
  #options;

  /** @param {string} baseUrl @param {HttpOptions} options */
  constructor(baseUrl, options = {}) {
    const { headers = {}, sendonceServer, keyLifetime, ...more } = options;
    const { classify, quoteKey, writtenAt = true, credentials, ...rest } = more;
    noOthers(rest);
    let url = "";
    try {
      url = new URL(baseUrl.trim() || "/", globalThis.location?.href).href;
    } catch {}
    const isBase = /^https?:\/\/[^/@]+\/[^?#]*$/.test(url);
    demand(isBase, "baseUrl must be an http or https URL, without a query or a password.");
    this.baseUrl = url.replace(/\/+$/, "");
    this.keyLifetime = seconds("keyLifetime", keyLifetime ?? (sendonceServer ? Infinity : DAY));
    const given = typeof headers === "function" ? headers : checkedHeaders(headers);
    this.#options = { given, sendonceServer, classify, quoteKey, writtenAt, credentials };
  }

  /** @param {string} kind */
  check(kind) {
    const [, method = "POST", origin = "", path = ""] = KIND.exec(kind.trim()) ?? [];
    demand((origin || path) && !DOT_SEGMENT.test(path), `${kind} is not like "POST /path".`);
    demand(!/^(get|head)$/i.test(method), `A browser cannot send a body with ${method}.`);
    const url = (origin.toLowerCase() || this.baseUrl) + path;
    const isUnder = [..."/?"].some((next) => `${url}/`.startsWith(this.baseUrl + next));
    demand(isUnder, `${origin} is not under ${this.baseUrl}.`);
    return { method: method.toUpperCase(), url };
  }

  /** @param {Attempt} attempt @returns {Promise<Outcome>} */
  async send(attempt) {
    const { sendonceServer, classify, credentials } = this.#options;
    const { body, signal, key } = attempt;
    let [target, headers, answer] = /** @type {any[]} */ ([]);
    try {
      target = this.check(attempt.kind);
      headers = await this.#headersFor(attempt);
    } catch (error) {
      return { name: target ? "postponed" : "refused", error: String(error) };
    }
    if (isOffline()) return { name: "offline" };
    try {
      const request = { method: target.method, headers, body, signal, credentials };
      const response = await fetch(target.url, { ...request, redirect: "manual" });
      if (response.type === "opaqueredirect") {
        return { name: "retry", error: `The server redirected: ${REDIRECT}` };
      }
      answer = await readAnswer(response);
    } catch {
      return { name: "no_answer", error: "The server did not answer." };
    }
    return (
      classify?.(answer) ??
      classifyResponse(answer, {
        now: Date.now() / 1000,
        mustEcho: sendonceServer ? key : null,
        plainHttp: this.baseUrl.startsWith("http:"),
        mayBeRunning: !sendonceServer && attempt.mayBeRunning,
      })
    );
  }

  /** @param {Attempt} attempt */
  async #headersFor(attempt) {
    const { given, sendonceServer, quoteKey, writtenAt } = this.#options;
    const { key, owner } = attempt;
    const type = { "content-type": attempt.contentType };
    const named = owner && encodeURIComponent(owner).replace(/%3A|%40/g, decodeURIComponent);
    return {
      ...type,
      ...(typeof given === "function" ? checkedHeaders(await given(attempt)) : given),
      ...attempt.headers,
      ...(attempt.file && type),
      "idempotency-key": quoteKey ? `"${key}"` : key,
      ...(writtenAt && { "written-at": attempt.writtenAt.toISOString() }),
      ...(sendonceServer && { "sendonce-expect": "echo" }),
      ...(sendonceServer && named && { "sendonce-owner": named }),
    };
  }
}

/** @param {Response} response @returns {Promise<Answer>} */
async function readAnswer(response) {
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  // React Native has no streams.
  let body = reader ? "" : (await response.text()).slice(0, MAX_ANSWER_BYTES);
  let room = MAX_ANSWER_BYTES;
  while (reader && room >= 0) {
    const { value } = await reader.read();
    if (!value) break;
    body += decoder.decode(value.subarray(0, room), { stream: true });
    room -= value.length;
  }
  if (room < 0) reader?.cancel().catch(() => {});
  const headers = Object.fromEntries(response.headers);
  return { status: response.status, headers, body, truncated: room < 0 };
}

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
