/** @import { PolicyValues } from "../types.js" */
import { count, DAY, demand, flag, noOthers, seconds } from "../checks.js";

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
    expireAfter = Infinity,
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
    this.expireAfter = seconds("expireAfter", expireAfter);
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
