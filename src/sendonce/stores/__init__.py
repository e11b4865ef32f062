"""Where items are kept. A store applies the rules inside transactions.

base.py has the operations that a store offers, and sql_store.py the built-in store. Each of its
operations has a module here, and the SQL is in sql/.
"""

from sendonce.stores.base import Store
from sendonce.stores.opening import open_store
from sendonce.stores.sqlite import MemoryStore

__all__ = ["MemoryStore", "Store", "open_store"]
