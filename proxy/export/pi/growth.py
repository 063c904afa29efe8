"""The entries of an imported conversation, added one step at a time to any of its branches."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.export.pi.records import Answered, Edited
from proxy.log.edits import Change, Edit
from proxy.log.entries import Bill, Entry, EntryKind, Meter, ReplyRecord, Totals, entry_of, totals_for, totals_of
from proxy.log.history import TITLE_MESSAGES, Setup, body_key, digest
from proxy.protocols.message import Message, Result, echo_of
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import dumps


class Placed(Struct, frozen=True, gc=False):
    id: str
    depth: int
    message: Message


class Position(Struct, frozen=True, gc=False):
    """Where a branch stands after a record."""

    tip: str = ""
    depth: int = -1
    edit: str = ""
    sequence: int = 0
    setup: str = ""
    asides: tuple[Message, ...] = ()  # they wait for the message that follows them
    results: tuple[tuple[str, Result], ...] = ()  # by record; they wait for the rest of their batch
    reply: ReplyRecord | None = None  # the latest
    answered: bool = False  # nothing has followed that reply's answer


class Growth:
    """Ids come from the records' ids. They hold no credential's hash, so no request can continue these paths."""

    def __init__(self, protocol: Protocol, conversation: str) -> None:
        self._protocol, self._root = protocol, digest("imported", conversation)
        self.entries: list[Entry] = []
        self.totals: dict[str, Totals] = {}  # by entry
        self.places: dict[str, list[Placed]] = {}  # by record
        self.opening: list[Message] = []
        self.time = 0.0  # of the record at hand
        self._added: set[str] = set()

    def add(self, at: Position, record: str, messages: Sequence[Message]) -> Position:
        at = self.settle(at)
        tip, depth, asides, placed = at.tip, at.depth, [*at.asides], []
        for number, message in enumerate(messages):
            if not message.normal:
                asides.append(message)
                continue
            parent, tip, depth = tip, digest(self._root, record, str(number)), depth + 1
            placed.append(Placed(tip, depth, message))
            if tip not in self._added:
                self._added.add(tip)
                self.entries += [self._body("aside", tip, "", aside) for aside in asides]
                self.entries.append(self._body("message", tip, parent, message))
                if len(self.opening) < TITLE_MESSAGES:
                    self.opening.append(message)
            asides = []
        self.places[record] = placed
        return replace(at, tip=tip, depth=depth, asides=tuple(asides), answered=False)

    def settle(self, at: Position) -> Position:
        """Add the results that have waited."""
        if not at.results:
            return at
        last = at.results[-1][0]
        after = self.add(replace(at, results=()), last, self._protocol.results([result for _, result in at.results]))
        found = [(placed, part) for placed in self.places[last] for part in placed.message.of("result")]
        for (record, _), (placed, part) in zip(at.results, found, strict=True):  # a batch may be a single message
            self.places[record] = [replace(placed, message=replace(placed.message, parts=(part,)))]
        return after

    def reply(self, at: Position, record: str, told: Answered, output: Sequence[Message]) -> Position:
        at = self.settle(at)
        if not at.tip:
            return at
        reply = ReplyRecord(
            id=self.timed(record),
            anchor=at.tip,
            depth=at.depth,
            time=self.time,
            model=told.model,
            status=told.status,
            stop=told.stop,
            setup=at.setup,
            history_tokens=told.history_tokens,
            view_tokens=told.view_tokens,
            seconds=told.seconds,
            bills=tuple([charge.bill() for charge in told.bills]),
            baseline=told.baseline.bill() if told.baseline else None,
            echo=echo_of(output) if output else "",
            edit=at.edit,
            attempts=told.attempts,
            window=told.window,
            why=told.why,
            recalls=told.recalls,
            repeats=told.repeats,
            error=told.error,
            meter=Meter(*told.measured, at.depth + 1, 0, told.model, 0) if told.measured else None,
        )
        self.entries.append(entry_of(reply))
        self.entries += [self._body("output", reply.id, "", message) for message in output]
        self.totals[reply.id] = totals_for(reply)
        return replace(at, reply=reply)

    def edit(self, at: Position, record: str, change: Change, told: Edited) -> Position:
        if not at.tip:
            return at
        edit = Edit(
            id=digest(self._root, record, str(at.sequence))[:16],
            anchor=at.tip,
            depth=at.depth,
            previous=at.edit,
            sequence=at.sequence,
            time=self.time,
            reason=told.reason,
            change=change,
            drops_thinking=told.drops_thinking,
            tokens_before=told.tokens_before,
            tokens_after=told.tokens_after,
        )
        self.entries.append(entry_of(edit))
        self.totals[edit.id] = totals_for(edit)
        return replace(at, edit=edit.id, sequence=at.sequence + 1, answered=False)

    def bill(self, at: Position, record: str, bill: Bill) -> None:
        self.entries.append(Entry("bill", self.timed(record), at.tip, self.time, dumps(bill)))
        self.totals[self.entries[-1].id] = totals_of((bill,))

    def set_up(self, at: Position, setup: Setup) -> Position:
        if setup.id not in self._added:
            self._added.add(setup.id)
            self.entries += setup.entries(self.time)
        return replace(at, setup=setup.id)

    def timed(self, record: str) -> str:
        return f"{int(self.time * 1e6):014x}{digest(self._root, record)[:14]}"

    def _body(self, kind: EntryKind, own: str, parent: str, message: Message) -> Entry:
        return Entry(kind, own, parent, self.time, message.raw, body_key(self._root, message))
