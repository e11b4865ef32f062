// What the emergency screen may say, and to whom. No I/O.
/** @import { Account, HandOff, Item, Summary } from "../types.js" */

/** What became of a message that was taken out of the queue, once that is known. @param {Item} item @returns {HandOff["fate"]} */
export function fateOf({ status, touched, withdrawing }) {
  if (status === "sent") return "arrived";
  if (status === "dropped" || (status === "removed" && !touched)) return "stopped";
  if (status === "removed" || (withdrawing && status === "stuck")) return "unknown";
  return withdrawing ? "asking" : undefined;
}

/** @param {{duplicate: boolean, held: boolean}} written */
export function outcomeOf({ duplicate, held }) {
  if (!held) return duplicate ? "You already wrote this. It will go once." : "";
  const start = duplicate ? "You already wrote this, and it is held." : "This message is held.";
  return `${start} It goes only when you say so.`;
}

/** By when each was written, however late it was queued or arrived. @template T @param {T[]} list @param {(each: T) => string | Date} writtenAt */
export const newestFirst = (list, writtenAt) =>
  list.toSorted((a, b) => +new Date(writtenAt(b)) - +new Date(writtenAt(a)));

/** Words that were left on the screen keep their recipient. @param {{text: string, to: string}} kept @param {string} wanted By the link that was followed. */
export const recipientFor = ({ text, to }, wanted) => (text ? to || wanted : wanted || to);

/** Names by address. A new member has only the inviter. @param {Summary[]} summaries @param {Account} me @param {string} chosen */
export function recipients(summaries, { invited_by }, chosen) {
  const known = summaries.filter((each) => each.participants.length || each.address === chosen);
  const names = new Map(known.map(({ address, name }) => [address, name]));
  return invited_by ? names.set(invited_by.id, invited_by.name) : names;
}
