// How an item may change. Python's rules/ is the reference, and gives the reasons.
/** @import { Action, Item, Moment, Outcome, PolicyValues, Result } from "./types.js" */
import { count, DAY, demand, flag, noOthers, seconds } from "./checks.js";

export class Policy {
  /** @param {Partial<PolicyValues>} values */
  constructor({
    maxAttempts = 20,
    countUnanswered = false,
    retryDelays = [1, 5, 15, 30, 60, 120, 300],
    attemptTimeout = 120,
    giveUpAfter = DAY,
    confirmAfter = 30 * DAY,
    strictOrder = true,
    claimTimeout = 30,
    concurrency = 64,
    keepSent = 7 * DAY,
    ...rest
  } = {}) {
    noOthers(rest);
    demand(Array.isArray(retryDelays) && retryDelays.length, "retryDelays must list a duration.");
    const finite = { unlimited: false };
    this.maxAttempts = count("maxAttempts", maxAttempts);
    this.countUnanswered = flag("countUnanswered", countUnanswered);
    this.retryDelays = Object.freeze(retryDelays.map((n) => seconds("retryDelays", n, finite)));
    this.attemptTimeout = seconds("attemptTimeout", attemptTimeout, finite);
    this.giveUpAfter = seconds("giveUpAfter", giveUpAfter);
    this.confirmAfter = seconds("confirmAfter", confirmAfter);
    this.strictOrder = flag("strictOrder", strictOrder);
    this.claimTimeout = seconds("claimTimeout", claimTimeout, finite);
    this.concurrency = count("concurrency", concurrency, 1000);
    this.keepSent = seconds("keepSent", keepSent, { zero: true });
    Object.freeze(this);
  }

  /** @param {Partial<PolicyValues>} [changes] */
  static interactive(changes) {
    const tries = { maxAttempts: 5, countUnanswered: true, retryDelays: [1, 2, 4, 8] };
    return new Policy({ ...tries, attemptTimeout: 30, ...changes });
  }

  /** @param {Partial<PolicyValues>} [changes] */
  static unattended(changes) {
    const tries = { maxAttempts: Infinity, retryDelays: [1, 2, 4, 8, 16, 32, 60] };
    return new Policy({ ...tries, giveUpAfter: Infinity, confirmAfter: Infinity, ...changes });
  }
}

export const MAX_AHEAD = 300;
export const CLOCK_SLACK = 1;
const MAX_JITTER = 0.2;
const MAX_RETRY_AFTER = 3600;
const MAX_TIMEOUT_DOUBLINGS = 4;
const ANSWERS_IN_DOUBT = 5;

/** Where an item stands in its lane. */
export const [DONE, TURN, BEHIND, ASIDE] = [0, 1, 2, 3];

export const NO_TRIES = {
  counted: 0,
  failures: 0,
  timeouts: 0,
  unansweredSeconds: 0,
  answersSinceDoubt: null,
};

/** @param {Item} item @param {Moment} moment */
export function statusOf(item, moment) {
  if (item.state === "sent") return "sent";
  if (isLive(item, moment)) return "sending";
  if (questionFor(item, moment)) return "needs_confirmation";
  return item.state === "stuck" ? "stuck" : "waiting";
}

/** @param {Item} item @param {Moment} moment */
export function questionFor(item, { now, policy }) {
  if (now >= (item.keyExpiresAt ?? Infinity)) return "key_expired";
  if (item.approvedAt !== null) return null;
  if (item.held) return "held";
  if (item.writtenAt <= now - policy.confirmAfter) return "too_old";
  if (now >= (item.askBy ?? Infinity)) return "too_old";
  const ageMatters = policy.confirmAfter !== Infinity || item.askBy !== null;
  return ageMatters && item.writtenAt > now + MAX_AHEAD ? "age_unknown" : null;
}

/** @param {Item} item @param {Moment} moment */
export const isLive = ({ claim }, { now }) => claim && within(claim.renewedAt, now, claim.lapsesAt);

