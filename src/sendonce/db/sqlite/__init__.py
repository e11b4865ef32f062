"""The SQLite engine. Start with `database.py`; `writer.py` explains the group commit."""
