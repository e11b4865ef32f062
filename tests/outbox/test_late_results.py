from sendonce import MemoryStore, Outbox, Outcome, Policy
from sendonce.stores.base import Context, Finished, Limits, Plan


def test_a_lane_that_a_late_success_moves_to_another_server_goes_on_at_once(clock):
    """Its old server, which is recovering from a pause, gets the round's share of their rate."""
    store = MemoryStore()
    outbox, context = Outbox(store, clock=clock), Context(Policy(), clock)
    plan = Plan("sender", "", {"": Limits(4, 1.0, lambda _: None, lambda _: None)}, lambda: 0.0)

    def run_round(*finished):
        clock.advance(10)
        return store.settle_and_claim(context, plan._replace(finished=finished))

    first = outbox.add("POST http://one.test/notes", 1, lane="a")
    outbox.add("POST http://two.test/notes", 2, lane="a")
    [refused] = run_round().requests
    run_round(Finished(refused, [Outcome.rate_limited()]))
    clock.advance(10)
    outbox.wake()
    [probe] = run_round().requests
    outbox.withdraw(first.key)
    last = run_round(Finished(probe, [Outcome.sent()]))
    assert (last.sent, last.requests, last.again_in) == (1, [], 0)
