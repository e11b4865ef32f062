// How an item may change. Pure. The Python package's rules/ is the reference, and gives the reasons.
/** @import { Action, Delay, Item, Outage, Outcome, PolicyValues, Result, Tries } from "./types.js" */

export const MAX_AHEAD = 300;
export const CLOCK_SLACK = 1;
export const MAX_PROBE_DELAY = 5;
const MAX_JITTER = 0.2;
const MAX_RETRY_AFTER = 3600;
const MAX_TIMEOUT_DOUBLINGS = 4;
const ANSWERS_IN_DOUBT = 5;

/** Where an item stands in its lane. */
export const [DONE, TURN, BEHIND, ASIDE] = [0, 1, 2, 3];

/** @type {Tries} */
export const NO_TRIES = {
  counted: 0,
  failures: 0,
  timeouts: 0,
  unansweredSeconds: 0,
  answersSinceDoubt: null,
};

/** @param {Item} item @param {number} now @param {PolicyValues} policy */
export function statusOf(item, now, policy) {
  if (item.state === "sent") return "sent";
  if (isLive(item, now)) return "sending";
  if (questionFor(item, now, policy)) return "needs_confirmation";
  return item.state === "stuck" ? "stuck" : "waiting";
}

/** @param {Item} item @param {number} now @param {PolicyValues} policy */
export function questionFor(item, now, policy) {
  if (now >= (item.keyExpiresAt ?? Infinity)) return "key_expired";
  if (item.approvedAt !== null) return null;
  if (item.held) return "held";
  if (item.writtenAt <= now - policy.confirmAfter) return "too_old";
  if (now >= (item.askBy ?? Infinity)) return "too_old";
  const ageMatters = policy.confirmAfter !== Infinity || item.askBy !== null;
  return ageMatters && item.writtenAt > now + MAX_AHEAD ? "age_unknown" : null;
}

/** @param {Item} item @param {number} now */
export const isLive = ({ claim }, now) => !!claim && within(claim.renewedAt, now, claim.lapsesAt);

/** @param {Delay} delay @param {number} now */
export const isRunning = (delay, now) => within(delay.startedAt, now, delay.endsAt);

/**
 * A period that has not begun was stamped while the clock was ahead, and must freeze nothing.
 * @param {number} start @param {number} now @param {number} end
 */
export const within = (start, now, end) => start <= now + CLOCK_SLACK && now < end;

/** @param {Item} item */
export const awaitsPerson = (item) => item.state === "stuck" || item.held || item.askedAt !== null;

/** @param {Item} item */
export function placeOf(item) {
  if (item.state === "sent") return DONE;
  if (!item.strictOrder && awaitsPerson(item)) return ASIDE;
  return item.turnAt === null ? BEHIND : TURN;
}

/** An item that stood aside comes back without the turn. @param {Item} item */
export const rejoined = (item) =>
  item.lane && placeOf(item) === ASIDE ? { ...item, turnAt: null } : item;

/** @param {Item} item @param {PolicyValues} policy */
export const timeoutFor = (item, policy) =>
  policy.attemptTimeout * 2 ** Math.min(item.tries.timeouts, MAX_TIMEOUT_DOUBLINGS);

/** @param {Item} item */
export const mayBeRunning = ({ tries, keyGiven }) =>
  (tries.answersSinceDoubt ?? (keyGiven ? tries.failures : Infinity)) < ANSWERS_IN_DOUBT;

/** @param {Item} item @param {number} now @param {number} lifetime @returns {Item} */
export function withKeyPeriod(item, now, lifetime) {
  if (lifetime === Infinity) return item;
  if (item.keyExpiresAt === null) {
    const usedBeforeAdding = item.keyGiven && item.approvedAt === null;
    return usedBeforeAdding ? { ...item, keyExpiresAt: item.writtenAt + lifetime } : item;
  }
  return item.keyExpiresAt > now + lifetime + MAX_AHEAD ? { ...item, keyExpiresAt: now } : item;
}

/**
 * Committed before any byte leaves, so it assumes that the attempt arrives.
 * @param {Item} item @param {string} token @param {string} sender @param {number} now
 * @param {PolicyValues} policy @param {number} lifetime @returns {Item}
 */
export function claim(item, token, sender, now, policy, lifetime) {
  const expiresAt = withKeyPeriod(item, now, lifetime).keyExpiresAt ?? now + lifetime;
  const times = { startedAt: now, renewedAt: now, lapsesAt: now + policy.claimTimeout };
  return {
    ...item,
    state: "sending",
    claim: {
      token,
      sender,
      ...times,
      wasTouched: item.touched,
      wasKeyExpiresAt: item.keyExpiresAt,
    },
    touched: true,
    keyExpiresAt: expiresAt === Infinity ? null : expiresAt,
  };
}

/** Nobody knows how far the attempt got. @param {Item} item @returns {Item} */
export function release(item) {
  return { ...item, state: "waiting", claim: null, tries: { ...item.tries, answersSinceDoubt: 0 } };
}

/**
 * @param {Item} item @param {string | undefined} token @param {Outcome} outcome @param {number} now
 * @param {PolicyValues} policy @param {number} chance @returns {Item}
 */
