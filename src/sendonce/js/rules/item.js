// The files of this folder are twins of those in the Python package's rules/, which opens with a
// page on how it all works. They are pure: no I/O, clock or randomness.
/** @import { Item } from "../types.js" */

// Of the stores. Code that knows only an older format refuses to open one, and so misreads nothing.
export const FORMAT = 2;

export const NO_TRIES = {
  counted: 0,
  failures: 0,
  timeouts: 0,
  unansweredSeconds: 0,
  answersSinceDoubt: null,
};

/**
 * An item from a store, in today's form. One of format 1 is rewritten only when it next changes.
 * @param {any} stored @returns {Item}
 */
export function upgraded(stored) {
  if (!stored || "lease" in stored) return stored;
  const { claim, turnAt, ...item } = stored;
  return { ...item, lease: claim, headSince: turnAt };
}
