"""The relay: the background process that sends what `sendonce` and `dm` have queued.

Start with `relay.py`, which is what a command calls. `process.py` is the background process
itself. They share a folder (`home.py`) and coordinate through a named pipe (`wakeup.py`) and
file locks (`locks.py`), so the relay opens no port and no command signals a pid that may be stale.
"""
