// Lanes keep items in order. Only the head of a lane can be sent.
/** @import { Item } from "../types.js" */
import { hasEnded } from "./item.js";

/** Where an item stands in its lane. Without `strictOrder`, one that needs a person is aside. */
export const [DONE, HEAD, BEHIND, ASIDE] = [0, 1, 2, 3];

/** @param {Item} item */
export const awaitsPerson = (item) => item.state === "stuck" || item.held || item.askedAt !== null;

/** @param {Item} item */
export function placeOf(item) {
  if (hasEnded(item)) return DONE;
  if (!item.strictOrder && awaitsPerson(item)) return ASIDE;
  return item.headSince === null ? BEHIND : HEAD;
}

/** @param {Item} item */
export const rejoined = (item) =>
  item.lane && placeOf(item) === ASIDE ? { ...item, headSince: null } : item;
