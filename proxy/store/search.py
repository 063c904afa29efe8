"""Finding things in the log: a conversation by the start of its id, messages by their text, and what is new."""

import json
import re
from collections.abc import Iterator, Sequence

from proxy.log.entries import Conversation, Entry, tenant_named
from proxy.store.database import Row, StoreError, places
from proxy.store.index import Span
from proxy.store.schema import IS_SAID
from proxy.store.store import Store

_EXAMPLES = 3
_BATCH = 200  # rows
_MOST_CLUES, _MOST_LONG_RUNS = 6, 2
_SHORT_RUN, _LONGEST_RUN = 3, 100  # characters; a short run is in nearly every message, so it is the last clue
_PLAIN = r"A-Za-z0-9 !#$%()*,\-.:;?@\[\]^_{|}~"  # what no JSON writer in use escapes
_WIRE_KINDS = ("message", "aside", "output", "setup", "foreign", "revision")
_DATA = "COALESCE(entries.data, bodies.data)"
_ROWS = f"SELECT n, conversation, kind, id, parent, time, {_DATA} FROM entries LEFT JOIN bodies ON key = body"


class NotFound(LookupError):
    """Nothing, or more than one thing, goes by that name."""


def find(store: Store, start: str) -> Conversation:
    """Return the conversation with this id, or the only one whose id starts so."""
    start = start.strip().lower()
    if found := store.conversation(start):
        return found
    if start.isascii() and start.isalnum():
        statement = f"SELECT id FROM conversations WHERE id >= ? ORDER BY id LIMIT {_EXAMPLES}"
        if alike := [row[0] for row in store.database.query(statement, (start,)) if row[0].startswith(start)]:
            raise NotFound(
                f"several conversations start with {start!r}, such as {', '.join(alike)}; give more of the id"
            )
    raise NotFound(f"no conversation has an id that starts with {start[:64]!a}")


def might_say(
    store: Store, terms: Sequence[str], conversation: str | None = None, tenant: str | None = None
) -> Iterator[tuple[str, Entry]]:
    """Yield, newest first, each message that could hold all the terms in some case, with its conversation's id.

    Messages are stored as their clients wrote them, so this only narrows the field: the caller reads each one.
    """
    conditions, values = [IS_SAID], []
    if conversation:
        conditions.append("conversation = ?")
        values.append(conversation)
    if tenant is not None:
        conditions.append("(SELECT tenant FROM conversations WHERE conversations.id = conversation) = ?")
        values.append(tenant_named(tenant))
    for spellings in _clues(terms):
        tests, patterns = zip(*[store.database.contains(_DATA, one) for one in spellings], strict=True)
        conditions.append(f"({' OR '.join(tests)})")
        values += patterns
    statement = f"{_ROWS} WHERE {' AND '.join(conditions)}"
    for span in store.index.spans(terms):
        for row in _rows_in(store, span, statement, values):
            if row[-1] is not None:
                yield row[1], Entry(*row[2:])


def _rows_in(store: Store, span: Span, statement: str, values: Row) -> Iterator[Row]:
    if span.only is not None:
        for start in range(0, len(span.only), _BATCH):
            some = span.only[start : start + _BATCH]
            yield from store.database.query(
                f"{statement} AND n IN ({places(len(some))}) ORDER BY n DESC", (*values, *some)
            )
        return
    statement, through = f"{statement} AND n > ? AND n <= ? ORDER BY n DESC LIMIT {_BATCH}", span.through
    while True:
        yield from (rows := store.database.query(statement, (*values, span.after, through)))
        if len(rows) < _BATCH:
            return
        through = rows[-1][0] - 1


def parents(store: Store, conversation: str) -> list[tuple[str, str]]:
    """Return the id and the parent of each message and reply, in the order of the log."""
    statement = "SELECT id, parent FROM entries WHERE conversation = ? AND kind IN ('message', 'reply') ORDER BY n"
    return store.database.query(statement, (conversation,))


def entry_count(store: Store, conversation: str) -> int:
    return int(store.database.query("SELECT COUNT(*) FROM entries WHERE conversation = ?", (conversation,))[0][0])


def skeleton_after(store: Store, conversation: str, position: int, limit: int) -> list[tuple[int, Entry]]:
    """Return entries past a position in the log, each with its position. Those that hold wire items have no data."""
    rows = store.database.query(
        f"SELECT n, kind, id, parent, time, CASE WHEN kind NOT IN {_WIRE_KINDS} THEN data END FROM entries"
        " WHERE conversation = ? AND n > ? ORDER BY n LIMIT ?",
        (conversation, position, limit),
    )
    return [(n, Entry(kind, own, parent, time, data or b"")) for n, kind, own, parent, time, data in rows]


def data_at(store: Store, positions: Sequence[int]) -> dict[int, bytes]:
    """Return the data of the entries at these positions. One that has been forgotten meanwhile is left out."""
    found: dict[int, bytes] = {}
    for start in range(0, len(positions), _BATCH):
        some = positions[start : start + _BATCH]
        rows = store.database.query(f"{_ROWS} WHERE n IN ({places(len(some))})", some)
        found |= {row[0]: row[-1] for row in rows if row[-1] is not None}
    return found


def entries_after(store: Store, conversation: str, position: int) -> tuple[list[Entry], int]:
    """Return a conversation's entries past a position in the log, and the position of the last."""
    rows = store.database.query(f"{_ROWS} WHERE conversation = ? AND n > ? ORDER BY n", (conversation, position))
    if any(row[-1] is None and row[2] in _WIRE_KINDS for row in rows):
        raise StoreError(f"{store.database.name}: a body of conversation {conversation} is missing")
    return [Entry(*row[2:]) for row in rows], rows[-1][0] if rows else position


def _clues(terms: Sequence[str]) -> list[list[str]]:
    """Return pieces that the JSON of a matching message must hold, each in all the ways it can be written."""
    text = "\0".join(terms)
    runs = sorted({run[:_LONGEST_RUN] for run in re.findall(f"[{_PLAIN}]+", text)}, key=len, reverse=True)
    # Any other character, with the run that follows it. One that UTF-8 or a database cannot take is no clue.
    others = dict.fromkeys(re.findall(f"([^{_PLAIN}\\x00\ud800-\udfff])([{_PLAIN}]{{0,20}})", text))
    telling = sorted(others, key=lambda pair: pair[0].isascii() and not pair[1])
    clues = [[way + run for way in _spellings(character)] for character, run in telling]
    long_runs = [[run] for run in runs[:_MOST_LONG_RUNS] if len(run) > _SHORT_RUN]
    short_runs = [[run] for run in runs if len(run) <= _SHORT_RUN]
    return (long_runs + clues + short_runs)[:_MOST_CLUES]


def _spellings(character: str) -> list[str]:
    cases = {character, character.lower(), character.upper(), character.title(), character.upper().lower()}
    cases |= {"\u03c2"} if "\u03c3" in cases else set()  # sigma has a second small form
    cases |= {"\u1e9e"} if "\xdf" in cases else set()  # and sharp s a capital that `upper` does not give
    cases = {one for one in cases if len(one) == 1}
    # Escapes go without their backslash, since a call's arguments are JSON inside JSON and have two.
    escapes = {json.dumps(one)[1:-1].rpartition("\\")[2] for one in cases} - {""}
    return sorted(cases | escapes | {f"u{ord(one):04x}" for one in cases if ord(one) < 128})
