"""One conversation as it was logged, read back into values."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from proxy.log.edits import Edit
from proxy.log.entries import Bill, Directive, Entry, ReplyRecord, record_in
from proxy.log.history import Alignment, Changes, History, continued
from proxy.log.placement import chain
from proxy.protocols.message import Message
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json, loads


class Copy(Struct, frozen=True, gc=False):
    """A message as one branch logged it.

    An id leaves out the ids of calls, so two branches may log one id with different bytes. A history that mixed them
    would pair a call with another's result, so each copy follows the copy of its parent that was then the latest.
    """

    parent: int | None  # an index of a copy
    entries: list[Entry]  # its asides, and then itself


class Tree:
    """Every mapping and list is in the order of the log."""

    def __init__(self, protocol: Protocol, entries: Iterable[Entry]) -> None:
        self.protocol = protocol
        self.messages: dict[str, Entry] = {}
        self.depths: dict[str, int] = {}
        self.asides: dict[str, list[Entry]] = {}  # by the message or the reply that follows them
        self.outputs: dict[str, list[Entry]] = {}  # by reply
        self.revisions: dict[str, list[Entry]] = {}  # likewise; a long one is in several slices
        self.replies: dict[str, ReplyRecord] = {}
        self.edits: dict[str, Edit] = {}
        self.bills: list[tuple[Entry, Bill]] = []
        self.directives: list[Directive] = []
        self.labels: list[Entry] = []
        self.foreign: list[Entry] = []
        self._setups: dict[str, dict[str, bytes]] = {}
        self._alignments: dict[str, Alignment] = {}  # by reply
        self.copies: list[Copy] = []
        self._latest: dict[str, int] = {}  # an index of a copy, by message
        self._answered: dict[str, int | None] = {}  # likewise, by reply
        self._waiting: dict[str, list[Entry]] = {}  # asides, by the message that is still to come
        self._described: dict[Entry, Message] = {}
        self.extend(entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        """Take in entries that follow those it has."""
        for entry in entries:
            self._add(entry)

    def _add(self, entry: Entry) -> None:
        match entry.kind:
            case "message":
                self._add_message(entry)
            case "aside":
                self._waiting.setdefault(entry.id, []).append(entry)
                if entry.id not in self.messages:
                    self.asides.setdefault(entry.id, []).append(entry)
            case "alignment" if changes := record_in(entry, Changes):
                self._alignments[entry.id] = Alignment(entry.parent, changes)
            case "revision":
                self.revisions.setdefault(entry.id, []).append(entry)
            case "output":
                self.outputs.setdefault(entry.id, []).append(entry)
            case "setup":
                self._add_setup(entry)
            case "reply" if reply := record_in(entry, ReplyRecord):
                self.replies[entry.id] = reply
                self._answered[entry.id] = self._latest.get(reply.anchor)
            case "edit" if edit := record_in(entry, Edit):
                self.edits[entry.id] = edit
            case "bill" if bill := record_in(entry, Bill):
                self.bills.append((entry, bill))
            case "directive" if directive := record_in(entry, Directive):
                self.directives.append(directive)
            case "label":
                self.labels.append(entry)
            case "foreign":
                self.foreign.append(entry)

    def _add_message(self, entry: Entry) -> None:
        self.copies.append(Copy(self._latest.get(entry.parent), [*self._waiting.pop(entry.id, ()), entry]))
        self._latest[entry.id] = len(self.copies) - 1
        if entry.id not in self.messages:
            self.messages[entry.id] = entry
            self.depths[entry.id] = self.depths.get(entry.parent, -1) + 1

    def _add_setup(self, entry: Entry) -> None:
        pieces = self._setups.setdefault(entry.id, {})
        position, _, name = entry.parent.partition(":")
        if position.endswith("+"):
            place = f"{position.removesuffix('+')}:{name}"
            pieces[place] = pieces.get(place, b"") + entry.data
        else:
            pieces[entry.parent] = entry.data

    def describe(self, entry: Entry) -> Message:
        if entry not in self._described:
            self._described[entry] = self.protocol.describe(loads(entry.data), entry.data)
        return self._described[entry]

    def path(self, tip: str) -> list[str]:
        """Return the ids of the messages that lead to `tip`, the first one first."""
        ids = []
        while tip in self.messages:
            ids.append(tip)
            tip = self.messages[tip].parent
        return ids[::-1]

    def setup(self, setup_id: str) -> tuple[Json, list[Message]]:
        """Return a request's system prompt and tools: its fields, and the messages that open its history."""
        fields: Json = {}
        lead = []
        for place, data in self._setups.get(setup_id, {}).items():
            name = place.partition(":")[2]
            if name == "[]":
                lead.append(self.protocol.describe(loads(data), data))
            elif name.endswith("[]"):
                fields.setdefault(name[:-2], []).append(loads(data))
            else:
                fields[name] = loads(data)
        return fields, lead

    def placed(self, tip: str, reply: ReplyRecord | None = None) -> list[tuple[int, Entry]]:
        """Return the messages and asides that lead to `tip`, each with its depth.

        With a reply, they are as its request sent them. With none, they are all there, in their first wording.
        """
        placed = self._placed_from(0, tip, reply)
        dropped, revised = self._changes(reply.id if reply else "", "")
        return [(depth, _worded(entry, revised)) for depth, entry in placed if depth not in dropped]

    def history(self, tip: str, reply: ReplyRecord | None = None) -> History:
        """Return the history that ends at `tip`; with a reply, framed by that request's system messages."""
        placed, lead = self.placed(tip, reply), self.setup(reply.setup)[1] if reply else []
        messages = lead + [self.describe(entry) for _, entry in placed]
        depths = [0] * len(lead) + [depth for depth, _ in placed]
        weight = sum(message.weight for message in messages)
        return History("", messages, depths, self.path(tip), weight, len(lead), self.alignment(reply))

    def history_since(self, reply: ReplyRecord, earlier_reply: str, earlier: History) -> History:
        """Return a request's history, at a cost that follows what has changed since that of an earlier one."""
        if earlier_reply not in self._lineage(reply.id):
            return self.history(reply.anchor, reply)
        dropped, revised = self._changes(reply.id, earlier_reply)
        placed = self._placed_from(len(earlier.ids), reply.anchor, reply)
        ids = earlier.ids + [entry.id for _, entry in placed if entry.kind == "message"]
        lead, end = self.setup(reply.setup)[1], earlier.start(len(earlier.ids))
        messages = earlier.messages[earlier.lead : end] + [self.describe(entry) for _, entry in placed]
        depths = earlier.depths[earlier.lead : end] + [depth for depth, _ in placed]
        for message_id, entry in revised.items():
            messages[bisect_right(depths, self.depths[message_id]) - 1] = self.describe(entry)
        for depth in dropped:
            gone = slice(bisect_left(depths, depth), bisect_right(depths, depth))
            del messages[gone], depths[gone]
        return continued("", lead + messages, [0] * len(lead) + depths, ids, self.alignment(reply))

    def alignment(self, reply: ReplyRecord | None) -> Alignment | None:
        return self._alignments.get(reply.id) if reply else None

    def copy_at(self, tip: str, reply: ReplyRecord | None = None) -> int | None:
        """Return the index of a message's copy: the one that this reply answered, or else the latest."""
        if reply and reply.anchor == tip:
            return self._answered.get(reply.id)
        return self._latest.get(tip)

    def _placed_from(self, start: int, tip: str, reply: ReplyRecord | None) -> list[tuple[int, Entry]]:
        depth, at = self.depths.get(tip, -1), self.copy_at(tip, reply)
        placed = []
        if reply:
            placed = [(depth + 1, entry) for entry in reversed(self.asides.get(reply.id, ()))]
        while at is not None and depth >= start:
            copy = self.copies[at]
            placed += [(depth, entry) for entry in reversed(copy.entries)]
            at, depth = copy.parent, depth - 1
        return placed[::-1]

    def _lineage(self, reply_id: str) -> Iterator[str]:
        """Yield a reply, and each one before it that an aligned history followed."""
        yield reply_id
        for _ in range(len(self._alignments)):  # no more, even if damage has made a circle of them
            if reply_id not in self._alignments:
                return
            reply_id = self._alignments[reply_id].follows
            yield reply_id

    def _changes(self, reply_id: str, since: str) -> tuple[set[int], dict[str, Entry]]:
        """Return the depths that a request no longer sent, and its wording of the messages that it had revised."""
        dropped: set[int] = set()
        revised: dict[str, Entry] = {}
        for one in takewhile(since.__ne__, self._lineage(reply_id)):
            if alignment := self._alignments.get(one):
                dropped.update(alignment.changes.dropped)
            for message_id, slices in groupby(self.revisions.get(one, ()), attrgetter("parent")):
                if message_id not in revised:
                    revised[message_id] = self._joined(list(slices))
        return dropped, revised

    def _joined(self, slices: list[Entry]) -> Entry:
        return replace(slices[0], data=b"".join([entry.data for entry in slices]))

    def edits_to(self, head: str) -> tuple[Edit, ...]:
        return chain(head, self.edits) or ()


def _worded(entry: Entry, revised: dict[str, Entry]) -> Entry:
    return revised.get(entry.id, entry) if entry.kind == "message" else entry
