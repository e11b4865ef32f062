"""What a seed decides before its history begins."""

import math
from dataclasses import dataclass

from sendonce import Policy
from tests.simulation.plain_server import MISSING_PAGES

# Each fault's highest chance, at each occasion for it. These matter most where keys are ignored.
_MAY_DOUBLE = {
    "success with a broken body": 0.3,
    "success labelled as a page": 0.3,
    "success with a redirect": 0.3,
    "success with a page": 0.5,
    "send forgets to return": 0.2,
    "send raises": 0.6,
    "send raises for the network": 0.2,
    "send returns an object as its answer": 0.2,
    "classify raises": 0.2,
}
FAULTS = {
    # The link.
    "link goes down": 0.1,
    "portal answers": 0.15,
    "portal takes the link": 0.15,
    "request lost": 0.2,
    "request delayed": 0.25,
    "request doubled": 0.3,
    "proxy changes the query": 0.15,
    "proxy refuses a batch": 0.7,
    "proxy refuses a bundle": 0.6,
    "gateway gives up": 0.15,
    "answer lost": 0.3,
    "answer delayed": 0.2,
    # The server.
    "server overloaded": 0.25,
    "server slow": 0.2,
    "handler raises": 0.2,
    "handler refuses": 0.2,
    "handler says gone": 0.1,
    "server dies before its commit": 0.15,
    "server dies after its commit": 0.15,
    "result deleted": 0.5,
    **_MAY_DOUBLE,
    # The user's callback.
    "on_sent raises": 0.3,
    "on_sent is slow": 0.3,
    # The device.
    "token expired": 0.15,
    "headers function raises": 0.15,
    "another account signed in": 0.15,
    "send ignores its timeout": 0.8,
    "clock jumps ahead": 0.08,
    "clock jumps back": 0.08,
    "store stalls": 0.05,
    "store fails": 0.1,
    "commit's fate unknown": 0.1,
    "sender killed": 0.15,
    "sender frozen": 0.15,
    "sender interrupted": 0.4,
    "add interrupted": 0.3,
}
# A history's people and programs use only some of these.
FEATURES = [
    *("not_before", "replaces", "edit", "refs", "meta", "on_sent", "expire_after", "max_size"),
    *("bundles", "discard_many", "forms", "withdraw"),
]
# The faults that put a server or a feature to the test, and so come with it more often.
_LIKELY_WITH = {
    "ignores keys": _MAY_DOUBLE,
    "withdraw": ["request delayed", "request doubled"],
    "on_sent": ["on_sent raises", "on_sent is slow"],
}
LONGEST_DELAY = 15.0
_KEY_LIFETIME = 3.0
_MAX_SIZE = 256 * 1024  # A few large items fill what the empty tables leave of it.
_MAKE_LATE = {"request delayed", "gateway gives up", "server slow", "store stalls", "sender frozen"}


# By name, the base URL of each destination. "hooks" has none: its items have whole URLs.
URLS = {None: "http://api.test", "pay": "http://pay.test", "mail": "http://mail.test"}
HOOKS = ["http://one.test", "http://two.test"]
BAD_ROUTE = "/reports"
# How often each is chosen. One that honours keys echoes none, takes no batch, and forgets keys.
SERVERS = {"sendonce": 65, "honours keys": 13, "ignores keys": 22}


def account_of(owner):
    return owner or "device"


@dataclass
class Limits:
    """What a `Destination` is given."""

    rate: float | None
    concurrency: int | None
    bundle: int | None = None
    linger: float = 0


@dataclass
class Role:
    """What one sender process is for."""

    owner: str | None
    all_owners: bool
    names: list

    def serves(self, owner, name):
        return name in self.names and (self.all_owners or owner == self.owner)


@dataclass
class Setting:
    rates: dict
    features: set
    policy: Policy
    owners: list
    lanes: list
    destinations: dict  # The `Limits` of each name.
    roles: list
    in_memory: bool
    sees_dead_senders: bool  # As on SQLite. Otherwise a lease has to lapse.
    server: str  # One of `SERVERS`.
    expects_echo: bool  # `Http` is given `sendonce_server=True`, rightly or not.
    missing_page: str  # What the server answers to a path that it does not have.
    knows_withdrawals: bool
    largest_bundle: float  # A larger one gets a 413.
    batches: bool
    batch_shares_commit: bool
    small_steps: bool  # Pages and thresholds are so small that a few items exceed them.
    # These two last for the whole history.
    server_limit: tuple | None  # Each host's refusal, as a status and the header with its end.
    bad_route: tuple | None  # Likewise, what `BAD_ROUTE` always answers.

    @property
    def is_sendonce(self):
        return self.server == "sendonce"

    @property
    def ignores_keys(self):
        return self.server == "ignores keys"

    @property
    def key_lifetime(self):
        return _KEY_LIFETIME if self.server == "honours keys" else math.inf

    @property
    def forgets_after(self):
        """A server that forgets is safe only if it also keeps a key while a request can be late."""
        return _KEY_LIFETIME + (20 * LONGEST_DELAY if _MAKE_LATE & self.rates.keys() else 1)


