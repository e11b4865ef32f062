"""How an app's sessions come to use the keyed request's connection, with no change to the app.

The engine's pool is wrapped. During a keyed request it hands out stand-ins for DBAPI connections,
which run their statements on the request's connection, by the rules in `shared`.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NoReturn

from sqlalchemy import Connection, Engine, NullPool, event
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.orm import Session, SessionTransactionOrigin
from sqlalchemy.pool import ConnectionPoolEntry, Pool, PoolProxiedConnection
from sqlalchemy.util import await_only

from sendonce.db.joined import run_dbapi
from sendonce.errors import MisuseError
from sendonce.server.sqlalchemy.shared import SharedTransaction, Work

_APART = (
    "A session took its connection before the keyed request began, so it would commit apart from "
    "the key. Close each session at the end of its request, and in `owner`."
)
_ISOLATION = (
    "A keyed request is one transaction, so its isolation level cannot change. "
    "Give isolation_level to create_engine."
)

_RECORD = "sendonce.record"

_active: ContextVar[tuple["SharedConnection", ...]] = ContextVar("active", default=())


class SharedConnection:
    """The request's connection, and the sessions that use it."""

    def __init__(
        self,
        pool: "SharingPool",
        connection: PoolProxiedConnection,
        transaction: SharedTransaction,
        on_begin: Callable[[], object],
    ) -> None:
        self.pool = pool
        self.connection = connection
        self.transaction = transaction
        self.on_begin = on_begin
        # Sessions may run side by side, in tasks or threads.
        self.lock: AbstractContextManager[object] = (
            _GreenletLock() if pool.is_async else threading.RLock()
        )
        self.state: Literal["open", "committed", "rolled back"] = "open"
        self.sessions: set[Session] = set()
        self.checked_out = 0
        self.has_commits = False
        self.ended_in_error = False  # The last session to end was rolled back for an exception.

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set((*_active.get(), self))
        try:
            yield
        finally:
            _active.reset(token)

    def unsaved_sessions(self) -> list[Session]:
        """A session keeps changes in memory, where the database does not see them."""
        return [
            session
            for session in self.sessions
            if session.new or session.deleted or any(map(session.is_modified, session.dirty))
        ]

    def is_still_needed(self) -> bool:
        """Whether the app may yet commit something or raise, or holds the driver's connection."""
        blocks = filter(None, (session.get_transaction() for session in self.sessions))
        return (
            (self.checked_out > 0 and not self.has_commits)
            or self.ended_in_error
            or any(block.origin is SessionTransactionOrigin.BEGIN for block in blocks)
            or any(not work.end for work in self.transaction.unwatched)
        )


class _GreenletLock(asyncio.Lock):
    def __enter__(self) -> None:
        await_only(self.acquire())

    def __exit__(self, *_: object) -> None:
        self.release()


class SharingPool:
    """Stands for an engine's own pool, and is the same to all but a keyed request."""

    def __init__(self, own: Pool, is_async: bool) -> None:
        self.own = own
        self.is_async = is_async
        self._stand_ins = NullPool(self._stand_in, reset_on_return=None, dialect=_Dialect())
        event.listen(self._stand_ins, "checkout", self._tell_listeners)

    @classmethod
    def of(cls, engine: Engine) -> "SharingPool":
        pool: Any = engine.pool
        if not isinstance(pool, cls):
            engine.pool = pool = cls(pool, engine.dialect.is_async)  # type: ignore[assignment]
            event.listen(pool.own, "checkout", _note_record)
            event.listen(engine, "commit", _refuse_commit_apart)
            event.listen(engine, "savepoint", partial(_count_savepoints, 1))
            event.listen(engine, "release_savepoint", partial(_count_savepoints, -1))
            event.listen(engine, "rollback_savepoint", partial(_count_savepoints, -1))
            if engine.dialect.name == "postgresql":  # On SQLite the request holds the write lock.
                event.listen(engine, "before_cursor_execute", _refuse_autocommit)
                event.listen(engine, "after_cursor_execute", _refuse_write_apart)
        return pool  # type: ignore[no-any-return]

    def connect(self) -> PoolProxiedConnection:
        return (self._stand_ins if _open_on(self) else self.own).connect()

    def recreate(self) -> "SharingPool":
        return SharingPool(self.own.recreate(), self.is_async)

    def _tell_listeners(self, stand_in: object, _: object, proxy: object) -> None:
        """An app may prepare each connection at its checkout, as by setting a tenant."""
        if isinstance(stand_in, _StandIn) and (shared := _open_on(self)):
            self.own.dispatch.checkout(stand_in, shared.connection.info[_RECORD], proxy)

    def _stand_in(self) -> Any:
        shared = _open_on(self)
        return _StandIn(shared) if shared else self.own.connect()

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # `event.listen` asks whether it is a pool.
        return type(self.own)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)


class _Dialect(DefaultDialect):
    def get_driver_connection(self, connection: Any) -> Any:
        return connection.driver_connection


