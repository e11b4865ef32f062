// What HTTP answers mean, as plain data. The first row that fits an answer decides. This is the
// table of the Python package's protocol/meanings.py, which gives the source of each row.
/** @import { Meaning } from "../types.js" */

// Where an error's JSON has its codes, and its words. "*" is each element of an array.
export const CODE_PATHS = [
  "code",
  "errorCode",
  "name",
  "error.code",
  "error.type",
  "error.errors.*.reason",
  "errors.*.code",
  "details.*.issue",
];
export const WORD_PATHS = [
  "error.detail",
  "error.message",
  "detail",
  "message",
  "error",
  "title",
  "errors.*.detail",
  "errors.*.message",
];
// When a rate limit ends, if there is no Retry-After: seconds from now, or since the epoch.
export const RESET_HEADERS = ["x-ratelimit-reset", "x-rate-limit-reset", "ratelimit-reset"];

const NO_ECHO =
  "The answer does not repeat our Idempotency-Key, as sendonceServer requires. If sendonce is not on that route, the request may have been carried out.";
const PAGE =
  "The answer is a web page, over plain http. It may be the server's, or a captive portal's.";
const REDIRECT = "That may follow a success, or lead to a login page, or mean a wrong URL.";
const SPENT = "The server has stored this error under the key, and would only repeat it.";

/** @type {Meaning[]} */
export const MEANINGS = [
  // Successes, and what only looks like one.
  ["sent", [2], { facts: ["echo"] }],
  ["unclear", [2], { facts: ["must_echo"], note: NO_ECHO }],
  ["unclear", [200, 203], { facts: ["page"], note: PAGE }],
  ["sent", [2]],
  ["sent", [410], { facts: ["erased", "echo"] }],
  ["sent", [404, 410], { facts: ["may_be_deleted"] }],
  // Redirects. A sendonce server has undone the work of a handler that answers with one.
  ["retry", [3], { facts: ["must_echo", "echo"] }],
  ["unclear", [3], { note: REDIRECT }],
  // The network or a proxy wants a login, so the server has not seen the request.
  ["busy", [511], { pause: "offline" }],
  ["busy", [407], { pause: "offline" }],
  // An earlier attempt is still running.
  ["busy", [409], { codes: ["in_progress"] }],
  ["busy", [409], { codes: ["idempotency_key_in_use"] }],
  ["busy", [409, 422], { codes: ["704"] }],
  ["busy", [409, 422], { codes: ["previous_request_in_progress"] }],
  ["busy", [409], { phrase: "is outstanding" }],
  // The key is spent.
  ["conflict", [4, 5], { headers: { "idempotent-replayed": "true" }, note: SPENT }],
  ["conflict", [4], { codes: ["key_conflict"] }],
  ["conflict", [4], { codes: ["idempotency_error"] }],
  ["conflict", [4], { codes: ["duplicate_request_id"] }],
  ["conflict", [4], { codes: ["idempotency_key_reused"] }],
  ["conflict", [4], { phrase: "idempotency-key is already used" }],
  ["conflict", [4], { phrase: "key must not be reused" }],
  // The server says whether to try again.
  ["busy", [401], { pause: "credentials" }],
  ["refused", [413]],
  ["refused", [4], { headers: { "stripe-should-retry": "false" } }],
  ["unclear", [5], { headers: { "stripe-should-retry": "false" }, note: SPENT }],
  ["retry", [429], { pause: "rate_limit" }],
  ["retry", [503], { headers: { "retry-after": "*" }, pause: "rate_limit" }],
  ["retry", [403], { headers: { "retry-after": "*" }, pause: "rate_limit" }],
  [
    "retry",
    [403],
    { headers: { "x-ratelimit-remaining": "0", "x-ratelimit-reset": "*" }, pause: "rate_limit" },
  ],
  ["retry", [403], { phrase: "secondary rate limit", pause: "rate_limit", wait: 60 }],
  ["retry", [403], { codes: ["ratelimitexceeded", "userratelimitexceeded"], pause: "rate_limit" }],
  // A gateway gave up, and the server behind it may not have.
  ["retry", [502, 504], { mayBeRunning: true }],
  ["retry", [4], { headers: { "stripe-should-retry": "true" } }],
  ["retry", [4], { headers: { "transient-error": "true" } }],
  // A 409 for "still running" has many spellings, and cannot be told from any other.
  ["busy", [409], { facts: ["may_be_running"] }],
  ["retry", [4], { headers: { "retry-after": "*" } }],
  ["retry", [408, 421]],
  ["retry", [423]],
  ["retry", [425]],
  ["refused", [4]],
  // RFC 9110 has a client read a status that it does not define as a 5xx.
  ["retry", [0, 1, 5, 6, 7, 8, 9]],
];
