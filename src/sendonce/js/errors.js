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

/** @param {any} cause */
export function storeError(cause) {
  if (cause?.name === "QuotaExceededError") {
    return new DiskFullError("This device's storage is full.", { cause });
  }
  return new StoreError(`This device's storage cannot be used: ${cause?.message}`, { cause });
}
