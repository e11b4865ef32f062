"""The PostgreSQL engine. Start with `database.py`; `connection.py` explains the pipeline."""
