"""People who write, look, and press every button, whether or not it makes sense."""

import json
from contextlib import contextmanager, suppress

from sendonce import Outbox, StoreError
from sendonce.server import Request, handle_idempotent
from tests.simulation.device import INTERRUPTS, FaultyStore
from tests.simulation.judge.story import Story
from tests.simulation.setting import BAD_ROUTE, HOOKS, URLS, account_of

ACTIONS = ["cancel", "approve", "retry", "discard"]


class People:
    def __init__(self, world, setting, device, server_database, judge):
        self._world = world
        self._random = world.random
        self._setting = setting
        self._server_database = server_database
        self._judge = judge
        self._outbox = judge.outbox = Outbox(FaultyStore(device), policy=setting.policy)

    def do_something(self):
        deeds = [self._add, self._add_many, self._press_any, self.mend, self._outbox.wake]
        with suppress(StoreError):
            self._random.choices(deeds, [6, 2, 6, 4, 1])[0]()

    def mend(self):
        """Look, and deal with all that asks for a person. Returns whether anything is unsent."""
        unsent = [item for item in self._judge.look() if item.status != "sent"]
        stories = [self._judge.story_of(item.key) for item in unsent]
        # A route that never works is given up only once all that it does not hold up has arrived.
        only_bad_are_left = not self._world.rates and all(
            any(it.path == BAD_ROUTE and (it is story or it.precedes(story)) for it in stories)
            for story in stories
        )
        for item, story in zip(unsent, stories, strict=True):
            if (story.path == BAD_ROUTE and only_bad_are_left) or self._waits_for_ever(item):
                self._press("discard", story)
            elif item.status in ("stuck", "needs_confirmation"):
                # Some servers never answer clearly, and a DELETE may meet its own 404 for ever.
                may_have_worked = item.reason == "unclear" or story.method == "DELETE"
                gives_up = self._random.random() < (0.6 if may_have_worked else 0.1)
                is_hopeless = story.content.get("invalid") or gives_up
                action = "retry" if item.status == "stuck" else "approve"
                self._press("discard" if is_hopeless else action, story)
        return bool(unsent)

    def _waits_for_ever(self, item):
        """A server whose success is also its page for any path cannot be told from a portal."""
        is_alike = self._setting.missing_page == "the page of a success"
        was_fooled = is_alike and self._world.seen["waited for a catch-all"]
        return was_fooled and not self._world.rates and item.waits_for == "offline"

    def _press_any(self):
        if self._judge.stories:
            story = self._random.choice(self._judge.stories[-6:])
            self._press(self._random.choice(ACTIONS), story)

    def _press(self, action, story):
        before = self._outbox.get(story.key, owner=story.owner)
        result = getattr(self._outbox, action)(story.key, owner=story.owner)
        self._judge.acted(action, story, before, result)

    def _address(self):
        """A name, an origin and a path. A path and a whole URL are two destinations."""
        random = self._random
        to = random.choice(list(self._setting.destinations))
        origin = random.choice(HOOKS if to == "hooks" else [""] * 9 + [URLS[to]])
        is_bad = self._setting.bad_route and random.random() < 0.25
        return to, origin, BAD_ROUTE if is_bad else "/entries"

    def _story(self, owner, lane, address, number=0):
        content = {"n": len(self._judge.stories) + number}
        if self._random.random() < 0.04:
            content["invalid"] = True
        if self._random.random() < 0.06:
            content["padding"] = "x" * self._random.choice([5000, 12000])
        return Story(content, owner, lane, self._world.clock(), *address)

    def _add(self):
        random, outbox = self._random, self._outbox
        owner, lane = random.choice(self._setting.owners), random.choice(self._setting.lanes)
        story = self._story(owner, lane, self._address())
        options = {"owner": owner, "lane": lane, "to": story.to}
        manner = random.choice(["plain"] * 6 + ["file", "held", "ask_after", "key", "used key"])
        if manner == "held":
            options["decide"], story.is_held = lambda _: "hold", True
        elif manner == "ask_after":
            options["ask_after"] = story.ask_after = 3
        elif "key" in manner:
            options["key"] = f"given-key-{story.number}"
        elif manner == "plain" and self._setting.ignores_keys and random.random() < 0.3:
            story.content = {"n": story.number}
            manner, story.method, story.path = "delete", "DELETE", f"/entries/{story.number}"
        story.key_given = "key" in options
        with self._storing([story], manner):
            if manner == "file":
                body = json.dumps(story.content).encode()
                item = outbox.add_file(story.kind, body, content_type="application/json", **options)
            else:
                item = outbox.add(story.kind, story.payload, **options)
            story.key = item.key
            if manner == "used key":
                self._use_for_something_else(item.key, owner)

    def _add_many(self):
        random, address = self._random, self._address()
        owner, lanes = random.choice(self._setting.owners), self._setting.lanes
        stories = [
            self._story(owner, random.choice(lanes), address, each)
            for each in range(random.randint(2, 5))
        ]
        lane_of = {story.number: story.lane for story in stories}
        with self._storing(stories, "many"):
            self._outbox.add_many(
                stories[0].kind,
                [story.content for story in stories],
                owner=owner,
                to=stories[0].to,
                lane=lambda content: lane_of[content["n"]],
            )

    @contextmanager
    def _storing(self, stories, manner):
        """Tell the judge of the items that the block has stored."""
        world, is_interrupted = self._world, False
        try:
            yield
        except INTERRUPTS:
            is_interrupted = True
        keys = [story.key for story in stories if story.key]
        keys = keys or [it.key for it in self._outbox.items() if not self._judge.knows(it.key)]
        if is_interrupted:
            world.note(f"interrupted add was {'stored' if keys else 'not stored'}")
        if keys or not is_interrupted:
            world.require(len(keys) == len(stories), "an add stores all its items, once")
        for story, key in zip(stories, keys, strict=False):
            self._judge.accepted(story, key)
            world.note(f"added: {manner}", story.number, key, story.owner, story.lane, story.group)

    def _use_for_something_else(self, key, owner):
        request = Request("POST", "/other", {"idempotency-key": key}, owner=account_of(owner))
        self._server_database.transact(lambda tx: handle_idempotent(tx, request, lambda *_: {}))
