"""Many histories, and proof that they were not all dull."""

from collections import Counter

from tests.simulation.history import databases, run_history
from tests.simulation.plain_server import MISSING_PAGES
from tests.simulation.setting import FAULTS

# A campaign fails if one of these never happens in it.
SITUATIONS = [
    *FAULTS,
    *(f"added: {how}" for how in ("plain", "many", "file", "held", "ask_after", "key", "used key")),
    *(f"cancel: {result}" for result in ("ok", "in_flight", "sent", "not_found")),
    *(f"discard: {result}" for result in ("ok", "in_flight", "sent", "not_found")),
    *(f"approve: {result}" for result in ("ok", "not_awaiting_approval", "not_found")),
    *(f"retry: {result}" for result in ("ok", "not_stuck", "not_found")),
    *(f"shown: {status}" for status in ("waiting", "sending", "sent")),
    *(f"shown: {why}" for why in ("refused", "conflict", "attempts_exhausted", "unreachable")),
    *(f"shown: {why}" for why in ("held", "too_old", "age_unknown", "key_expired")),
    *(f"server says {code}" for code in ("in_progress", "key_conflict", "gone", "wrong_owner")),
    "connection refused",
    *(f"waits for: {why}" for why in ("offline", "rate_limit", "credentials")),
    *(f"waits for: {why}" for why in ("lane", "retry", "sender")),
    *(f"{status} with {it}" for status in (429, 503) for it in ("retry-after", "no time to wait")),
    *(f"403 with {header}" for header in ("retry-after", "x-ratelimit-reset")),
    *(f"probe met {page}" for page in MISSING_PAGES),
    *(f"waited for {what}" for what in ("a portal", "a catch-all")),
    "success without the echo",
    "shown: unclear",
    "a person repeated an unclear request",
    "a DELETE met its own 404",
    "second copy, with keys ignored",
    *(f"a route always answers {status}" for status in (429, 401)),
    *(f"sent through {what}" for what in ("a plain function", "an async function")),
    *(f"interrupted add was {fate}" for fate in ("stored", "not stored")),
    *(f"interrupted in {what}" for what in ("a flush", "a running block", "a block's grace")),
    "server limits its rate",
    "a pause held a ready lane back",
    "a rate held a ready lane back",
    "concurrency held a ready lane back",
    "one round served several destinations",
    "one round served several owners",
    "sent to a whole URL",
    "flush reported a name that it lacks",
    "attempt outlasted its grace",
    "success reported late",
    "batch sent",
    "request of a batch not run",
    "answer replayed",
    "item in two senders' hands",
    "new key",
    "second copy, as was reported",
    "overtook an item that needs a person",
    "clock is put right",
    "flush ended",
    "sender stopped",
    "pruned",
    # The features.
    *(f"added: {how}" for how in ("form", "upload", "delete")),
    *(f"waits for: {why}" for why in ("not_before", "bundle")),
    *(f"dropped: {why}" for why in ("replaced", "expired", "no_room", "withdrawn")),
    *(f"edited {what} item" for what in ("an untouched", "a refused")),
    *(f"edit: {result}" for result in ("in_flight", "sent")),
    *(f"a reference was filled in {what}" for what in ("a payload", "a path")),
    "a bad reference was refused",
    "shown: unresolved",
    *("on_sent called", "on_sent called again"),
    "the outbox was full",
    *("bundle sent", "a bundle was too large"),
    "several were discarded at once",
    "cancel in a transaction",
    *(f"withdraw: {result}" for result in ("ok", "sent", "shares_its_key")),
    *(f"server says {code}" for code in ("withdrawn", "recorded", "key_withdrawn")),
    "a server did not know withdrawals",
]
# A few hundred histories may miss these.
RARE_SITUATIONS = [
    "server forgets a key",
    *(f"arrived after it was {it}" for it in ("discarded", "dropped")),
]


def run_campaign(seeds):
    """How often each situation arose. It raises at the first history that breaks a promise."""
    seen = Counter()
    with databases() as files:
        for seed in seeds:
            world = run_history(seed, files)
            replay = f"To replay it: python -m tests.simulation {seed}"
            assert world.violation is None, f"{world.violation} (seed {seed}). {replay}"
            seen += world.seen
    return seen
