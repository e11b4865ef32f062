export class InvalidInputError extends Error {
  name = "InvalidInputError";
}
export class KeyInUseError extends InvalidInputError {
  name = "KeyInUseError";
}
export class NotFoundError extends Error {
  name = "NotFoundError";
}
export class StoreError extends Error {
  name = "StoreError";
}
export class DiskFullError extends StoreError {
  name = "DiskFullError";
}

/** @param {unknown} isFine @param {string} message @returns {asserts isFine} */
export function demand(isFine, message) {
  if (!isFine) throw new InvalidInputError(message);
}

/** A misspelt option must not pass for a default. @param {object} rest */
export function noOthers(rest) {
  demand(!Object.keys(rest).length, `Unknown option: ${Object.keys(rest)}.`);
}
