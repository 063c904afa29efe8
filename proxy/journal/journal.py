"""Finds a request's place in the log, and appends to it.

Nothing is written for a credential that the upstream has not accepted, or while the store is down. It waits
in the path's state instead, and goes in with the next write.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from proxy.context.layout import layout_of
from proxy.context.view import View, build_view
from proxy.journal.credentials import Credentials
from proxy.journal.intake import Intake
from proxy.journal.place import Place, State, Unsaved
from proxy.journal.remote import Remote
from proxy.log.edits import Edit
from proxy.log.entries import (
    Bill,
    Conversation,
    Directive,
    Entry,
    ReplyRecord,
    entry_of,
    timed_id,
    totals_for,
    totals_of,
)
from proxy.log.history import History, body_key, message_entries, title_of
from proxy.log.placement import Mark, chain, place
from proxy.lru import Lru
from proxy.protocols.message import Message, echo_of
from proxy.protocols.wire import dumps, storable
from proxy.store import Forgotten, Store, StoreError
from proxy.store.async_store import AsyncStore
from proxy.store.store import GLANCE
from proxy.tasks import MUCH, offload
from proxy.upstream.caller import Caller

_WORK_A_MESSAGE, _WORK_AN_EDITED_BYTE = 400, 8  # in bytes of parsing, for `offload`
_STATE_CHARGE = 8192
_NEAR = 48  # new messages up to which one short query checks the cached state
_MOST_RETRIES_OWED = 32  # past this, a client that retries in vain only replaces its last record
_TELLING_ECHO = 60  # weight from which a reply is unlikely to recur in another conversation


class Journal:
    def __init__(self, store: AsyncStore, credentials: Credentials) -> None:
        self._store, self._credentials = store, credentials
        self._states: Lru[str, State] = Lru(24 << 20)  # by the last message of a request
        self._owed: Lru[str, Place] = Lru(256 << 20)  # likewise, for paths that the store is behind on
        self._bills: Lru[str, list[tuple[Entry, Bill]]] = Lru(1 << 20)  # by conversation
        self._replies: Lru[tuple[str, str], tuple[str, list[str]]] = Lru(4 << 20)
        self.remote = Remote(store, credentials)
        self.writes = 0

    async def find(self, caller: Caller, intake: Intake) -> Place:
        history = intake.history
        ids, known = history.ids, None
        for depth in range(len(ids) - 1, -1, -1):
            if known := self._states.get(ids[depth]):
                break
        try:
            much = len(ids) - depth > 2000
            state, directives = await self._store.call(
                lambda s: _read(s, history, caller.session, known, depth), much=much
            )
        except StoreError:
            state, directives = _placed(history, caller.session, _marks(known, depth), known), []
        if known and not known.unsaved and not self._store.fault and 0 < depth < len(ids) - 1:
            self._states.pop(ids[depth])
        state = state or self._unplaced(caller, intake)
        return Place(caller, intake, state, directives, await _view(intake, state))

    async def commit(self, place: Place, edit: Edit) -> Place:
        """Add an edit to the path. If another request was first with one, the path ends with that one instead."""
        entry, state = entry_of(edit), place.state
        unsaved = (*state.unsaved, Unsaved(edit, [entry]))
        state = replace(state, edits=(*state.edits, edit), unsaved=unsaved, size=state.size + len(entry.data))
        state = await self._save(replace(place, state=state))
        return replace(place, state=state, view=await _view(place.intake, state))

    async def record(self, place: Place, reply: ReplyRecord, output: Sequence[Message], remote_id: str) -> None:
        state, root = place.state, place.history.root
        if len(state.unsaved) > _MOST_RETRIES_OWED and _is_retry(state.unsaved[-1].record, reply):
            state = replace(state, reply=None, unsaved=state.unsaved[:-1])
        entries = [] if state.reply and state.reply.setup == reply.setup else place.intake.setup.entries(reply.time)
        entries += message_entries(place.history, len(place.history.ids), reply.id, reply.time)
        entries.append(entry_of(reply))
        entries += [Entry("output", reply.id, "", reply.time, one.raw, body_key(root, one)) for one in output]
        answered = replace(state, reply=reply, unsaved=(*state.unsaved, Unsaved(reply, entries)))
        if not (state.reply and state.reply.depth < reply.depth):
            ids = place.history.ids
            if sum([message.weight for message in output]) > _TELLING_ECHO:
                self._replies.put((root, reply.echo), (state.conversation, ids), 400 + 80 * len(ids))
        saved = await self._save(replace(place, state=answered))
        await self.remote.remember(replace(place, state=saved), reply, output, remote_id)

    async def bill(self, conversation: str, tip: str, bill: Bill, now: float) -> None:
        entry = Entry("bill", timed_id(now), tip, now, dumps(bill))
        with suppress(StoreError):
            if await self._store.call(lambda store: store.annotate(conversation, entry, totals_of((bill,)))):
                return
        self._bills.put(conversation, [*(self._bills.get(conversation) or ())[-50:], (entry, bill)], 4096)

    async def _save(self, place: Place) -> State:
        """Write what the path owes, if the store takes it, and return its state afterwards."""
        state = saved = place.state
        history = place.history
        if state.unsaved and await self._credentials.accepted(place.caller):
            bills = self._bills.pop(state.conversation) or []
            ends = place.intake.request.ends
            much = ends[-1] - ends[max(0, history.start(state.logged) - 1)] * bool(state.logged) > MUCH
            summary = _summary(place)
            try:
                self.writes += 1
                written = await self._store.call(
                    lambda s: _write(s, history, state, summary, bills), much=much, writes=True
                )
            except Forgotten:
                self._owed.pop(history.tip)
                return await self._save(replace(place, state=_anew(place)))
            except StoreError:
                self._owed.put(history.tip, place, 4 * len(place.intake.request.body) + _STATE_CHARGE)
                if bills:
                    self._bills.put(state.conversation, bills, 4096)
            else:
                saved = written
                self._owed.pop(history.tip)
                await self._credentials.note_session(place.caller, history.root)
            for earlier in state.unsaved[:-1]:  # this path now carries what those requests owed
                if earlier.record.anchor != history.tip:
                    self._owed.pop(earlier.record.anchor)
        owed = sum([len(entry.data) for one in saved.unsaved for entry in one.entries])
        self._states.put(history.tip, saved, _STATE_CHARGE + saved.size + owed)
        return saved

    async def catch_up(self) -> bool:
        """Write what is owed for conversations that have not come back by themselves. True when nothing is left."""
        for owed in self._owed.values():
            self._owed.pop(owed.history.tip)
            await self._save(owed)
            if self._store.fault:
                return False
        await self.remote.ids.catch_up()
        return True

    def _unplaced(self, caller: Caller, intake: Intake) -> State:
        """Start a conversation, unless the request answers a recent reply from a rewritten history."""
        history = intake.history
        recent = None
        answered = [at for at, message in enumerate(history.messages[-8:]) if message.role == "assistant"]
        for at in reversed(answered):
            recent = recent or self._replies.get((history.root, echo_of([history.messages[-8:][at]])))
        if not recent:
            return State(os.urandom(6).hex())
        return State(recent[0], logged=sum(one == two for one, two in zip(recent[1], history.ids, strict=False)))


async def _view(intake: Intake, state: State) -> View:
    """Apply the state's edits, starting from the view that was last worked out."""
    earlier, shared, history, edits = intake.view, intake.shared, intake.history, state.edits
    work = _WORK_A_MESSAGE * (len(history.messages) - shared)
    if not earlier.layout.leads_to(edits):
        work += state.size * _WORK_AN_EDITED_BYTE
    elif len(edits) > len(earlier.layout.edits):
        work += earlier.weight - earlier.weight_before(earlier.index(earlier.layout.pruned_through))
    protocol = intake.request.protocol
    view = await offload(work, lambda: build_view(protocol, history, layout_of(edits, earlier.layout), earlier, shared))
    intake.view, intake.shared = view, len(history.messages)
    return view


