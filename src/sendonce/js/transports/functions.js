// Calling a `send` that a user may have written, so that its mistakes are bounded and named.
/** @import { Attempt, Outcome, Transport } from "../types.js" */
import { isPlain } from "../checks.js";

const OUTCOME = /^(sent|retry|busy|conflict|refused|unclear|no_answer|offline|postponed)$/;
// A bug throws a TypeError too. Only the words tell it from a failed fetch, and they differ
// between browsers. Words that are not known here use up attempts, which is the safer mistake.
const FAILED_FETCH = /^(failed to fetch|(fetch|load) failed|(the )?network ?(error|request|conn))/i;
const MAX_CAUSES = 10;
const MAX_ERROR_LENGTH = 1000;

/** @type {Outcome} */
export const CANNOT_WITHDRAW = {
  name: "unclear",
  error: "It may have arrived, and only a sendonce server can withdraw it.",
};

/** Never rejects. @param {Transport} transport @param {Attempt} attempt @returns {Promise<Outcome>} */
export async function callSend(transport, attempt) {
  try {
    if (!attempt.withdrawing) return outcomeOf(await transport.send(attempt), "send");
    const outcome = (await transport.withdraw?.(attempt)) ?? CANNOT_WITHDRAW;
    return outcome.name === "withdrawn" ? outcome : outcomeOf(outcome, "withdraw");
  } catch (error) {
    const name = isNetworkError(error) ? "no_answer" : "retry";
    return outcomeOf({ name, error, mayBeRunning: true }, "send");
  }
}

/**
 * What a function returned, as an outcome that can be stored.
 * @param {any} returned @param {string} who @returns {Outcome}
 */
export function outcomeOf(returned, who) {
  let { name, error, answer, ...rest } = returned?.name ? returned : { name: returned };
  if (typeof name !== "string" || !OUTCOME.test(name)) {
    const shown = typeof name === "object" ? {}.toString.call(name) : String(name);
    error = `${who} ran, and returned ${shown.slice(0, 40)}. It must return an outcome, or a name such as "sent".`;
    return { name: "unclear", error };
  }
  try {
    const isInstance = answer instanceof Object && !isPlain(answer) && !Array.isArray(answer);
    if (isInstance) throw new TypeError(`it is a ${answer.constructor.name}`);
    answer = JSON.parse(JSON.stringify(answer ?? null));
  } catch (cause) {
    [answer, error] = [null, error ?? `Its answer was not kept, since it is not JSON: ${cause}`];
  }
  error = `${error ?? ""}`.slice(0, MAX_ERROR_LENGTH) || null;
  return { ...rest, name, error, answer, retryAfter: Number(rest.retryAfter) };
}

/** @param {any} error @returns {boolean} */
function isNetworkError(error, depth = 0) {
  if (!error || depth > MAX_CAUSES) return false;
  if (/^(Abort|Network|Timeout)Error$/.test(error.name)) return true;
  if (error.name === "TypeError" && FAILED_FETCH.test(error.message)) return true;
  return isNetworkError(error.cause, depth + 1);
}
