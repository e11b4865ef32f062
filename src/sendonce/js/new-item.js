// From a caller's arguments to a checked item.
/** @import { AddOptions, Item, PolicyValues } from "./types.js" */
import { demand, InvalidInputError, noOthers } from "./errors.js";
import { seconds } from "./policy.js";
import { NO_TRIES } from "./rules.js";

const MIB = 1024 * 1024;
const TOO_LARGE = "The payload is larger than 8 MiB as JSON.";
const CREDENTIALS = /^((proxy-)?authorization|cookie|(x-)?api-key)$/;
const OURS = /^(idempotency-key|written-at|sendonce-owner|host|content-length|transfer-encoding)$/;

/** A version 7 UUID. `crypto.randomUUID` is missing over plain http. */
export function newKey() {
  const random = [...crypto.getRandomValues(new Uint8Array(19))];
  const hex = random.map((n, at) => (at === 3 ? 8 + (n & 3) : n & 15).toString(16)).join("");
  const digits = `${Date.now().toString(16).padStart(12, "0")}7${hex}`;
  return digits.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

/** @param {string} what @param {unknown} name */
export function checkedName(what, name, longest = 255) {
  demand(
    typeof name === "string" && RegExp(`^[^\\p{Cc}\\p{Cs}]{1,${longest}}$`, "u").test(name),
    `${what} must be a string of 1 to ${longest} characters, none a control character.`,
  );
  return name;
}

/** Errors never show a value, which may be a secret. @param {Record<string, string>} given */
export function checkedHeaders(given) {
  demand(isPlain(given), "headers must be a plain object.");
  const checked = Object.entries(given).map(([name, value]) => {
    demand(/^[-\w!#$%&'*+.^`|~]+$/.test(name), "A header's name must be one word.");
    const isLine = typeof value === "string" && /^[\t -~]*$/.test(value.trim());
    demand(isLine, `The header ${name} must be one line of ASCII text.`);
    return [name.toLowerCase(), value.trim()];
  });
  return /** @type {Record<string, string>} */ (Object.fromEntries(checked.sort()));
}

/**
 * An item with everything but its body.
 * @param {string} kind @param {AddOptions} options @param {string | null} owner
 * @param {number} now @param {PolicyValues} policy @returns {Item}
 */
export function blankItem(kind, options, owner, now, policy) {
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
  demand(Object.entries(own).flat().join("").length <= 8000, "headers exceed 8000 characters.");
  const isDate = writtenAt instanceof Date && +writtenAt >= 0 && writtenAt.getFullYear() < 9000;
  demand(writtenAt == null || isDate, "writtenAt must be a Date from 1970 to 9000.");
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
    owner,
    lane: lane == null ? null : checkedName("lane", lane),
    strictOrder: policy.strictOrder,
    turnAt: now,
    state: "waiting",
    touched: key != null,
    claim: null,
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
  const { contenttype } = checkedHeaders({
    contenttype: type || file.type || "application/octet-stream",
  });
  // A File only points at the disk, where it may change or go.
  const bytes = new Uint8Array(await file.arrayBuffer());
  const copy = new Blob([bytes], { type: contenttype });
  return withBody({ ...item, contentType: contenttype }, copy, bytes);
}

/**
 * The digest catches a key used twice by mistake. `crypto.subtle` is missing over plain http.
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

/** @param {any} value */
const isPlain = (value) => value && [null, Object.prototype].includes(Object.getPrototypeOf(value));

/**
 * Refuses what JSON.stringify would change. The order of keys makes no difference to the result.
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