def _is_retry(last: Edit | ReplyRecord, reply: ReplyRecord) -> bool:
    return isinstance(last, ReplyRecord) and last.anchor == reply.anchor


def _marks(state: State | None, depth: int) -> list[Mark]:
    if state is None:
        return []
    records: list[Edit | ReplyRecord] = [edit for edit in state.edits[-8:] if edit.depth == depth]
    records += [state.reply] if state.reply and state.reply.depth == depth else []
    return [Mark(state.conversation, record) for record in records]


def _read(
    store: Store, history: History, session: str, known: State | None, depth: int
) -> tuple[State | None, list[Directive]]:
    marks = _marks(known, depth)
    if known and len(history.ids) - depth < _NEAR:
        stored = store.glance(history.ids[depth:], known.conversation, known.last_directive)
        if (stored or known.unsaved) and len(stored) < GLANCE and {mark.record.id for mark in marks}.issuperset(stored):
            return _placed(history, session, marks, known), []
    found = store.marks(history.ids)
    if known and known.unsaved and (not found or found[0].record.depth <= depth):
        marks += [mark for mark in found if mark.record.depth == depth]
    else:
        marks, known = found, known and replace(known, unsaved=(), logged=0)
    state = _placed(history, session, marks, known, store)
    return state, store.directives(state.conversation, state.last_directive) if state else []


