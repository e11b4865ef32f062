// Checks on what a caller passes.
import { InvalidInputError } from "./errors.js";

/** @param {unknown} isFine @param {string} message @returns {asserts isFine} */
export function demand(isFine, message) {
  if (!isFine) throw new InvalidInputError(message);
}

/** @param {object} rest */
export function noOthers(rest) {
  demand(!Object.keys(rest).length, `Unknown option: ${Object.keys(rest)}.`);
}

export const DAY = 86400;

/** @param {string} name @param {number} value */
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
export function flag(name, value) {
  demand(typeof value === "boolean", `${name} must be true or false; got ${value}.`);
  return value;
}

/** @param {string} what @param {unknown} name */
export function checkedName(what, name, longest = 255) {
  demand(
    typeof name === "string" && RegExp(`^[^\\p{Cc}\\p{Cs}]{1,${longest}}$`, "u").test(name),
    `${what} must be a string of 1 to ${longest} characters, none a control character.`,
  );
  return name;
}

/** A value may be a secret. @param {Record<string, string>} given */
export function checkedHeaders(given) {
  demand(isPlain(given), "headers must be a plain object.");
  const checked = Object.entries(given).map(([name, value]) => {
    demand(/^[-\w!#$%&'*+.^`|~]+$/.test(name), "A header's name must be one word.");
    const isLine = typeof value === "string" && /^[\t -~]*$/.test(value.trim());
    demand(isLine, `The header ${name} must be one line of ASCII text.`);
    return [name.toLowerCase(), value.trim()];
  });
  return /** @type {Record<string, string>} */ (Object.fromEntries(checked.sort()));
}

/** @param {any} value */
export const isPlain = (value) =>
  value && [null, Object.prototype].includes(Object.getPrototypeOf(value));
