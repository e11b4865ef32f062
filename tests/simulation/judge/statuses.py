"""The judge's promises about what an item shows: its status, its reason and what it waits for."""

import math

from tests.simulation.judge.story import ASKING, ENDED, ROUNDING, matches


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
        require(item.meta == story.meta, "meta is kept")
        is_dropped = story.dropped_as is not None and not story.said_to_be_sent
        require((item.status == "dropped") == is_dropped, "only a late success undoes a drop")
        require(story.leases or story.key_given or not item.touched, "only a lease touches an item")
        if item.status not in ENDED:
            require(item.withdrawing == story.is_withdrawing, "a withdrawal shows until it ends")
        if item.status == "sent":
            self.check_sent(story, item)
        if item.status in ASKING:
            require(self._is_founded(story, item), "a reason is true")
        elif item.status == "waiting" and "approved with its bundle" not in story.grounds:
            require(not self._questions(story), "an item that must ask says so")
        if item.waits_behind:
            head = self._story_of(item.waits_behind)
            in_lane = (head.owner, head.lane) == (story.owner, story.lane)
            is_ahead = head.number < story.number or story.has_asked
            require(in_lane and is_ahead and not head.is_given_up, "it waits behind its own lane")

    def check_sent(self, story, item):
        self._require(story.copies, "sent means arrived", story.number)
        is_last = any(matches(story.content, each) for each in story.arrived_as)
        # A withdrawal asks whether any version has arrived.
        is_last = is_last or story.is_withdrawing
        self._require(is_last, "sent means that its last version arrived", story.number)
        if "bare answer" not in story.grounds and item.answer.status != 410:
            answer = item.answer.json()
            is_own = story.number in answer["numbers"] and answer["id"] in story.server_ids
            self._require(is_own, "the answer is the item's own", story.number)

    def check_wait(self, story, item, unsent):
        reason, now = item.waits_for, self._world.clock()
        next_try = item.next_try_at.timestamp() if item.next_try_at else None
        if item.status != "waiting":
            is_true = reason is None
        elif now < story.not_before - ROUNDING and not (story.leases or story.is_withdrawing):
            is_true = reason == "not_before" and next_try > story.not_before - ROUNDING
        elif reason == "not_before":
            is_true = now < story.not_before + ROUNDING
        elif reason == "bundle":
            is_true = any(self._may_linger(it) for it in unsent if it.shares_lane(story))
        elif reason in ("offline", "rate_limit", "credentials"):
            is_true = self._traffic.may_be_paused(story, reason) and item.pause_cause
        elif reason == "lane":
            is_true = item.waits_behind and self._story_of(item.waits_behind) in unsent
        else:
            may_pass = not self._policy.strict_order
            is_true = all(may_pass and it.has_asked for it in unsent if it.precedes(story))
            if reason == "retry":
                is_true = is_true and story.leases and next_try and next_try > now - ROUNDING
            else:
                is_true = is_true and reason == "sender" and next_try is None
        if item.status == "waiting":
            self._world.seen[f"waits for: {reason}"] += 1
            if until := self._traffic.asked_to_wait_until(story):
                is_true = is_true and item.pause_cause and next_try and next_try > until - ROUNDING
        self._require(is_true, "what an item waits for is true", story.number, reason)

    def _may_linger(self, story):
        linger = self._setting.destinations[story.to].linger
        return linger and self._age(story) < linger + ROUNDING

    def _is_founded(self, story, item):
        if item.reason == "unresolved":
            return any(map(self._may_be_unmet, story.needs))
        if item.reason == "unclear" and story.is_withdrawing:
            return story.grounds & {"cannot withdraw", "key_conflict"}
        if item.reason in ("refused", "unclear"):
            return item.reason in story.grounds
        if item.reason == "conflict":
            return "key_conflict" in story.grounds
        if item.reason == "attempts_exhausted":
            return item.attempts >= self._policy.max_attempts and item.touched
        if item.reason == "unreachable":
            return self._policy.give_up_after != math.inf and item.touched
        if item.reason == "key_expired":
            oldest = max(self._world.clock() - each.written_at for each in story.with_mates)
            return item.touched and oldest >= self._setting.key_lifetime - ROUNDING
        return any(item.reason in self._questions(each, story) for each in story.with_mates)

    def _may_be_unmet(self, need):
        earlier = need.story
        may_be_overtaken = not self._policy.strict_order and earlier.has_asked
        has_no_value = need.name != "id" or earlier.grounds & {"bare answer", "gone"}
        return has_no_value or earlier.is_given_up or may_be_overtaken

    def _age(self, story):
        return self._world.clock() - story.ages_from

    def _questions(self, story, asker=None):
        """A bundle asks for all its items, so `asker` may be a mate of `story`."""
        limit = min(self._policy.confirm_after, story.ask_after)
        is_ahead = self._age(story) < -300 and story.not_before == -math.inf
        questions = {
            "held": story.is_held,
            "too_old": self._age(story) >= limit,
            "age_unknown": limit != math.inf and is_ahead and (asker or not story.mates),
        }
        is_decided = (asker or story).is_approved or story.is_withdrawing
        return [] if is_decided else [name for name in questions if questions[name]]
