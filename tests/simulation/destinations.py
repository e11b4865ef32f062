"""A sender's `send` and `on_sent`: an `Http`, or users' functions with their mistakes."""

from sendonce import Destination, Http, Outcome
from tests.simulation.network import current_token
from tests.simulation.setting import HOOKS, URLS, account_of


class DeclinedError(Exception):
    pass


class Destinations:
    def __init__(self, world, setting, judge, process):
        self._world = world
        self._setting = setting
        self._judge = judge
        self._process = process

    def named(self, name):
        world, setting = self._world, self._setting
        https = {url: self._http(url) for url in (HOOKS if name == "hooks" else [URLS[name]])}

        def http_for(attempt):
            return next((it for url, it in https.items() if url in attempt.kind), first)

        def plain(attempt):
            world.seen["sent through a plain function"] += 1
            return self._with_mistakes(attempt, http_for(attempt)(attempt))

        async def asynchronous(attempt):
            world.seen["sent through an async function"] += 1
            return self._with_mistakes(attempt, await http_for(attempt).send_async(attempt))

        first = next(iter(https.values()))
        weight = 0 if name == "hooks" else 2 if setting.ignores_keys else 8
        send = world.random.choice([plain, asynchronous] + [first] * weight)
        if send is not first:
            self._judge.repeats.functions.add((self._process, name))
        lifetime = None if send is first else setting.key_lifetime
        return Destination(send, **vars(setting.destinations[name]), key_lifetime=lifetime)

    def on_sent(self, item):
        world = self._world
        self._judge.called_back(item)
        world.pause(0, 5 if world.strikes("on_sent is slow", item.key) else 0.05)
        if world.strikes("on_sent raises", item.key):
            raise DeclinedError
        self._judge.callbacks.returned(self._judge.story_of(item.key))

    def _with_mistakes(self, attempt, outcome):
        world, key = self._world, attempt.key
        if outcome.name != "sent":
            return outcome
        if world.strikes("send forgets to return", key):
            self._tell("mistake")
            return None
        if world.strikes("send raises", key):
            self._tell("raised")
            raise DeclinedError
        if world.strikes("send raises for the network", key):
            self._tell("network error")
            raise DeclinedError from ConnectionResetError()
        if world.strikes("send returns an object as its answer", key):
            self._judge.server_said(key, "bare answer")
            return Outcome.sent(object())
        return outcome

    def _classify(self, answer):
        if answer.status == 201 and self._world.strikes("classify raises"):
            self._tell("mistake")
            raise DeclinedError

    def _tell(self, truth):
        self._judge.repeats.told(current_token.get(), truth)

    def _http(self, url):
        setting, role = self._setting, self._process.role
        is_fixed = not role.all_owners and self._world.random.random() < 0.5
        has_classify = "classify raises" in setting.rates and not setting.batches
        return Http(
            url,
            headers={"authorization": account_of(role.owner)} if is_fixed else self._credentials,
            sendonce_server=setting.expects_echo,
            key_lifetime=setting.key_lifetime,
            classify=self._classify if has_classify else None,
        )

    def _credentials(self, attempt):
        if self._world.strikes("headers function raises", attempt.key):
            raise LookupError("There is no token.")
        if self._world.strikes("token expired", attempt.key):
            return {}
        if attempt.owner and self._world.strikes("another account signed in", attempt.key):
            return {"authorization": "eve"}
        return {"authorization": account_of(attempt.owner)}
