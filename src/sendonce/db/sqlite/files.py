"""An open database's three files, and what to do when one is deleted or replaced under us.

SQLite goes on writing to a file that has lost its name, and a restart would not find those
commits. So the names are checked before each transaction, and again after its commit.
"""

import os
import sys
import weakref
from contextlib import ExitStack, closing, suppress

import apsw

from sendonce.db.base import CommitUnknownError
from sendonce.db.sqlite import locks
from sendonce.db.sqlite.connection import STORAGE_FAULTS, empty_log, explain, open_connection
from sendonce.db.sqlite.transaction import CommitGuard
from sendonce.errors import StoreError, file_error

_LOG_MAGIC = b"\x37\x7f\x06"  # How every write-ahead log begins.
RESCUE_WAIT_SECONDS = 5.0


class OpenFiles:
    """A connection for writing and one for reading, on a database, its log and its index."""

    def __init__(self, path: str, *, ours_only: bool = False) -> None:
        self.path = path
        self._log_path, self._index_path = f"{path}-wal", f"{path}-shm"
        self._copy: str | None = None
        with ExitStack() as connections, ExitStack() as descriptors:
            # The writer closes last: that one tidies the log away, and the reader may not write.
            self.writer = connections.enter_context(closing(open_connection(path, ours_only)))
            self.reader = connections.enter_context(closing(open_connection(path, ours_only)))
            self.reader.pragma("query_only", True)
            self.guard = CommitGuard(self.writer)
            try:
                self._opened = {
                    name: os.stat(name) for name in (path, self._log_path, self._index_path)
                }
                self._log = os.open(self._log_path, os.O_RDONLY)
                descriptors.callback(os.close, self._log)
                descriptors.callback(locks.InUseLocks(path).release)
                self._sync_log()
            except OSError as error:
                if error.errno is None:  # A signal handler's TimeoutError.
                    raise
                raise file_error(error.filename or path, error) from error
            self._release = weakref.finalize(self, descriptors.pop_all().close)
            connections.pop_all()

    def are_in_place(self) -> bool:
        return (
            self._is_in_place(self.path)
            and self._is_in_place(self._index_path)
            and (self._name_of_log() == self._log_path or self._is_in_place(self._log_path))
        )

    def rescue(self) -> None:
        """Put every commit where a restart will find it, or raise a `StoreError`."""
        if self._is_in_place(self.path):
            if not self._rescue_log():
                raise self._loss_of(self._log_path)
            return
        if self._is_in_place(self._log_path):
            # Otherwise a restart would apply our log to whatever file has taken the name.
            empty_log(self.writer, RESCUE_WAIT_SECONDS)
        raise self._loss_of(self.path)

    def confirm_commit(self) -> None:
        """Raise a `CommitUnknownError` unless a restart will find the commit just made."""
        if self.are_in_place():
            return
        try:
            self.rescue()
            has_new_index = os.path.exists(self._index_path) and not self._is_in_place(
                self._index_path
            )
            if has_new_index and self._is_in_place(self._log_path):  # Its users may write over us.
                raise StoreError(f"{self._index_path} was replaced while it was in use.")
        except StoreError as error:
            raise CommitUnknownError(f"{error} A commit was under way.") from None

    def close(self) -> None:
        if not self.are_in_place():
            if self._is_in_place(self.path):
                self._rescue_log()
            # SQLite would delete the log by its name, which may be another process's by now.
            for connection in (self.reader, self.writer):
                connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self._release()
        self.reader.close()
        self.writer.close()
        locks.close_unused()

    def _is_in_place(self, name: str) -> bool:
        try:
            return os.path.samestat(os.stat(name), self._opened[name])
        except OSError as error:
            if error.errno is None:  # A signal handler's TimeoutError.
                raise
            return False

    def _name_of_log(self) -> str | None:
        """Linux can tell. A `stat` would make it stamp the next write, which slows the sync."""
        try:
            return os.readlink(f"/proc/self/fd/{self._log}") if sys.platform == "linux" else None
        except (FileNotFoundError, PermissionError):
            return None

    def _rescue_log(self) -> bool:
        """Copy a log that has lost its name into the database, unless another has been begun."""
        if self._is_in_place(self._log_path) or not os.fstat(self._log).st_size:
            return True
        with suppress(FileNotFoundError), open(self._log_path, "rb") as other:
            if other.read(len(_LOG_MAGIC)) == _LOG_MAGIC:  # A mix of two logs would be corrupt.
                return False
        return empty_log(self.writer, RESCUE_WAIT_SECONDS)

    def _loss_of(self, name: str) -> StoreError:
        cause = f"{name} was deleted, moved or replaced while it was in use, so writes are refused."
        try:
            self._copy = self._copy or self._save_copy()
        except (OSError, apsw.Error) as error:
            return StoreError(f"{cause} What it held could not be saved: {error}.")
        return StoreError(
            f"{cause} What it held is saved as {self._copy}. To go on with that, stop the "
            f"program, remove any {self._log_path}, and rename the copy to {self.path}."
        )

    def _save_copy(self) -> str:
        """Our descriptors may be the last way to reach the data."""
        import tempfile  # Slow to import.

        folder, name = os.path.split(self.path)
        os.makedirs(folder, mode=0o700, exist_ok=True)
        descriptor, copy = tempfile.mkstemp(prefix=f"{name}-rescued-", dir=folder)
        os.close(descriptor)
        try:
            with closing(apsw.Connection(copy)) as target:  # noqa: SIM117
                with target.backup("main", self.writer, "main") as backup:
                    backup.step()
        except BaseException:
            os.unlink(copy)
            raise
        return copy

    def _sync_log(self) -> None:
        """A killed process may have written a commit and not synced it. SQLite recovers such a
        commit without syncing it, so we could confirm a write that a power cut would then undo.
        """
        try:
            [(is_busy, _, _)] = self.writer.execute("PRAGMA wal_checkpoint(PASSIVE)")
        except (apsw.FullError, apsw.IOError, apsw.ReadOnlyError):
            return  # A checkpoint syncs the log before it writes, so it has done its job.
        except STORAGE_FAULTS as error:
            raise explain(error, self.path) from error
        if is_busy:  # Another connection's checkpoint is under way, and we must not wait for it.
            with open(self._log_path, "r+b") as log:
                os.fsync(log)
