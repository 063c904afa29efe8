"""The search index: the engine's own trigram index over the words of each message. It only makes a search quicker.

It is in sections, each a table for a fixed range of the log's positions. Neither engine wipes what is deleted from an
index, so forgetting drops the sections that it touches, and they are built again. Until then a search reads that range.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from msgspec import Struct

from proxy.protocols import PROTOCOLS
from proxy.protocols.wire import MISSHAPEN, loads
from proxy.store.database import Database, Row, StoreError
from proxy.store.schema import IS_SAID
from proxy.store.words import readings, words_of

SECTION = 16_384  # positions; some 20 MB of an agent's log, which take a few seconds to index again
_STEP_ENTRIES, _STEP_BYTES = 2000, 512 << 10  # writers wait for each step
_LONGEST = 4 << 20  # bytes; taking a longer message apart would hold up every stream, so every search reads it instead
_UNREAD = "qzqxqjq"  # the one word of such a message
_MOST_WORDS, _LONGEST_WORD = 8, 24  # of a query; more would narrow it no further
_FEW = 10  # messages, which are quicker to read than another word is to look up
# A long message has nearly every trigram. Short rows match by chance a tenth as often, for a fifth more space.
_WORDS_IN_ROW, _ROWS = 32, 1024  # the rows of a message are numbered from its position times `_ROWS`
_JOINED = "entries LEFT JOIN bodies ON key = body"
_SAID = f"{IS_SAID} AND n > ? AND n <= ?"


class Span(Struct, frozen=True):
    """The positions past `after`, up to and with `through`; or, if the index knows them, only those that may match."""

    after: int
    through: int
    only: list[int] | None = None


class Index:
    def __init__(self, database: Database) -> None:
        self._database = database

    def spans(self, terms: Sequence[str]) -> Iterator[Span]:
        """Yield, newest first, where in the log a message that holds all the terms can be."""
        longest_first = sorted(words_of(" ".join(terms)), key=len, reverse=True)
        words = [word[:_LONGEST_WORD] for word in longest_first[:_MOST_WORDS]]
        first, last = self._ends()
        for section, indexed in self._sections(first, last):
            start, end = section * SECTION, min((section + 1) * SECTION, last)
            if indexed < end:
                yield Span(indexed, end)
            if indexed > start:
                yield Span(start, indexed, self._matches(section, words))

    def _matches(self, section: int, words: Sequence[str]) -> list[int] | None:
        found: set[int] | None = None
        with suppress(StoreError):  # it has just been dropped; any other fault shows again when the range is read
            for word in words:
                holding = {row // _ROWS for row in self._database.holding(_table(section), word, _UNREAD)}
                found = holding if found is None else found & holding
                if len(found) <= _FEW:
                    break
        return None if found is None else sorted(found, reverse=True)

    def build(self) -> Iterator[int]:
        """Index what the log has by now, the newest first. Each step yields its last position, and may be the last."""
        first, last = self._ends()
        if all(indexed >= min((section + 1) * SECTION, last) for section, indexed in self._sections(first, last)):
            return
        self._database.await_writers()  # a position below the last may not have been committed yet
        for section, indexed in self._sections(first, last):
            start, end = indexed, min((section + 1) * SECTION, last)
            while indexed < end:
                through = self._step_end(indexed, end)
                if not self._add(section, indexed, through):
                    return
                indexed = through
                yield through
            if start < end:
                self._database.settle_index(_table(section), complete=end % SECTION == 0)

    def drop(self, condition: str, values: Row) -> None:
        """Within a transaction, drop each section that has an entry of which the condition is true."""
        touched = f"SELECT (n - 1) / {SECTION} FROM entries WHERE {condition}"
        statement = f"DELETE FROM index_sections WHERE section IN ({touched}) RETURNING section"
        for (section,) in self._database.query(statement, values):
            self._database.query(f"DROP TABLE {_table(section)}")

    def _ends(self) -> tuple[int, int]:
        ((first, last),) = self._database.query("SELECT (SELECT MIN(n) FROM entries), (SELECT MAX(n) FROM entries)")
        return first or 1, last or 0

    def _sections(self, first: int, last: int) -> list[tuple[int, int]]:
        """Return each section, the newest first, with the position up to which it is built."""
        built = dict(self._database.query("SELECT section, through FROM index_sections"))
        sections = range((last - 1) // SECTION, (first - 1) // SECTION - 1, -1)
        return [(section, built.get(section, section * SECTION)) for section in sections]

    def _step_end(self, after: int, end: int) -> int:
        end = min(end, after + _STEP_ENTRIES)
        size = "COALESCE(LENGTH(entries.data), LENGTH(bodies.data), 0)"
        rows = self._database.query(f"SELECT n, {size} FROM {_JOINED} WHERE {_SAID} ORDER BY n", (after, end))
        sums = accumulate(row[1] for row in rows)
        return next((int(row[0]) for row, total in zip(rows, sums, strict=True) if total >= _STEP_BYTES), end)

    def _add(self, section: int, after: int, through: int) -> bool:
        """Return False if another process has changed this section, or forgotten one of these messages, meanwhile."""
        database, table = self._database, _table(section)
        protocol = "(SELECT protocol FROM conversations WHERE conversations.id = conversation)"
        said = database.query(
            f"SELECT n, {protocol}, COALESCE(entries.data, bodies.data) FROM {_JOINED} WHERE {_SAID} ORDER BY n",
            (after, through),
        )
        rows = [row for position, protocol, data in said for row in _rows(position, _words(protocol, data))]

        def work() -> bool:
            if database.query(f"SELECT COUNT(*) FROM entries WHERE {_SAID}", (after, through))[0][0] != len(said):
                return False
            if after == section * SECTION:
                claim = "INSERT INTO index_sections VALUES (?, ?) ON CONFLICT DO NOTHING"
                if not database.change(claim, [(section, through)]):
                    return False
                database.create_index(table)
            else:
                claim = "UPDATE index_sections SET through = ? WHERE section = ? AND through = ?"
                if not database.change(claim, [(through, section, after)]):
                    return False
            database.change(f"INSERT INTO {table} (rowid, words) VALUES (?, ?)", rows)
            return True

        return database.atomically(work)


def _table(section: int) -> str:
    return f"words_{section}"


def _rows(position: int, words: list[str]) -> Iterator[tuple[int, str]]:
    size = max(_WORDS_IN_ROW, len(words) // _ROWS + 1)
    for number, start in enumerate(range(0, len(words), size)):
        yield position * _ROWS + number, " ".join(words[start : start + size])


def _words(protocol: str, data: bytes) -> list[str]:
    try:
        if len(data) > _LONGEST:
            return [_UNREAD]
        message = PROTOCOLS[protocol].describe(loads(data), data)
    except MISSHAPEN:  # a damaged message cannot be found
        return []
    return words_of(" ".join([text for part in message.parts for text in readings(part)]))
