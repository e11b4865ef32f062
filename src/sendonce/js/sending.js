/** @import { Answer, Attempt, ClassifyOptions, HttpOptions, Item, ItemView, Landing, Outcome, Transport } from "./types.js" */
/** @import { Outbox, Queue } from "./index.js" */
import {
  checkedHeaders,
  DAY,
  demand,
  mayBeRunning,
  newKey,
  noOthers,
  seconds,
  timeoutFor,
} from "./rules.js";
import { nextCheckIn, runRound } from "./store.js";

const OUTCOMES = [
  "sent",
  "retry",
  "busy",
  "conflict",
  "refused",
  "no_answer",
  "offline",
  "postponed",
];
const PROBE_SECONDS = 5;
const IDLE_SECONDS = 60;
// Chromium ends a sync event after three minutes.
const SYNC_SECONDS = 120;
const TAG = "sendonce:";

const isOffline = () => globalThis.navigator?.onLine === false;

/** @param {number} seconds @param {(_?: unknown) => void} fn */
const after = (seconds, fn) => setTimeout(fn, Math.min(seconds * 1000, 2 ** 31 - 1));

/** @param {number} seconds */
export const sleep = (seconds) => new Promise((resolve) => after(seconds, resolve));

/** Commits a round, starts its attempts, and waits. */
export class Sender {
  sent = 0;
  isStopped = false;
  #queue;
  #transport;
  #locks;
  #isPoked = false;
  #tendAt = 0;
  /** @type {((_?: unknown) => void) | undefined} */
  #wake;
  /** By token, what ends each attempt. */
  #inFlight = new Map();
  #gone = new Map();
  /** @type {Landing[]} */
  #landings = [];

  /** @param {Queue} queue @param {Transport} transport */
  constructor(queue, transport) {
    this.#queue = queue;
    this.#transport = transport;
    this.#locks = queue.store.name ? navigator.locks : null;
  }

  poke = () => {
    this.#isPoked = true;
    this.#wake?.();
  };

  /** If the store fails, outcomes are kept until it works again. */
  async run() {
    let isFailing = false;
    while (!this.isStopped) {
      let next = 1;
      try {
        next = Math.min((await this.drain()) ?? Infinity, IDLE_SECONDS);
        isFailing = false;
      } catch (error) {
        if (!isFailing) console.error(error);
        isFailing = true;
        this.#isPoked = false;
      }
      if (!this.isStopped) await this.#nap(next);
    }
  }

