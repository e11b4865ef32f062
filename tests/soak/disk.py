"""An SQLite VFS that knows what was synced, and can lose the rest."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import apsw

from sendonce.db.sqlite import locks

SECTOR = 512


class Disk:
    """The real files in `folder` are the system's cache. What the platter holds is kept here."""

    def __init__(self, folder, random, seen):
        self.folder = folder
        self.calls_left = None  # Until the program stops, in the middle of whatever it is doing.
        self._random = random
        self._seen = seen
        self._synced = {}
        self._unsynced = {}
        folder.mkdir()

    @property
    def has_stopped(self):
        return self.calls_left is not None and self.calls_left < 0

    def call(self, what):
        if self.calls_left is not None:
            self.calls_left -= 1
            self._seen[f"stopped at a {what}"] += self.calls_left == -1
        if self.has_stopped:
            raise apsw.IOError("The machine has stopped.")

    def note(self, path, offset, data):
        """A write; or without data, a truncation."""
        self._unsynced.setdefault(path, []).append((offset, data))

    def sync(self, path):
        content = self._synced.setdefault(path, bytearray())
        for offset, data in self._unsynced.pop(path, ()):
            _apply(content, offset, data)

    def delete(self, path):
        self._synced.pop(path, None)
        self._unsynced.pop(path, None)

    def lose_power(self):
        """Of what was not synced, none, some or most sectors had reached the platter."""
        share = self._random.choice([0, 0, 0.5, 0.95])
        for path, changes in list(self._unsynced.items()):
            pieces = [piece for change in changes for piece in _sectors(*change)]
            self._unsynced[path] = [piece for piece in pieces if self._random.random() < share]
            self._seen["unsynced sectors lost"] += len(pieces) - len(self._unsynced[path])
            self._seen["unsynced sectors kept"] += len(self._unsynced[path])
            self.sync(path)
        for file in self.folder.iterdir():
            if file.is_file():
                file.unlink()
        for path, content in self._synced.items():
            Path(path).write_bytes(content)


def _apply(content, offset, data):
    content.extend(bytes(max(0, offset - len(content))))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


def _sectors(offset, data):
    if data is None:
        return [(offset, None)]
    starts = [0, *range(SECTOR - offset % SECTOR, len(data), SECTOR)]
    ends = [*starts[1:], len(data)]
    return [(offset + start, data[start:end]) for start, end in zip(starts, ends, strict=True)]


class _Quiet:
    def excepthook(self, *_):
        """SQLite passes the error on, and apsw would print it as well."""


class _File(_Quiet, apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("", name, flags)
        self._disk = disk
        self._path = _path_of(name)

    def xWrite(self, data, offset):  # noqa: N802
        self._disk.call("write")
        super().xWrite(data, offset)
        self._disk.note(self._path, offset, bytes(data))

    def xTruncate(self, size):  # noqa: N802
        self._disk.call("truncation")
        super().xTruncate(size)
        self._disk.note(self._path, size, None)

    def xSync(self, flags):  # noqa: N802
        self._disk.call("sync")
        self._disk.sync(self._path)


class _Vfs(_Quiet, apsw.VFS):
    def __init__(self, disks):
        super().__init__("losing", "")
        self._disks = {os.path.realpath(disk.folder): disk for disk in disks}

    def xOpen(self, name, flags):  # noqa: N802
        disk = name and self._disks.get(os.path.dirname(_path_of(name)))
        return _File(disk, name, flags) if disk else apsw.VFSFile("", name, flags)

    def xDelete(self, path, syncdir):  # noqa: N802
        disk = self._disks[os.path.dirname(path)]
        disk.call("deletion")
        disk.delete(path)
        super().xDelete(path, False)


def _path_of(name):
    return name.filename() if isinstance(name, apsw.URIFilename) else name


@contextmanager
def mounted(disks):
    """Connections that are opened in this block go through the disks, and end with it."""
    vfs, real, connections = _Vfs(disks), apsw.Connection, []

    def connect(*args, **options):
        connections.append(real(*args, vfs="losing", **options))
        return connections[-1]

    try:
        # These locks would outlive the connections, as those of a stopped program do not.
        with mock.patch("apsw.Connection", connect), mock.patch.object(locks, "InUseLocks"):
            yield
    finally:
        for connection in connections:
            with suppress(apsw.IOError):
                connection.close(force=True)
        vfs.unregister()
