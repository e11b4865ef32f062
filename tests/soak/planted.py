"""Proof that the checks can fail: faults, planted one at a time in a copy of the source."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import sendonce

# Each stops at the first broken promise.
CHECKS = {
    "simulation": ["simulation", "--histories", "2000", "--workers", "1"],
    "power": ["power", "--power-trials", "40", "--workers", "1"],
    "kills": ["sqlite", "--items", "4000", "--kills", "40"],
}
BROKEN = "Broken: "


class Fault(NamedTuple):
    name: str
    check: str
    file: str
    right: str
    wrong: str


FAULTS = [
    Fault(
        "a new key on every retry",
        "simulation",
        "rules/actions.py",
        'new_key = item.stuck_reason == "conflict"',
        "new_key = True",
    ),
    Fault(
        "a new key is not reported",
        "simulation",
        "rules/actions.py",
        "Result(True, fresh.key, new_key,",
        "Result(True, fresh.key, False,",
    ),
    Fault(
        "no token check",
        "simulation",
        "rules/transitions.py",
        "if held is None or held.token != token:",
        "if held is None:",
    ),
    Fault(
        "no answer is taken for offline",
        "simulation",
        "rules/transitions.py",
        'if outcome.name in ("offline", "not_run"):',
        'if outcome.name in ("offline", "not_run", "no_answer"):',
    ),
    Fault(
        "a dead sender's item becomes untouched",
        "simulation",
        "rules/transitions.py",
        'replace(item, state="waiting", claim=None, tries=tries)',
        'replace(item, state="waiting", claim=None, tries=tries, touched=False)',
    ),
    Fault(
        "a stuck item does not hold its strict lane",
        "simulation",
        "rules/lanes.py",
        "if not item.strict_order and awaits_person(item):",
        "if awaits_person(item):",
    ),
    Fault(
        "a delay stamped by a clock that was ahead is obeyed",
        "simulation",
        "outbox/upkeep.py",
        "(*due, *stamped_ahead, *answered)",
        "(*due, *answered)",
    ),
    Fault(
        "an item goes again after its key has expired",
        "simulation",
        "rules/transitions.py",
        "expires_at = now + key_lifetime",
        "expires_at = now + 100 * key_lifetime",
    ),
    Fault(
        "a portal's 200 counts as sent",
        "simulation",
        "protocol/classify.py",
        "if parse_key(echo) != must_echo:",
        "if False:",
    ),
    Fault(
        "a batch's lane goes on past a failure",
        "simulation",
        "server/batch.py",
        'if outcome.name != "sent" and entry.lane is not None:',
        "if False:",
    ),
    Fault(
        "the server does not compare owners",
        "simulation",
        "server/idempotent.py",
        "unquote(named) != owner",
        "False",
    ),
    Fault(
        "the server does not compare fingerprints",
        "simulation",
        "server/idempotent.py",
        "if record.fingerprint != ticket.fingerprint:",
        "if False:",
    ),
    Fault(
        "the key is committed apart from the effect",
        "simulation",
        "server/idempotent.py",
        "records.insert(tx, ticket.owner, ticket.key, ticket.fingerprint, response)",
        "tx.on_commit(lambda: tx.database.transact("
        "lambda later: records.insert(later, *ticket, response)))",
    ),
    Fault(
        "no sync at a commit",
        "power",
        "db/sqlite/connection.py",
        "PRAGMA synchronous = FULL",
        "PRAGMA synchronous = NORMAL",
    ),
    Fault(
        "a claim does not mark its item as touched",
        "power",
        "rules/transitions.py",
        "        touched=True,\n        key_expires_at=expires_at,",
        "        key_expires_at=expires_at,",
    ),
    Fault(
        "the server keeps no keys",
        "kills",
        "server/idempotent.py",
        "records.insert(tx, ticket.owner, ticket.key, ticket.fingerprint, response)",
        "pass",
    ),
    Fault(
        "add returns before its commit",
        "kills",
        "outbox/adding.py",
        "queue.store.append([item])",
        '__import__("threading").Timer(0.05, queue.store.append, [[item]]).start()',
    ),
]


def try_fault(fault):
    """Whether its check caught it, and what to say of that."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(Path(sendonce.__file__).parent, Path(folder, "sendonce"))
        source = (copy / fault.file).read_text() if (copy / fault.file).exists() else ""
        if source.count(fault.right) != 1:
            return False, (
                f"THE PATCH NO LONGER APPLIES: {fault.file} holds {fault.right!r} "
                f"{source.count(fault.right)} times, not once. Update tests/soak/planted.py."
            )
        (copy / fault.file).write_text(source.replace(fault.right, fault.wrong))
        ran = _check(fault.check, {"PYTHONPATH": folder})
    last_line = ran.stderr.strip().rpartition("\n")[2]
    if last_line.startswith(BROKEN):
        promise = last_line.removeprefix(BROKEN).partition(". To replay")[0]
        return True, f"caught by {fault.check}: {promise}"
    return False, f"NOT CAUGHT by {fault.check}" + (
        f", which said: {last_line}" if last_line else ""
    )


def passes_unplanted(check):
    """A check that fails anyway would seem to catch everything."""
    return _check(check, {}).returncode == 0


def _check(check, environment):
    return subprocess.run(
        [sys.executable, "-m", "tests.soak", *CHECKS[check]],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
