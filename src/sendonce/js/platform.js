// What differs between browsers, workers and React Native.
import { demand } from "./checks.js";

export const isOffline = () => globalThis.navigator?.onLine === false;

/** @param {number} seconds @param {(_?: unknown) => void} fn */
export const after = (seconds, fn) => setTimeout(fn, Math.min(seconds * 1000, 2 ** 31 - 1));

/** @param {number} seconds */
export const sleep = (seconds) => new Promise((resolve) => after(seconds, resolve));

/** Fails while the app starts, and not when somebody has written something. */
export function checkPlatform() {
  demand(
    globalThis.crypto?.getRandomValues,
    'sendonce needs crypto.getRandomValues. In React Native, import "react-native-get-random-values" first.',
  );
  demand(globalThis.TextEncoder, "sendonce needs TextEncoder. Import a polyfill for it first.");
}