def setting_for(random):
    """A history has only some kinds of fault: with all at once, most would hide the others."""
    [server] = random.choices(list(SERVERS), SERVERS.values())
    share = random.choice([0, 0.2, 0.4, 0.8])
    features = {feature for feature in FEATURES if random.random() < share}
    share = random.choice([0.15, 0.3, 0.6])
    likely = {fault for each in (server, *features) for fault in _LIKELY_WITH.get(each, ())}
    rates = {
        fault: most * random.uniform(0.3, 1)
        for fault, most in FAULTS.items()
        if random.random() < (0.6 if fault in likely else share)
    }
    # Only sendonce's server compares accounts.
    left_out = set() if server == "sendonce" else {"another account signed in"}
    if server == "honours keys":
        # Nothing is promised against the first. Lateness would make it keep its keys.
        left_out |= {"clock jumps back"} | (_MAKE_LATE if random.random() < 0.7 else set())
    rates = {fault: rate for fault, rate in rates.items() if fault not in left_out}
    policy = Policy(
        max_attempts=random.choice([1, 2, 5, math.inf]),
        count_unanswered=random.random() < 0.3,
        retry_delays=(0.5, 1, 2),
        attempt_timeout=random.choice([1, 3]),
        give_up_after=random.choice([3, math.inf]),
        confirm_after=random.choice([15, 3600, math.inf]),
        strict_order=random.random() < 0.7,
        claim_timeout=random.choice([4, 10]),
        concurrency=random.choice([1, 2, 64]),
        keep_sent=random.choice([0.5, 0.5, 3600] if "refs" in features else [5, 3600, 3600]),
        expire_after=random.choice([15, math.inf]) if "expire_after" in features else math.inf,
        max_size=_MAX_SIZE if "max_size" in features else math.inf,
        when_full=random.choice(["refuse", "drop_oldest"]),
    )
    owners = random.choice([[None], ["ada"], [None, "ada"], ["ada", "bob"], [None, "ada", "bob"]])
    names = random.choice([[None], [None], ["pay"], [None, "pay"], ["pay", "mail", "hooks"]])
    destinations = {
        name: Limits(random.choice([None] * 5 + [1, 4]), random.choice([None, None, 1, 3]))
        for name in names
    }
    for limits in destinations.values():
        if "bundles" in features and random.random() < 0.8:
            limits.bundle, limits.linger = random.choice([2, 3, 8]), random.choice([0, 0.5, 3])
    refusals = [(429, "retry-after"), (429, None), (503, "retry-after")]
    if server != "sendonce":
        refusals += [(403, "retry-after"), (403, "x-ratelimit-reset")] * 2
    has_limit = random.random() < (0.15 if server == "sendonce" else 0.3)
    has_bad_route = server != "ignores keys" and random.random() < 0.15
    return Setting(
        rates,
        features,
        policy,
        owners,
        lanes=random.choice([["a"], ["a", "b"], ["a", "b", None]]),
        destinations=destinations,
        roles=_roles(random, owners, names),
        in_memory=random.random() < 0.6,
        sees_dead_senders=random.random() < 0.5,
        server=server,
        expects_echo=server == "sendonce" or (server == "ignores keys" and random.random() < 0.2),
        missing_page=random.choice([*MISSING_PAGES, "not found", "not found", "not found"]),
        knows_withdrawals=server == "sendonce" and random.random() < 0.85,
        largest_bundle=random.choice([1, 2, math.inf, math.inf, math.inf]),
        batches=server == "sendonce" and random.random() < 0.7,
        batch_shares_commit=random.random() < 0.5,
        small_steps=random.random() < 0.25,
        server_limit=random.choice(refusals) if has_limit else None,
        bad_route=random.choice([*refusals[:2], (401, None)]) if has_bad_route else None,
    )


def _roles(random, owners, names):
    """Up to four. Between them, they serve every owner and name."""
    if len(owners) > 2 or random.random() < 0.2:
        needed = [Role(None, True, names)]
    else:
        needed = [Role(owner, False, names) for owner in owners]
    others = [
        Role(None, True, names),
        *(Role(owner, False, some) for owner in owners for some in (names, names[:1])),
    ]
    return needed + random.choices(others, k=random.randint(0, 2))
