"""The type under which a file is sent."""

import os
from mimetypes import guess_type


def media_type_of(path: str | os.PathLike[str]) -> str:
    """Guess the Content-Type from the name in `path`. The file is not opened."""
    guessed, compression = guess_type(path)
    # For day.csv.gz the guess is text/csv, which its bytes are not.
    return guessed if guessed and not compression else "application/octet-stream"
