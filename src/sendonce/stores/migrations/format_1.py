"""The tables of format 1, which is released. Every store starts with them; never change them."""

MIGRATIONS = [
    """
    CREATE TABLE sendonce_items (
        id {serial},
        key {text} NOT NULL,
        owner {text} NOT NULL,
        lane {text} NOT NULL,
        destination {text} NOT NULL,
        state {text} NOT NULL,
        place SMALLINT NOT NULL,
        ready_at DOUBLE PRECISION,
        delayed_until DOUBLE PRECISION,
        stamped_at DOUBLE PRECISION,
        written_at DOUBLE PRECISION,
        deadline DOUBLE PRECISION,
        asked_age DOUBLE PRECISION,
        sent_at DOUBLE PRECISION,
        record BYTEA NOT NULL
    );
    CREATE UNIQUE INDEX sendonce_by_key ON sendonce_items (key, owner);
    CREATE INDEX sendonce_by_state ON sendonce_items (state, id);
    CREATE INDEX sendonce_by_lane ON sendonce_items (owner, lane, place, id);
    CREATE INDEX sendonce_by_ready ON sendonce_items (owner, destination, ready_at, id)
        WHERE ready_at IS NOT NULL;
    CREATE INDEX sendonce_by_delayed ON sendonce_items (owner, delayed_until, id)
        WHERE delayed_until IS NOT NULL;
    CREATE INDEX sendonce_by_stamped ON sendonce_items (owner, stamped_at, id)
        WHERE stamped_at IS NOT NULL;
    CREATE INDEX sendonce_by_age ON sendonce_items (written_at, id) WHERE written_at IS NOT NULL;
    CREATE INDEX sendonce_by_deadline ON sendonce_items (deadline, id) WHERE deadline IS NOT NULL;
    CREATE INDEX sendonce_by_asked ON sendonce_items (owner, asked_age, id)
        WHERE asked_age IS NOT NULL;
    CREATE INDEX sendonce_by_sent ON sendonce_items (sent_at, id) WHERE sent_at IS NOT NULL;

    CREATE TABLE sendonce_arrivals (id {serial}, record BYTEA NOT NULL);
    CREATE TABLE sendonce_tallies (
        owner {text} NOT NULL,
        state {text} NOT NULL,
        items BIGINT NOT NULL,
        PRIMARY KEY (owner, state)
    );
    CREATE TABLE sendonce_parts (
        name TEXT NOT NULL,
        number INTEGER NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (name, number)
    );
    CREATE TABLE sendonce_outages (destination TEXT PRIMARY KEY, record BYTEA NOT NULL);
    """,
]

POSTGRES_MIGRATIONS = [
    # No id is null. But the primary key cannot give this order, so the planner is never tempted
    # to walk through all of it in search of a few items.
    MIGRATIONS[0].replace(", id)", ", id NULLS FIRST)")
    + """
    ALTER TABLE sendonce_arrivals ADD owner {text} NOT NULL, ADD key {text} NOT NULL;
    CREATE INDEX sendonce_arrivals_by_key ON sendonce_arrivals (owner, key);
    CREATE TABLE sendonce_revision (id INTEGER PRIMARY KEY, updates BIGINT NOT NULL);
    INSERT INTO sendonce_revision VALUES (1, 0);
    -- By default, dead rows are cleared only when they are a fifth of the table.
    ALTER TABLE sendonce_items
        SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
    """,
]
