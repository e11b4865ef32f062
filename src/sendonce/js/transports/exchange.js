// One request and its answer, through fetch.
/** @import { Answer } from "../types.js" */
import { after } from "../platform.js";

const MAX_ANSWER_BYTES = 64 * 1024;

/** Stands for any redirect, since a browser hides its status and where it leads. @type {Answer} */
export const REDIRECT = { status: 300, headers: {}, body: "", truncated: false };

/**
 * Gives null if no status came. Once one has, it counts, whatever becomes of the body.
 * @param {string} url @param {RequestInit} request
 * @param {number} deadline When to stop reading the body, by `performance.now()`.
 * @returns {Promise<Answer | null>}
 */
export async function exchange(url, request, deadline) {
  const response = await fetch(url, { ...request, redirect: "manual" }).catch(() => null);
  if (!response) return null;
  if (response.type === "opaqueredirect" || wasRedirected(response, url)) return REDIRECT;
  const headers = Object.fromEntries(response.headers);
  const answer = { status: response.status, headers, body: "", truncated: true };
  await readBody(response, answer, deadline).catch(() => {});
  return answer;
}

/**
 * React Native's fetch follows redirects whatever it is told, and shows that only in the URL.
 * @param {Response} response @param {string} asked
 */
function wasRedirected({ type, url }, asked) {
  const plain = (/** @type {string} */ each) =>
    encodeURI(each)
      .toLowerCase()
      .replace(/%25/g, "%")
      .replace(/%27/g, "'")
      .replace(/:(80|443)\b|\/(?=\?|$)/g, "");
  return type === "default" && url && plain(url) !== plain(asked);
}

/** @param {Response} response @param {Answer} answer @param {number} deadline */
async function readBody(response, answer, deadline) {
  const reader = response.body?.getReader();
  if (!reader) {
    // React Native has no streams, and may have no TextDecoder.
    const text = await response.text();
    answer.body = text.slice(0, MAX_ANSWER_BYTES);
    answer.truncated = text !== answer.body;
    return;
  }
  let room = MAX_ANSWER_BYTES;
  const stop = () => {
    room = -1;
    reader.cancel().catch(() => {});
  };
  // A slow upload may have used nearly all the time, and a short body still deserves to be read.
  const timer = after(Math.max(1, (deadline - performance.now()) / 1000), stop);
  const decoder = new TextDecoder();
  try {
    for (let chunk = await reader.read(); chunk.value; chunk = await reader.read()) {
      answer.body += decoder.decode(chunk.value.subarray(0, room), { stream: true });
      room -= chunk.value.length;
      if (room < 0) stop();
    }
    answer.truncated = room < 0;
  } finally {
    clearTimeout(timer);
  }
}
