"""Lending a request's connection to the app.

While a keyed request runs, whatever asks the engine's pool for a connection borrows the request's
own. So every session joins the transaction, and no handler has to change. A borrower's commit and
rollback act on a savepoint.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session
from sqlalchemy.pool import Pool, PoolProxiedConnection

from sendonce.db import Transaction, dialect
from sendonce.errors import MisuseError

MARK = "SAVEPOINT sendonce_mark"
_READ = re.compile(
    r"\s*(SELECT|WITH|SET|SHOW)\b(?!.*\b(INTO|UPDATE|DELETE|FOR\s+(KEY\s+)?SHARE)\b)",
    re.IGNORECASE | re.DOTALL,
)
_BEGIN = re.compile(r"\s*BEGIN\b", re.IGNORECASE)

_loans: ContextVar[tuple["Loan", ...]] = ContextVar("loans", default=())


class Loan:
    """Sessions share one savepoint, which marks the last moment when all had committed.

    With a savepoint each, closing a session that had only read would undo what others committed.
    """

    def __init__(
        self,
        pool: Pool,
        connection: PoolProxiedConnection,
        tx: Transaction,
        before_use: Callable[[], object],
    ) -> None:
        self.pool = pool
        self.connection = connection
        self.is_open = True
        self.sessions: set[Session] = set()
        self._tx = tx
        self._before_use = before_use
        self._is_marked = True  # The lender has run MARK.
        # Since the mark:
        self._users: set[Borrower] = set()
        self._writers: set[Borrower] = set()
        self._has_committed_writes = False
        self._is_entangled = False

    @contextmanager
    def offered(self) -> Iterator[None]:
        token = _loans.set((*_loans.get(), self))
        try:
            yield
        finally:
            _loans.reset(token)

    def check_open(self) -> None:
        if not self.is_open:
            raise MisuseError("This session outlived its keyed request. Close it in the request.")

    def use(self, borrower: "Borrower", sql: str) -> str:
        """Called for each of a borrower's statements. Returns the one to run."""
        self.check_open()
        if dialect.ends_transaction(sql):
            raise MisuseError("In a keyed request, call commit() or rollback(); do not send them.")
        if not self._is_marked:
            self._tx.execute(f"RELEASE {MARK}")
            self._tx.execute(MARK)
            self._is_marked = True
        if borrower not in self._users:
            self._before_use()
        self._users.add(borrower)
        if _BEGIN.match(sql):  # SQLAlchemy's recipe for SQLite sends one.
            return "SELECT 1"
        if not _READ.match(sql):
            self._writers.add(borrower)
        return sql

    def commit(self, borrower: "Borrower") -> None:
        if borrower in self._writers:
            self.check_open()
        self._users.discard(borrower)  # Not there if it only used the driver's own connection.
        self._has_committed_writes |= borrower in self._writers
        self._writers.discard(borrower)
        if not self._writers:
            self._users.clear()
            self._is_marked = self._has_committed_writes = False

    def roll_back(self, borrower: "Borrower") -> None:
        if not self.is_open or borrower not in self._users:
            return
        self._users.remove(borrower)
        has_written = borrower in self._writers
        self._writers.discard(borrower)
        if self._writers or self._has_committed_writes:
            self._is_entangled |= has_written
        elif self.connection.is_valid and (has_written or not self._users):
            self._tx.execute(f"ROLLBACK TO {MARK}")

    def end(self) -> None:
        """Raises unless the transaction holds just what the app meant to commit."""
        if self._writers or self._unsaved_sessions():
            raise MisuseError(
                "A session was neither committed nor closed when the keyed request ended, so "
                "nothing was stored. If a middleware commits it, put that one inside sendonce's."
            )
        self.is_open = False
        if self._is_entangled:
            raise MisuseError(
                "Two sessions wrote at once and one rolled back, which a single transaction "
                "cannot do. Nothing was stored. Let one session finish before the next writes."
            )

    def close(self) -> None:
        self.is_open = False
        for session in self._unsaved_sessions():
            session.expunge_all()  # Or a later commit would store its changes without the key.

    def _unsaved_sessions(self) -> list[Session]:
        return [
            session
            for session in self.sessions
            if session.new or session.deleted or any(map(session.is_modified, session.dirty))
        ]