/** @param {number} start @param {number} now @param {number} end */
export const within = (start, now, end) => start <= now + CLOCK_SLACK && now < end;

/** @param {Item} item */
export const awaitsPerson = (item) => item.state === "stuck" || item.held || item.askedAt !== null;

/** @param {Item} item */
export function placeOf(item) {
  if (item.state === "sent") return DONE;
  if (!item.strictOrder && awaitsPerson(item)) return ASIDE;
  return item.turnAt === null ? BEHIND : TURN;
}

/** @param {Item} item */
export const rejoined = (item) =>
  item.lane && placeOf(item) === ASIDE ? { ...item, turnAt: null } : item;

/** @param {Item} item @param {Pick<Moment, "policy">} moment */
export const timeoutFor = (item, { policy }) =>
  policy.attemptTimeout * 2 ** Math.min(item.tries.timeouts, MAX_TIMEOUT_DOUBLINGS);

/** @param {Item} item */
export const mayBeRunning = ({ tries, keyGiven }) =>
  (tries.answersSinceDoubt ?? (keyGiven ? tries.failures : Infinity)) < ANSWERS_IN_DOUBT;

/** @param {Item} item @param {Moment} moment @param {number} lifetime */
export function withKeyPeriod(item, { now }, lifetime) {
  if (lifetime === Infinity) return item;
  if (item.keyExpiresAt === null) {
    const usedBeforeAdding = item.keyGiven && item.approvedAt === null;
    return usedBeforeAdding ? { ...item, keyExpiresAt: item.writtenAt + lifetime } : item;
  }
  return item.keyExpiresAt > now + lifetime + MAX_AHEAD ? { ...item, keyExpiresAt: now } : item;
}

/**
 * @param {Item} item @param {Moment} moment @param {number} lifetime
 * @param {string} sender @param {string} token @returns {Item}
 */
export function claim(item, moment, lifetime, sender, token) {
  const { now, policy } = moment;
  const expiresAt = withKeyPeriod(item, moment, lifetime).keyExpiresAt ?? now + lifetime;
  const times = { startedAt: now, renewedAt: now, lapsesAt: now + policy.claimTimeout };
  const was = { touched: item.touched, keyExpiresAt: item.keyExpiresAt };
  const keyExpiresAt = expiresAt === Infinity ? null : expiresAt;
  const claim = { token, sender, ...times, was };
  return { ...item, state: "sending", claim, touched: true, keyExpiresAt };
}

/** @param {Item} item @returns {Item} */
export function release(item) {
  return { ...item, state: "waiting", claim: null, tries: { ...item.tries, answersSinceDoubt: 0 } };
}

/**
 * @param {Item} item @param {Moment} moment @param {string | undefined} token
 * @param {Outcome} outcome @param {number} chance @returns {Item}
 */
export function settle(item, moment, token, outcome, chance) {
  const { now, policy } = moment;
  const { name, answer = null } = outcome;
  const { claim } = item;
  if (item.state === "sent") return item;
  if (name === "sent") {
    const dropped = { claim: null, delay: null, stuckReason: null, askedAt: null, turnAt: null };
    const sent = { sentAt: now, answer, touched: true, body: null, error: null };
    return { ...item, state: "sent", ...dropped, ...sent };
  }
  if (!claim || claim.token !== token) return item;
  if (name === "abandoned") return release(item);
  item = { ...item, state: "waiting", claim: null };
  const unclaimed = { ...claim.was, turnAt: now };
  if (name === "offline") return { ...item, ...unclaimed };

  const took = Math.max(0, Math.min(now - claim.startedAt, timeoutFor(item, moment)));
  const tries = triesAfter(item, moment, outcome, took);
  const planned = policy.retryDelays[Math.min(tries.failures, policy.retryDelays.length) - 1];
  const asked = Math.min(outcome.retryAfter || 0, MAX_RETRY_AFTER);
  const endsAt = now + Math.max(planned * (1 - MAX_JITTER * chance), asked);
  const delay = { startedAt: now, endsAt, askedByServer: asked > 0 };
  item = { ...item, error: outcome.error || name.replace("_", " ") };
  if (name === "postponed") {
    return { ...item, ...unclaimed, delay, tries: { ...item.tries, failures: tries.failures } };
  }
  item = { ...item, tries };
  const stuckReason = reasonToStop(item, moment, outcome);
  if (stuckReason) return { ...item, state: "stuck", stuckReason, answer };
  if (name === "no_answer") tries.unansweredSeconds += endsAt - now;
  return { ...item, delay };
}

