/** @import { Plan } from "../types.js" */
/** @import { UnitOfWork } from "../unit-of-work.js" */
import { newKey } from "../new-items.js";
import { questionFor } from "../rules/status.js";
import { leased, settle, withKeyPeriod } from "../rules/transitions.js";
import { endDelays, maintainLeases } from "./maintenance.js";

/** Settle what has ended, and claim what can follow. @param {UnitOfWork} work @param {Plan} plan */
export async function runRound(work, plan) {
  let sent = 0;
  for (const [{ id, key, lease }, outcome] of plan.results) {
    const item = await work.view.get(id);
    if (item?.key !== key) continue;
    const after = settle(item, work, lease?.token, outcome, plan.chance());
    if (after === item) continue;
    await work.save(after);
    if (after.state === "sent") sent++;
  }
  const others = plan.maintain ? await maintainLeases(work, plan) : [];
  let hasMore = plan.maintain && (await endDelays(work, plan));
  const claimed = [];
  const room = plan.mayClaim ? work.policy.concurrency - plan.inFlight.size : 0;
  for (const item of room > 0 ? await work.scan(["ready", work.owner], room) : []) {
    const asks = questionFor(item, work);
    const dated = asks ? item : withKeyPeriod(item, work, plan.keyLifetime);
    if (questionFor(dated, work)) {
      await work.save({ ...dated, askedAt: work.now });
      hasMore = true;
    } else {
      const after = leased(item, work, plan.keyLifetime, plan.sender, newKey());
      claimed.push(await work.put(after));
    }
  }
  return { claimed, sent, others, hasMore };
}

/** @param {UnitOfWork} work @param {string} sender */
export async function nextCheckIn(work, sender) {
  const [delayed] = await work.scan(["delayed", work.owner], 1);
  let next = delayed?.delay?.endsAt ?? Infinity;
  for (const { lease } of await work.scan(["state", "sending", work.owner])) {
    if (lease && lease.sender !== sender) next = Math.min(next, lease.lapsesAt);
  }
  return next === Infinity ? null : Math.max(0, next - work.now);
}
