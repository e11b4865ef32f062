"""People who write items, in every way that a history's features allow."""

import json
import math
from contextlib import contextmanager
from datetime import UTC, datetime

from sendonce import Form, InvalidInputError, OutboxFullError
from sendonce.server import Request, handle_idempotent
from tests.simulation.device import INTERRUPTS
from tests.simulation.judge.story import ENDED, Need, Story, as_written
from tests.simulation.setting import BAD_ROUTE, HOOKS, URLS, account_of


class Writers:
    def __init__(self, world, setting, outbox, server_database, judge):
        self._world = world
        self._random = world.random
        self._setting = setting
        self._outbox = outbox
        self._server_database = server_database
        self._judge = judge
        self._heard = []
        outbox.subscribe(lambda item: item.status == "dropped" and self._heard.append(item))

    def add(self):
        random, outbox = self._random, self._outbox
        owner, lane = random.choice(self._setting.owners), random.choice(self._setting.lanes)
        story = self._story(owner, lane, self._address())
        manners = ["plain"] * 6 + ["file", "held", "ask_after", "key", "used key"]
        manners += ["form", "upload"] * ("forms" in self._setting.features)
        manner = random.choice(manners + ["delete"] * 2 * self._setting.ignores_keys)
        options = self._in_manner(story, manner) | self._times([story]) | self._extras(story)
        options |= {"owner": owner, "lane": lane, "to": story.to}
        with self._storing([story], manner):
            if manner == "file":
                body = json.dumps(story.content).encode()
                item = outbox.add_file(story.kind, body, content_type="application/json", **options)
            else:
                item = outbox.add(story.kind, _payload(story, manner), **options)
            story.key = item.key
            if manner == "used key":
                self._use_for_something_else(item.key, owner)

    def add_many(self):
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
                **self._times(stories),
            )

    def edit(self, story):
        outbox = self._outbox
        content = self._content(story.number) | {"version": story.revision + 1}
        needs = self._needs(story, 0.2)
        content |= {"parent": needs[0]} if needs else {}
        before = outbox.get(story.key, owner=story.owner)
        self._judge.shown(story, before)
        try:
            result = outbox.edit(story.key, as_written(content), owner=story.owner)
        except InvalidInputError:
            if not (needs and story.mates):  # A bundle cannot wait for an answer.
                self._check_references(story, needs, were_accepted=False)
            return
        self._judge.acted("edit", story, before, result)
        if result.ok:
            self._check_references(story, needs, were_accepted=True)
            self._world.note(f"edited {'a refused' if before.touched else 'an untouched'} item")
            story.content, story.is_json = content, True

    def _uses(self, feature, chance):
        return feature in self._setting.features and self._random.random() < chance

    def _address(self):
        """A name, an origin and a path. A path and a whole URL are two destinations."""
        random = self._random
        to = random.choice(list(self._setting.destinations))
        origin = random.choice(HOOKS if to == "hooks" else [""] * 9 + [URLS[to]])
        is_bad = self._setting.bad_route and random.random() < 0.25
        return to, origin, BAD_ROUTE if is_bad else "/entries"

    def _content(self, number):
        random, content = self._random, {"n": number}
        if random.random() < (0.1 if "edit" in self._setting.features else 0.04):
            content["invalid"] = "yes"
        if self._uses("max_size", 0.4):
            content["padding"] = "x" * random.choice([5000, 30000])
        elif random.random() < 0.06:
            content["padding"] = "x" * random.choice([5000, 12000])
        return content

    def _story(self, owner, lane, address, number=0):
        content = self._content(len(self._judge.stories) + number)
        return Story(content, owner, lane, self._world.clock(), *address)

    def _in_manner(self, story, manner):
        story.is_json = manner not in ("file", "form", "upload", "delete")
        if manner == "held":
            story.is_held = True
            return {"decide": lambda _: "hold"}
        if manner == "ask_after":
            story.ask_after = 3
            return {"ask_after": 3}
        if "key" in manner:
            story.key_given = True
            return {"key": f"given-key-{story.number}"}
        if manner == "delete":
            story.content = {"n": story.number}
            story.method, story.path = "DELETE", f"/entries/{story.number}"
        elif manner in ("form", "upload"):
            story.content["photo"] = "a & b = c"
        return {}

    def _times(self, stories):
        random, options = self._random, {}
        not_before, expire_after = -math.inf, self._setting.policy.expire_after
        if self._uses("not_before", 0.3):
            seconds = random.choice([0, 1, 4, 20])
            not_before = self._world.clock() + seconds
            options["not_before"] = random.choice(
                [seconds, datetime.fromtimestamp(not_before, UTC)]
            )
        if self._uses("expire_after", 0.3):
            options["expire_after"] = expire_after = random.choice([0.5, 3, 10])
        for story in stories:
            story.not_before, story.expire_after = not_before, expire_after
        return options

    def _extras(self, story):
        options = {}
        if self._uses("replaces", 0.6):
            options["replaces"] = story.replaces = self._random.choice(["title", "title", "state"])
        if self._uses("meta", 0.5):
            options["meta"] = story.meta = {"row": story.number}
        if story.is_json and (needs := self._needs(story, 0.4)):
            story.content["parent"] = needs[0]
        if story.path == "/entries" and self._uses("refs", 0.3):
            story.path, story.param = "/entries/{id}/notes", (self._needs(story, 0.8) or ["a/b"])[0]
            options["params"] = {"id": as_written(story.param)}
        return options

    def _needs(self, story, chance):
        """None or one. Now and then it names another lane's item, or what no answer has."""
        random, stories = self._random, self._judge.stories[: story.number]
        earlier = [it for it in stories if it.precedes(story) or random.random() < 0.02][-3:]
        if not earlier or not self._uses("refs", chance):
            return []
        return [Need(random.choice(earlier), "id" if random.random() < 0.9 else "missing")]

    def _check_references(self, story, needs, were_accepted):
        self._world.seen["a bad reference was refused"] += not were_accepted
        earlier = [need.story for need in needs]
        # Under a cap, the row of one that has ended may have made way since.
        are_good = all(it.precedes(story) and (were_accepted or self._get(it)) for it in earlier)
        are_good = are_good and not any(it.is_removed for it in earlier)
        self._world.require(are_good == were_accepted, "just a bad reference is refused")

    @contextmanager
    def _storing(self, stories, manner):
        """Tell the judge of the items that the block has stored, and of those that made way."""
        world, judge, new = self._world, self._judge, stories[0]
        untouched = [
            story
            for story in (judge.stories if new.replaces else ())
            if (item := self._get(story)) and not item.touched and item.status not in ENDED
        ]
        self._heard = []
        try:
            yield
        except INTERRUPTS:
            is_interrupted = True
        except OutboxFullError:
            padding = sum(len(story.content.get("padding", "")) for story in stories)
            judge.drops.refused_for_room(judge.store_size() + padding)
            return
        except InvalidInputError:
            self._check_references(new, new.needs, were_accepted=False)
            return
        else:
            is_interrupted = False
        keys = [story.key for story in stories if story.key]
        keys = keys or [it.key for it in self._outbox.items() if not judge.knows(it.key)]
        if is_interrupted:
            world.note(f"interrupted add was {'stored' if keys else 'not stored'}")
        if keys or not is_interrupted:
            world.require(len(keys) == len(stories), "an add stores all its items, once")
            for story, key in zip(stories, keys, strict=False):
                judge.accepted(story, key)
                details = story.number, key, story.lane, story.group, story.path
                world.note(f"added: {manner}", *details, *(it.story.number for it in story.needs))
            self._check_references(new, new.needs, were_accepted=True)
            judge.made_way(new, untouched, None if is_interrupted else self._heard)

    def _get(self, story):
        return self._outbox.get(story.key, owner=story.owner)

    def _use_for_something_else(self, key, owner):
        request = Request("POST", "/other", {"idempotency-key": key}, owner=account_of(owner))
        self._server_database.transact(lambda tx: handle_idempotent(tx, request, lambda *_: {}))


def _payload(story, manner):
    if manner not in ("form", "upload"):
        return None if manner == "delete" else as_written(story.content)
    fields = {name: str(value) for name, value in story.content.items()}
    if manner == "upload":
        fields["photo"] = "roof.jpg", fields["photo"].encode()
    return Form(fields)
