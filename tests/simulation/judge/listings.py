"""The judge's promises about the outbox as a whole: its listing, its filters and its counts."""

import math
from collections import Counter

from tests.simulation.judge.story import ASKING, ENDED, matches


class Listings:
    def __init__(self, world, setting, stories, by_key, statuses):
        self._world = world
        self._require = world.require
        self._policy = setting.policy
        self._stories = stories
        self._by_key = by_key
        self._statuses = statuses

    def check(self, outbox):
        items = list(outbox.items())
        listed = [self._by_key.get(item.key) for item in items]
        self._require(None not in listed, "an add that raised stored nothing")
        numbers = [story.number for story in listed if story]
        self._require(numbers == sorted(set(numbers)), "items are listed once, in order")
        for story in self._stories:
            if story.number in numbers:
                self._require(not story.is_removed, "a removed item is gone", story.number)
            elif not story.is_removed:
                self._world.note("pruned", story.number)
                self._require(story.copies or story.dropped_as, "nothing is lost", story.number)
        pairs = [(story, item) for story, item in zip(listed, items, strict=True) if story]
        unsent = [story for story, item in pairs if item.status not in ENDED]
        for story, item in pairs:
            self._statuses.check(story, item)
            is_whole = story not in unsent or not story.is_json
            is_whole = is_whole or matches(story.content, item.payload)
            self._require(is_whole, "an unsent item is whole", story.number)
            self._statuses.check_wait(story, item, unsent)
        self._check_counts(outbox, items)
        status = self._world.random.choice(["waiting", "sending", *ENDED, *ASKING])
        chosen = [item.key for item in outbox.items(status)]
        wanted = [item.key for item in items if item.status == status]
        self._require(chosen == wanted, "a filter finds all, and no more", status)
        return items

    def _check_counts(self, outbox, items):
        counts, listed = Counter(outbox.counts()), Counter(item.status for item in items)
        beyond = counts - listed
        # Under a cap, the counts outlive the rows.
        forgotten = sum(not story.is_removed for story in self._stories) - len(items)
        is_true = beyond.total() == (forgotten if self._policy.max_size != math.inf else 0)
        is_true = is_true and listed <= counts and beyond.keys() <= set(ENDED)
        self._require(is_true, "counts are true", counts)
