/** @import { PolicyValues } from "./types.js" */
import { demand, noOthers } from "./errors.js";

export const DAY = 86400;

/** A checked duration. @param {string} name @param {number} value */
export function seconds(name, value, { unlimited = true, zero = false } = {}) {
  const fits = (zero ? value >= 0 : value > 0) && value <= 36500 * DAY;
  demand(
    typeof value === "number" && (fits || (unlimited && value === Infinity)),
    `${name} must be seconds, ${zero ? "from" : "above"} 0 and up to 100 years; got ${value}.`,
  );
  return value;
}

/** @param {string} name @param {number} value */
export function count(name, value, most = Infinity) {
  const fits = value === Math.floor(value) && value >= 1 && value <= most;
  demand(fits, `${name} must be a whole number from 1 to ${most}; got ${value}.`);
  return value;
}

/** @param {string} name @param {boolean} value */
function flag(name, value) {
  demand(typeof value === "boolean", `${name} must be true or false; got ${value}.`);
  return value;
}

/** How hard to try, and when to ask a person. */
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

  /** For a person who is watching. @param {Partial<PolicyValues>} [changes] */
  static interactive(changes) {
    const tries = { maxAttempts: 5, countUnanswered: true, retryDelays: [1, 2, 4, 8] };
    return new Policy({ ...tries, attemptTimeout: 30, ...changes });
  }

  /** Never gives up, and never asks about age. @param {Partial<PolicyValues>} [changes] */
  static unattended(changes) {
    const tries = { maxAttempts: Infinity, retryDelays: [1, 2, 4, 8, 16, 32, 60] };
    return new Policy({ ...tries, giveUpAfter: Infinity, confirmAfter: Infinity, ...changes });
  }
}
