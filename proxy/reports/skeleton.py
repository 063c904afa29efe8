"""A conversation's tree that holds its shape, and reads text from the store only when a report asks for it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, cast, overload

from msgspec.structs import replace

from proxy.context.layout import layout_of
from proxy.log.edits import Compaction, ContextEdit, Edit, Undo
from proxy.log.entries import Conversation, Entry, ReplyRecord, record_in
from proxy.log.history import History
from proxy.log.tree import Tree
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Message
from proxy.protocols.wire import MISSHAPEN, Json, dumps, loads
from proxy.reports.landmarks import Landmarks
from proxy.store import Store
from proxy.store.search import NotFound, data_at, skeleton_after

_BATCH = 500  # entries in one query
_READ_AHEAD = 64  # messages, once several have been read in a row
_SMALL_EDIT = 1000  # bytes; one of up to this size is kept whole
_KEPT_CHARACTERS, _KEPT_ITEMS = 400, 8  # of each string and list in a larger one: enough to say what it did


class Skeleton(Tree):
    """Its entries have no data, and their `key` is their position in the log. Its `edits` are abridged."""

    def __init__(self, store: Store, conversation: Conversation) -> None:
        super().__init__(PROTOCOLS[conversation.protocol], ())
        self._store, self._conversation = store, conversation.id
        self._setup_pieces: dict[str, list[Entry]] = {}
        self._abridged_edits: dict[str, Entry] = {}
        self._last_path: list[str] = []
        self._position = 0
        self.landmarks = Landmarks()
        self.entry_count = 0
        self.catch_up()

    def catch_up(self) -> None:
        """Take in what has been logged since the last time."""
        while batch := skeleton_after(self._store, self._conversation, self._position, _BATCH):
            for position, entry in batch:
                self._take(replace(entry, key=str(position)))
            self._position = batch[-1][0]
            self.entry_count += len(batch)

    def _take(self, entry: Entry) -> None:
        if entry.kind == "setup":
            self._setup_pieces.setdefault(entry.id, []).append(entry)
            return
        if entry.kind == "edit" and len(entry.data) > _SMALL_EDIT:
            self._abridged_edits[entry.id] = replace(entry, data=b"")
            with suppress(*MISSHAPEN):  # the tree reports a damaged one
                entry = replace(entry, data=dumps(_abridged(loads(entry.data))))
        messages, replies = len(self.messages), len(self.replies)
        self.extend([entry])
        if len(self.messages) > messages:
            self.landmarks.add_message(entry)
        if len(self.replies) > replies:
            self.landmarks.add_request(self.replies[entry.id], self.edits)
        if entry.kind == "edit" and entry.id in self.edits and isinstance(self.edits[entry.id].change, Undo):
            self.landmarks.add_undo(entry.id, layout_of(super().edits_to(entry.id)).undone)

    def path(self, tip: str) -> list[str]:
        """Walk back only as far as the path that was last asked for, which is mostly the same."""
        known, ids = self._last_path, []
        while tip in self.messages and known[self.depths[tip] : self.depths[tip] + 1] != [tip]:
            ids.append(tip)
            tip = self.messages[tip].parent
        self._last_path = known[: self.depths.get(tip, -1) + 1] + ids[::-1]
        return self._last_path

    def describe(self, entry: Entry) -> Message:
        return next(self.describe_all([entry]))

    def describe_all(self, entries: Sequence[Entry]) -> Iterator[Message]:
        return (self.protocol.describe(loads(entry.data), entry.data) for entry in self._filled(entries))

    def setup(self, setup_id: str) -> tuple[Json, list[Message]]:
        return Tree(self.protocol, self._filled(self._setup_pieces.get(setup_id, []))).setup(setup_id)

    def history(self, tip: str, reply: ReplyRecord | None = None) -> History:
        """Return a history whose messages are read when they are first used. It has no weight."""
        placed, lead = self.placed(tip, reply), self.setup(reply.setup)[1] if reply else []
        messages = cast(list[Message], _OnDemand(self, [*lead, *(entry for _, entry in placed)]))
        depths = [0] * len(lead) + [depth for depth, _ in placed]
        return History("", messages, depths, self.path(tip), 0, len(lead), self.alignment(reply))

    def edits_to(self, head: str) -> tuple[Edit, ...]:
        """Return a path's edits. Those that concern only what a later summary has replaced stay abridged."""
        edits = super().edits_to(head)
        undone = layout_of(edits).undone if any(isinstance(edit.change, Undo) for edit in edits) else ()
        summaries = [edit.change for edit in edits if isinstance(edit.change, Compaction) and edit.id not in undone]
        first_in_view = min((summaries[-1].cut, *summaries[-1].kept)) if summaries else 0
        needed = [
            self._abridged_edits.get(edit.id)
            for edit in edits
            # An edit changes nothing beyond the answer to its anchor; but the record may quote a replacement.
            if edit.depth + 1 >= first_in_view or isinstance(edit.change, ContextEdit)
        ]
        whole = {entry.id: record_in(entry, Edit) for entry in self._filled(list(filter(None, needed)))}
        return tuple(whole.get(edit.id) or edit for edit in edits)

    def _joined(self, slices: list[Entry]) -> Entry:
        return replace(slices[0], key=" ".join([entry.key for entry in slices]))

    def _filled(self, entries: Sequence[Entry]) -> Iterator[Entry]:
        for start in range(0, len(entries), _BATCH):
            batch = [(entry, [*map(int, entry.key.split())]) for entry in entries[start : start + _BATCH]]
            wanted = [position for _, positions in batch for position in positions]
            found = data_at(self._store, wanted)
            if len(found) < len(wanted):
                raise NotFound(f"conversation {self._conversation} has just been forgotten")
            yield from (replace(entry, data=b"".join(map(found.__getitem__, positions))) for entry, positions in batch)


class _OnDemand(Sequence[Message]):
    """A list in which each entry turns into its message when it is first looked at."""

    def __init__(self, tree: Skeleton, items: list[Entry | Message]) -> None:
        self._tree, self._items = tree, items

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Message: ...

    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...

    def __getitem__(self, index: int | slice) -> Any:
        places = range(len(self._items))
        if isinstance(index, slice):
            self._read(places[index])
        elif isinstance(self._items[index], Entry):
            in_sequence = index > 1 and not any(isinstance(one, Entry) for one in self._items[index - 2 : index])
            self._read(places[index:][: _READ_AHEAD if in_sequence else 1])
        return self._items[index]

    def _read(self, places: range) -> None:
        unread = {at: item for at in places if isinstance(item := self._items[at], Entry)}
        for at, message in zip(unread, self._tree.describe_all(list(unread.values())), strict=True):
            self._items[at] = message


def _abridged(value: Any) -> Any:
    match value:
        case str():
            return value[:_KEPT_CHARACTERS]
        case list():
            return [_abridged(item) for item in value[:_KEPT_ITEMS]]
        case dict():
            return {name: _abridged(item) for name, item in value.items()}
    return value
