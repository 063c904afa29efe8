"""The log at rest: SQLite or PostgreSQL behind one interface.

The statements are written once, for both. A driver holds only what its engine does its own way.
Every call blocks, and may be made from any thread.
"""

from proxy.config import Config
from proxy.store.database import Database, Forgotten, StoreBusy, StoreError
from proxy.store.sqlite import SQLite
from proxy.store.store import Store

__all__ = ["Forgotten", "Store", "StoreBusy", "StoreError", "open_store"]


def open_store(config: Config) -> Store:
    """Return the configured store. It connects, and creates its tables, on first use."""
    return Store(_postgres(config.store) if config.store else SQLite(config.directory / "tailfold.db"))


def _postgres(url: str) -> Database:
    try:
        from proxy.store.postgres import Postgres
    except ImportError as fault:
        raise StoreError("PostgreSQL needs the `postgres` extra: pip install '.[postgres]'") from fault
    return Postgres(url)