class _StandIn:
    """One session's DBAPI connection. If it outlasts the commit, it takes a real one."""

    _shared: SharedConnection
    _own: PoolProxiedConnection | None = None
    work: Work

    def __init__(self, shared: SharedConnection) -> None:
        vars(self).update(_shared=shared, work=Work())
        self._run(object)  # So that a write on `driver_connection` counts as this session's.
        shared.checked_out += 1

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        return _Cursor(self._real, self._run, args, kwargs)

    def commit(self) -> None:
        self._shared.has_commits, self._shared.ended_in_error = True, False
        self._end("commit")

    def rollback(self) -> None:
        has_begun = self.work.has_begun
        self._shared.ended_in_error |= has_begun and sys.exception() is not None
        self._end("rollback")
        # At once, to free its locks. A failure is kept, and fails the request.
        with self._shared.lock, suppress(Exception):
            if has_begun and self._shared.state == "open":
                self._shared.transaction.settle()

    def close(self) -> None:
        self.work.end = "rollback"
        self._shared.checked_out -= 1
        if self._own:
            self._own.close()

    @property
    def driver_connection(self) -> Any:
        self._shared.transaction.unwatched.add(self.work)
        return self._real().driver_connection

    def _end(self, how: Literal["commit", "rollback"]) -> None:
        if self._own:
            getattr(self._own, how)()
        unwatched = self._shared.transaction.unwatched
        was_unwatched, self.work.end = self.work in unwatched, how
        vars(self)["work"] = Work()
        if was_unwatched and self._shared.state == "open":  # Its next write will not tell us.
            self._stop_watching()

    def _run(self, statement: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._shared.lock:
            if self._shared.state == "open":
                self._shared.transaction.switch_to(self.work)
                if not self.work.has_begun:
                    self.work.has_begun = True
                    self._shared.on_begin()
                return statement(*args, **kwargs)
        self._real()
        return statement(*args, **kwargs)

    def _stop_watching(self) -> None:
        """From now on the app may hold one of the driver's own objects."""
        self._run(lambda: self._shared.transaction.unwatched.add(self.work))

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        self._stop_watching()
        return self._run(getattr(self._real().dbapi_connection, name), *args, **kwargs)

    def _real(self) -> PoolProxiedConnection:
        if self._shared.state == "open":
            return self._shared.connection
        if self._shared.state == "rolled back":
            raise MisuseError("This session outlived its keyed request. Close it in the request.")
        own = vars(self)["_own"] = self._own or self._shared.pool.own.connect()
        return own

    def _refuse_isolation(self, *_: object, **__: object) -> NoReturn:
        """To change it, sqlite3 would commit the transaction, and asyncpg roll it back."""
        self._shared.transaction.fail(_ISOLATION)

    set_isolation_level = set_autocommit = set_session = _refuse_isolation

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("autocommit", "isolation_level"):
            self._refuse_isolation()
        setattr(self._real().dbapi_connection, name, value)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real().dbapi_connection, name)
        return partial(self._call, name) if callable(value) else value


class _Cursor:
    """Passes each statement through `run`, to the connection that `real` then gives."""

    def __init__(
        self, real: Callable[[], Any], run: Callable[..., Any], args: Any, kwargs: Any
    ) -> None:
        # Only a cursor on the server takes arguments, and there a fetch is a statement too.
        verbs = ("execute", "callproc", "copy", "stream", *(["fetch"] if args or kwargs else []))
        vars(self).update(_real=real, _run=run, _verbs=verbs, _arguments=(args, kwargs))
        self._open()

    def __enter__(self) -> "_Cursor":
        return self

    def __exit__(self, *_: object) -> None:
        self._cursor.close()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fetchone, None)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._cursor, name, value)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._cursor, name)
        return partial(self._run, self._call, name) if name.startswith(self._verbs) else value

    def _open(self) -> None:
        connection, (args, kwargs) = self._real(), self._arguments
        vars(self).update(_connection=connection, _cursor=connection.cursor(*args, **kwargs))

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self._connection is not self._real():  # The request committed while it waited its turn.
            self._open()
        result = getattr(self._cursor, name)(*args, **kwargs)
        return self if result is self._cursor else result


def _open_on(pool: object) -> SharedConnection | None:
    for shared in _active.get():
        if shared.pool is pool and shared.state == "open":
            return shared
    return None


@event.listens_for(Session, "after_transaction_create")
def _note_session(session: Session, *_: object) -> None:
    for shared in _active.get():
        is_ours = session.bind is None or session.bind.engine.pool is shared.pool  # type: ignore[comparison-overlap]
        if is_ours and shared.state == "open":
            shared.sessions.add(session)


for _name in ("after_attach", "after_begin"):  # Its transaction may be older than the request.
    event.listen(Session, _name, _note_session)


def _note_record(_: object, record: ConnectionPoolEntry, __: object) -> None:
    record.info[_RECORD] = record


def _count_savepoints(change: int, connection: Connection, *_: object) -> None:
    stand_in: object = connection.connection.dbapi_connection
    if isinstance(stand_in, _StandIn):
        stand_in.work.savepoints += change


def _bypassed(connection: Connection) -> SharedConnection | None:
    """The keyed request that is using `connection`, if that is not a stand-in."""
    shared = _open_on(connection.engine.pool)
    if shared is None or connection.invalidated:
        return None
    dbapi_connection: object = connection.connection.dbapi_connection
    return None if isinstance(dbapi_connection, _StandIn) else shared


def _refuse_autocommit(connection: Connection, *_: object) -> None:
    if _bypassed(connection) and connection.connection.autocommit:
        _refuse_commit_apart(connection)


def _refuse_write_apart(connection: Connection, *_: object) -> None:
    """Its commit may come only after the request, when it is too late to refuse."""
    sql = "SELECT pg_current_xact_id_if_assigned() IS NOT NULL"
    if _bypassed(connection) and run_dbapi(connection.connection, sql, ())[0][0]:
        _refuse_commit_apart(connection)


def _refuse_commit_apart(connection: Connection) -> None:
    if shared := _bypassed(connection):
        connection.connection.rollback()
        shared.transaction.fail(_APART)
