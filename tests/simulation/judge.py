"""The promises. The judge keeps its own account of each item, and uses none of the rules."""

import math
from collections import Counter
from dataclasses import dataclass, field

from tests.simulation.setting import KEY_LIFETIME, URLS, account_of
from tests.simulation.traffic import Traffic

_ASKING = ("stuck", "needs_confirmation")


@dataclass
class Story:
    """What truly happened to one item."""

    content: dict
    owner: str | None
    lane: str | None
    written_at: float
    to: str | None
    origin: str  # Empty unless its kind is a whole URL.
    path: str
    key: str = ""
    key_given: bool = False
    is_held: bool = False
    ask_after: float = math.inf
    is_approved: bool = False
    leases: int = 0
    requests: int = 0
    server_said: set = field(default_factory=set)
    copies: int = 0
    copies_allowed: int = 1
    is_removed: bool = False
    said_never_to_arrive: bool = False
    said_to_be_sent: bool = False
    has_asked: bool = False

    @property
    def number(self):
        return self.content["n"]

    @property
    def kind(self):
        return f"POST {self.origin}{self.path}"

    @property
    def destination(self):
        return self.to, self.origin

    @property
    def group(self):
        return self.destination, self.owner

    def precedes(self, other):
        in_lane = self.lane is not None and (self.owner, self.lane) == (other.owner, other.lane)
        return in_lane and self.number < other.number


