"""Where items are kept. A store commits what the rules decide, and decides nothing itself."""

from sendonce.stores.interface import Store, View
from sendonce.stores.memory import MemoryStore
from sendonce.stores.sql import SqlStore

__all__ = ["MemoryStore", "SqlStore", "Store", "View"]
