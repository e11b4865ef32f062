// A round is one update. It settles the attempts that have ended and claims all that can follow.
/** @import { Item, Outage, Plan } from "./types.js" */
/** @import { Ledger } from "./ledger.js" */
import { newKey } from "./new-item.js";
import * as rules from "./rules.js";

// One update tends this many items, so that other writers are not kept waiting.
const STEP = 256;

/** @param {Ledger} ledger @param {Plan} plan */
export async function runRound(ledger, plan) {
  const { now, policy } = ledger;
  const dueBy = Math.min(plan.dueBy, now);
  let sent = 0;
  for (const [claimed, outcome] of plan.landings) {
    const item = await ledger.view.get(claimed.id);
    if (item?.key !== claimed.key) continue; // It was discarded, or given a new key.
    const after = rules.settle(item, claimed.claim?.token, outcome, now, policy, plan.chance());
    if (after === item) continue;
    await ledger.save(after);
    if (after.state === "sent") sent++;
  }
  const names = plan.landings.map(([, { name }]) => name).filter((name) => name !== "abandoned");
  let { outage } = plan;
  if (names.length) {
    const isOut = names.every((name) => name === "offline");
    outage = isOut ? rules.outageAfter(outage, now, policy) : null;
  }
  const others = plan.tend ? await tendClaims(ledger, plan) : [];
  const isMoreToTend = plan.tend && (await endPauses(ledger, dueBy));
  const room = plan.mayClaim ? roomFor(ledger, plan, outage, dueBy) : 0;
  const { claimed, asked } = await claimReady(ledger, plan, room);
  return { claimed, sent, outage, others, now, hasMore: isMoreToTend || asked };
}

/** Renew the claims of the living, release the rest. @param {Ledger} ledger @param {Plan} plan */
async function tendClaims(ledger, plan) {
  const { now, policy } = ledger;
  const others = [];
  for (const item of await ledger.scan(["state", "sending", ledger.owner])) {
    const { claim } = item;
    if (!claim) continue;
    const isOurs = plan.inFlight.has(claim.token);
    const isAlive = claim.sender !== plan.sender && plan.alive.get(claim.sender);
    // A hidden tab's timers run late, so its lock speaks for it while its attempt may last.
    const endsAt = claim.startedAt + rules.timeoutFor(item, policy);
    if (isOurs || (isAlive && rules.within(claim.startedAt, now, endsAt))) {
      if (Math.abs(now - claim.renewedAt) > policy.claimTimeout / 3 || !rules.isLive(item, now)) {
        const lapsesAt = now + policy.claimTimeout;
        await ledger.put({ ...item, claim: { ...claim, renewedAt: now, lapsesAt } });
      }
    } else if (isAlive === false || !rules.isLive(item, now)) {
      await ledger.save(rules.release(item));
      continue;
    }
    if (!isOurs) others.push(claim.sender);
  }
  return others;
}

/** Free items whose delay or question is over, and prune. @param {Ledger} ledger @param {number} dueBy */
async function endPauses(ledger, dueBy) {
  const { now, policy, owner } = ledger;
  const upTo = policy.confirmAfter === Infinity ? Infinity : now + rules.MAX_AHEAD;
  const [due, stampedAhead, asked, expired] = await Promise.all([
    ledger.scan(["delayed", owner], STEP, { upTo: dueBy }),
    ledger.scan(["stamped", owner], STEP, { after: now + rules.CLOCK_SLACK }),
    ledger.scan(["asked", owner], undefined, { after: now - policy.confirmAfter, upTo }),
    ledger.scan(["sent"], STEP, { upTo: now - policy.keepSent }),
  ]);
  const answered = asked.filter((item) => !rules.questionFor(item, now, policy));
  const ids = new Set([...due, ...stampedAhead, ...answered].map(({ id }) => id));
  for (const id of ids) {
    const item = /** @type {Item} */ (await ledger.view.get(id)); // Its turn may have moved.
    const freed = item.delay
      ? { ...item, delay: null }
      : { ...rules.rejoined(item), askedAt: null };
    await ledger.save(freed);
  }
  await Promise.all(expired.map(({ id }) => ledger.view.delete(id)));
  return Math.max(ids.size, expired.length) >= STEP;
}

/** @param {Ledger} ledger @param {Plan} plan @param {Outage | null} outage @param {number} dueBy */
function roomFor({ now, policy }, { inFlight }, outage, dueBy) {
  if (!outage) return policy.concurrency - inFlight.size;
  // A pause that ends after `dueBy` is left to the next flush, so that this one ends.
  const { probe } = outage;
  const isPaused = rules.isRunning(probe, now) || (dueBy < probe.endsAt && probe.endsAt <= now);
  return isPaused || inFlight.size ? 0 : 1;
}

/** Those that must ask first are set aside. @param {Ledger} ledger @param {Plan} plan @param {number} room */
async function claimReady(ledger, { sender, keyLifetime }, room) {
  const { now, policy } = ledger;
  const claimed = [];
  let asked = false;
  for (const item of room > 0 ? await ledger.scan(["ready", ledger.owner], room) : []) {
    const dated = rules.withKeyPeriod(item, now, keyLifetime);
    if (rules.questionFor(dated, now, policy)) {
      await ledger.save({ ...dated, askedAt: now });
      asked = true;
    } else {
      claimed.push(await ledger.put(rules.claim(item, newKey(), sender, now, policy, keyLifetime)));
    }
  }
  return { claimed, asked };
}

/**
 * Seconds until a delay ends, a probe is due or another sender's claim may lapse.
 * @param {Ledger} ledger @param {string} sender @param {Outage | null} outage
 */
export async function nextCheckIn(ledger, sender, outage) {
  const { owner } = ledger;
  const [delayed, ready, sending] = await Promise.all([
    ledger.scan(["delayed", owner], 1),
    ledger.scan(["ready", owner], 1),
    ledger.scan(["state", "sending", owner]),
  ]);
  const times = [
    delayed[0]?.delay?.endsAt,
    ready[0] && outage?.probe.endsAt,
    ...sending.map(({ claim }) => (claim?.sender === sender ? undefined : claim?.lapsesAt)),
  ].filter((time) => time !== undefined);
  return times.length ? Math.max(0, Math.min(...times) - ledger.now) : null;
}

/** Make everything due, except what a server asked us to hold back. @param {Ledger} ledger */
export async function cutPausesShort(ledger) {
  for (const item of await ledger.scan(["delayed", ledger.owner])) {
    if (!item.delay?.askedByServer) await ledger.put({ ...item, delay: null });
  }
}
