"""The device: one store, and sender processes that run `flush` and `running` until they die."""

from contextlib import contextmanager, suppress

from greenlet import GreenletExit

from sendonce import Http, Outbox, Store, StoreError
from sendonce.db import CommitUnknownError
from tests.simulation.setting import KEY_LIFETIME
from tests.simulation.world import Process

URL = "http://api.test"


def account_of(owner):
    return owner or "device"


class Device:
    def __init__(self, world, setting, store, judge):
        self.world = world
        self.setting = setting
        self.store = store
        self.homes = {}  # The process of each sender that has not ended.
        self._judge = judge
        self._senders = []
        self._started = 0

    def start_senders(self):
        for owner in self.setting.owners * self.setting.senders_each:
            self._start(owner)

    @contextmanager
    def watching_claims(self, view, process):
        """Only a success may end the claim of another process that lives and has renewed it."""
        now = self.world.clock()
        theirs = {
            item.id: item.claim
            for item in view.scan("state", [("sending",)], 1000)
            if (home := self.homes.get(item.claim.sender)) not in (None, process)
            and not home.is_dead
            and 0 <= now - item.claim.renewed_at < self.setting.policy.claim_timeout - 1e-3
        }
        yield
        if theirs:
            items = view.get(list(theirs))
            kept = [item for item in items if item.state == "sent" or item.claim == theirs[item.id]]
            self.world.require(len(kept) == len(theirs), "a live claim is left alone")

    def after_commit(self):
        if not self.setting.policy.strict_order:
            self._judge.note_who_asks()

    def misbehave(self):
        world, random = self.world, self.world.random
        process, owner = random.choice(self._senders)
        if world.strikes("sender killed", process.name):
            process.is_dead = True
            self._senders.remove((process, owner))
            self._start(owner)
        elif world.strikes("sender frozen", process.name):
            process.frozen_until = world.now + random.uniform(1, 15)
        for fault, sign in (("clock jumps ahead", 1), ("clock jumps back", -1)):
            jump = sign * random.choice([0.5, 10, 400, 4000, 365 * 86400])
            if world.strikes(fault, jump):
                world.skew += jump
            elif fault in world.rates and world.skew * sign < 0 and random.random() < 0.3:
                world.note("clock is put right")
                world.skew = 0.0

    def _start(self, owner):
        self._started += 1
        process = Process(f"sender {self._started}")
        self._senders.append((process, owner))
        self.world.spawn(lambda: self._send(process, owner), process)

    def _send(self, process, owner):
        world, random, is_foreign = self.world, self.world.random, self.setting.foreign_server
        world.pause(0, 2)
        http = Http(
            URL,
            # With a function, each attempt gets a thread. Without, most go on the event loop.
            headers=random.choice([self._credentials, {"authorization": account_of(owner)}]),
            sendonce_server=not is_foreign,
            key_lifetime=KEY_LIFETIME if is_foreign else None,
        )
        outbox = Outbox(FaultyStore(self, process), http, self.setting.policy)
        outbox.subscribe(self._judge.heard)
        while True:
            if random.random() < 0.5:
                with outbox.running(owner):
                    world.pause(2, 60)
                world.note("sender stopped", process.name)
                continue
            pause = 5
            with suppress(StoreError):
                pause = min(pause, outbox.flush(owner).next_check_in or pause)
                world.note("flush ended", process.name)
            world.pause(pause / 2, pause * 2)

    def _credentials(self, attempt):
        if self.world.strikes("headers function raises", attempt.key):
            raise LookupError("There is no token.")
        if self.world.strikes("token expired", attempt.key):
            return {}
        if attempt.owner and self.world.strikes("another account signed in", attempt.key):
            return {"authorization": "eve"}
        return {"authorization": account_of(attempt.owner)}


class FaultyStore(Store):
    """The device's store as one process sees it. Without a process, it fails only cleanly."""

    def __init__(self, device, process=None):
        self._device = device
        self._world = device.world
        self._store = device.store
        self._process = process

    def update(self, fn):
        def fail_at_commit(view):
            with self._device.watching_claims(view, self._process):
                result = fn(view)
            if self._world.strikes("store fails"):
                raise StoreError("The disk failed.")
            return result

        self._take_time()
        result = self._store.update(fail_at_commit)
        self._device.after_commit()
        self._take_time()
        if self._process and self._world.strikes("commit's fate unknown"):
            raise CommitUnknownError("The connection broke.")
        return result

    def append(self, items):
        if self._world.strikes("store fails"):
            raise StoreError("The disk failed.")
        self._store.append(items)

    def read(self, fn):
        if self._world.is_over:
            raise GreenletExit
        return self._store.read(fn)

    def revision(self):
        return self._store.revision()

    @contextmanager
    def presence(self, sender):
        self._device.homes[sender] = self._process
        try:
            yield
        finally:
            del self._device.homes[sender]

    def is_gone(self, sender):
        home = self._device.homes.get(sender)
        return self._device.setting.sees_dead_senders and (home is None or home.is_dead)

    def _take_time(self):
        """Others act meanwhile, and the process can die on either side of its commit."""
        if self._process:
            self._world.pause(0, 8 if self._world.strikes("store stalls") else 0.05)
