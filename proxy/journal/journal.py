"""Finds a request's place in the log, and appends to it.

Nothing is written for a credential that the upstream has not accepted, or while the store is down. It waits
in the path's state instead, and goes in with the next write.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from proxy.context.layout import layout_of
from proxy.context.view import Original, View, build_view
from proxy.journal import writing
from proxy.journal.answers import Answers, Given
from proxy.journal.credentials import Credentials
from proxy.journal.handovers import Handovers
from proxy.journal.intake import Intake
from proxy.journal.lineage import MANY_IDS, Descent, Lineage
from proxy.journal.place import Place, State
from proxy.journal.reading import Known, read_state, recall_state
from proxy.journal.remote import Remote
from proxy.log.alignment import Answered, answer_key
from proxy.log.edits import Edit
from proxy.log.entries import Bill, Directive, Entry, ReplyRecord, timed_id, totals_of
from proxy.log.history import History
from proxy.log.tree import Tree
from proxy.lru import Lru
from proxy.protocols.message import Message
from proxy.protocols.wire import dumps
from proxy.store import Forgotten, Store, StoreError
from proxy.store.async_store import AsyncStore
from proxy.tasks import MUCH, offload
from proxy.upstream.caller import Caller

_WORK_A_MESSAGE, _WORK_AN_EDITED_BYTE = 400, 8  # in bytes of parsing, for `offload`
_STATE_CHARGE, _BILLS_CHARGE, _CHARGE_A_BYTE = 8192, 4096, 4  # bytes of memory
_MOST_BILLS_OWED = 50  # for one conversation
_CONVERSATION_ID_BYTES = 6


class Journal:
    def __init__(self, store: AsyncStore, credentials: Credentials) -> None:
        self._store, self._credentials = store, credentials
        self._answers = Answers(store)
        self._handovers = Handovers(store)
        self._lineage = Lineage(store, credentials, self._answers)
        self._states: Lru[str, State] = Lru(24 << 20)  # by the last message of a request
        self._owed: Lru[str, Place] = Lru(256 << 20)  # paths that the store is behind on, by their last record
        self._bills: Lru[str, list[tuple[Entry, Bill]]] = Lru(1 << 20)  # by conversation
        self._rewriters: Lru[str, bool] = Lru(1 << 20)  # replies to histories that did not simply grow
        self.remote = Remote(store, credentials)
        self.writes = 0

    async def find(self, caller: Caller, intake: Intake) -> Place:
        descent = Descent(intake.named) if intake.named else await self._lineage.trace(caller, intake)
        state, directives = await self._state_of(descent.history, caller.session)
        if state is None and descent.history.alignment:  # the path that it follows has just been forgotten
            descent = Descent(await self._lineage.plain(caller, intake))
            state, directives = await self._state_of(descent.history, caller.session)
            intake.named = None
        state = state or self._unplaced(descent)
        if intake.named is None:
            intake.named = descent.history
            state = await self._linked(caller, descent, state)
        return Place(caller, intake, state, directives, await _view(intake, state))

    async def earlier(self, place: Place) -> list[View]:
        """Return the histories that the agent's own compactions have left behind, the newest first."""
        return await self._handovers.views(place.state.earlier)

    async def dropped(self, place: Place) -> list[Original]:
        """Return the messages that the record stands for, and that a client with a sliding history no longer sends."""
        history, cut = place.history, place.view.layout.cut
        if not (history.alignment and cut):
            return []
        sent = set(history.depths[history.lead :])

        def read(store: Store) -> list[Original]:
            conversation = store.conversation(place.conversation)
            tree = store.tree(conversation) if conversation else Tree(place.caller.protocol, ())
            placed = tree.placed(history.ids[min(cut, len(history.ids)) - 1])
            return [Original(depth, tree.describe(entry)) for depth, entry in placed if depth not in sent]

        with suppress(StoreError):
            return await self._store.read(read)
        return []

    async def commit(self, place: Place, edit: Edit) -> Place:
        """Add an edit to the path. If another request was first with one, the path ends with that one instead."""
        state = await offload(writing.new_bytes(place), lambda: writing.with_edit(place, edit))
        state = await self._save(place, state)
        return replace(place, state=state, view=await _view(place.intake, state))

    async def record(self, place: Place, reply: ReplyRecord, output: Sequence[Message], remote_id: str) -> None:
        history, key = place.history, ""
        if output:
            owner, messages = history.root + place.caller.session, history.messages
            key = answer_key(owner, reply.echo, output, messages, len(messages))
        state = await offload(writing.new_bytes(place), lambda: writing.with_reply(place, reply, output, key))
        state = await self._save(place, state)
        if output:
            self._note_answer(place, state, reply, key)
        if output and not state.unsaved:
            await self._handovers.offer(place, output)
        await self.remote.remember(replace(place, state=state), reply, output, remote_id)

    async def bill(self, conversation: str, tip: str, bill: Bill, now: float) -> None:
        entry = Entry("bill", timed_id(now), tip, now, dumps(bill))
        written = False
        with suppress(StoreError):
            written = await self._store.call(lambda store: store.annotate(conversation, entry, totals_of((bill,))))
        if not written:
            self._owe_bills(conversation, [(entry, bill)])

    async def catch_up(self) -> bool:
        """Write what is owed for conversations that have not come back by themselves. True when nothing is left."""
        for owed in self._owed.values():
            still_owed = self._owed.pop(owed.state.unsaved[-1].record.id)
            if still_owed:  # else a later request on its path has taken it over meanwhile
                await self._save(owed, owed.state)
            if self._store.fault:
                return False
        await self.remote.ids.catch_up()
        return True

    async def _state_of(self, history: History, session: str) -> tuple[State | None, list[Directive]]:
        known = self._known(history.ids)
        much = len(history.ids) - (known.depth if known else 0) > MANY_IDS
        try:
            found = await self._store.call(lambda store: read_state(store, history, session, known), much=much)
        except StoreError:
            return recall_state(history, session, known), []
        if known and not known.state.unsaved and not self._store.fault and 0 < known.depth < history.tip_depth:
            self._states.pop(history.ids[known.depth])  # the path has gone on, and the store has this for a rewind
        return found

    def _owe_bills(self, conversation: str, bills: Sequence[tuple[Entry, Bill]]) -> None:
        if bills:
            owed = [*(self._bills.get(conversation) or ()), *bills]
            self._bills.put(conversation, owed[-_MOST_BILLS_OWED:], _BILLS_CHARGE)

    def _known(self, ids: list[str]) -> Known | None:
        for depth in reversed(range(len(ids))):
            if state := self._states.get(ids[depth]):
                return Known(state, depth)
        return None

    def _note_answer(self, place: Place, saved: State, reply: ReplyRecord, key: str) -> None:
        """Keep what the next request needs if it does not simply extend this one."""
        history, last = place.history, place.state.reply
        self._answers.remember(Answered(saved.conversation, reply.id, history))
        if saved.unsaved:
            self._answers.owe(key, Given(saved.conversation, reply.id))
        grown = last is not None and last.depth < reply.depth
        if history.alignment or not grown:
            self._rewriters.put(reply.id, True)

    def _unplaced(self, descent: Descent) -> State:
        """Start a conversation; or a branch, for a client that rewrites too much of every history to be aligned."""
        related = descent.related
        before = self._answers.at_hand(related) if related and self._rewriters.get(related.reply) else None
        if before is None:
            return State(os.urandom(_CONVERSATION_ID_BYTES).hex())
        return State(before.conversation)

    async def _linked(self, caller: Caller, descent: Descent, state: State) -> State:
        """Link a history to an earlier one, unless it repeats or answers a request of its path."""
        history, last = descent.history, state.reply
        if last and (last.depth == history.tip_depth or history.answer(last.depth)):
            return state
        link = await self._handovers.find(caller, history, last.depth + 1 if last else 0, descent.related)
        return replace(state, earlier=link) if link else state

    async def _save(self, place: Place, state: State) -> State:
        """Give the path a new state, write what that owes if the store takes it, and return the state afterwards."""
        if await self._credentials.may_log(place.caller):
            for earlier in place.state.unsaved:  # the new state carries what those requests owed
                self._owed.pop(earlier.record.id)
            state = await self._write(replace(place, state=state))
        self._states.put(place.history.tip, state, _STATE_CHARGE + state.size + state.unsaved_bytes)
        return state

    async def _write(self, place: Place) -> State:
        state, heading = place.state, writing.heading_of(place)
        bills = self._bills.pop(state.conversation) or []
        self.writes += 1
        try:
            written = await self._store.call(
                lambda store: writing.write(store, state, heading, bills), much=state.unsaved_bytes > MUCH, writes=True
            )
        except Forgotten:
            if place.history.alignment:  # the request lacks a part of its path, so the next one starts a new path
                return replace(state, unsaved=())
            return await self._write(replace(place, state=writing.anew(place)))
        except StoreError:
            charge = _STATE_CHARGE + _CHARGE_A_BYTE * len(place.intake.request.body)
            self._owed.put(state.unsaved[-1].record.id, place, charge)
            self._owe_bills(state.conversation, bills)
            return state
        await self._credentials.note_session(place.caller, place.history.root)
        if state.earlier and any(one.record.anchor == state.earlier.anchor for one in state.unsaved):
            await self._handovers.keep(written.conversation, state.earlier)
        return written


async def _view(intake: Intake, state: State) -> View:
    """Apply the state's edits, starting from the view that was last worked out."""
    earlier, history, edits = intake.view, intake.history, state.edits
    shared = intake.shared if earlier and _has_same_depths(earlier.history, history, intake.shared) else 0
    work = _WORK_A_MESSAGE * (len(history.messages) - shared)
    if not (earlier and earlier.layout.leads_to(edits)):
        work += state.size * _WORK_AN_EDITED_BYTE
    elif len(edits) > len(earlier.layout.edits):
        work += earlier.weight - earlier.weight_before(earlier.index(earlier.layout.pruned_through))

    def build() -> View:
        layout = layout_of(edits, earlier.layout if earlier else None)
        return build_view(intake.request.protocol, history, layout, earlier, shared)

    view = await offload(work, build)
    intake.view, intake.shared = view, len(history.messages)
    return view


def _has_same_depths(one: History, other: History, count: int) -> bool:
    return not (one.alignment or other.alignment) or one.depths[:count] == other.depths[:count]
