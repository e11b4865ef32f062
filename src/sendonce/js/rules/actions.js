// What a person can do to an item.
/** @import { Action, Item, Result } from "../types.js" */
import { NO_TRIES } from "./item.js";
import { rejoined } from "./lanes.js";
import { isLive, questionFor, statusOf } from "./status.js";

/** @type {Action} */
export function cancel(item) {
  if (item.touched) return [item, resultFor(item, item.state === "sent" ? "sent" : "in_flight")];
  return [null, resultFor(item)];
}

/** @type {Action} */
export function discard(item, moment) {
  if (item.state === "sent") return [item, resultFor(item, "sent")];
  return isLive(item, moment) ? [item, resultFor(item, "in_flight")] : [null, resultFor(item)];
}

/** @type {Action} */
export function retry(item, moment, spareKey) {
  if (statusOf(item, moment) !== "stuck") return [item, resultFor(item, "not_stuck")];
  return startAgain(item, spareKey);
}

/** @type {Action} */
export function approve(item, moment, spareKey) {
  if (statusOf(item, moment) !== "needs_confirmation") {
    return [item, resultFor(item, "not_awaiting_approval")];
  }
  const [fresh, done] = startAgain(item, spareKey);
  if (questionFor(item, moment) === "key_expired") {
    fresh.keyExpiresAt = null;
    done.mayArriveTwice = true;
  }
  return [{ ...fresh, approvedAt: moment.now, held: false }, done];
}

/** @param {Item} item @param {string} spareKey @returns {[Item, Result]} */
function startAgain(item, spareKey) {
  const cleared = { lease: null, delay: null, stuckReason: null, answer: null, askedAt: null };
  const newKey = item.stuckReason === "conflict";
  const answersSinceDoubt = newKey ? null : item.tries.answersSinceDoubt;
  const tries = { ...NO_TRIES, answersSinceDoubt };
  const keyed = newKey && { key: spareKey, keyGiven: false, keyExpiresAt: null };
  /** @type {Item} */
  const fresh = { ...rejoined(item), state: "waiting", tries, ...cleared, ...keyed };
  const mayArriveTwice = newKey || item.stuckReason === "unclear";
  return [fresh, { ...resultFor(fresh), newKey, mayArriveTwice }];
}

/** @param {{key: string, touched?: boolean}} item @param {Result["reason"]} reason */
export function resultFor({ key, touched = false }, reason = null) {
  return {
    ok: !reason,
    key,
    newKey: false,
    mayHaveArrived: touched,
    mayArriveTwice: false,
    reason,
  };
}
