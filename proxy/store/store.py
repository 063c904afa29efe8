"""The append-only log. Only `forget` deletes."""

import math
import os
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import attrgetter

from msgspec.structs import astuple

from proxy.log.edits import Edit
from proxy.log.entries import Conversation, Directive, Entry, ReplyRecord, Totals, record_in, tenant_named
from proxy.log.placement import Mark
from proxy.log.tree import Tree
from proxy.protocols import PROTOCOLS
from proxy.store.database import Database, Forgotten, Row, StoreError, places
from proxy.store.facts import Facts
from proxy.store.index import Index
from proxy.store.schema import IS_MARK, SUMS, prepare

_LATEST = ("model", "updated", "tip", "messages", "history_tokens", "view_tokens", "tenant")
_HEADING = Conversation.__struct_fields__[:-1]
_COLUMNS = ", ".join(_HEADING + SUMS)
_UPSERT = (
    f"INSERT INTO conversations ({_COLUMNS}) VALUES ({places(len(_HEADING + SUMS))})"
    " ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(
        [f"{name} = excluded.{name}" for name in _LATEST]
        + [f"{name} = conversations.{name} + excluded.{name}" for name in SUMS]
    )
)
_SUMMED = ", ".join(f"{name} = {name} + ?" for name in SUMS)
_ADD = f"UPDATE conversations SET {_SUMMED} WHERE id = ?"
_CONTINUE = f"UPDATE conversations SET {', '.join(f'{name} = ?' for name in _LATEST)}, {_SUMMED} WHERE id = ?"
_latest = attrgetter(*_LATEST)
_INSERT = "INSERT INTO entries (conversation, kind, id, parent, time, data, body) VALUES (?, ?, ?, ?, ?, ?, ?)"
_ENTRY = "kind, entries.id, parent, time, data"
_MOST_MARKS, _MOST_MARKS_AT_THE_END = 400, 12  # that are weighed at one message
_FIRST_SEARCHED, _THEN_SEARCHED = 8, 512  # messages in one query; the last mark is nearly always close to the end
_FORGOTTEN_AT_ONCE = 300  # every writer waits for each such transaction
# By `gently`, the fact that deleted text may still be in the files.
_UNRECLAIMED = {False: "unreclaimed", True: "unreclaimed gently"}
GLANCE = 12  # the most ids that `glance` returns
_LEAST_SHOWN = 0.00005  # a smaller share is rounded to none
_PRICED = "unpriced = 0 AND baseline_dollars > 0"
# What conversations can be sorted by. Where a figure is unknown, the conversation comes last.
ORDERS = {name: name for name in _HEADING + SUMS} | {
    "title": "LOWER(title)",
    "saved_units": "baseline_units - units",
    "saved_dollars": f"CASE WHEN {_PRICED} THEN baseline_dollars - dollars END",
    "saved_share": f"CASE WHEN {_PRICED} THEN 1 - dollars / baseline_dollars"
    " WHEN baseline_units > 0 THEN 1 - units / baseline_units END",
}


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.facts, self.index = Facts(database), Index(database)
        self._key = b""

    def open(self) -> bytes:
        """Make the store ready, and return the key that credentials are hashed with."""
        self._key = self._key or prepare(self.database)
        return self._key

    def close(self) -> None:
        self.database.close()

    # Writing

    def append(self, conversation: Conversation, entries: Sequence[Entry], *, continues: bool = False) -> bool:
        """Add entries, and `conversation.totals` to the sums. Nothing is added if a reply or edit is there already.

        With `continues`, the entries rest on earlier ones, and Forgotten is raised if those are gone.
        """

        def work() -> bool:
            if not self._insert(conversation.id, entries):
                return False
            sums = astuple(conversation.totals)
            if not continues:
                self.database.query(_UPSERT, (*astuple(conversation)[:-1], *sums))
            elif not self.database.change(_CONTINUE, [(*_latest(conversation), *sums, conversation.id)]):
                raise Forgotten
            return True

        added = self.database.atomically(work)
        if not added:
            set_aside = self._set_aside_damaged(entries)
            if set_aside:
                added = self.database.atomically(work)
        return added

    def _set_aside_damaged(self, entries: Sequence[Entry]) -> bool:
        """An edit's id follows from its place, so a damaged one would keep that place from being edited again."""
        statement = f"SELECT n, {_ENTRY} FROM entries WHERE {IS_MARK} AND parent = ? AND id = ?"
        edits = [(entry.parent, entry.id) for entry in entries if entry.kind == "edit"]
        rivals = [row for edit in edits for row in self.database.query(statement, edit)]
        damaged = [(position,) for position, *row in rivals if not _mark(Entry(*row))]
        return bool(damaged and self.database.change("UPDATE entries SET kind = '' WHERE n = ?", damaged))

    def annotate(self, conversation: str, entry: Entry, totals: Totals | None = None, title: str | None = None) -> bool:
        """Add an entry that is no part of a request: a bill, a directive, a label. False if no such conversation."""

        def work() -> bool:
            if not self.database.change(_ADD, [(*astuple(totals or Totals()), conversation)]):
                return False
            if title is not None:
                self.database.query("UPDATE conversations SET title = ? WHERE id = ?", (title, conversation))
            return self._insert(conversation, [entry])

        return self.database.atomically(work)

    def _insert(self, conversation: str, entries: Sequence[Entry]) -> bool:
        # In one order, so that two replicas cannot deadlock.
        if bodies := sorted({entry.key: entry.data for entry in entries if entry.key}.items()):
            self.database.change("INSERT INTO bodies VALUES (?, ?) ON CONFLICT DO NOTHING", bodies)
        rows = [
            (conversation, one.kind, one.id, one.parent, one.time, None if one.key else one.data, one.key or None)
            for one in entries
        ]
        return self.database.change(f"{_INSERT} ON CONFLICT DO NOTHING", rows) == len(rows)

    def forget(self, conversations: Sequence[str], *, gently: bool = False) -> None:
        """Delete conversations, and every body that no other one shares. `reclaim` then clears the files."""
        for at in range(0, len(conversations), _FORGOTTEN_AT_ONCE):
            self.database.atomically(partial(self._forget, conversations[at : at + _FORGOTTEN_AT_ONCE], gently))

    def _forget(self, ids: Sequence[str], gently: bool) -> bool:
        self.database.lock()
        chosen = f"({places(len(ids))})"
        own = f"SELECT body FROM entries WHERE conversation IN {chosen}"
        shared = f"SELECT body FROM entries WHERE conversation NOT IN {chosen} AND body IN ({own})"
        self.index.drop(f"conversation IN {chosen}", ids)
        self.database.erase("bodies", f"key IN ({own} EXCEPT {shared})", [*ids] * 3)
        self.database.erase("entries", f"conversation IN {chosen}", ids)
        for table, column in (("facts", "conversation"), ("conversations", "id")):
            self.database.query(f"DELETE FROM {table} WHERE {column} IN {chosen}", ids)
        self.facts.put(_UNRECLAIMED[gently], os.urandom(8), math.inf)
        return True

    def reclaim(self, *, gently: bool = False) -> None:
        """Clear the files of whatever has been forgotten in the same way, also by a run that was cut short."""
        if owed := self.facts.get(_UNRECLAIMED[gently]):
            self.facts.expire()
            self.database.reclaim(gently=gently)
            self.facts.swap(_UNRECLAIMED[gently], owed, b"", 0, "")

    # Placing a request

    def glance(self, ids: Sequence[str], conversation: str, last_directive: str) -> list[str]:
        """Return the ids of a few replies and edits at these messages, and of directives after `last_directive`."""
        return [row[0] for row in self.database.query(_glance(len(ids)), (*ids, conversation, last_directive))]

    def marks(self, ids: Sequence[str]) -> list[Mark]:
        """Return the replies and edits at the last of these messages that has any."""
        # A classifier ends thousands of requests at one message, and nothing sets their replies apart.
        if ids and (marks := self.marks_at(ids[-1], _MOST_MARKS_AT_THE_END)):
            return marks
        end, size = len(ids) - 1, _FIRST_SEARCHED
        while end > 0:
            some = ids[max(0, end - size) : end]
            statement = f"SELECT DISTINCT parent FROM entries WHERE {IS_MARK} AND parent IN ({places(len(some))})"
            found = {row[0] for row in self.database.query(statement, some)}
            for message in reversed(some):
                if message in found and (marks := self.marks_at(message)):
                    return marks
            end, size = end - size, _THEN_SEARCHED
        return []

    def marks_at(self, message: str, most: int = _MOST_MARKS) -> list[Mark]:
        """Return a message's newest replies and its edits, the last one logged first."""
        # The index has them by id. A reply's is its time, which starts with a zero, so nearly every edit's hash comes
        # after. An edit that is missed is named by the replies that follow it, or found when a write conflicts with it.
        return self._marks(message, f"ORDER BY id DESC LIMIT {most}")

    def mark_like(self, record: Edit | ReplyRecord) -> Mark | None:
        """Return the reply or the edit that the log has with this one's id, at its message."""
        return next(iter(self._marks(record.anchor, "AND id = ?", record.id)), None)

    def _marks(self, message: str, narrowing: str, *values: str) -> list[Mark]:
        chosen = f"SELECT * FROM entries WHERE {IS_MARK} AND parent = ? {narrowing}"
        rows = self.database.query(
            f"SELECT conversation, tip, {_ENTRY} FROM ({chosen}) AS entries"
            " JOIN conversations ON conversations.id = conversation ORDER BY n DESC",
            (message, *values),
        )
        return [Mark(owner, record, tip == message) for owner, tip, *row in rows if (record := _mark(Entry(*row)))]

    def answered_with(self, key: str, most: int) -> list[tuple[str, str]]:
        """Return the conversation and the id of the newest replies whose answer has this key."""
        statement = "SELECT conversation, id FROM entries WHERE kind = 'output' AND parent <> '' AND parent = ?"
        return self.database.query(f"{statement} ORDER BY n DESC LIMIT {most}", (key,))

    def edits(self, conversation: str) -> dict[str, Edit]:
        statement = f"SELECT {_ENTRY} FROM entries WHERE conversation = ? AND kind = 'edit'"
        rows = self.database.query(statement, (conversation,))
        return {edit.id: edit for row in rows if (edit := record_in(Entry(*row), Edit))}

    def directives(self, conversation: str, last_directive: str) -> list[Directive]:
        statement = f"SELECT {_ENTRY} FROM entries WHERE {IS_MARK} AND parent = ? AND id > ? ORDER BY id"
        rows = self.database.query(statement, (conversation, last_directive))
        return [directive for row in rows if (directive := record_in(Entry(*row), Directive))]

    # Reading

    def conversations(
        self,
        limit: int = 1 << 40,
        offset: int = 0,
        *,
        sort: str | Sequence[str] = "updated",
        descending: bool = True,
        tenant: str | None = None,
    ) -> list[Conversation]:
        """Return conversations, sorted by keys of `ORDERS`. The tenant "" has those that came with no scope."""
        where, values = _of_tenant(tenant)
        keys, direction = [sort] if isinstance(sort, str) else sort, "DESC" if descending else "ASC"
        order = ", ".join([*(f"{ORDERS[key]} {direction} NULLS LAST" for key in keys), "updated DESC", "id"])
        statement = f"SELECT {_COLUMNS} FROM conversations {where} ORDER BY {order} LIMIT ? OFFSET ?"
        return [_conversation(row) for row in self.database.query(statement, (*values, limit, offset))]

    def sums(self, tenant: str | None = None) -> tuple[int, Totals]:
        """Return how many conversations there are, and their totals."""
        where, values = _of_tenant(tenant)
        summed = ", ".join(f"SUM({name})" for name in SUMS)
        ((count, *sums),) = self.database.query(f"SELECT COUNT(*), {summed} FROM conversations {where}", values)
        return count, Totals(*[type(zero)(value or 0) for zero, value in zip(astuple(Totals()), sums, strict=True)])

    def census(self, tenant: str | None = None) -> tuple[int, int]:
        """Return how many conversations have no edit, and how many have cost more than they would with no proxy."""
        where, values = _of_tenant(tenant)
        counts = [
            f"COUNT(*) FILTER (WHERE {test})" for test in ("edits = 0", f"{ORDERS['saved_share']} < -{_LEAST_SHOWN}")
        ]
        ((unedited, losses),) = self.database.query(f"SELECT {', '.join(counts)} FROM conversations {where}", values)
        return unedited, losses

    def tenants(self, limit: int) -> list[str]:
        statement = "SELECT DISTINCT tenant FROM conversations WHERE tenant <> '' ORDER BY tenant LIMIT ?"
        return [row[0] for row in self.database.query(statement, (limit,))]

    def conversation(self, start: str) -> Conversation | None:
        """Return the conversation with this id, or the only one whose id starts so."""
        if not (start.isascii() and start.isalnum()):
            return None
        statement = f"SELECT {_COLUMNS} FROM conversations WHERE id >= ? ORDER BY id LIMIT 2"
        rows = self.database.query(statement, (start.lower(),))
        found = [_conversation(row) for row in rows if row[0].startswith(start.lower())]
        return found[0] if len(found) == 1 else None

    def idle_since(self, time: float, tenant: str | None = None) -> list[str]:
        where, values = _of_tenant(tenant)
        statement = f"SELECT id FROM conversations {where} AND updated < ?"
        return [row[0] for row in self.database.query(statement, (*values, time))]

    def entries(self, conversation: str) -> list[Entry]:
        rows = self.database.query(
            "SELECT kind, id, parent, time, COALESCE(entries.data, bodies.data), COALESCE(body, '')"
            " FROM entries LEFT JOIN bodies ON key = body WHERE conversation = ? ORDER BY n",
            (conversation,),
        )
        if any(row[4] is None and row[5] for row in rows):
            raise StoreError(f"{self.database.name}: a body of conversation {conversation} is missing")
        return [Entry(*row) for row in rows]

    def tree(self, conversation: Conversation) -> Tree:
        return Tree(PROTOCOLS[conversation.protocol], self.entries(conversation.id))


def _mark(entry: Entry) -> Edit | ReplyRecord | None:
    return record_in(entry, Edit) if entry.kind == "edit" else record_in(entry, ReplyRecord)


def _of_tenant(tenant: str | None) -> tuple[str, list[str]]:
    return ("WHERE TRUE", []) if tenant is None else ("WHERE tenant = ?", [tenant_named(tenant)])


def _conversation(row: Row) -> Conversation:
    return Conversation(*row[: len(_HEADING)], totals=Totals(*row[len(_HEADING) :]))  # type: ignore[misc]


@lru_cache(64)
def _glance(count: int) -> str:
    found = f"SELECT id FROM entries WHERE {IS_MARK} AND parent"
    return f"{found} = ? UNION ALL " * count + f"{found} = ? AND id > ? LIMIT {GLANCE}"
