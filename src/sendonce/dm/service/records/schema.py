"""The tables. Times are in milliseconds since the epoch."""

from sendonce.db import Database, migrate
from sendonce.server import create_tables

_STEPS = [
    """
    CREATE TABLE dm_accounts (
        id {text} PRIMARY KEY,
        name TEXT NOT NULL,
        folded_name TEXT NOT NULL,
        custodian TEXT REFERENCES dm_accounts,
        password_hash TEXT
    );

    -- A session is a token that expires.
    CREATE TABLE dm_tokens (
        hash BYTEA PRIMARY KEY,
        id {text} NOT NULL UNIQUE,
        account TEXT NOT NULL REFERENCES dm_accounts,
        name TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        expires_at BIGINT
    ) {by_key};
    CREATE INDEX dm_tokens_by_account ON dm_tokens (account);

    CREATE TABLE dm_codes (
        hash BYTEA PRIMARY KEY,
        kind TEXT NOT NULL,
        account TEXT REFERENCES dm_accounts,
        expires_at BIGINT NOT NULL
    );

    CREATE TABLE dm_groups (address TEXT PRIMARY KEY, name TEXT NOT NULL);

    -- One account's side of a conversation. `activity` is the event that last moved it up the list.
    CREATE TABLE dm_members (
        conversation TEXT NOT NULL,
        account TEXT NOT NULL,
        address TEXT NOT NULL,
        activity BIGINT NOT NULL,
        last_seq BIGINT NOT NULL DEFAULT 0,
        delivered_seq BIGINT NOT NULL DEFAULT 0,
        read_seq BIGINT NOT NULL DEFAULT 0,
        unread BIGINT NOT NULL DEFAULT 0,
        PRIMARY KEY (conversation, account)
    ) {by_key};
    CREATE INDEX dm_members_by_activity ON dm_members (account, activity);

    CREATE TABLE dm_messages (
        conversation TEXT NOT NULL,
        seq BIGINT NOT NULL,
        sender TEXT NOT NULL,
        key TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        written_at BIGINT,
        emergency INTEGER NOT NULL,
        content BYTEA NOT NULL,
        PRIMARY KEY (conversation, seq)
    );

    -- A removed draft keeps its row, without content, so that no version is used twice.
    CREATE TABLE dm_drafts (
        account TEXT NOT NULL,
        address TEXT NOT NULL,
        version BIGINT NOT NULL,
        event BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        message_key TEXT,
        content BYTEA,
        PRIMARY KEY (account, address)
    );

    CREATE TABLE dm_events (
        account TEXT NOT NULL,
        id BIGINT NOT NULL,
        kind TEXT NOT NULL,
        address TEXT NOT NULL,
        seq BIGINT,
        PRIMARY KEY (account, id)
    ) {by_key};

    CREATE TABLE dm_files (sha256 TEXT PRIMARY KEY, size BIGINT NOT NULL);
    CREATE TABLE dm_file_chunks (
        sha256 TEXT NOT NULL REFERENCES dm_files,
        number INTEGER NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (sha256, number)
    );
    -- A holder is an account that uploaded the file, or a conversation that it was sent in.
    CREATE TABLE dm_file_holders (
        sha256 TEXT NOT NULL REFERENCES dm_files,
        holder TEXT NOT NULL,
        type TEXT NOT NULL,
        PRIMARY KEY (sha256, holder)
    ) {by_key};
    """,
]


def prepare(database: Database) -> None:
    # SQLite can keep small rows in their key's own tree, so that a write dirties fewer pages.
    by_key = "WITHOUT ROWID" if database.engine == "sqlite" else ""
    create_tables(database)
    migrate(database, "dm", [step.replace("{by_key}", by_key) for step in _STEPS])
