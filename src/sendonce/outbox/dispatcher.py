"""A sender without its threads: it is told what has landed, and says what to send.

A round is one update. It settles every attempt that has ended and claims all that can follow,
so the cost of a commit is shared among them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sendonce.outbox import claiming, settling, upkeep
from sendonce.outbox.attempt import Transport
from sendonce.outbox.ledger import Ledger
from sendonce.outbox.settling import Flight, Landing


class Round(NamedTuple):
    flights: list[Flight]  # Claimed, and to be started once the update is committed.
    sent: int
    has_more: bool  # Another round, with upkeep, should follow at once.
    next_check_in: float | None  # Worked out only when it may have changed.
    now: float


class Dispatcher(NamedTuple):
    sender: str
    owner: str
    transport: Transport
    chance: Callable[[], float]

    def round(
        self,
        ledger: Ledger,
        landings: Sequence[Landing],
        in_flight: Sequence[Flight],
        *,
        tend: bool,
        claim: bool = True,
        due_by: float | None = None,
    ) -> Round:
        """`tend` adds the upkeep. Only pauses that end by `due_by` (or else now) are over."""
        due_by = ledger.now if due_by is None else min(due_by, ledger.now)
        settled = settling.settle(ledger, landings, self.chance)
        sent = sum(after is not None and after.state == "sent" for _, after in settled)
        has_more = False
        if tend:
            upkeep.tend_claims(ledger, self.sender, {flight.token for flight in in_flight})
            has_more = upkeep.end_pauses(ledger, self.owner, due_by)
        turns = ledger.turns_after(settled)
        claimer = claiming.Claimer(ledger, self.owner, self.sender, self.transport)
        flights = []
        if claim:
            flights = claimer.claim(turns, in_flight, due_by)
        else:
            ledger.put(turns)
        next_check_in = None
        if tend or sent < sum(len(landing.outcomes) for landing in landings):
            next_check_in = claiming.next_check_in(ledger, self.owner, self.sender)
        return Round(flights, sent, has_more or claimer.has_more, next_check_in, ledger.now)
