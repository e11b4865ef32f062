"""Fixtures: the `dm` command, signed in as ada to a real service, over a link that can be cut."""

import pytest

from sendonce.testing import FaultyLink
from tests.support.commands import Command
from tests.support.dm import running


@pytest.fixture
def service(tmp_path):
    with running(tmp_path / "service.sqlite3") as started:
        yield started


@pytest.fixture
def link(service):
    with FaultyLink(service.url) as started:
        yield started


@pytest.fixture
def ada(service):
    return service.person("ada")


@pytest.fixture
def bob(service):
    return service.person("bob")


@pytest.fixture
def dm(tmp_path, link, ada, bob):
    with Command("dm", tmp_path / "home") as command:
        assert command("login", link.url, "--token", "-", stdin=f"{ada.token}\r\n").ok
        yield command
