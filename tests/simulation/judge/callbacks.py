"""The judge's promises about `on_sent`: after the commit, in lane order, and at least once."""

from tests.simulation.judge.story import matches


class Callbacks:
    def __init__(self, world, setting):
        self._world = world
        self._require = world.require
        self._is_used = "on_sent" in setting.features
        self._must_follow = {}  # For each sent story, those of its lane that were sent no later.
        self._called = set()
        self.owed = []

    def sent(self, story):
        if self._is_used:
            self._must_follow[story] = [each for each in self.owed if each.precedes(story)]
            self.owed.append(story)

    def called(self, story, item):
        def require(holds, promise):
            self._require(holds, promise, story.number)

        self._world.note(f"on_sent called{' again' * (story in self._called)}", story.number)
        self._called.add(story)
        require(story in self._must_follow, "on_sent follows the commit")
        is_in_order = not any(each in self.owed for each in self._must_follow.get(story, ()))
        require(is_in_order, "on_sent is called in lane order")
        # An item that was dropped before its success was known has given up its payload.
        is_whole = not story.is_json or story.dropped_as or matches(story.content, item.payload)
        require(is_whole and item.meta == story.meta, "on_sent is given the whole item")

    def returned(self, story):
        if story in self.owed:
            self.owed.remove(story)

    def forgotten(self, story):
        self._require(story not in self.owed, "an item is kept until on_sent returns", story.number)
