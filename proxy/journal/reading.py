"""A path's state, from what this process knows of it and what the store has. These functions block."""

from msgspec import Struct
from msgspec.structs import replace

from proxy.journal.handovers import links_of
from proxy.journal.place import State
from proxy.log.edits import Edit
from proxy.log.entries import Directive, ReplyRecord
from proxy.log.handover import link_on
from proxy.log.history import History
from proxy.log.placement import Mark, chain, place
from proxy.protocols.wire import dumps
from proxy.store import Store
from proxy.store.store import GLANCE

_NEAR = 48  # new messages up to which one short query checks the known state
_EDITS_AT_ONE_MESSAGE = 8  # more are found in the store


class Known(Struct, frozen=True):
    """The state that this process last had on a path, and the depth of the request that left it."""

    state: State
    depth: int

    def marks(self) -> list[Mark]:
        state = self.state
        records: list[Edit | ReplyRecord] = [*state.edits[-_EDITS_AT_ONE_MESSAGE:]]
        if state.reply:
            records.append(state.reply)
        return [Mark(state.conversation, record) for record in records if record.depth == self.depth]


def recall_state(history: History, session: str, known: Known | None) -> State | None:
    """Return the path's state as far as it is known without the store."""
    return _placed(history, session, known.marks(), known.state) if known else None


def read_state(
    store: Store, history: History, session: str, known: Known | None
) -> tuple[State | None, list[Directive]]:
    """Return the path's state, or None if it starts a conversation, and the directives that wait for it."""
    if known and _is_current(store, history, known):
        return recall_state(history, session, known), []
    marks, own = store.marks(history.ids), known.state if known else None
    if known and known.state.unsaved and not (marks and marks[0].record.depth > known.depth):
        marks = known.marks() + [mark for mark in marks if mark.record.depth == known.depth]
    elif own:
        own = replace(own, setup="", logged=0, unsaved=())
    state = _placed(history, session, marks, own, store)
    if state is None:
        return None, []
    state = replace(state, earlier=link_on(history, links_of(store, state.conversation)) or state.earlier)
    return state, store.directives(state.conversation, state.last_directive)


def _is_current(store: Store, history: History, known: Known) -> bool:
    """Return whether no other process has added to the path, and no operator has asked for anything or forgotten it."""
    if len(history.ids) - known.depth >= _NEAR:
        return False
    stored = store.glance(history.ids[known.depth :], known.state.conversation, known.state.last_directive)
    if not stored:
        return bool(known.state.unsaved)
    return len(stored) < GLANCE and {mark.record.id for mark in known.marks()}.issuperset(stored)


def _placed(
    history: History, session: str, marks: list[Mark], known: State | None, store: Store | None = None
) -> State | None:
    placement = place(history, marks, session) if marks else None
    if placement is None:
        return None
    own = known if known and known.conversation == placement.conversation else State(placement.conversation)
    if placement.edit != (own.edits[-1].id if own.edits else ""):
        own = _with_edits(own, placement.edit, marks, store)
    logged = own.logged if own.unsaved else marks[0].record.depth + 1
    return replace(own, reply=placement.reply or own.reply, setup=placement.setup or own.setup, logged=logged)


def _with_edits(state: State, head: str, marks: list[Mark], store: Store | None) -> State:
    at_hand = {one.id: one for one in (*state.edits, *(mark.record for mark in marks)) if isinstance(one, Edit)}
    edits = chain(head, at_hand)
    if edits is None and store:
        edits = chain(head, store.edits(state.conversation) | at_hand)
    edits = edits or ()
    if edits[: len(state.edits)] == state.edits:
        return replace(state, edits=edits, size=state.size + _size(edits[len(state.edits) :]))
    return replace(state, edits=edits, size=_size(edits))


def _size(edits: tuple[Edit, ...]) -> int:
    return sum(len(dumps(edit)) for edit in edits)
