/** @import { Answer, Attempt, HttpOptions, Outcome } from "../types.js" */
import { checkedHeaders, DAY, demand, noOthers, seconds } from "../checks.js";
import { newKey } from "../new-items.js";
import { after, isOffline } from "../platform.js";
import { classifyResponse } from "../protocol/classify.js";
import { readWithdrawal, withdrawalFor } from "../protocol/withdrawal.js";
import { exchange, REDIRECT } from "./exchange.js";
import { CANNOT_WITHDRAW, outcomeOf } from "./functions.js";
import { byPortal, reasonToWait } from "./portals.js";

const KIND = /^(?:([a-z]+) +)?(https?:\/\/[^\s/?#\\@]+)?([/?][^\s#\\]*)?$/i;
// These would let a path leave the prefix that credentials are for.
const DOT_SEGMENT = /^[^?]*\/(\.|%2e){1,2}([/?]|$)/i;
const KEY = "idempotency-key";
const MAX_PROBE_SECONDS = 10;
const MAX_ECHOED_KINDS = 1024;

/** The `send` for a web API. Each request carries the item's key. */
export class Http {
  #options;
  /** The kinds whose route is known to keep keys. */
  #echoed = new Set();

  /**
   * @param {string} baseUrl What the path in an item's kind is added to. It may be relative.
   * @param {HttpOptions} options
   */
  constructor(baseUrl, options = {}) {
    const { headers = {}, sendonceServer, keyLifetime, keyHeader = KEY, ...more } = options;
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
    const keyName = `${keyHeader}`.toLowerCase();
    demand(
      keyName === KEY || (!sendonceServer && /^(?!content-|written-at$)[-\w]+$/.test(keyName)),
      "keyHeader must be the name of a header that has no other use, and not for a sendonce server.",
    );
    this.#options = { given, sendonceServer, classify, keyName, quoteKey, writtenAt, credentials };
  }

  /** The browser's word. A subclass that knows better can override it. */
  isOffline() {
    return isOffline();
  }

  /** Throws if this could never be sent. @param {string} kind */
  check(kind, hasBody = false) {
    const [, method = "POST", origin = "", path = ""] = KIND.exec(kind.trim()) ?? [];
    demand((origin || path) && !DOT_SEGMENT.test(path), `${kind} is not like "POST /path".`);
    const takesNone = /^(get|head)$/i.test(method);
    demand(!(takesNone && hasBody), `A browser cannot send a body with ${method}. Give null.`);
    const url = (origin.toLowerCase() || this.baseUrl) + path;
    const isUnder = [..."/?"].some((next) => `${url}/`.startsWith(this.baseUrl + next));
    demand(isUnder, `${origin} is not under ${this.baseUrl}.`);
    return { method: method.toUpperCase(), url };
  }

  /** @param {Attempt} attempt @returns {Promise<Outcome>} */
  async send(attempt) {
    const { sendonceServer, classify } = this.#options;
    const deadline = deadlineFor(attempt);
    const probe = () => this.#probe(deadline);
    const waiting = await reasonToWait(attempt.portalMark, probe);
    const answer = waiting ?? (await this.#request(attempt, deadline));
    if ("name" in answer) return answer;
    const isRedirect = answer === REDIRECT;
    const chosen = classify && !isRedirect && (await askClassify(classify, answer));
    if (chosen) return chosen;

    const plainHttp = this.baseUrl.startsWith("http:");
    const { kind, key, mayBeRunning, mayHaveRun } = attempt;
    const known = sendonceServer
      ? { mustEcho: key }
      : { mayBeRunning, mayBeDeleted: mayHaveRun && this.check(kind).method === "DELETE" };
    let outcome = classifyResponse(answer, { now: Date.now() / 1000, plainHttp, ...known });
    if (sendonceServer && answer.headers[KEY] && this.#echoed.size < MAX_ECHOED_KINDS) {
      this.#echoed.add(kind);
    }
    if (outcome.name !== "unclear") return outcome;
    if (isRedirect) {
      const error = outcome.error?.replace(/^[^.]*/, "The server redirected");
      outcome = { name: "unclear", error };
    }
    if (!this.#echoed.has(kind)) return (plainHttp && (await byPortal(answer, probe))) || outcome;
    // On a route that keeps keys, nobody need decide: trying again makes no second copy.
    if (answer.status >= 300) return { ...outcome, name: "retry" };
    const error = `HTTP ${answer.status} without our Idempotency-Key. It may come from a portal or a proxy.`;
    return { name: "no_answer", error };
  }

  /** Asks the server to close the item's key. @param {Attempt} attempt @returns {Promise<Outcome>} */
  async withdraw(attempt) {
    if (!this.#options.sendonceServer) return CANNOT_WITHDRAW;
    const answer = await this.#request(attempt, deadlineFor(attempt));
    return "name" in answer ? answer : readWithdrawal(answer, attempt.key, Date.now() / 1000);
  }

  /**
   * The answer, or else the outcome of getting none.
   * @param {Attempt} attempt @param {number} deadline @returns {Promise<Answer | Outcome>}
   */
  async #request(attempt, deadline) {
    const { kind, key, signal, withdrawing } = attempt;
    let [target, headers] = /** @type {any[]} */ ([]);
    try {
      target = this.check(kind, !!attempt.body);
      headers = await this.#headersFor(attempt);
    } catch (error) {
      return { name: target ? "postponed" : "refused", error: String(error) };
    }
    if (this.isOffline()) return { name: "offline" };
    const { method, url } = target;
    const request = withdrawing
      ? withdrawalFor(method, key, headers)
      : { method, headers, body: attempt.body || null };
    const { credentials } = this.#options;
    const answer = await exchange(url, { ...request, signal, credentials }, deadline);
    return answer ?? { name: "no_answer", error: "The server did not answer." };
  }

  /** It has the site's cookies, so that a login page counts only while it is in the way. @param {number} deadline */
  async #probe(deadline) {
    const control = new AbortController();
    const left = Math.min((deadline - performance.now()) / 1000, MAX_PROBE_SECONDS);
    const timer = after(left, () => control.abort());
    const request = { signal: control.signal, credentials: this.#options.credentials };
    const answer = await exchange(`${this.baseUrl}/sendonce-probe-${newKey()}`, request, deadline);
    clearTimeout(timer);
    return answer;
  }

  /** @param {Attempt} attempt */
  async #headersFor(attempt) {
    const { given, sendonceServer, keyName, quoteKey, writtenAt } = this.#options;
    const { key, owner, contentType } = attempt;
    const named = owner && encodeURIComponent(owner).replace(/%3A|%40/g, decodeURIComponent);
    const { "content-type": type = "", ...headers } = {
      ...(typeof given === "function" ? checkedHeaders(await given(attempt)) : given),
      ...attempt.headers,
    };
    // JSON may go as another sort of JSON, such as a merge patch, and as nothing else.
    const isJson = !attempt.file && /json/i.test(type);
    return {
      ...headers,
      ...(attempt.body && { "content-type": isJson ? type : contentType }),
      [keyName]: quoteKey ? `"${key}"` : key,
      ...(writtenAt && { "written-at": attempt.writtenAt.toISOString() }),
      ...(sendonceServer && { "sendonce-expect": "echo" }),
      ...(sendonceServer && named && { "sendonce-owner": named }),
    };
  }
}

/** An attempt that times out counts as unanswered, so all must end just before. @param {Attempt} attempt */
const deadlineFor = ({ timeout }) => performance.now() + timeout * 0.9 * 1000;

/**
 * The server has answered, so a mistake in `classify` must not lead to another request.
 * @param {NonNullable<HttpOptions["classify"]>} classify @param {Answer} answer
 * @returns {Promise<Outcome | null>}
 */
async function askClassify(classify, answer) {
  try {
    const chosen = await classify(answer);
    return chosen == null ? null : outcomeOf(chosen, "classify");
  } catch (error) {
    return { name: "unclear", error: `HTTP ${answer.status}, and classify threw ${error}`, answer };
  }
}
