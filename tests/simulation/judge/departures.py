"""The judge's promises about what is leased, and about what then leaves the device."""

from collections import defaultdict
from typing import NamedTuple

from tests.simulation.judge.story import ROUNDING, matches
from tests.simulation.setting import URLS


class _Leased(NamedTuple):
    """An item as it stood at its lease. A slow sender may send it after that has changed."""

    content: dict
    revision: int
    is_json: bool
    is_withdrawing: bool


class Departures:
    def __init__(self, world, setting):
        self._world = world
        self._require = world.require
        self._setting = setting
        self._leased = {}  # By token and story.
        self._first_request = {}  # By story and revision.
        self.stories_under = defaultdict(list)  # By key: all that have left under it.

    def leased(self, token, stories, is_bundle):
        now = self._world.clock()
        for story in stories:
            if not story.is_withdrawing:
                # A bundle that may have left goes again as a whole.
                times = story.with_mates
                is_due = any(now > each.not_before - ROUNDING for each in times)
                self._require(is_due, "nothing goes before its time", story.number)
                is_fresh = any(now < each.expires_at + ROUNDING for each in times)
                self._require(is_fresh, "nothing goes once it has expired", story.number)
            self._require(not story.is_given_up, "a removed or dropped item is not leased")
            story.leases += 1
            self._leased[token, story] = _Leased(
                story.content, story.revision, story.is_json, story.is_withdrawing
            )
        for story in stories if is_bundle else ():
            story.mates.update(stories)

    def left(self, token, message, stories, origin):
        for story in stories:
            leased = self._leased.get((token, story))
            self._require(leased, "only what is leased leaves", story.number)
            if leased:
                self._check(story, leased, message, origin)
            if story not in self.stories_under[message.key]:
                self.stories_under[message.key].append(story)
        if message.is_bundle:
            self._check_bundle(stories)

    def _check(self, story, leased, message, origin):
        def require(holds, promise):
            self._require(holds, promise, story.number, message.key)

        story.requests += 1
        require(story.requests <= story.leases, "an attempt is one request")
        require(origin == (story.origin or URLS[story.to]), "an item goes to its own destination")
        require(message.is_withdrawal == leased.is_withdrawing, "a withdrawn item stops being sent")
        if message.is_withdrawal:
            require(not message.body, "a withdrawn item stops being sent")
            return
        require(story.is_approved or not story.is_held, "a held item waits")
        is_whole = any(matches(leased.content, each) for each in message.contents)
        require(is_whole and message.path in story.true_paths, "an item leaves as it was written")
        must_bundle = leased.is_json and self._setting.destinations[story.to].bundle is not None
        require(message.is_bundle == must_bundle, "just a bundle is an array")
        first = self._first_request.setdefault((story, leased.revision), message)
        require(first == message, "every attempt has the same key and bytes")
        self._world.seen["a reference was filled in a payload"] += "parent" in leased.content
        self._world.seen["a reference was filled in a path"] += story.param in story.needs

    def _check_bundle(self, stories):
        first, *others = stories
        self._world.seen["bundle sent"] += bool(others)
        most = self._setting.destinations[first.to].bundle or 0
        are_alike = all(first.precedes(it) and first.kind == it.kind for it in others)
        self._require(are_alike and len(stories) <= most, "a bundle is of one lane and kind")
