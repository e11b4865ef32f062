/** @import { AddOptions, Item, Moment } from "./types.js" */
import { checkedHeaders, checkedName, demand, isPlain, noOthers, seconds } from "./checks.js";
import { InvalidInputError } from "./errors.js";
import { NO_TRIES } from "./rules/item.js";

const MIB = 1024 * 1024;
const TOO_LARGE = "The payload is larger than 8 MiB as JSON.";
const CREDENTIALS = /^((proxy-)?authorization|cookie|(x-)?api-key)$/;
const OURS = /^(idempotency-key|written-at|sendonce-(owner|expect))$/;

/** A version 7 UUID. `crypto.randomUUID` is missing over plain http. */
export function newKey() {
  const random = [...crypto.getRandomValues(new Uint8Array(19))];
  const hex = random.map((n, at) => (at === 3 ? 8 + (n & 3) : n & 15).toString(16)).join("");
  const digits = `${Date.now().toString(16).padStart(12, "0")}7${hex}`;
  return digits.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

/** @param {string} kind @param {AddOptions} options @param {Moment} moment @returns {Item} */
export function blankItem(kind, options, { owner, now, policy }) {
  const { lane, key, unusedKey, headers, writtenAt, askAfter, decide: _, ...rest } = options;
  noOthers(rest);
  const chosen = key ?? unusedKey ?? newKey();
  const isKey = typeof chosen === "string" && /^[\w.:-]{8,128}$/.test(chosen);
  demand(isKey, "A key is a string of 8 to 128 of A-Z a-z 0-9 _ . : -");
  const own = checkedHeaders(headers ?? {});
  for (const name in own) {
    demand(!CREDENTIALS.test(name), `Give the ${name} header to Http, so that it is not stored.`);
    demand(!OURS.test(name), `sendonce sets the ${name} header itself.`);
  }
  const isDate = writtenAt instanceof Date && +writtenAt >= 0;
  demand(writtenAt == null || isDate, "writtenAt must be a Date.");
  const written = writtenAt ? +writtenAt / 1000 : now;
  const askBy = written + seconds("askAfter", askAfter ?? Infinity, { zero: true });
  return {
    id: 0,
    key: chosen,
    kind: checkedName("kind", kind, 8000),
    writtenAt: written,
    digest: "",
    size: 0,
    body: null,
    contentType: "application/json",
    headers: own,
    owner: owner || null,
    lane: lane == null ? null : checkedName("lane", lane),
    strictOrder: policy.strictOrder,
    headSince: now,
    state: "waiting",
    touched: key != null,
    lease: null,
    keyExpiresAt: null,
    sentAt: null,
    answer: null,
    tries: NO_TRIES,
    delay: null,
    error: null,
    stuckReason: null,
    held: false,
    askBy: askBy === Infinity ? null : askBy,
    askedAt: null,
    approvedAt: null,
    keyGiven: key != null,
  };
}

/** @param {Item} item @param {unknown} payload @returns {Item} */
export function withPayload(item, payload) {
  const bytes = new TextEncoder().encode(sortedJson(payload, "payload", 0));
  demand(bytes.length <= 8 * MIB, TOO_LARGE);
  return withBody(item, JSON.stringify(payload), bytes);
}

/** @param {Item} item @param {Blob} file @param {string} [type] */
export async function withFile(item, file, type) {
  demand(file instanceof Blob && file.size <= 100 * MIB, "A file is a Blob of up to 100 MiB.");
  const contentType = checkedHeaders({
    type: type || file.type || "application/octet-stream",
  }).type;
  // A File only points at the disk, where it may change or go.
  const bytes = new Uint8Array(await file.arrayBuffer());
  return withBody({ ...item, contentType }, new Blob([bytes], { type: contentType }), bytes);
}

/**
 * `crypto.subtle` is missing over plain http, too.
 * @param {Item} item @param {string | Blob} body @param {Uint8Array} bytes
 */
function withBody(item, body, bytes) {
  let [low, high] = [1, 1];
  for (let at = 0; at < bytes.length; at++) {
    low = Math.imul(low ^ bytes[at], 0x01000193);
    high = Math.imul(high ^ (high >>> 15) ^ low, 0x2c1b3c6d);
  }
  const digest = JSON.stringify([item.kind, item.contentType, item.headers, low, high]);
  return { ...item, body, size: bytes.length, digest };
}

/**
 * Refuses what JSON.stringify would change.
 * @param {any} value @param {string} path @param {number} depth @returns {string}
 */
function sortedJson(value, path, depth) {
  const refuse = (/** @type {string} */ fault) => {
    throw new InvalidInputError(`${path.slice(0, 200)} ${fault}.`);
  };
  const isList = Array.isArray(value);
  if (!isList && !isPlain(value)) {
    if (typeof value === "string") {
      if (/\p{Cs}/u.test(value)) refuse("holds a lone surrogate, which is not text");
    } else if (value !== null && typeof value !== "boolean" && !Number.isFinite(value)) {
      const what = typeof value === "number" ? value : value?.constructor?.name;
      refuse(`is ${what}, which JSON cannot hold`);
    }
    return JSON.stringify(value);
  }
  if (depth === 64) refuse("is nested deeper than 64, or contains itself");
  let json = "";
  for (const key of isList ? value.keys() : Object.keys(value).sort()) {
    if (!isList && value[key] === undefined) continue;
    const step = sortedJson(key, path, depth);
    json += `${json && ","}${isList ? "" : `${step}:`}`;
    json += sortedJson(value[key], `${path}[${step}]`, depth + 1);
    demand(json.length <= 8 * MIB, TOO_LARGE);
  }
  return isList ? `[${json}]` : `{${json}}`;
}
