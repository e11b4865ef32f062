/** @import { Ledger } from "./ledger.js" */
/** @import { Item, Plan } from "./types.js" */
import { newKey } from "./new-items.js";
import * as rules from "./rules.js";

// One update tends this many items.
const STEP = 256;

/** Settle what has ended, and claim what can follow. @param {Ledger} ledger @param {Plan} plan */
export async function runRound(ledger, plan) {
  let sent = 0;
  for (const [{ id, key, claim }, outcome] of plan.landings) {
    const item = await ledger.view.get(id);
    if (item?.key !== key) continue;
    const after = rules.settle(item, ledger, claim?.token, outcome, plan.chance());
    if (after === item) continue;
    await ledger.save(after);
    if (after.state === "sent") sent++;
  }
  const others = plan.tend ? await tendClaims(ledger, plan) : [];
  let hasMore = plan.tend && (await endPauses(ledger, plan));
  const claimed = [];
  const room = plan.mayClaim ? ledger.policy.concurrency - plan.inFlight.size : 0;
  for (const item of room > 0 ? await ledger.scan(["ready", ledger.owner], room) : []) {
    const asks = rules.questionFor(item, ledger);
    const dated = asks ? item : rules.withKeyPeriod(item, ledger, plan.keyLifetime);
    if (rules.questionFor(dated, ledger)) {
      await ledger.save({ ...dated, askedAt: ledger.now });
      hasMore = true;
    } else {
      const after = rules.claim(item, ledger, plan.keyLifetime, plan.sender, newKey());
      claimed.push(await ledger.put(after));
    }
  }
  return { claimed, sent, others, hasMore };
}

/** @param {Ledger} ledger @param {Plan} plan */
async function tendClaims(ledger, plan) {
  const { now, policy } = ledger;
  const others = [];
  for (const item of await ledger.scan(["state", "sending"])) {
    const { claim } = item;
    if (!claim) continue;
    const isOurs = plan.inFlight.has(claim.token);
    const isGone = claim.sender === plan.sender || plan.gone.get(claim.sender);
    // A hidden tab's timers run late, so its lock speaks for it.
    const endsAt = claim.startedAt + rules.timeoutFor(item, ledger);
    if (isOurs || (plan.hasLocks && !isGone && rules.within(claim.startedAt, now, endsAt))) {
      if (
        Math.abs(now - claim.renewedAt) > policy.claimTimeout / 3 ||
        !rules.isLive(item, ledger)
      ) {
        const times = { renewedAt: now, lapsesAt: now + policy.claimTimeout };
        await ledger.put({ ...item, claim: { ...claim, ...times } });
      }
    } else if (isGone || !rules.isLive(item, ledger)) {
      await ledger.save(rules.release(item));
      continue;
    }
    if (!isOurs) others.push(claim.sender);
  }
  return others;
}

/** @param {Ledger} ledger @param {Plan} plan */
async function endPauses(ledger, plan) {
  const { now, policy, owner } = ledger;
  const upTo = policy.confirmAfter === Infinity ? Infinity : now + rules.MAX_AHEAD;
  const [due, stampedAhead, asked, expired] = await Promise.all([
    ledger.scan(["delayed", owner], STEP, { upTo: Math.min(plan.dueBy, now) }),
    ledger.scan(["stamped", owner], STEP, { after: now + rules.CLOCK_SLACK }),
    ledger.scan(["asked", owner], undefined, { after: now - policy.confirmAfter, upTo }),
    ledger.scan(["sent"], STEP, { upTo: now - policy.keepSent }),
  ]);
  const answered = asked.filter((item) => !rules.questionFor(item, ledger));
  const ids = new Set([...due, ...stampedAhead, ...answered].map((item) => item.id));
  for (const id of ids) {
    const item = /** @type {Item} */ (await ledger.view.get(id));
    const freed = item.delay ? { delay: null } : { ...rules.rejoined(item), askedAt: null };
    await ledger.save({ ...item, ...freed });
  }
  await Promise.all(expired.map((item) => ledger.view.delete(item.id)));
  return Math.max(ids.size, expired.length) >= STEP;
}

/** @param {Ledger} ledger @param {string} sender */
export async function nextCheckIn(ledger, sender) {
  const [delayed] = await ledger.scan(["delayed", ledger.owner], 1);
  let next = delayed?.delay?.endsAt ?? Infinity;
  for (const { claim } of await ledger.scan(["state", "sending", ledger.owner])) {
    if (claim && claim.sender !== sender) next = Math.min(next, claim.lapsesAt);
  }
  return next === Infinity ? null : Math.max(0, next - ledger.now);
}
