"""The judge's promises about what an item shows: its status, its reason and what it waits for."""

import math

from tests.simulation.judge.story import ASKING

_ROUNDING = 1e-3


class Statuses:
    def __init__(self, world, setting, story_of, traffic):
        self._world = world
        self._require = world.require
        self._setting = setting
        self._policy = setting.policy
        self._story_of = story_of
        self._traffic = traffic

    def check(self, story, item):
        def require(holds, promise):
            self._require(holds, promise, story.number, item.status, item.reason)

        self._world.seen[f"shown: {item.reason or item.status}"] += 1
        require(item.touched or not story.copies, "an untouched item has not arrived")
        require(item.status == "sent" or not story.said_to_be_sent, "sent is final")
        if item.status == "sent":
            self.check_sent(story, item)
        if item.status in ASKING:
            require(self._is_founded(story, item), "a reason is true")
        elif item.status == "waiting":
            require(not self._questions(story), "an item that must ask says so")
        if item.waits_behind:
            head = self._story_of(item.waits_behind)
            in_lane = (head.owner, head.lane) == (story.owner, story.lane)
            is_ahead = head.number < story.number or story.has_asked
            require(in_lane and is_ahead and not head.is_removed, "it waits behind its own lane")

    def check_sent(self, story, item):
        story.said_to_be_sent = True
        self._require(story.copies, "sent means arrived", story.number)
        if "bare answer" not in story.grounds:
            is_own = item.answer.status == 410 or item.answer.json() == {"n": story.number}
            self._require(is_own, "the answer is the item's own", story.number)

    def check_wait(self, story, item, unsent):
        reason, now = item.waits_for, self._world.clock()
        next_try = item.next_try_at.timestamp() if item.next_try_at else None
        if item.status != "waiting":
            is_true = reason is None
        elif reason in ("offline", "rate_limit", "credentials"):
            is_true = self._traffic.may_be_paused(story, reason) and item.pause_cause
        elif reason == "lane":
            is_true = item.waits_behind and self._story_of(item.waits_behind) in unsent
        else:
            may_pass = not self._policy.strict_order
            is_true = all(may_pass and it.has_asked for it in unsent if it.precedes(story))
            if reason == "retry":
                is_true = is_true and story.leases and next_try and next_try > now - _ROUNDING
            else:
                is_true = is_true and reason == "sender" and next_try is None
        if item.status == "waiting":
            self._world.seen[f"waits for: {reason}"] += 1
            if until := self._traffic.asked_to_wait_until(story):
                is_true = is_true and item.pause_cause and next_try and next_try > until - _ROUNDING
        self._require(is_true, "what an item waits for is true", story.number, reason)

    def _is_founded(self, story, item):
        if item.reason in ("refused", "unclear"):
            return item.reason in story.grounds
        if item.reason == "conflict":
            return "key_conflict" in story.grounds
        if item.reason == "attempts_exhausted":
            return item.attempts >= self._policy.max_attempts and item.touched
        if item.reason == "unreachable":
            return self._policy.give_up_after != math.inf and item.touched
        if item.reason == "key_expired":
            return item.touched and self._age(story) >= self._setting.key_lifetime - _ROUNDING
        return item.reason in self._questions(story)

    def _age(self, story):
        return self._world.clock() - story.written_at

    def _questions(self, story):
        limit = min(self._policy.confirm_after, story.ask_after)
        questions = {
            "held": story.is_held,
            "too_old": self._age(story) >= limit,
            "age_unknown": limit != math.inf and self._age(story) < -300,
        }
        return [] if story.is_approved else [name for name in questions if questions[name]]
