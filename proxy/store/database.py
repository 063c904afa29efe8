"""What the store needs from an engine: a connection for each thread, transactions, and errors of one kind."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")
Row = Sequence[Any]


class StoreError(Exception):
    """The store cannot be read or written. The message holds no credential and no message text."""


class StoreBusy(StoreError):
    """Another writer has the store."""


class Forgotten(Exception):
    """The conversation that entries were to continue is no longer in the store."""


def places(count: int) -> str:
    return ", ".join("?" * count)


def like_pattern(text: str) -> str:
    """Return the pattern for whatever holds the text, to be used with ESCAPE '!'."""
    return "%" + re.sub("[!%_]", r"!\g<0>", text) + "%"


class Database(ABC):
    """Statements are written with `?` for each value."""

    types: ClassVar[dict[str, str]]  # the engine's words for {serial} and {bytes}
    faults: ClassVar[tuple[type[Exception], ...]]
    begin: ClassVar[str]
    own_steps: ClassVar[dict[int, tuple[str, ...]]] = {}  # by format: what this engine adds to the steps in schema.py
    name: str  # for people; without a password

    def __init__(self) -> None:
        self._local = threading.local()
        self._connections: set[Any] = set()

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _translated(self, fault: Exception) -> StoreError: ...

    def _dialect(self, statement: str) -> str:
        return statement

    @abstractmethod
    def lock(self) -> None:
        """Keep every other writer out until this transaction ends."""

    @abstractmethod
    def await_writers(self) -> None:
        """Return once every row that has been given its position is committed or undone."""

    def erase(self, table: str, condition: str, values: Row) -> None:
        """Take rows out of `entries` or `bodies`, so that `reclaim` can clear the files of them."""
        self.query(f"DELETE FROM {table} WHERE {condition}", values)

    @abstractmethod
    def reclaim(self, *, gently: bool) -> None:
        """Clear the files of the deleted rows. `gently` rules out whatever would hold up a fleet."""

    @abstractmethod
    def contains(self, data: str, text: str) -> tuple[str, str]:
        """Return a test, and its value, of whether bytes hold a text. Only ASCII's case is folded."""

    @abstractmethod
    def create_index(self, table: str) -> None:
        """Create a table of `rowid` and `words`, with an index of the words' trigrams."""

    def settle_index(self, table: str, *, complete: bool) -> None:  # noqa: B027
        """Make such a table quick to search after a run of inserts, and small if no more will follow."""

    @abstractmethod
    def holding(self, table: str, word: str, or_word: str) -> list[int]:
        """Return the rows of such a table that may have either of these within a word."""

    def tidy(self) -> None:  # noqa: B027
        """Do periodic upkeep, which may wait for the disk."""

    def impatient(self) -> "Database | None":
        """Return a twin whose calls never wait, and so may run on an event loop; None if there can be none."""
        return None

    def query(self, statement: str, values: Row = ()) -> list[Any]:
        try:
            cursor = self._cursor()
            cursor.execute(self._dialect(statement), values)
            rows: list[Any] = cursor.fetchall() if cursor.description else []
        except self.faults as fault:
            raise self._translated(fault) from None
        return rows

    def change(self, statement: str, rows: Sequence[Row]) -> int:
        """Run a statement once for each row, and return how many rows it changed."""
        try:
            cursor = self._cursor()
            cursor.executemany(self._dialect(statement), rows)
        except self.faults as fault:
            raise self._translated(fault) from None
        return int(cursor.rowcount)

    def atomically(self, work: Callable[[], bool]) -> bool:
        """Commit the work if it returns True, and undo it otherwise."""
        self.query(self.begin)
        done = False
        try:
            if work():
                self.query("COMMIT")
                done = True
        finally:
            if not done:
                self._roll_back()
        return done

    def close(self) -> None:
        connections, self._connections, self._local = self._connections, set(), threading.local()
        for connection in connections:
            connection.close()

    def _cursor(self) -> Any:
        try:
            return self._local.cursor
        except AttributeError:
            connection = self._connect()
            self._connections.add(connection)
            self._local.cursor = connection.cursor()
            return self._local.cursor

    def _disconnect(self) -> None:
        if cursor := vars(self._local).pop("cursor", None):
            self._connections.discard(cursor.connection)
            cursor.connection.close()

    def _roll_back(self) -> None:
        try:
            if cursor := vars(self._local).get("cursor"):
                cursor.execute("ROLLBACK")
        except self.faults:  # the fault that brought us here has already ended the transaction
            self._disconnect()
