"""The folder that holds a command's queue and credentials, and that only its user can enter."""

import os
import sys
from contextlib import suppress
from typing import TypeVar

import msgspec

from sendonce import StoreError

T = TypeVar("T")

_MARK = ".relay-home"


class HomeError(StoreError):
    code = "home_unusable"

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


class Home:
    """At `path`, else at $NAME_HOME, else in the platform's data folder. It is made if missing."""

    def __init__(self, name: str, path: str | os.PathLike[str] | None = None) -> None:
        variable = f"{name.upper()}_HOME"
        path = path or os.environ.get(variable) or os.path.join(_data_folder(), name)
        self.path = os.path.abspath(os.path.expanduser(path))
        hint = f"Set {variable} to a folder that you can write to."
        try:
            os.makedirs(self.path, mode=0o700, exist_ok=True)
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise HomeError(f"Cannot write to the home {self.path}: {cause}.", hint) from error
        if not os.access(self.path, os.W_OK | os.X_OK):
            raise HomeError(f"Cannot write to the home {self.path}: it is read-only.", hint)
        if not os.path.exists(self.file(name + _MARK)):
            self._claim(name, variable)

    def _claim(self, name: str, variable: str) -> None:
        """Two programs in one home would take each other's credentials and relay for their own."""
        for file in os.listdir(self.path):
            if file.endswith(_MARK) and (other := file.removesuffix(_MARK)) != name:
                message = f"{self.path} is the home of `{other}`, and cannot be shared."
                raise HomeError(message, f"Set {variable} to another folder.")
        open(self.file(name + _MARK), "ab").close()

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def read(self, name: str, shape: type[T]) -> T | None:
        """A JSON file's content; None if there is no such file."""
        try:
            with open(self.file(name), "rb") as file:
                return msgspec.json.decode(file.read(), type=shape)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            cause = getattr(error, "strerror", error)
            message = f"Cannot read {self.file(name)}: {cause}."
            raise HomeError(message, "Repair that file, or delete it.") from error

    def write(self, name: str, value: object) -> None:
        """As JSON, with mode 0600. A reader sees the old content or the new. Durable on return."""
        from tempfile import NamedTemporaryFile  # Slow to import.

        with NamedTemporaryFile(dir=self.path, prefix=f".{name}.", delete=False) as file:
            file.write(msgspec.json.format(msgspec.json.encode(value)))
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self.file(name))
        if sys.platform != "win32":  # A new name is durable only once its folder is synced.
            folder = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.file(name))


def _data_folder() -> str:
    """As platformdirs finds it. Importing that would take longer than all else that `send` does."""
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    if sys.platform == "darwin":
        return "~/Library/Application Support"
    return os.environ.get("XDG_DATA_HOME") or "~/.local/share"