  /** Send all that is due. The lock tells others that our claims are alive. */
  async drain(dueBy = Infinity) {
    const sender = TAG + newKey();
    const rounds = () => this.#rounds(sender, dueBy);
    await (this.#locks?.request(sender, rounds) ?? rounds());
    return this.#pause() || this.#queue.read((ledger) => nextCheckIn(ledger, sender));
  }

  #pause() {
    if (isOffline()) return PROBE_SECONDS;
    return Math.max(0, PROBE_SECONDS - (performance.now() - this.#queue.offlineAt) / 1000);
  }

  /** @param {string} sender @param {number} dueBy */
  async #rounds(sender, dueBy) {
    const upkeep = Math.min(1, this.#queue.policy.claimTimeout / 4);
    for (this.#tendAt = 0; ; ) {
      this.#isPoked = false;
      const landings = [...this.#landings];
      const tend = !landings.length || performance.now() > this.#tendAt;
      if (tend) this.#tendAt = performance.now() + upkeep * 1000;
      const plan = {
        ...{ sender, dueBy, landings, tend, chance: Math.random },
        gone: this.#gone,
        hasLocks: !!this.#locks,
        inFlight: new Set(this.#inFlight.keys()),
        keyLifetime: this.#transport.keyLifetime ?? Infinity,
        mayClaim: !this.isStopped && !this.#pause(),
      };
      const round = await this.#queue.update(async (ledger) => {
        const round = await runRound(ledger, plan);
        return { ...round, shown: await ledger.showAll(round.claimed) };
      }, this.poke);
      this.#landings.splice(0, landings.length);
      this.sent += round.sent;
      for (const [at, item] of round.claimed.entries()) this.#fly(item, round.shown[at]);
      if (this.isStopped) for (const land of this.#inFlight.values()) land({ name: "abandoned" });
      if (tend) await this.#watch(round.others);
      if (round.hasMore) continue;
      if (!this.#inFlight.size && !this.#isPoked) return;
      await this.#nap(upkeep);
    }
  }

  /** Learn which other senders live. @param {string[]} others */
  async #watch(others) {
    for (const id of this.#gone.keys()) if (!others.includes(id)) this.#gone.delete(id);
    for (const id of others) {
      if (!this.#locks || this.#gone.has(id)) continue;
      this.#gone.set(id, false);
      const { held } = await this.#locks.query();
      const gone = this.#locks.request(id, () => {
        this.#gone.set(id, true);
        this.#tendAt = 0;
        this.poke();
      });
      if (!held?.some((lock) => lock.name === id)) await gone;
    }
  }

  /** A success counts even after its time is up. @param {Item} item @param {ItemView} shown */
  async #fly(item, shown) {
    const token = item.claim?.token;
    const control = new AbortController();
    /** @param {Outcome} outcome */
    const land = (outcome) => {
      if (!this.#inFlight.delete(token) && outcome.name !== "sent") return;
      clearTimeout(timer);
      control.abort();
      // Time offline uses no attempt.
      if (outcome.name === "no_answer" && isOffline()) outcome = { name: "abandoned" };
      if (outcome.name === "offline") this.#queue.offlineAt = performance.now();
      const error = `${outcome.error ?? ""}`.slice(0, 1000);
      this.#landings.push([item, { ...outcome, error, retryAfter: Number(outcome.retryAfter) }]);
      this.poke();
    };
    this.#inFlight.set(token, land);
    const timeout = timeoutFor(item, this.#queue);
    const timer = after(timeout, () => {
      land({ name: "no_answer", error: `No answer within ${timeout} s.`, timedOut: true });
    });
    try {
      const more = { body: item.body ?? "", mayBeRunning: mayBeRunning(item) };
      const said = await this.#transport.send({ ...shown, ...more, signal: control.signal });
      // A value that cannot be stored would fail every round from now on.
      const outcome = typeof said === "object" ? JSON.parse(JSON.stringify(said)) : { name: said };
      if (!OUTCOMES.includes(outcome?.name)) throw new Error("send gave no outcome.");
      land(outcome);
    } catch (error) {
      land({ name: "no_answer", error: String(error) });
    }
  }

  /** @param {number} seconds */
  async #nap(seconds) {
    if (this.#isPoked) return;
    const timer = after(seconds, this.poke);
    await new Promise((resolve) => {
      this.#wake = resolve;
    });
    clearTimeout(timer);
  }
}

/** @param {string} name @returns {Promise<"background" | "foreground">} */
export async function requestBackgroundSync(name) {
  try {
    // `ready` never settles if there is no worker.
    const registration = await Promise.race([
      /** @type {any} */ (navigator).serviceWorker.ready,
      sleep(3),
    ]);
    await registration.sync.register(TAG + name);
    return "background";
  } catch {
    return "foreground";
  }
}

/** @param {(name: string) => Outbox | null | Promise<Outbox | null>} open */
export function drainOnSync(open) {
  /** A rejection asks the browser to try later. @param {string} name */
  const drain = async (name) => {
    const outbox = await open(name);
    const deadline = performance.now() + SYNC_SECONDS * 1000;
    try {
      while (outbox) {
        const { waiting, sending, nextCheckIn } = await outbox.flush();
        if (!(waiting + sending) || nextCheckIn === null) return;
        if (isOffline() || performance.now() > deadline)
          throw new Error("Items are still waiting.");
        await sleep(Math.min(nextCheckIn, 1));
      }
    } finally {
      await outbox?.close();
    }
  };
  addEventListener("sync", (/** @type {any} */ event) => {
    if (event.tag.startsWith(TAG)) event.waitUntil(drain(event.tag.slice(TAG.length)));
  });
}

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
      return { name: "no_answer", error: `${said} without our Idempotency-Key. ${PORTAL}` };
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
  return { name, error, answer, retryAfter, mayBeRunning: status === 502 || status === 504 };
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