def _placed(
    history: History, session: str, marks: list[Mark], known: State | None, store: Store | None = None
) -> State | None:
    if not (placement := marks and place(history, marks, session)):
        return None
    own = known if known and known.conversation == placement.conversation else State(placement.conversation)
    edits, size = own.edits, own.size
    if placement.edit != (edits[-1].id if edits else ""):
        at_hand = {one.id: one for one in (*edits, *(mark.record for mark in marks)) if isinstance(one, Edit)}
        found = chain(placement.edit, at_hand)
        if found is None and store:
            found = chain(placement.edit, store.edits(placement.conversation) | at_hand)
        edits = found or ()
        shared = len(own.edits) if edits[: len(own.edits)] == own.edits else 0
        size = size * bool(shared) + sum(len(dumps(edit)) for edit in edits[shared:])
    logged = own.logged if own.unsaved else marks[0].record.depth + 1
    return State(placement.conversation, edits, placement.reply or own.reply, logged, own.unsaved, size)


def _anew(place: Place) -> State:
    """A conversation that was forgotten and goes on all the same is logged whole again, with the edits in use."""
    state = place.state
    owed = {one.record.id for one in state.unsaved}
    *rest, last = [Unsaved(edit, [entry_of(edit)]) for edit in state.edits if edit.id not in owed] + [*state.unsaved]
    last = replace(last, entries=[*place.intake.setup.entries(last.record.time), *last.entries])
    return replace(state, logged=0, unsaved=(*rest, last))


def _summary(place: Place) -> Conversation:
    state, history = place.state, place.history
    now, last = state.unsaved[-1].record.time, state.unsaved[-1].record
    if isinstance(last, ReplyRecord):
        sizes = last.history_tokens, last.view_tokens
    else:
        sizes = max(last.tokens_before, state.reply.history_tokens if state.reply else 0), last.tokens_after
    title = "" if state.logged else title_of(history)
    model, session = storable(place.model), place.caller.session
    return Conversation(
        state.conversation,
        place.caller.protocol.name,
        model,
        title,
        session,
        now,
        now,
        history.tip,
        len(history.ids),
        *sizes,
        tenant=place.caller.tenant,
    )


def _write(
    store: Store, history: History, state: State, summary: Conversation, bills: list[tuple[Entry, Bill]]
) -> State:
    unsaved = list(state.unsaved)
    while unsaved:
        entries = [*message_entries(history, state.logged, "", summary.updated)] + [entry for entry, _ in bills]
        totals = totals_of(tuple(bill for _, bill in bills)) if bills else None
        for one in unsaved:
            entries += one.entries
            more = totals_for(one.record)
            totals = totals + more if totals else more
        if store.append(replace(summary, id=state.conversation, totals=totals), entries, continues=bool(state.logged)):
            break
        # Another request, or an earlier try of this write, got there first.
        taken = {mark.record.id: mark for one in unsaved for mark in store.marks_at(one.record.anchor)}
        if not any(one.record.id in taken for one in unsaved):
            raise StoreError(f"{store.database.name}: an entry conflicts with one that cannot be found")
        unsaved = [one for one in unsaved if one.record.id not in taken]
        winners = [taken.get(edit.id) for edit in state.edits]
        edits = [
            won.record if won and won.record != own else own for won, own in zip(winners, state.edits, strict=True)
        ]
        owner = next((won.conversation for won in winners if won), state.conversation)
        logged = max([state.logged, *(won.record.depth + 1 for won in winners if won)])  # an edit brings its path
        state = replace(state, conversation=owner, edits=tuple(edits), logged=logged)
    return replace(state, logged=len(history.ids), unsaved=())
