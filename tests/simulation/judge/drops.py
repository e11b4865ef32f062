"""The judge's promises about dropping: only for a true reason, and never without a trace."""

import math

from tests.simulation.judge.story import ROUNDING


class Drops:
    def __init__(self, world, setting):
        self._world = world
        self._require = world.require
        self._setting = setting
        self._policy = setting.policy

    def dropped(self, story, reason, is_touched, new=None):
        """`new` is the story that was being added, if a listener heard of this during an add."""
        self._world.note(f"dropped: {reason}", story.number)
        is_founded = {
            "replaced": new and is_replaced_by(story, new) and not is_touched,
            "expired": self._world.clock() > story.expires_at - ROUNDING,
            "no_room": new and self._policy.when_full == "drop_oldest",
            "withdrawn": story.is_withdrawing,
        }[reason]
        self._require(is_founded, "an item is dropped only for a true reason", story.number, reason)
        story.dropped_as = reason
        if reason == "withdrawn":
            self._require(not story.copies, "a withdrawn item never arrives", story.number)
        story.said_never_to_arrive = reason == "withdrawn" or not is_touched
        for mate in story.mates:
            mate.revision += 1

    def reason_for_vanishing(self, story, new):
        """Under a cap, a dropped item's row may go in the commit that dropped it."""
        if self._policy.max_size == math.inf:
            return None
        if new:
            return "replaced" if is_replaced_by(story, new) and not story.leases else "no_room"
        return "withdrawn" if story.is_withdrawing else "expired"

    def check_replaced(self, new, untouched):
        for story in untouched:
            if is_replaced_by(story, new):
                self._require(story.dropped_as, "replaces drops what is untouched", story.number)

    def check_room(self, dropped, remaining, size):
        """After an add. `remaining` has the stored status of each story that no lease covers."""
        self._require(size <= self._policy.max_size, "the store stays under its cap", size)
        made_way = [story for story in dropped if story.dropped_as == "no_room"]
        if not made_way:
            return
        newest = max(story.with_mates[0].number for story in made_way)  # A bundle goes whole.
        may_keep_sent = {"on_sent", "refs"} & self._setting.features
        for story, status in remaining.items():
            if status == "sent":
                self._require(may_keep_sent, "sent items make way first", story.number)
            elif status != "dropped" and not (story.mates or story.is_withdrawing):
                self._require(story.number > newest, "the oldest are dropped first", story.number)

    def refused_for_room(self, size):
        """`size` is what the store would have held, at the least."""
        self._world.note("the outbox was full")
        self._require(size > self._policy.max_size / 2, "an add is refused only near the cap", size)


def is_replaced_by(story, new):
    is_alike = (story.owner, story.lane, story.replaces) == (new.owner, new.lane, new.replaces)
    return is_alike and new.replaces is not None