class Judge:
    def __init__(self, world, setting):
        self.outbox = None
        self.stories = []
        self._world = world
        self._require = world.require
        self._setting = setting
        self._policy = setting.policy
        self._by_key = {}
        self.traffic = Traffic(world, setting, self.story_of)

    def knows(self, key):
        return key in self._by_key

    def story_of(self, key):
        return self._by_key[key]

    def accepted(self, story, key):
        story.key = key
        self.stories.append(story)
        self._by_key[key] = story

    def left_the_device(self, keys, origin):
        for key in keys:
            self._require(key in self._by_key, "only accepted items leave, under their keys", key)
            if story := self._by_key.get(key):
                story.requests += 1
                self._require(story.is_approved or not story.is_held, "a held item waits", key)
                is_its_own = origin == (story.origin or URLS[story.to])
                self._require(is_its_own, "an item goes to its own destination", key)

    def server_said(self, key, code):
        self._by_key[key].server_said.add(code)

    def arrived(self, account, key, content):
        require, story = self._require, self._by_key[key]
        self._world.note("arrived", story.number, key)
        story.copies += 1
        require(content == story.content, "an item arrives as it was written")
        require(account == account_of(story.owner), "an item arrives under its owner")
        require(not story.said_never_to_arrive, "a cancelled item never arrives")
        require(story.copies <= story.copies_allowed, "a second copy follows only a new key")
        item = self.outbox.get(story.key, owner=story.owner)
        require(item is None or item.touched, "an untouched item has not arrived")
        if story.copies > 1:
            self._world.note("second copy, as was reported")
        elif story.is_removed:
            self._world.note("arrived after it was discarded")
        elif story.lane is not None:
            self._check_order(story)

    def _check_order(self, story):
        for earlier in self.stories[: story.number]:
            in_lane = (earlier.owner, earlier.lane) == (story.owner, story.lane)
            if in_lane and not earlier.copies and not earlier.is_removed:
                self._world.note("overtook an item that needs a person", earlier.number)
                may_pass = not self._policy.strict_order and earlier.has_asked
                self._require(may_pass, "a lane arrives in order", earlier.number)

    def heard(self, item):
        """A listener's news. It was true at its commit, and the item may have moved on since."""
        story = self._by_key[item.key]
        self._world.note(f"heard: {item.status}", story.number, item.reason, item.touched)
        if item.status == "sent":
            self._check_sent(story, item)

    def look(self):
        """Read the whole outbox, and check all that it says."""
        items = list(self.outbox.items())
        listed = [self._by_key.get(item.key) for item in items]
        self._require(None not in listed, "an add that raised stored nothing")
        numbers = [story.number for story in listed if story]
        self._require(numbers == sorted(set(numbers)), "items are listed once, in order")
        for story in self.stories:
            if story.number in numbers:
                self._require(not story.is_removed, "a removed item is gone", story.number)
            elif not story.is_removed:
                self._world.note("pruned", story.number)
                self._require(story.copies, "nothing is lost", story.number)
        unsent = [
            self._by_key[it.key] for it in items if it.status != "sent" and self.knows(it.key)
        ]
        for story, item in zip(listed, items, strict=True):
            if story:
                self._check_status(story, item)
                is_whole = item.status == "sent" or item.is_file or item.payload == story.content
                self._require(is_whole, "an unsent item is whole", story.number)
                self._check_wait(story, item, unsent)

        counts = +Counter(self.outbox.counts())
        self._require(counts == Counter(item.status for item in items), "counts are true", counts)
        status = self._world.random.choice(["waiting", "sending", "sent", *_ASKING])
        chosen = [item.key for item in self.outbox.items(status)]
        wanted = [item.key for item in items if item.status == status]
        self._require(chosen == wanted, "a filter finds all, and no more", status)
        return items

    def _check_status(self, story, item):
        def require(holds, promise):
            self._require(holds, promise, story.number, item.status, item.reason)

        self._world.seen[f"shown: {item.reason or item.status}"] += 1
        require(item.touched or not story.copies, "an untouched item has not arrived")
        require(item.status == "sent" or not story.said_to_be_sent, "sent is final")
        if item.status == "sent":
            self._check_sent(story, item)
        if item.status in _ASKING:
            require(self._is_founded(story, item), "a reason is true")
        elif item.status == "waiting":
            require(not self._questions(story), "an item that must ask says so")
        if item.waits_behind:
            head = self._by_key[item.waits_behind]
            in_lane = (head.owner, head.lane) == (story.owner, story.lane)
            is_ahead = head.number < story.number or story.has_asked
            require(in_lane and is_ahead and not head.is_removed, "it waits behind its own lane")

    def _check_wait(self, story, item, unsent):
        reason, now = item.waits_for, self._world.clock()
        next_try = item.next_try_at.timestamp() if item.next_try_at else None
        if item.status != "waiting":
            is_true = reason is None
        elif reason in ("offline", "rate_limit", "credentials"):
            is_true = self.traffic.may_be_paused(story, reason) and item.pause_cause
        elif reason == "lane":
            is_true = item.waits_behind and self._by_key[item.waits_behind] in unsent
        else:
            may_pass = not self._policy.strict_order
            is_true = all(may_pass and it.has_asked for it in unsent if it.precedes(story))
            if reason == "retry":
                is_true = is_true and story.leases and next_try and next_try > now - 1e-3
            else:
                is_true = is_true and reason == "sender" and next_try is None
        if item.status == "waiting":
            self._world.seen[f"waits for: {reason}"] += 1
            if until := self.traffic.asked_to_wait_until(story):
                is_true = is_true and item.pause_cause and next_try and next_try > until - 1e-3
        self._require(is_true, "what an item waits for is true", story.number, reason)

    def _check_sent(self, story, item):
        story.said_to_be_sent = True
        self._require(story.copies, "sent means arrived", story.number)
        is_own = item.answer.status == 410 or item.answer.json() == {"n": story.number}
        self._require(is_own, "the answer is the item's own", story.number)

    def _is_founded(self, story, item):
        said, is_foreign = story.server_said, self._setting.foreign_server
        if item.reason == "refused":
            return "refused" in said or (is_foreign and story.requests)  # A portal's page.
        if item.reason == "conflict":
            return "key_conflict" in said
        if item.reason == "attempts_exhausted":
            return item.attempts >= self._policy.max_attempts and item.touched
        if item.reason == "unreachable":
            return self._policy.give_up_after != math.inf and item.touched
        if item.reason == "key_expired":
            return is_foreign and item.touched and self._age(story) >= KEY_LIFETIME - 1e-3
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

    def acted(self, action, story, before, result):
        """`before` is what the person saw an instant earlier."""

        def require(holds, promise):
            self._require(holds, promise, story.number, before and before.status, result)

        self._world.note(f"{action}: {result.reason or 'ok'}", story.number, result.key)
        if before is None:
            require(result.reason == "not_found", "an unknown key is not found")
            require(story.is_removed or story.copies, "nothing is lost")
            return
        self._check_status(story, before)
        is_allowed = {
            "cancel": not before.touched,
            "approve": before.status == "needs_confirmation",
            "retry": before.status == "stuck",
            "discard": before.status not in ("sending", "sent"),
        }[action]
        require(result.ok == is_allowed, "an action works just when the status allows it")
        require(result.may_have_arrived or not story.copies, "may_have_arrived is true")
        require(result.reason != "sent" or story.copies, "sent means arrived")
        require(result.new_key == (result.key != story.key), "a new key is reported")
        if not result.ok:
            return
        if action in ("cancel", "discard"):
            story.is_removed = True
            story.said_never_to_arrive = action == "cancel" or not result.may_have_arrived
        story.is_approved |= action == "approve"
        if result.new_key:
            self._world.note("new key", story.number, result.key)
            require("key_conflict" in story.server_said, "a new key follows only a conflict")
            story.key, self._by_key[result.key] = result.key, story
        if result.new_key or (action == "approve" and before.reason == "key_expired"):
            story.copies_allowed += 1

    def note_who_asks(self):
        """Without strict order, only these may be overtaken."""
        for story in self.stories:
            if not (story.said_to_be_sent or story.is_removed or story.has_asked):
                item = self.outbox.get(story.key, owner=story.owner)
                story.has_asked = item is not None and item.status in _ASKING

    def at_rest(self):
        for story in self.stories:
            self._require(story.copies or story.is_removed, "nothing is lost", story.number)
