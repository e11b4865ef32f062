// What the passing of time asks for. A busy sender does this about once a second.
/** @import { Item, Plan } from "../types.js" */
/** @import { UnitOfWork } from "../unit-of-work.js" */
import { rejoined } from "../rules/lanes.js";
import { CLOCK_SLACK, isLive, MAX_AHEAD, questionFor, within } from "../rules/status.js";
import { release, timeoutFor } from "../rules/transitions.js";

// One update changes at most this many items of each kind.
const STEP = 256;

/**
 * Renews the leases of live senders and releases the rest. Gives the other senders that hold one.
 * @param {UnitOfWork} work @param {Plan} plan
 */
export async function maintainLeases(work, plan) {
  const { now, policy } = work;
  const others = [];
  for (const item of await work.scan(["state", "sending"])) {
    const { lease } = item;
    if (!lease) continue;
    const isOurs = plan.inFlight.has(lease.token);
    const isGone = lease.sender === plan.sender || plan.gone.get(lease.sender);
    // A hidden tab's timers run late, so its lock speaks for it.
    const endsAt = lease.startedAt + timeoutFor(item, work);
    if (isOurs || (plan.hasLocks && !isGone && within(lease.startedAt, now, endsAt))) {
      if (Math.abs(now - lease.renewedAt) > policy.claimTimeout / 3 || !isLive(item, work)) {
        const times = { renewedAt: now, lapsesAt: now + policy.claimTimeout };
        await work.put({ ...item, lease: { ...lease, ...times } });
      }
    } else if (isGone || !isLive(item, work)) {
      await work.save(release(item));
      continue;
    }
    if (!isOurs) others.push(lease.sender);
  }
  return others;
}

/** @param {UnitOfWork} work @param {Plan} plan */
export async function endDelays(work, plan) {
  const { now, policy, owner } = work;
  const upTo = policy.confirmAfter === Infinity ? Infinity : now + MAX_AHEAD;
  const [due, stampedAhead, asked, expired] = await Promise.all([
    work.scan(["delayed", owner], STEP, { upTo: Math.min(plan.dueBy, now) }),
    work.scan(["stamped", owner], STEP, { after: now + CLOCK_SLACK }),
    work.scan(["asked", owner], undefined, { after: now - policy.confirmAfter, upTo }),
    work.scan(["sent"], STEP, { upTo: now - policy.keepSent }),
  ]);
  const answered = asked.filter((item) => !questionFor(item, work));
  const ids = new Set([...due, ...stampedAhead, ...answered].map((item) => item.id));
  for (const id of ids) {
    const item = /** @type {Item} */ (await work.view.get(id));
    const freed = item.delay ? { delay: null } : { ...rejoined(item), askedAt: null };
    await work.save({ ...item, ...freed });
  }
  await Promise.all(expired.map((item) => work.view.delete(item.id)));
  return Math.max(ids.size, expired.length) >= STEP;
}
