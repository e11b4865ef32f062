"""Where items are kept. A store commits what the rules decide, and decides nothing itself."""

from sendonce.stores.interface import Store, View
from sendonce.stores.memory import MemoryStore
from sendonce.stores.opening import open_store

__all__ = ["MemoryStore", "Store", "View", "open_store"]
