"""The tables, as the steps that lead from each format to the next. A new store takes them all, so there is one path."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from proxy.log.entries import Totals
from proxy.store.database import Database, StoreBusy, StoreError

# Not IN, for which SQLite would build a temporary table with every row that it writes.
IS_MARK = "(kind = 'reply' OR kind = 'edit' OR kind = 'directive')"
IS_SAID = "kind IN ('message', 'aside', 'output')"
SUMS = Totals.__struct_fields__

_PATIENCE = 20.0  # seconds, for another process that is taking the steps

# By the format that they lead to. The steps of a released format never change.
_STEPS = {
    1: (
        # An entry holds its data, or names a body that other entries may share.
        "CREATE TABLE entries (n {serial}, conversation TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL,"
        " parent TEXT NOT NULL, time DOUBLE PRECISION NOT NULL, data {bytes}, body TEXT)",
        "CREATE INDEX entries_by_conversation ON entries (conversation)",
        f"CREATE UNIQUE INDEX marks ON entries (parent, id) WHERE {IS_MARK}",
        "CREATE TABLE bodies (key TEXT PRIMARY KEY, data {bytes} NOT NULL)",
        # A running summary of the entries, for listing.
        "CREATE TABLE conversations (id TEXT PRIMARY KEY, protocol TEXT NOT NULL, model TEXT NOT NULL,"
        " title TEXT NOT NULL, session TEXT NOT NULL, created DOUBLE PRECISION NOT NULL,"
        " updated DOUBLE PRECISION NOT NULL, tip TEXT NOT NULL, messages BIGINT NOT NULL,"
        " history_tokens BIGINT NOT NULL, view_tokens BIGINT NOT NULL, requests BIGINT NOT NULL, edits BIGINT NOT NULL,"
        " input BIGINT NOT NULL, cached BIGINT NOT NULL, written BIGINT NOT NULL, output BIGINT NOT NULL,"
        " estimated BIGINT NOT NULL, summary_tokens BIGINT NOT NULL, units DOUBLE PRECISION NOT NULL,"
        " dollars DOUBLE PRECISION NOT NULL, unpriced BIGINT NOT NULL, baseline_tokens BIGINT NOT NULL,"
        " baseline_units DOUBLE PRECISION NOT NULL, baseline_dollars DOUBLE PRECISION NOT NULL)",
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value {bytes} NOT NULL, expires DOUBLE PRECISION NOT NULL,"
        " conversation TEXT NOT NULL)",
    ),
    2: (
        "ALTER TABLE conversations ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE conversations ADD COLUMN recalls BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE conversations ADD COLUMN repeats BIGINT NOT NULL DEFAULT 0",
        "CREATE TABLE index_sections (section BIGINT PRIMARY KEY, through BIGINT NOT NULL)",  # see index.py
    ),
}
FORMAT = max(_STEPS)
_EARLIER = {str(number) for number in range(1, FORMAT)}


def steps(database: Database, start: int, end: int = FORMAT) -> Iterator[str]:
    """Yield the statements that take a store from one format to another. An empty store has format 0."""
    for number in range(start + 1, end + 1):
        for statement in _STEPS[number] + database.own_steps.get(number, ()):
            yield statement.format_map(database.types)


def prepare(database: Database) -> bytes:
    """Bring the store to the current format, and return the key that credentials are hashed with."""
    deadline = time.monotonic() + _PATIENCE
    meta: dict[str, str] = {}
    with suppress(StoreError):  # no table yet; any other fault shows again
        meta = _meta(database)
    while _is_behind(meta):
        try:
            database.atomically(lambda: _migrate(database))
            meta = _meta(database)
        except StoreBusy:
            if time.monotonic() > deadline:
                raise
    if not {"format", "key"} <= meta.keys():
        raise StoreError(f"{database.name} holds another program's tables; give tailfold a database of its own")
    if (found := meta["format"]) != str(FORMAT):
        raise StoreError(
            f"{database.name} has format {found}, and this tailfold reads format {FORMAT}; upgrade tailfold"
        )
    return bytes.fromhex(meta["key"])


def _meta(database: Database) -> dict[str, str]:
    return dict(database.query("SELECT name, value FROM meta"))


def _is_behind(meta: dict[str, str]) -> bool:
    return not meta or ("key" in meta and meta.get("format") in _EARLIER)


def _migrate(database: Database) -> bool:
    database.lock()
    database.query("CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    if _is_behind(meta := _meta(database)):  # unless another process was first
        if not meta:
            database.change("INSERT INTO meta VALUES (?, ?)", [("format", "0"), ("key", os.urandom(32).hex())])
        for statement in steps(database, int(meta.get("format", 0))):
            database.query(statement)
        database.query("UPDATE meta SET value = ? WHERE name = 'format'", (str(FORMAT),))
    return True
