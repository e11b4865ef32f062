/** @import { Answer, Attempt, HttpOptions, Outcome } from "../types.js" */
import { checkedHeaders, DAY, demand, noOthers, seconds } from "../checks.js";
import { isOffline } from "../platform.js";
import { classifyResponse, REDIRECT } from "../protocol/classify.js";

const MAX_ANSWER_BYTES = 64 * 1024;
const KIND = /^(?:([a-z]+) +)?(https?:\/\/[^\s/?#\\@]+)?([/?][^\s#\\]*)?$/i;
// These would let a path leave the prefix that credentials are for.
const DOT_SEGMENT = /^[^?]*\/(\.|%2e){1,2}([/?]|$)/i;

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