class Borrower:
    """Stands where SQLAlchemy expects a pooled connection."""

    def __init__(self, loan: Loan) -> None:
        self._loan = loan

    def cursor(self, *args: Any, **kwargs: Any) -> "_Cursor":
        self._loan.check_open()
        return _Cursor(self._loan.connection.cursor(*args, **kwargs), partial(self._loan.use, self))

    def execute(self, sql: str, *args: Any, **kwargs: Any) -> Any:
        return self.cursor().execute(sql, *args, **kwargs)

    def commit(self) -> None:
        self._loan.commit(self)

    def rollback(self, **_: object) -> None:
        self._loan.roll_back(self)

    close = _close_special = rollback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loan.connection, name)


class _Cursor:
    def __init__(self, cursor: Any, use: Callable[[str], str]) -> None:
        self._cursor = cursor
        self._use = use

    def execute(self, sql: str, *args: Any, **kwargs: Any) -> Any:
        return self._cursor.execute(self._use(sql), *args, **kwargs)

    def executemany(self, sql: str, *args: Any, **kwargs: Any) -> Any:
        return self._cursor.executemany(self._use(sql), *args, **kwargs)

    def __enter__(self) -> "_Cursor":
        return self

    def __exit__(self, *_: object) -> None:
        self._cursor.close()

    def __iter__(self) -> Iterator[Any]:
        yield from self._cursor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("copy"):  # psycopg's bulk load, which passes `execute` by.
            self._use("COPY")
        return getattr(self._cursor, name)


def start_lending(engine: Engine) -> None:
    """Called for each request, as `engine.dispose()` makes a new pool."""
    pool = engine.pool
    if "connect" not in vars(pool):
        vars(pool)["connect"] = partial(_connect, pool)
        if not event.contains(engine, "commit", _refuse_commit_apart):
            event.listen(engine, "commit", _refuse_commit_apart)
            event.listen(engine, "before_cursor_execute", _refuse_write_apart)
            set_level = partial(_set_isolation_level, engine.dialect.set_isolation_level)
            vars(engine.dialect)["set_isolation_level"] = set_level


def _open_loan(pool: Pool) -> Loan | None:
    return next((loan for loan in _loans.get() if loan.pool is pool and loan.is_open), None)


def _connect(pool: Pool) -> Borrower | PoolProxiedConnection:
    loan = _open_loan(pool)
    return Borrower(loan) if loan else type(pool).connect(pool)


@event.listens_for(Session, "after_attach")
@event.listens_for(Session, "after_begin")
def _note_session(session: Session, *_: object) -> None:
    """A session keeps changes in memory, where the connection does not see them."""
    for loan in _loans.get():
        if loan.is_open and (session.bind is None or session.bind.engine.pool is loan.pool):
            loan.sessions.add(session)


def _set_isolation_level(set_level: Callable[..., None], connection: Any, level: str) -> None:
    """To change it, sqlite3 would commit the request's transaction, and asyncpg roll it back."""
    for loan in _loans.get():
        if loan.is_open and loan.connection.dbapi_connection is connection:
            raise MisuseError(
                "A keyed request is one transaction, so its isolation level cannot change. "
                "Give isolation_level to create_engine."
            )
    set_level(connection, level)


def _refuse_write_apart(connection: Connection, _cursor: object, sql: str, *_: object) -> None:
    """Its commit may come only after the request, when it is too late to refuse."""
    if not isinstance(connection.connection, Borrower) and not _READ.match(sql):
        _refuse_commit_apart(connection)


def _refuse_commit_apart(connection: Connection) -> None:
    pooled: Any = connection.connection
    if not isinstance(pooled, Borrower) and _open_loan(connection.engine.pool):
        pooled.rollback()
        raise MisuseError(
            "This session took its connection before the keyed request began, so it would commit "
            "apart from the key. Close each session at the end of its request, and in `owner`."
        )
