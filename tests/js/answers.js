// Prints the table of answers in the folder given, and its verdict on each case on standard input.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const load = (name) => import(pathToFileURL(`${process.argv[2]}/protocol/${name}.js`));
const { classifyResponse } = await load("classify");
const { readWithdrawal, withdrawalFor } = await load("withdrawal");
const { cases, headers } = JSON.parse(readFileSync(0, "utf8"));

const verdicts = cases.map(({ answer, how }) => {
  const { name, error, retryAfter, mayBeRunning, pause } = classifyResponse(answer, how);
  const withdrawal = readWithdrawal(answer, "the-key", how.now).name;
  return [name, error ?? null, retryAfter ?? null, !!mayBeRunning, pause ?? null, withdrawal];
});
const withdrawal = withdrawalFor("PUT", "the-key", headers);
console.log(JSON.stringify({ table: { ...(await load("meanings")) }, verdicts, withdrawal }));
