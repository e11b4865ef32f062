"""Uploaded files. They live in the database, so every node has them and one backup holds all."""

from sendonce.db import Transaction
from sendonce.dm.service.problems import bad_field
from sendonce.dm.service.shapes import File

CHUNK_BYTES = 256 * 1024  # What a download holds in memory at a time.


def store(tx: Transaction, me: str, file: File, data: bytes) -> File:
    """The caller has checked the hash: having the bytes is what grants the file."""
    if tx.execute(
        "INSERT INTO dm_files (sha256, size) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1",
        (file.sha256, file.size),
    ):
        for number, start in enumerate(range(0, file.size, CHUNK_BYTES)):
            tx.execute(
                "INSERT INTO dm_file_chunks (sha256, number, data) VALUES (?, ?, ?)",
                (file.sha256, number, data[start : start + CHUNK_BYTES]),
            )
    _hold(tx, file, me)
    return file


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
        raise bad_field(field, "upload this file before you send it.", "file_missing", 422)
    _hold(tx, file, conversation)


def chunk(tx: Transaction, sha256: str, number: int) -> bytes:
    sql = "SELECT data FROM dm_file_chunks WHERE sha256 = ? AND number = ?"
    return bytes(tx.execute(sql, (sha256, number))[0][0])


def _hold(tx: Transaction, file: File, holder: str) -> None:
    """Each holder has its own type, so a stranger's upload cannot change how yours is served."""
    tx.execute(
        "INSERT INTO dm_file_holders (sha256, holder, type) VALUES (?, ?, ?)"
        " ON CONFLICT (sha256, holder) DO UPDATE SET type = excluded.type",
        (file.sha256, holder, file.type),
    )
