"""The stored keys and answers. They are kept for good, since a phone may retry after weeks.

Where `tx` is any object, it may also be an SQLAlchemy session or a Django or psycopg connection.
"""

import time
from typing import NamedTuple

import msgspec

from sendonce.db import Database, Transaction, migrate
from sendonce.db.dialect import lock_number
from sendonce.db.joined import join
from sendonce.rules.policy import Duration, seconds
from sendonce.server.messages import Response

# SQLAlchemy's and Django's migrations make the same table, perhaps in the same database.
MIGRATIONS = [
    """
    CREATE TABLE IF NOT EXISTS sendonce_keys (
        owner TEXT NOT NULL,
        key TEXT NOT NULL,
        fingerprint BYTEA NOT NULL,
        arrived_at DOUBLE PRECISION NOT NULL,
        answer BYTEA,
        PRIMARY KEY (owner, key)
    );
    """,
]

WITHDRAWN = b"withdrawn"  # In place of a fingerprint.
_StoredAnswer = tuple[int, list[tuple[str, str]], bytes]
# A cookie is a credential; the rest describe one delivery of the answer.
_NEVER_STORED = {"set-cookie", "date", "content-length", "transfer-encoding", "connection"}


class Record(NamedTuple):
    fingerprint: bytes
    answer: Response | None  # None once it is erased.


def create_tables(database: Database) -> None:
    """Needed before `handle_idempotent`. A `Receiver` does it by itself."""
    migrate(database, "keys", MIGRATIONS)


def reserve(tx: Transaction, owner: str, key: str, fingerprint: bytes, lock: str) -> bool:
    """On PostgreSQL, take the lock and learn that the key is new in a single round trip.

    It has to be an insert: a query's snapshot is older than its lock, and could miss a record.
    """
    sql = (
        "INSERT INTO sendonce_keys (owner, key, fingerprint, arrived_at) SELECT ?, ?, ?, ?"
        " WHERE pg_try_advisory_xact_lock(?) ON CONFLICT DO NOTHING RETURNING 1"
    )
    return bool(tx.execute(sql, (owner, key, fingerprint, time.time(), lock_number(lock))))


def find(tx: Transaction, owner: str, key: str) -> Record | None:
    sql = "SELECT fingerprint, answer FROM sendonce_keys WHERE owner = ? AND key = ?"
    for fingerprint, stored in tx.execute(sql, (owner, key)):
        if stored is None:
            return Record(bytes(fingerprint), None)
        status, headers, body = msgspec.msgpack.decode(stored, type=_StoredAnswer)
        return Record(bytes(fingerprint), Response(body, status, headers))
    return None


def key_was_used(tx: object, owner: str, key: str) -> bool:
    """A request with this key has been carried out. Do not ask about the one being handled."""
    sql = "SELECT 1 FROM sendonce_keys WHERE owner = ? AND key = ?"
    return bool(join(tx).execute(sql, (owner, key)))


def insert(tx: Transaction, owner: str, key: str, fingerprint: bytes, answer: Response) -> None:
    headers = [header for header in answer.headers if header[0] not in _NEVER_STORED]
    stored = msgspec.msgpack.encode((answer.status, headers, answer.body))
    tx.execute(
        "INSERT INTO sendonce_keys (owner, key, fingerprint, arrived_at, answer)"
        " VALUES (?, ?, ?, ?, ?) ON CONFLICT (owner, key) DO UPDATE SET answer = excluded.answer",
        (owner, key, fingerprint, time.time(), stored),
    )


def withdraw(tx: Transaction, owner: str, key: str) -> None:
    sql = "INSERT INTO sendonce_keys (owner, key, fingerprint, arrived_at) VALUES (?, ?, ?, ?)"
    tx.execute(sql, (owner, key, WITHDRAWN, time.time()))


def forget_result(tx: object, owner: str, key: str) -> None:
    """What this request made is deleted: erase its answer. A retry then gets 410 `gone`."""
    join(tx).execute(
        "UPDATE sendonce_keys SET answer = NULL WHERE owner = ? AND key = ?", (owner, key)
    )


def purge(tx: object, older_than: Duration) -> None:
    """Erase old answers and keep their keys, which then answer 410 `gone`."""
    join(tx).execute(
        "UPDATE sendonce_keys SET answer = NULL WHERE arrived_at <= ? AND answer IS NOT NULL",
        (time.time() - seconds("older_than", older_than, zero=True),),
    )


def forget_owner(tx: object, owner: str) -> None:
    """Erase all of an account's records. A retry of any of its requests would run again."""
    join(tx).execute("DELETE FROM sendonce_keys WHERE owner = ?", (owner,))
