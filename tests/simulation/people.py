"""People who write, look, and press every button, whether or not it makes sense."""

import json
from contextlib import suppress

from sendonce import Outbox, StoreError
from sendonce.server import Request, handle_idempotent
from tests.simulation.device import URL, FaultyStore, account_of
from tests.simulation.judge import Story

ACTIONS = ["cancel", "approve", "retry", "discard"]
# A path and a whole URL are two destinations, which a lane can mix.
KINDS = ["POST /entries"] * 9 + [f"POST {URL}/entries"]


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
        for item in unsent:
            story = self._judge.story_of(item.key)
            if item.status in ("stuck", "needs_confirmation"):
                is_hopeless = story.content.get("invalid") or self._random.random() < 0.1
                action = "retry" if item.status == "stuck" else "approve"
                self._press("discard" if is_hopeless else action, story)
        return bool(unsent)

    def _press_any(self):
        if self._judge.stories:
            story = self._random.choice(self._judge.stories[-6:])
            self._press(self._random.choice(ACTIONS), story)

    def _press(self, action, story):
        before = self._outbox.get(story.key, owner=story.owner)
        result = getattr(self._outbox, action)(story.key, owner=story.owner)
        self._judge.acted(action, story, before, result)

    def _story(self, owner, lane, number=0):
        content = {"n": len(self._judge.stories) + number}
        if self._random.random() < 0.04:
            content["invalid"] = True
        if self._random.random() < 0.06:
            content["padding"] = "x" * self._random.choice([5000, 12000])
        return Story(content, owner, lane, self._world.clock())

    def _add(self):
        random, outbox = self._random, self._outbox
        story = self._story(random.choice(self._setting.owners), random.choice(self._setting.lanes))
        kind, options = random.choice(KINDS), {"owner": story.owner, "lane": story.lane}
        manner = random.choice(["plain"] * 6 + ["file", "held", "ask_after", "key", "used key"])
        if manner == "held":
            options["decide"], story.is_held = lambda _: "hold", True
        elif manner == "ask_after":
            options["ask_after"] = story.ask_after = 3
        elif "key" in manner:
            options["key"] = f"given-key-{story.number}"
        if manner == "file":
            body = json.dumps(story.content).encode()
            item = outbox.add_file(kind, body, content_type="application/json", **options)
        else:
            item = outbox.add(kind, story.content, **options)
        if manner == "used key":
            self._use_for_something_else(item.key, story.owner)
        story.key_given = "key" in options
        self._judge.accepted(story, item.key)
        self._world.note(f"added: {manner}", story.number, item.key, story.owner, story.lane)

    def _add_many(self):
        owner, lanes = self._random.choice(self._setting.owners), self._setting.lanes
        count = self._random.randint(2, 5)
        stories = [self._story(owner, self._random.choice(lanes), each) for each in range(count)]
        by_number = {story.number: story for story in stories}
        contents = [story.content for story in stories]
        self._outbox.add_many(
            KINDS[0], contents, owner=owner, lane=lambda content: by_number[content["n"]].lane
        )
        for item in list(self._outbox.items("waiting", owner=owner))[-count:]:
            story = by_number[item.payload["n"]]
            self._judge.accepted(story, item.key)
            self._world.note("added: many", story.number, item.key, owner, story.lane)

    def _use_for_something_else(self, key, owner):
        request = Request("POST", "/other", {"idempotency-key": key}, owner=account_of(owner))
        self._server_database.transact(lambda tx: handle_idempotent(tx, request, lambda *_: {}))
