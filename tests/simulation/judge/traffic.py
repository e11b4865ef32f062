"""The judge's promises about rounds: pauses, rates, concurrency, and no starvation.

What a server asked for is taken from the link, and not from what the sender made of it.
"""

import math
from collections import Counter, defaultdict

from tests.simulation.judge import tables
from tests.simulation.judge.story import ROUNDING

# A lane that has had its turn goes to the back. The slack is for lanes that tie.
_MOST_OVERTAKINGS = 2
# After a rate limit, a refused route may wait this long for other owners: a pause, and 5 s.
_MOST_SECONDS_GIVING_WAY = 10


class Traffic:
    def __init__(self, world, setting, story_of):
        self._world = world
        self._require = world.require
        self._setting = setting
        self._story_of = story_of
        self._replies = {}  # By token, of the requests that their sender waited for.
        self._leased_at = {}  # By token.
        self._ever_refused = defaultdict(set)  # By destination, keys of `_refused_at`.
        self._refused_at = {}  # By destination, reason and owner. Removed when that is over.
        self._clock_is_steady = True
        self._asked_until = {}  # By destination.
        self._last_request = {}  # By name.
        self._most_ready = 0
        self._limited_at = {}  # By destination, when a rate limit was last recorded.
        self._overtaken = {}  # For the head of each ready lane, how often by each other lane.

    def clock_changed(self):
        """Pauses, rates and turns are kept by the device's clock."""
        self._clock_is_steady = False
        self._asked_until, self._last_request, self._overtaken = {}, {}, {}

    def replied(self, request, replies, is_awaited):
        story = self._story_of(request.items[0].key)
        self._ever_refused[story.destination].update(_refusals(story, replies))
        if is_awaited:
            self._replies[request.token] = replies

    def asked_to_wait_until(self, story):
        until = self._asked_until.get(story.destination, 0)
        return until if self._world.clock() < until - ROUNDING else None

    def may_be_paused(self, story, reason):
        return _key(story, reason) in self._refused_at

    def round_committed(self, process, plan, result, tx):
        for request, outcomes in plan.finished:
            if tables.is_for_server(request):
                self._settled(request, outcomes, plan)
        under_way = filter(tables.is_for_server, plan.in_flight)
        in_flight = Counter(self._head(request).destination for request in under_way)
        requests = list(filter(tables.is_for_server, result.requests))
        for request in requests:
            self._leased(process.role, request, in_flight)
        served = {self._head(request).group for request in requests}
        if len({destination for destination, _ in served}) > 1:
            self._world.seen["one round served several destinations"] += 1
        if len({owner for _, owner in served}) > 1:
            self._world.seen["one round served several owners"] += 1

        ready = [self._story_of(key) for key in tables.ready_heads(tx)]
        self._most_ready = max(self._most_ready, len(ready))
        self._overtaken = {it.number: self._overtaken.get(it.number, Counter()) for it in ready}
        for story in ready:
            if plan.may_claim and process.role.serves(story.owner, story.to):
                self._check_turn(story, requests, served, in_flight)
                if story.group not in served and not self._will_go_on(plan, result):
                    is_held = self._is_held_back(story, in_flight)
                    self._require(is_held, "no ready lane starves", "left idle", story.number)

    def _will_go_on(self, plan, result):
        """Whether the round was cut short by its own limits, and another is sure to follow."""
        if not self._setting.small_steps:
            return result.again_in == 0
        is_busy = plan.in_flight or plan.overdue or result.requests
        return is_busy or (result.again_in is not None and result.again_in <= 0.01)

    def _head(self, request):
        return self._story_of(request.items[0].key)

    def _settled(self, request, outcomes, plan):
        world, story = self._world, self._head(request)
        if not request.token:
            world.note("success reported late", story.number)
            self._refused_at |= dict.fromkeys(self._ever_refused[story.destination], world.now)
        elif request.token not in self._replies and outcomes[0].name == "abandoned":
            world.seen["attempt outlasted its grace"] += not plan.may_claim
        replies = self._replies.get(request.token, [])
        self._refused_at |= dict.fromkeys(_refusals(story, replies), world.now)
        if limited_at := self._refused_at.get(_key(story, "rate_limit")):
            self._limited_at[story.destination] = limited_at
        for status, seconds in replies:
            if status in (403, 429, 503) and seconds:
                until = max(self._asked_until.get(story.destination, 0), world.clock() + seconds)
                self._asked_until[story.destination] = until
        if self._clock_is_steady and replies and outcomes[0].name == "sent":
            # A success disproves the refusals that were recorded before its request began.
            for reason in ("offline", "rate_limit", "credentials"):
                key = _key(story, reason)
                if self._refused_at.get(key, math.inf) < self._leased_at[request.token]:
                    del self._refused_at[key]

    def _leased(self, role, request, in_flight):
        world, require, story = self._world, self._require, self._head(request)
        world.note("leased", *(self._story_of(item.key).number for item in request.items))
        world.seen["sent to a whole URL"] += bool(story.origin)
        self._leased_at[request.token] = world.now
        for each in (self._story_of(item.key) for item in request.items):
            require(each.group == story.group, "a request has one destination and one owner")
        require(role.serves(story.owner, story.to), "a sender takes only what is meant for it")
        require(not self.asked_to_wait_until(story), "no paused destination is sent to")
        require(not self._waits_for_rate(story, -ROUNDING), "a rate holds among all senders")
        self._last_request[story.to] = world.now
        in_flight[story.destination] += 1
        require(in_flight[story.destination] <= self._concurrency(story), "concurrency holds")

    def _check_turn(self, story, requests, served, in_flight):
        """Among lanes that compete for the same room, none goes again and again before it."""
        shares_rate = self._setting.destinations[story.to].rate and not in_flight[story.destination]

        def competes(other):
            if self._ever_refused[story.destination]:  # Refused routes go last, on purpose.
                is_same_route = other.path == story.path and not story.param
                return is_same_route and other.group == story.group
            if story.group in served:  # Owners share the room equally, however many lanes.
                return other.group == story.group
            return other.destination == story.destination or (shares_rate and other.to == story.to)

        counts = self._overtaken[story.number]
        leased = [self._story_of(it.key) for request in requests for it in request.items]
        for group, lane in {(it.group, it.lane or it.number) for it in leased if competes(it)}:
            counts[group, lane] += 1
            # Pages of groups take turns, so another page's lane may go once for each of ours.
            is_paged = self._setting.small_steps and group != story.group
            most = _MOST_OVERTAKINGS + is_paged * self._most_ready
            self._require(counts[group, lane] <= most, "no ready lane starves", story.number)

    def _is_held_back(self, story, in_flight):
        """Whether a round had a reason to lease nothing of this story's group."""
        if self.asked_to_wait_until(story):
            cause = "a pause"
        elif self._waits_for_rate(story, ROUNDING):
            cause = "a rate"
        elif in_flight[story.destination] >= self._concurrency(story):
            cause = "concurrency"
        else:
            # Batches and probes have lower limits. A rate outlasts a small change of the clock.
            has_rate = self._setting.destinations[story.to].rate and not self._clock_is_steady
            return in_flight[story.destination] or has_rate or self._may_be_probed(story)
        self._world.seen[f"{cause} held a ready lane back"] += 1
        return True

    def _may_be_probed(self, story):
        since = self._world.now - self._limited_at.get(story.destination, -math.inf)
        if since < _MOST_SECONDS_GIVING_WAY and len(self._setting.owners) > 1:
            return True
        return any(self.may_be_paused(story, it) for it in ("offline", "rate_limit", "credentials"))

    def _waits_for_rate(self, story, margin):
        rate = self._setting.destinations[story.to].rate
        since = self._world.now - self._last_request.get(story.to, -math.inf)
        return rate is not None and since < 1 / rate + margin

    def _concurrency(self, story):
        return self._setting.destinations[story.to].concurrency or self._setting.policy.concurrency


def _key(story, reason):
    return story.destination, reason, story.owner if reason == "credentials" else None


def _refusals(story, replies):
    for status, seconds in replies:
        if status == 429 or (status in (403, 503) and seconds):
            yield _key(story, "rate_limit")
        elif status in (401, "offline", "portal"):
            yield _key(story, "credentials" if status == 401 else "offline")
