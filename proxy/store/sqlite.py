"""SQLite in WAL mode, which several processes on one machine can share."""

import os
import sqlite3
import stat
import time
from pathlib import Path

from proxy.store.database import Database, Row, StoreBusy, StoreError, like_pattern
from proxy.store.words import TRIGRAM

_PATIENCE = 2.0  # seconds
_LONGEST_WAL = 16_000  # pages
_QUICKLY_REWRITTEN = 64 << 20  # bytes
_MOST_BLANK = 0.1  # the share of blank entries from which the space is worth a rewrite
# SQLite wipes what it frees, but when it moves rows between pages it leaves copies behind. It moves none in a table
# whose rows are only appended and shrunk, so rows that hold text are blanked, and deleted only by a rewrite.
_BLANKS = {
    "entries": "conversation = '', kind = '', id = '', parent = '', time = 0, data = NULL, body = NULL",
    "bodies": "key = NULL, data = x''",
}
_REFILLED = ("conversations", "facts")  # their rows do move, but they are small


class SQLite(Database):
    types = {"serial": "INTEGER PRIMARY KEY", "bytes": "BLOB"}  # noqa: RUF012
    faults = (sqlite3.Error, OSError)
    begin = "BEGIN IMMEDIATE"
    own_steps = {  # noqa: RUF012
        2: (
            "CREATE INDEX answers ON entries (parent) WHERE kind = 'output' AND parent <> ''",  # it ends in `n` anyway
            # Format 1 did not wipe what it freed.
            "INSERT INTO meta SELECT 'unwiped', '' WHERE EXISTS (SELECT 1 FROM entries)",
        )
    }

    def __init__(self, path: Path, patience: float = _PATIENCE) -> None:
        super().__init__()
        self.name, self._path, self._patience = str(path), path, patience

    def _connect(self) -> sqlite3.Connection:
        private_directory(self._path.parent)
        if not self._path.exists():  # closing any descriptor of an open database would drop this process's locks
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        connection = sqlite3.connect(self._path, timeout=self._patience, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA page_size = 1024")  # in pages of 4 KB, messages of 2 to 4 KB waste up to half
        deadline = time.monotonic() + self._patience
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.Error as fault:  # switching the mode does not wait by itself
                if not _is_busy(fault) or time.monotonic() >= deadline:
                    connection.close()
                    raise
                time.sleep(0.01)
        # A commit survives the process at once, and a power cut after the next checkpoint.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA journal_size_limit = 33554432")
        if not self._patience:
            connection.execute("PRAGMA wal_autocheckpoint = 0")
            connection.execute("PRAGMA temp_store = MEMORY")  # its statements are all small
        return connection

    def _translated(self, fault: Exception) -> StoreError:
        if _is_busy(fault):
            return StoreBusy(f"{self.name}: another process has it locked")
        if isinstance(fault, FileExistsError | NotADirectoryError):
            return StoreError(f"{self._path.parent} is not a directory; choose another --data-dir")
        damaged = getattr(fault, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT"))
        advice = "; restore a backup, or move the directory aside to start a new log" if damaged else ""
        return StoreError(f"{self.name}: {getattr(fault, 'strerror', None) or fault}{advice}")

    def lock(self) -> None:
        """Every write transaction has the file to itself."""

    def await_writers(self) -> None:
        """There is one writer at a time, so rows are committed in the order of their positions."""

    def erase(self, table: str, condition: str, values: Row) -> None:
        self.query(f"UPDATE {table} SET {_BLANKS[table]} WHERE {condition}", values)

    def reclaim(self, *, gently: bool) -> None:
        if self._wants_rewrite():
            self.atomically(self._delete_blanks)
            self.query("VACUUM")
            self.query("DELETE FROM meta WHERE name = 'unwiped'")
        else:
            self.atomically(self._refill)
        deadline = time.monotonic() + 2 * self._patience
        while self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:  # it does not wait for another checkpoint
            if time.monotonic() > deadline:
                raise StoreBusy(f"{self.name}: another process is still reading the deleted pages")
            time.sleep(0.05)

    def _wants_rewrite(self) -> bool:
        ((size, blank, entries, unwiped),) = self.query(
            "SELECT page_count * page_size, (SELECT COUNT(*) FROM entries WHERE conversation = ''),"
            " (SELECT COUNT(*) FROM entries), EXISTS (SELECT 1 FROM meta WHERE name = 'unwiped')"
            " FROM pragma_page_count, pragma_page_size"
        )
        return bool(unwiped or size < _QUICKLY_REWRITTEN or blank >= entries * _MOST_BLANK)

    def _delete_blanks(self) -> bool:
        self.query("INSERT OR IGNORE INTO meta VALUES ('unwiped', '')")  # in case the rewrite is cut short
        # The last row stays, so that no position is ever given out twice.
        self.query("DELETE FROM entries WHERE conversation = '' AND n < (SELECT MAX(n) FROM entries)")
        self.query("DELETE FROM bodies WHERE key IS NULL")
        return True

    def _refill(self) -> bool:
        """Free every page of the small tables, which wipes it."""
        for table in _REFILLED:
            self.query(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
            self.query(f"DELETE FROM {table}")
            self.query(f"INSERT INTO {table} SELECT * FROM kept")
            self.query("DROP TABLE kept")
        return True

    def contains(self, data: str, text: str) -> tuple[str, str]:
        return f"CAST({data} AS TEXT) LIKE ? ESCAPE '!'", like_pattern(text)

    def create_index(self, table: str) -> None:
        options = "content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1'"
        self.query(f"CREATE VIRTUAL TABLE {table} USING fts5(words, {options})")

    def holding(self, table: str, word: str, or_word: str) -> list[int]:
        wanted = f"({_trigrams(word)}) OR ({_trigrams(or_word)})"
        return [row[0] for row in self.query(f"SELECT rowid FROM {table} WHERE {table} MATCH ?", (wanted,))]

    def tidy(self) -> None:
        if self.query("PRAGMA wal_checkpoint(PASSIVE)")[0][1] > _LONGEST_WAL:  # steady writes never let it start over
            self.query("PRAGMA busy_timeout = 50")
            try:
                self.query("PRAGMA wal_checkpoint(RESTART)")
            finally:
                self.query(f"PRAGMA busy_timeout = {int(self._patience * 1000)}")

    def impatient(self) -> "SQLite":
        return SQLite(self._path, 0)


def _trigrams(word: str) -> str:
    return " AND ".join(f'"{word[at : at + TRIGRAM]}"' for at in range(len(word) - TRIGRAM + 1))


def _is_busy(fault: Exception) -> bool:
    return getattr(fault, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def private_directory(path: Path) -> None:
    """Make sure that the directory exists, and that only its owner can enter it."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    status = path.stat()
    shared = status.st_mode & stat.S_ISVTX  # such as /tmp, which is not ours to close
    if status.st_mode & 0o077 and not shared and hasattr(os, "geteuid") and status.st_uid == os.geteuid():
        path.chmod(0o700)
