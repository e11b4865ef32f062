// What a person sees. It is derived from the item and the clock.
/** @import { Item, Moment } from "../types.js" */

// A date further ahead than this came from a wrong clock.
export const MAX_AHEAD = 300;
// Ordinary clock corrections are smaller than this, and should end no lease or delay.
export const CLOCK_SLACK = 1;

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
export const isLive = ({ lease }, { now }) => lease && within(lease.renewedAt, now, lease.lapsesAt);

/** @param {number} start @param {number} now @param {number} end */
export const within = (start, now, end) => start <= now + CLOCK_SLACK && now < end;
