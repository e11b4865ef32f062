"""A keyed request's transaction on the user's engine.

Everything here blocks. For an async engine it runs in SQLAlchemy's greenlet, as the ORM does.
"""

import threading
from collections.abc import Callable
from functools import partial

from sqlalchemy import Engine, QueuePool, exc
from sqlalchemy.pool import PoolProxiedConnection
from sqlalchemy.schema import CreateTable
from sqlalchemy.util import await_only

from sendonce.db.joined import JoinedTransaction, explain, explaining, run_dbapi
from sendonce.db.joined_psycopg import join_driver
from sendonce.db.migrations import FORMATS_TABLE
from sendonce.errors import InvalidInputError, MisuseError, StoreError
from sendonce.server import idempotent
from sendonce.server.idempotent import Ticket
from sendonce.server.messages import Response
from sendonce.server.sqlalchemy import keys
from sendonce.server.sqlalchemy.lending import MARK, Loan, start_lending

_UNPOOLED_TURNS = 32


class KeyedEngine:
    def __init__(self, engine: object) -> None:
        engine = getattr(engine, "sync_engine", engine)
        if not isinstance(engine, Engine) or engine.dialect.name not in ("sqlite", "postgresql"):
            raise InvalidInputError("engine must be an SQLAlchemy engine on PostgreSQL or SQLite.")
        self.engine = engine
        self.has_table = False

    @property
    def turns(self) -> int:
        """How many keyed requests may run at once. The rest queue, and so never time out."""
        pool = self.engine.pool
        if self.engine.dialect.name == "sqlite":
            return 1
        if not isinstance(pool, QueuePool) or pool.size() == 0 or pool._max_overflow < 0:
            return _UNPOOLED_TURNS
        return max(1, pool.size() + pool._max_overflow - 1)  # One is left for the other routes.

    def create_table(self, tx: JoinedTransaction) -> None:
        if not tx.has_table(keys.name):
            if tx.engine == "postgresql":
                tx.lock(FORMATS_TABLE)
            tx.execute(str(CreateTable(keys, if_not_exists=True).compile(self.engine)))


class RequestTransaction:
    """Call `begin`; if that gives no answer, run the app under `loan` and call `finish`."""

    loan: Loan

    def __init__(
        self, keyed: KeyedEngine, ticket: Ticket, before_use: Callable[[], object] = object
    ) -> None:
        self._keyed = keyed
        self._ticket = ticket
        self._before_use = before_use
        self._connection: PoolProxiedConnection | None = None
        self._busy = threading.RLock()  # A step goes on in its thread if its task is cancelled.

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def begin(self) -> Response | None:
        with self._busy:
            start_lending(self._keyed.engine)
            # After a restart, each connection in the pool turns out to be dead.
            for _ in range(self._keyed.turns + 1):
                try:
                    return self._begin()
                except StoreError:
                    if not self.close():
                        raise
            return self._begin()

    def finish(self, response: Response) -> Response:
        """Commit or roll back, and return the answer to send."""
        with self._busy:
            assert self._connection is not None
            if not self._connection.is_valid:
                raise StoreError("The connection to the database was lost.")
            if response.is_success:
                self.loan.end()
            with self.tx.last_writes():
                response = idempotent.after(self.tx, self._ticket, response)
            if response.is_success:
                explaining(self._connection.commit)
            self.close()
            return response

    def close(self, *, discard: bool = False) -> bool:
        """Undo what is not committed. True if the connection was found to be dead."""
        with self._busy:
            connection, self._connection = self._connection, None
            if connection is None:
                return False
            try:
                self.loan.close()
                if discard:
                    connection.invalidate()
                if not connection.is_valid:
                    return True
                connection.rollback()
            except Exception:
                connection.invalidate()
                return True
            connection.close()
            return False

    def _begin(self) -> Response | None:
        engine = self._keyed.engine
        try:
            self._connection = connection = type(engine.pool).connect(engine.pool)
        except (engine.dialect.loaded_dbapi.Error, OSError, exc.TimeoutError) as error:
            raise explain(error) from None
        run = partial(run_dbapi, connection)
        plain = JoinedTransaction(engine.dialect.name, engine.dialect.paramstyle, run)
        resolve = await_only if engine.dialect.is_async else lambda result: result
        self.tx = join_driver(connection.driver_connection, plain, resolve)
        self.loan = Loan(engine.pool, connection, self.tx, self._before_use)
        if getattr(connection.dbapi_connection, "autocommit", False) is True:
            raise MisuseError("Keyed requests need transactions. Turn AUTOCOMMIT off.")
        if not self._keyed.has_table:
            self._keyed.create_table(self.tx)
            connection.commit()
            self._keyed.has_table = True
        if self.tx.engine == "sqlite":  # Unlike BEGIN, it works whether or not one has begun.
            self.tx.execute("SAVEPOINT sendonce_request")
        with self.tx.followed_by(MARK):
            known = idempotent.before(self.tx, self._ticket)
        if known:
            explaining(connection.commit)  # A withdrawal has written.
            self.close()
        return known