export function settle(item, token, outcome, now, policy, chance) {
  const { name, answer = null } = outcome;
  const held = item.claim;
  if (item.state === "sent") return item;
  if (name === "sent") {
    const dropped = { body: null, claim: null, delay: null, error: null, stuckReason: null };
    const sent = { sentAt: now, answer, touched: true, turnAt: null, askedAt: null };
    return { ...item, state: "sent", ...dropped, ...sent };
  }
  if (!held || held.token !== token) return item;
  if (name === "abandoned") return release(item);
  item = { ...item, state: "waiting", claim: null };
  if (name === "offline") {
    const turnAt = item.turnAt === null ? null : now;
    return { ...item, touched: held.wasTouched, keyExpiresAt: held.wasKeyExpiresAt, turnAt };
  }

  const delay = delayAfter(item.tries, outcome, now, policy, chance);
  const took = Math.max(0, Math.min(now - held.startedAt, timeoutFor(item, policy)));
  const tries = triesAfter(item.tries, outcome, took, policy);
  item = { ...item, tries, error: outcome.error || name.replace("_", " ") };
  const stuckReason = reasonToStop(tries, outcome, policy);
  if (stuckReason) return { ...item, state: "stuck", stuckReason, answer };
  // Only the planned pause is added, so that time offline or switched off is left out.
  if (name === "no_answer") tries.unansweredSeconds += delay.endsAt - now;
  return { ...item, delay };
}

/** @param {Tries} tries @param {Outcome} outcome @param {number} took @param {PolicyValues} policy */
function triesAfter(tries, outcome, took, policy) {
  const unanswered = outcome.name === "no_answer";
  const counts = unanswered ? policy.countUnanswered : outcome.name !== "busy";
  const answers = tries.answersSinceDoubt === null ? null : tries.answersSinceDoubt + 1;
  return {
    counted: tries.counted + (counts ? 1 : 0),
    failures: tries.failures + 1,
    timeouts: tries.timeouts + (outcome.timedOut ? 1 : 0),
    unansweredSeconds: unanswered ? tries.unansweredSeconds + took : 0,
    answersSinceDoubt: unanswered || outcome.mayBeRunning ? 0 : answers,
  };
}

/** @param {Tries} tries @param {Outcome} outcome @param {PolicyValues} policy */
function reasonToStop(tries, { name }, policy) {
  if (name === "refused" || name === "conflict") return name;
  if (tries.counted >= policy.maxAttempts) return "attempts_exhausted";
  return tries.unansweredSeconds >= policy.giveUpAfter ? "unreachable" : null;
}

/**
 * @param {Tries} tries @param {Outcome} outcome @param {number} now
 * @param {PolicyValues} policy @param {number} chance
 */
function delayAfter(tries, outcome, now, { retryDelays }, chance) {
  const planned = retryDelays[Math.min(tries.failures, retryDelays.length - 1)];
  const asked = Math.min(outcome.retryAfter || 0, MAX_RETRY_AFTER);
  const endsAt = now + Math.max(planned * (1 - MAX_JITTER * chance), asked);
  return { startedAt: now, endsAt, askedByServer: asked > 0 };
}

/** @param {Outage | null} before @param {number} now @param {PolicyValues} policy */
export function outageAfter(before, now, policy) {
  const since = Math.min(before?.since ?? now, now);
  const pause = Math.min(MAX_PROBE_DELAY, Math.max(policy.retryDelays[0], (now - since) / 2));
  return { since, probe: { startedAt: now, endsAt: now + pause, askedByServer: false } };
}

/** @type {Action} */
export function cancel(item) {
  if (item.touched) return [item, result(item, item.state === "sent" ? "sent" : "in_flight")];
  return [null, result(item)];
}

/** @type {Action} */
export function discard(item, now) {
  if (item.state === "sent") return [item, result(item, "sent")];
  return isLive(item, now) ? [item, result(item, "in_flight")] : [null, result(item)];
}

/** @type {Action} */
export function retry(item, now, policy, spareKey) {
  if (statusOf(item, now, policy) !== "stuck") return [item, result(item, "not_stuck")];
  return startAgain(item, spareKey);
}

/** @type {Action} */
export function approve(item, now, policy, spareKey) {
  if (statusOf(item, now, policy) !== "needs_confirmation") {
    return [item, result(item, "not_awaiting_approval")];
  }
  const [fresh, done] = startAgain(item, spareKey);
  if (questionFor(item, now, policy) === "key_expired") fresh.keyExpiresAt = null;
  return [{ ...fresh, approvedAt: now, held: false }, done];
}

/** @param {Item} item @param {string} spareKey @returns {[Item, Result]} */
function startAgain(item, spareKey) {
  const dropped = { claim: null, delay: null, stuckReason: null, answer: null, askedAt: null };
  // The old key can only conflict again. A new one can publish a second copy, so it is reported.
  const newKey = item.stuckReason === "conflict";
  const keyed = newKey && { key: spareKey, keyGiven: false, keyExpiresAt: null };
  /** @type {Item} */
  const fresh = { ...rejoined(item), state: "waiting", tries: NO_TRIES, ...dropped, ...keyed };
  return [fresh, { ...result(fresh), newKey }];
}

/** @param {{key: string, touched?: boolean}} item @param {Result["reason"]} reason */
export function result({ key, touched = false }, reason = null) {
  return { ok: !reason, key, newKey: false, mayHaveArrived: touched, reason };
}
