"""The promises. The judge keeps its own account of each item, and uses none of the rules.

This file hears what happens, and checks arrivals. Those beside it have the rest.
"""

import math

from tests.simulation.judge import actions, tables
from tests.simulation.judge.callbacks import Callbacks
from tests.simulation.judge.departures import Departures
from tests.simulation.judge.drops import Drops
from tests.simulation.judge.listings import Listings
from tests.simulation.judge.repeats import Repeats
from tests.simulation.judge.statuses import Statuses
from tests.simulation.judge.story import ASKING
from tests.simulation.judge.traffic import Traffic
from tests.simulation.setting import account_of


class Judge:
    def __init__(self, world, setting, database):
        self.outbox = None
        self.stories = []
        self._world = world
        self._require = world.require
        self._setting = setting
        self._policy = setting.policy
        self._database = database
        self._by_key = {}
        self.traffic = Traffic(world, setting, self.story_of)
        self.repeats = Repeats(world, setting)
        self.callbacks = Callbacks(world, setting)
        self.drops = Drops(world, setting)
        self._departures = Departures(world, setting)
        self._statuses = Statuses(world, setting, self.story_of, self.traffic)
        self._listings = Listings(world, setting, self.stories, self._by_key, self._statuses)

    def knows(self, key):
        return key in self._by_key

    def story_of(self, key):
        return self._by_key[key]

    # What people do.

    def accepted(self, story, key):
        story.key = key
        self.stories.append(story)
        self._by_key[key] = story

    def made_way(self, new, untouched, heard):
        """After an add. `heard` has what a listener was told, or None if the add was cut off."""
        before = [story for story in self.stories if not story.dropped_as]
        for item in heard or ():
            self.drops.dropped(self._by_key[item.key], item.reason, item.touched, new)
        told = [story for story in before if story.dropped_as]
        self.committed(new)
        dropped = [story for story in before if story.dropped_as]
        self._require(heard is None or told == dropped, "listeners hear of a dropped item")
        self.drops.check_replaced(new, untouched)
        if self._policy.max_size != math.inf:
            statuses = self._database.read(tables.statuses_of_unleased)
            remaining = {self._by_key[key]: status for key, status in statuses.items()}
            self.drops.check_room(dropped, remaining, self.store_size())

    def store_size(self):
        return self._database.read(tables.size)

    def shown(self, story, item):
        if item is not None:
            self._statuses.check(story, item)

    def acted(self, action, story, before, result):
        actions.check_result(self._world, action, story, before, result)
        if before is not None and result.ok:
            self.repeats.acted(action, story, before, result)
            actions.follow(self._world, action, story, before, result)
            if result.new_key:
                self._world.note("new key", story.number, result.key)
                story.key, self._by_key[result.key] = result.key, story

    # What senders do.

    def round_committed(self, process, plan, result, leases_before, tx):
        for request, outcomes in plan.finished:
            for item, outcome in zip(request.items, outcomes, strict=True):
                lease, story = leases_before.get(item.id), self._by_key[item.key]
                if lease and lease.token == request.token:
                    self.repeats.settled(process, request.token, story, outcome)
        for request in filter(tables.is_for_server, result.requests):
            stories = [self._by_key[item.key] for item in request.items]
            self._departures.leased(request.token, stories, request.bundle is not None)
            for story in stories:
                self.repeats.leased(request.token, story)
        self.traffic.round_committed(process, plan, result, tx)

    def committed(self, new=None):
        """Learn at once which items have ended or need a person, as that lets others go."""
        statuses = self._database.read(tables.statuses)
        for story in self.stories:
            status = statuses.get(story.key, "forgotten")
            if status == "sent" and not story.said_to_be_sent:
                story.said_to_be_sent = True
                self._require(story.copies, "sent means arrived", story.number)
                self.callbacks.sent(story)
            elif status == "dropped" and not story.dropped_as:
                item = self.outbox.get(story.key, owner=story.owner)
                self.drops.dropped(story, item.reason, item.touched, new)
            elif status == "forgotten":
                self._check_forgotten(story, new)
            story.has_asked |= status in ASKING

    def _check_forgotten(self, story, new):
        self.callbacks.forgotten(story)
        if not (story.is_given_up or story.copies):
            reason = self.drops.reason_for_vanishing(story, new)
            self._require(reason, "nothing is lost", story.number)
            if reason:
                self.drops.dropped(story, reason, reason != "replaced", new)

    def left_the_device(self, token, messages, origin):
        for message in messages:
            if message.is_withdrawal:
                stories = [self._by_key[message.key]]
            else:
                stories = [self.stories[content["n"]] for content in message.contents]
                for story in stories:
                    self.repeats.left(token, story)
            is_own_key = message.is_bundle or self._by_key.get(message.key) is stories[0]
            self._require(is_own_key, "an item leaves under its key", message.key)
            self._departures.left(token, message, stories, origin)

    def heard(self, item):
        """A listener's news. It was true at its commit, and the item may have moved on since."""
        story = self._by_key[item.key]
        self._world.note(f"heard: {item.status}", story.number, item.reason, item.touched)
        if item.status == "sent":
            self._statuses.check_sent(story, item)

    def called_back(self, item):
        story = self._by_key[item.key]
        self._statuses.check_sent(story, item)
        self.callbacks.called(story, item)

    # What servers do.

    def server_said(self, key, code):
        for story in self._departures.stories_under[key]:
            story.grounds.add(code)

    def deleted_again(self, key):
        """A 404. It can pass for a refusal, unless the device knows that it missed an answer."""
        story = self._by_key[key]
        self._world.note("a DELETE met its own 404", story.number)
        story.grounds.add("bare answer")
        if "silence" not in story.grounds or self._setting.expects_echo:
            story.grounds.add("refused")

    def arrived(self, account, message, server_id):
        for content in message.contents:
            story = self.stories[content["n"]]
            self._world.note("arrived", story.number, message.key)
            story.copies += 1
            story.arrived_as.append(content)
            story.server_ids.append(server_id)
            self._check_arrival(story, account)

    def _check_arrival(self, story, account):
        def require(holds, promise):
            self._require(holds, promise, story.number)

        require(account == account_of(story.owner), "an item arrives under its owner")
        require(story.dropped_as != "withdrawn", "a withdrawn item never arrives")
        require(not story.said_never_to_arrive, "a cancelled item never arrives")
        is_allowed = story.copies <= story.copies_allowed or self._setting.ignores_keys
        require(is_allowed, "a second copy follows only a new key")
        item = self.outbox.get(story.key, owner=story.owner)
        require(item is None or item.touched, "an untouched item has not arrived")
        if story.copies > 1:
            why = "with keys ignored" if self._setting.ignores_keys else "as was reported"
            self._world.note(f"second copy, {why}")
        elif story.is_given_up:
            self._world.note(
                f"arrived after it was {'dropped' if story.dropped_as else 'discarded'}"
            )
        else:
            self._check_order(story)

    def _check_order(self, story):
        for earlier in self.stories[: story.number]:
            if earlier.precedes(story) and not earlier.copies and not earlier.is_given_up:
                self._world.note("overtook an item that needs a person", earlier.number)
                may_pass = not self._policy.strict_order and earlier.has_asked
                self._require(may_pass, "a lane arrives in order", earlier.number)

    # What the outbox says.

    def look(self):
        """Read the whole outbox, and check all that it says."""
        return self._listings.check(self.outbox)

    def at_rest(self):
        for story in self.stories:
            self._require(story.copies or story.is_given_up, "nothing is lost", story.number)