/** @param {Item} item @param {Moment} moment @param {Outcome} outcome @param {number} took */
function triesAfter({ tries }, { policy }, outcome, took) {
  const unanswered = outcome.name === "no_answer";
  const isFree = unanswered || outcome.pause === "rate_limit";
  const counts = isFree ? policy.countUnanswered : outcome.name !== "busy";
  const answers = tries.answersSinceDoubt === null ? null : tries.answersSinceDoubt + 1;
  return {
    counted: tries.counted + (counts ? 1 : 0),
    failures: tries.failures + 1,
    timeouts: tries.timeouts + (outcome.timedOut ? 1 : 0),
    unansweredSeconds: unanswered ? tries.unansweredSeconds + took : 0,
    answersSinceDoubt: unanswered || outcome.mayBeRunning ? 0 : answers,
  };
}

/** @param {Item} item @param {Moment} moment @param {Outcome} outcome */
function reasonToStop({ tries }, { policy }, { name }) {
  if (name === "refused" || name === "conflict") return name;
  if (tries.counted >= policy.maxAttempts) return "attempts_exhausted";
  return tries.unansweredSeconds >= policy.giveUpAfter ? "unreachable" : null;
}

/** @param {Item} item @param {Moment} moment */
export function cutShort(item, { now }) {
  const { delay, tries } = item;
  if (!delay || delay.askedByServer) return item;
  const left = Math.max(0, delay.endsAt - Math.max(now, delay.startedAt));
  const unansweredSeconds = Math.max(0, tries.unansweredSeconds - left);
  return { ...item, delay: null, tries: { ...tries, unansweredSeconds } };
}

/** @type {Action} */
export function cancel(item) {
  if (item.touched) return [item, result(item, item.state === "sent" ? "sent" : "in_flight")];
  return [null, result(item)];
}

/** @type {Action} */
export function discard(item, moment) {
  if (item.state === "sent") return [item, result(item, "sent")];
  return isLive(item, moment) ? [item, result(item, "in_flight")] : [null, result(item)];
}

/** @type {Action} */
export function retry(item, moment, spareKey) {
  if (statusOf(item, moment) !== "stuck") return [item, result(item, "not_stuck")];
  return startAgain(item, spareKey);
}

/** @type {Action} */
export function approve(item, moment, spareKey) {
  if (statusOf(item, moment) !== "needs_confirmation") {
    return [item, result(item, "not_awaiting_approval")];
  }
  const [fresh, done] = startAgain(item, spareKey);
  if (questionFor(item, moment) === "key_expired") fresh.keyExpiresAt = null;
  return [{ ...fresh, approvedAt: moment.now, held: false }, done];
}

/** @param {Item} item @param {string} spareKey @returns {[Item, Result]} */
function startAgain(item, spareKey) {
  const dropped = { claim: null, delay: null, stuckReason: null, answer: null, askedAt: null };
  const newKey = item.stuckReason === "conflict";
  const answersSinceDoubt = newKey ? null : item.tries.answersSinceDoubt;
  const tries = { ...NO_TRIES, answersSinceDoubt };
  const keyed = newKey && { key: spareKey, keyGiven: false, keyExpiresAt: null };
  /** @type {Item} */
  const fresh = { ...rejoined(item), state: "waiting", tries, ...dropped, ...keyed };
  return [fresh, { ...result(fresh), newKey }];
}

/** @param {{key: string, touched?: boolean}} item @param {Result["reason"]} reason */
export function result({ key, touched = false }, reason = null) {
  return { ok: !reason, key, newKey: false, mayHaveArrived: touched, reason };
}
