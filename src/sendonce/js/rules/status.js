// What a person sees. It is derived from the item and the clock.
/** @import { Item, Moment } from "../types.js" */
import { hasEnded } from "./item.js";

// A date further ahead than this came from a wrong clock.
export const MAX_AHEAD = 300;
// Ordinary clock corrections are smaller than this, and should end no lease or delay.
export const CLOCK_SLACK = 1;

/** @param {Item} item @param {Moment} moment */
export function statusOf(item, moment) {
  if (hasEnded(item)) return item.state;
  if (isLive(item, moment)) return "sending";
  if (questionFor(item, moment)) return "needs_confirmation";
  return item.state === "stuck" ? "stuck" : "waiting";
}

/** Why a person must confirm it before it is sent, if they must. @param {Item} item @param {Moment} moment */
export function questionFor(item, { now, policy }) {
  if (item.withdrawing || hasEnded(item)) return null;
  if (now >= (item.keyExpiresAt ?? Infinity)) return "key_expired";
  if (item.approvedAt !== null) return null;
  if (item.held) return "held";
  if (agesFrom(item) <= now - policy.confirmAfter) return "too_old";
  if (now >= (item.askBy ?? Infinity)) return "too_old";
  const ageMatters = policy.confirmAfter !== Infinity || item.askBy !== null;
  const isAhead = item.writtenAt > now + MAX_AHEAD && item.notBefore === null;
  return ageMatters && isAhead ? "age_unknown" : null;
}

/** @param {Item} item */
export const agesFrom = ({ writtenAt, notBefore }) => Math.max(writtenAt, notBefore ?? writtenAt);

/** It is dropped only when a sender finds this time past, since a clock can also go back. @param {Item} item */
export const expiryOf = (item) => (item.withdrawing || hasEnded(item) ? null : item.expiresAt);

/** What it has to wait out: the delay after a failure, or its `notBefore`. @param {Item} item @param {Moment} moment */
export function runningDelay(item, { now }) {
  const { delay, notBefore } = item;
  if (delay && within(delay.startedAt, now, delay.endsAt)) return delay;
  const isScheduled = !item.withdrawing && !hasEnded(item) && item.state !== "stuck";
  if (!isScheduled || notBefore === null || now >= notBefore) return null;
  // It has always been running, so neither `wake` nor a clock that is set back ends it.
  return { startedAt: 0, endsAt: notBefore, askedByServer: true };
}

/** @param {Item} item @param {Moment} moment */
export const isLive = ({ lease }, { now }) => lease && within(lease.renewedAt, now, lease.lapsesAt);

/**
 * A period that has not begun yet was stamped while the clock was ahead, and counts as over.
 * @param {number} start @param {number} now @param {number} end
 */
export const within = (start, now, end) => start <= now + CLOCK_SLACK && now < end;
