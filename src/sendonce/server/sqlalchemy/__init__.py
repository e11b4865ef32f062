"""Keyed requests on an SQLAlchemy engine. Give `metadata` to Alembic, beside your own."""

try:
    import sqlalchemy as sa
except ImportError as error:
    advice = "This needs the sqlalchemy extra. In sendonce's clone: pip install '.[sqlalchemy]'"
    raise ImportError(advice) from error

metadata = sa.MetaData()

keys = sa.Table(
    "sendonce_keys",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.LargeBinary, nullable=False),
    sa.Column("arrived_at", sa.Double, nullable=False),
    sa.Column("answer", sa.LargeBinary),
)
