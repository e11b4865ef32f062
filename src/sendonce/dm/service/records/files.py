"""Uploaded files. They live in the database, so every node has them and one backup holds all."""

from sendonce.db import Transaction
from sendonce.dm.service.problems import ProblemError, bad_field
from sendonce.dm.service.shapes import File, Quota

CHUNK_BYTES = 256 * 1024  # What a download holds in memory at a time.
DEFAULT_QUOTA_BYTES = 5 * 1024**3

_MISSING = "A file in this message has not been uploaded. Attach it again, or remove it."
# An agent's files count toward its custodian's quota, or more agents would be more room.
_PERSON = "(SELECT coalesce(custodian, id) FROM dm_accounts WHERE id = ?)"


def store(tx: Transaction, me: str, file: File, data: bytes) -> None:
    """The caller has checked the hash: having the bytes is what grants the file."""
    sql = "SELECT 1 FROM dm_file_holders WHERE sha256 = ? AND holder = ?"
    if not tx.execute(sql, (file.sha256, me)):
        _count_toward_quota(tx, me, file.size)
    if tx.execute(
        "INSERT INTO dm_files (sha256, size) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1",
        (file.sha256, file.size),
    ):
        for number, start in enumerate(range(0, file.size, CHUNK_BYTES)):
            tx.execute(
                "INSERT INTO dm_file_chunks (sha256, number, data) VALUES (?, ?, ?)",
                (file.sha256, number, data[start : start + CHUNK_BYTES]),
            )
    _add_holder(tx, file, me)


def quota(tx: Transaction, me: str) -> Quota:
    sql = f"SELECT file_bytes, coalesce(file_quota, ?) FROM dm_accounts WHERE id = {_PERSON}"
    return Quota(*tx.execute(sql, (DEFAULT_QUOTA_BYTES, me))[0])


def set_quota(tx: Transaction, account: str, limit: int) -> Quota:
    tx.execute(f"UPDATE dm_accounts SET file_quota = ? WHERE id = {_PERSON}", (limit, account))
    return quota(tx, account)


def find(tx: Transaction, me: str, sha256: str) -> File | None:
    """None unless `me` uploaded it, or is in a conversation that it was sent in."""
    for size, media_type in tx.execute(
        "SELECT f.size, h.type FROM dm_files f JOIN dm_file_holders h ON h.sha256 = f.sha256"
        " WHERE f.sha256 = ? AND (h.holder = ? OR EXISTS"
        " (SELECT 1 FROM dm_members WHERE conversation = h.holder AND account = ?))"
        " ORDER BY h.holder = ? DESC, h.holder LIMIT 1",
        (sha256, me, me, me),
    ):
        return File(sha256, size, media_type)
    return None


def share(tx: Transaction, me: str, sha256: str, conversation: str, field: str) -> None:
    file = find(tx, me, sha256)
    if file is None:
        raise bad_field(field, _MISSING, "file_missing", 422)
    _add_holder(tx, file, conversation)


def chunk(tx: Transaction, sha256: str, number: int) -> bytes:
    sql = "SELECT data FROM dm_file_chunks WHERE sha256 = ? AND number = ?"
    return bytes(tx.execute(sql, (sha256, number))[0][0])


def _count_toward_quota(tx: Transaction, me: str, size: int) -> None:
    # The update holds the row, so that uploads at the same time are checked one after the other.
    tx.execute(
        f"UPDATE dm_accounts SET file_bytes = file_bytes + ? WHERE id = {_PERSON}", (size, me)
    )
    room = quota(tx, me)
    if room.used > room.limit:
        detail = (
            f"This file does not fit in your {room.limit // 1024**2:,} MiB for files. Messages "
            "without files still go. Ask whoever runs this service for more room."
        )
        raise ProblemError(422, "quota_exceeded", detail)


def _add_holder(tx: Transaction, file: File, holder: str) -> None:
    """Each holder has its own type, so a stranger's upload cannot change how yours is served."""
    tx.execute(
        "INSERT INTO dm_file_holders (sha256, holder, type) VALUES (?, ?, ?)"
        " ON CONFLICT (sha256, holder) DO UPDATE SET type = excluded.type",
        (file.sha256, holder, file.type),
    )
