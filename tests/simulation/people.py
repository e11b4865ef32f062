"""People who look, and press every button, whether or not it makes sense."""

from contextlib import suppress

from sendonce import Outbox, StoreError
from tests.simulation.device import FaultyStore
from tests.simulation.judge.story import ASKING, ENDED
from tests.simulation.setting import BAD_ROUTE
from tests.simulation.writers import Writers

_LONGEST_WAIT = 60  # Only a clock that jumped puts an item's time further off than this.


class People:
    def __init__(self, world, setting, device, server_database, judge):
        self._world = world
        self._random = world.random
        self._setting = setting
        self._device = device
        self._judge = judge
        self._outbox = judge.outbox = Outbox(FaultyStore(device), policy=setting.policy)
        self._writers = Writers(world, setting, self._outbox, server_database, judge)

    def do_something(self):
        features, writers = self._setting.features, self._writers
        deeds = {
            writers.add: 7,
            writers.add_many: 2,
            self._press_any: 6,
            self.mend: 4,
            self._outbox.wake: 1,
            self._edit_any: 3 * ("edit" in features),
            self._withdraw_any: 6 * ("withdraw" in features),
            self._discard_many: "discard_many" in features,
        }
        with suppress(StoreError):
            self._random.choices(list(deeds), deeds.values())[0]()

    def mend(self):
        """Look, and deal with all that asks for a person. Returns whether anything is unsent."""
        unsent = [item for item in self._judge.look() if item.status not in ENDED]
        stories = [self._judge.story_of(item.key) for item in unsent]
        is_calm = not self._world.rates
        # A route that never works is given up only once all that it does not hold up has arrived.
        only_bad_are_left = is_calm and all(
            any(it.path == BAD_ROUTE and (it is story or it.precedes(story)) for it in stories)
            for story in stories
        )
        for item, story in zip(unsent, stories, strict=True):
            if is_calm and self._has_expired(story):
                continue  # It must be dropped without anyone's help.
            is_bad = story.path == BAD_ROUTE and only_bad_are_left
            if is_bad or (is_calm and self._waits_for_ever(story, item)):
                self._press("discard", story)
            elif item.status in ASKING:
                self._answer(story, item)
        return bool(unsent)

    def _answer(self, story, item):
        chance = self._random.random()
        # Some servers never answer clearly, and a DELETE may meet its own 404 for ever.
        may_never_work = item.reason in ("unclear", "unresolved") or story.method == "DELETE"
        if item.reason in ("refused", "unresolved") and self._may_edit(story) and chance > 0.7:
            with suppress(StoreError):
                self._writers.edit(story)
        elif story.content.get("invalid") or chance < (0.6 if may_never_work else 0.1):
            self._press("discard", story)
        else:
            self._press("retry" if item.status == "stuck" else "approve", story)
            if "withdraw" in self._setting.features and chance > 0.8:  # A change of mind.
                self._withdraw(story)

    def _has_expired(self, story):
        is_past = all(self._world.clock() > each.expires_at for each in story.with_mates)
        return is_past and not story.is_withdrawing

    def _waits_for_ever(self, story, item):
        """A server whose success is also its page for any path cannot be told from a portal."""
        if self._world.seen["waited for a catch-all"] and item.waits_for == "offline":
            return True
        return story.not_before > self._world.clock() + _LONGEST_WAIT

    def _may_edit(self, story):
        return "edit" in self._setting.features and story.method != "DELETE"

    def _recent(self, count=1):
        recent = self._judge.stories[-6:]
        return self._random.sample(recent, min(count, len(recent)))

    def _press_any(self):
        for story in self._recent():
            self._press(self._random.choice(["cancel", "approve", "retry", "discard"]), story)

    def _edit_any(self):
        for story in filter(self._may_edit, self._recent()):
            self._writers.edit(story)

    def _withdraw_any(self):
        """Mostly one that is in doubt, since that is where the races are."""
        in_doubt = [it for it in self._judge.stories if it.leases and not it.said_to_be_sent]
        in_doubt = [it for it in in_doubt if not it.is_given_up and not it.is_withdrawing]
        for story in self._random.sample(in_doubt, 1) if in_doubt else self._recent():
            self._withdraw(story)

    def _withdraw(self, story):
        self._device.is_withdrawing = True
        try:
            self._press("withdraw", story)
        finally:
            self._device.is_withdrawing = False

    def _discard_many(self):
        owner = self._random.choice(self._setting.owners)
        stories = [story for story in self._recent(4) if story.owner == owner]
        befores = [self._outbox.get(story.key, owner=owner) for story in stories]
        results = self._outbox.discard_many([story.key for story in stories], owner=owner)
        self._world.seen["several were discarded at once"] += sum(map(bool, results)) > 1
        for story, before in zip(stories, befores, strict=True):
            self._judge.shown(story, before)
        for story, before, result in zip(stories, befores, results, strict=True):
            self._judge.acted("discard", story, before, result)

    def _press(self, action, story):
        outbox = self._outbox
        before = outbox.get(story.key, owner=story.owner)
        self._judge.shown(story, before)
        if action == "cancel" and not self._setting.in_memory and self._random.random() < 0.5:
            self._world.note("cancel in a transaction")
            result = outbox.store.database.transact(
                lambda tx: outbox.cancel(story.key, owner=story.owner, using=tx)
            )
        else:
            result = getattr(outbox, action)(story.key, owner=story.owner)
        self._judge.acted(action, story, before, result)
