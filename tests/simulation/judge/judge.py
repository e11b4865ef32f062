"""The promises. The judge keeps its own account of each item, and uses none of the rules."""

from collections import Counter

from tests.simulation.judge.repeats import Repeats
from tests.simulation.judge.statuses import Statuses
from tests.simulation.judge.story import ASKING
from tests.simulation.judge.traffic import Traffic
from tests.simulation.setting import URLS, account_of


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
        self.repeats = Repeats(world, setting)
        self._statuses = Statuses(world, setting, self.story_of, self.traffic)

    def knows(self, key):
        return key in self._by_key

    def story_of(self, key):
        return self._by_key[key]

    def accepted(self, story, key):
        story.key = key
        self.stories.append(story)
        self._by_key[key] = story

    def round_committed(self, process, plan, result, leases_before, tx):
        for request, outcomes in plan.finished:
            for item, outcome in zip(request.items, outcomes, strict=True):
                lease, story = leases_before.get(item.id), self._by_key[item.key]
                if lease and lease.token == request.token:
                    self.repeats.settled(process, request.token, story, outcome)
        for request in result.requests:
            for item in request.items:
                self.repeats.leased(request.token, self._by_key[item.key])
        self.traffic.round_committed(process, plan, result, tx)

    def left_the_device(self, token, keys, origin):
        for key in keys:
            self._require(key in self._by_key, "only accepted items leave, under their keys", key)
            if story := self._by_key.get(key):
                story.requests += 1
                self.repeats.left(token, story)
                self._require(story.requests <= story.leases, "an attempt is one request", key)
                self._require(story.is_approved or not story.is_held, "a held item waits", key)
                is_its_own = origin == (story.origin or URLS[story.to])
                self._require(is_its_own, "an item goes to its own destination", key)

    def server_said(self, key, code):
        self._by_key[key].grounds.add(code)

    def deleted_again(self, key):
        """A 404. It can pass for a refusal, unless the device knows that it missed an answer."""
        story = self._by_key[key]
        self._world.note("a DELETE met its own 404", story.number)
        story.grounds.add("bare answer")
        if "silence" not in story.grounds or self._setting.expects_echo:
            story.grounds.add("refused")

    def arrived(self, account, message):
        require, story, content = self._require, self._by_key[message.key], message.content
        self._world.note("arrived", story.number, message.key)
        story.copies += 1
        require(content == story.content, "an item arrives as it was written")
        require(account == account_of(story.owner), "an item arrives under its owner")
        require(not story.said_never_to_arrive, "a cancelled item never arrives")
        is_allowed = story.copies <= story.copies_allowed or self._setting.ignores_keys
        require(is_allowed, "a second copy follows only a new key")
        item = self.outbox.get(story.key, owner=story.owner)
        require(item is None or item.touched, "an untouched item has not arrived")
        if story.copies > 1:
            why = "with keys ignored" if self._setting.ignores_keys else "as was reported"
            self._world.note(f"second copy, {why}")
        elif story.is_removed:
            self._world.note("arrived after it was discarded")
        elif story.lane is not None:
            self._check_order(story)

    def _check_order(self, story):
        for earlier in self.stories[: story.number]:
            if earlier.precedes(story) and not earlier.copies and not earlier.is_removed:
                self._world.note("overtook an item that needs a person", earlier.number)
                may_pass = not self._policy.strict_order and earlier.has_asked
                self._require(may_pass, "a lane arrives in order", earlier.number)

    def heard(self, item):
        """A listener's news. It was true at its commit, and the item may have moved on since."""
        story = self._by_key[item.key]
        self._world.note(f"heard: {item.status}", story.number, item.reason, item.touched)
        if item.status == "sent":
            self._statuses.check_sent(story, item)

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
                self._statuses.check(story, item)
                is_whole = item.status == "sent" or item.is_file or item.payload == story.payload
                self._require(is_whole, "an unsent item is whole", story.number)
                self._statuses.check_wait(story, item, unsent)

        counts = +Counter(self.outbox.counts())
        self._require(counts == Counter(item.status for item in items), "counts are true", counts)
        status = self._world.random.choice(["waiting", "sending", "sent", *ASKING])
        chosen = [item.key for item in self.outbox.items(status)]
        wanted = [item.key for item in items if item.status == status]
        self._require(chosen == wanted, "a filter finds all, and no more", status)
        return items

    def acted(self, action, story, before, result):
        """`before` is what the person saw an instant earlier."""

        def require(holds, promise):
            self._require(holds, promise, story.number, before and before.status, result)

        self._world.note(f"{action}: {result.reason or 'ok'}", story.number, result.key)
        if before is None:
            require(result.reason == "not_found", "an unknown key is not found")
            require(story.is_removed or story.copies, "nothing is lost")
            return
        self._statuses.check(story, before)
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
        else:
            self.repeats.restarted(story, before, result)
        story.is_approved |= action == "approve"
        if result.new_key:
            self._world.note("new key", story.number, result.key)
            require("key_conflict" in story.grounds, "a new key follows only a conflict")
            story.key, self._by_key[result.key] = result.key, story
        if result.new_key or (action == "approve" and before.reason == "key_expired"):
            story.copies_allowed += 1

    def note_who_asks(self):
        """Without strict order, only these may be overtaken."""
        for story in self.stories:
            if not (story.said_to_be_sent or story.is_removed or story.has_asked):
                item = self.outbox.get(story.key, owner=story.owner)
                story.has_asked = item is not None and item.status in ASKING

    def at_rest(self):
        for story in self.stories:
            self._require(story.copies or story.is_removed, "nothing is lost", story.number)
