"""What a request adds to the log, and the write that adds it."""

from collections.abc import Sequence

from msgspec.structs import replace

from proxy.journal.place import Place, State, Unsaved
from proxy.log.edits import Edit
from proxy.log.entries import Bill, Conversation, Entry, ReplyRecord, entry_of, totals_for, totals_of
from proxy.log.history import alignment_entries, body_key, message_entries, title_of
from proxy.protocols.message import Message
from proxy.protocols.wire import storable
from proxy.store import Store, StoreError

_MOST_RETRIES_OWED = 32  # past this, a client that retries in vain only replaces its last record


def new_bytes(place: Place) -> int:
    """Return the size of the messages that neither the store nor an unsaved record has."""
    ends, known = place.intake.request.ends, place.history.start(place.state.held) if place.state.held else 0
    return ends[-1] - (ends[known - 1] if known else 0)


def with_edit(place: Place, edit: Edit) -> State:
    state, entry = place.state, entry_of(edit)
    unsaved = Unsaved(edit, [*message_entries(place.history, state.held, "", edit.time)], [entry])
    size = state.size + len(entry.data)
    return replace(state, edits=(*state.edits, edit), unsaved=(*state.unsaved, unsaved), size=size)


def with_reply(place: Place, reply: ReplyRecord, output: Sequence[Message], answer_key: str) -> State:
    state, history, time = place.state, place.history, reply.time
    if len(state.unsaved) > _MOST_RETRIES_OWED and _is_retry(state.unsaved[-1].record, reply):
        state = replace(state, reply=None, setup="", unsaved=state.unsaved[:-1])
    entries = []
    if state.setup != reply.setup:
        entries += place.intake.setup.entries(time, place.intake.setup_before)
    entries += message_entries(history, len(history.ids), reply.id, time)
    entries += alignment_entries(history, reply.id, time)
    entries.append(entry_of(reply))
    for message in output:
        entries.append(Entry("output", reply.id, answer_key, time, message.raw, body_key(history.root, message)))
        answer_key = ""  # one row is enough to find it by
    unsaved = Unsaved(reply, [*message_entries(history, state.held, "", time)], entries)
    return replace(state, reply=reply, setup=reply.setup, unsaved=(*state.unsaved, unsaved))


def _is_retry(last: Edit | ReplyRecord, reply: ReplyRecord) -> bool:
    return isinstance(last, ReplyRecord) and last.anchor == reply.anchor


def anew(place: Place) -> State:
    """A conversation that was forgotten and goes on all the same is logged whole again, with the edits in use."""
    state = place.state
    owed = {one.record.id for one in state.unsaved}
    records = [Unsaved(edit, [], [entry_of(edit)]) for edit in state.edits if edit.id not in owed]
    records += [replace(one, path=[]) for one in state.unsaved]
    time = records[-1].record.time
    records[0] = replace(records[0], path=[*message_entries(place.history, 0, "", time)])
    records[-1] = replace(records[-1], entries=[*place.intake.setup.entries(time), *records[-1].entries])
    return replace(state, setup=place.intake.setup.id, logged=0, unsaved=tuple(records))


def heading_of(place: Place) -> Conversation:
    """Return how the conversation is listed once its last unsaved record is written."""
    state, history, caller = place.state, place.history, place.caller
    last = state.unsaved[-1].record
    if isinstance(last, ReplyRecord):
        history_tokens, view_tokens = last.history_tokens, last.view_tokens
    else:
        history_tokens = max(last.tokens_before, state.reply.history_tokens if state.reply else 0)
        view_tokens = last.tokens_after
    return Conversation(
        id=state.conversation,
        protocol=caller.protocol.name,
        model=storable(place.model),
        title="" if state.logged else title_of(history),
        session=caller.session,
        created=last.time,
        updated=last.time,
        tip=history.tip,
        messages=len(history.ids),
        history_tokens=history_tokens,
        view_tokens=view_tokens,
        tenant=caller.tenant,
    )


def write(store: Store, state: State, heading: Conversation, bills: Sequence[tuple[Entry, Bill]]) -> State:
    """Append all that is unsaved, in one transaction, and return the state afterwards. It blocks."""
    while state.unsaved:
        first, *others = state.unsaved
        totals = sum([totals_for(one.record) for one in others], totals_for(first.record))
        entries = [entry for one in state.unsaved for entry in (*one.path, *one.entries)]
        if bills:
            totals += totals_of(tuple(bill for _, bill in bills))
            entries += [entry for entry, _ in bills]
        listed = replace(heading, id=state.conversation, totals=totals)
        appended = store.append(listed, entries, continues=bool(state.logged))
        if appended:
            break
        state = _giving_way(store, state)
    return replace(state, logged=heading.messages, unsaved=())


def _giving_way(store: Store, state: State) -> State:
    """Take in what another request, or an earlier try of this write, has logged first. A record brings its path."""
    taken = {one.record.id: mark for one in state.unsaved if (mark := store.mark_like(one.record))}
    unsaved = tuple(one for one in state.unsaved if one.record.id not in taken)
    if len(unsaved) == len(state.unsaved):
        raise StoreError(f"{store.database.name}: an entry conflicts with one that cannot be found")
    edits = list(state.edits)
    winners = [taken[edit.id] for edit in edits if edit.id in taken]
    for at, own in enumerate(edits):
        won = taken[own.id].record if own.id in taken else own
        if isinstance(won, Edit) and won != own:
            edits[at] = won
    owner = winners[0].conversation if winners else state.conversation
    logged = max([state.logged, *(won.record.depth + 1 for won in winners)])
    setup = state.setup if owner == state.conversation else ""
    return replace(state, conversation=owner, setup=setup, edits=tuple(edits), logged=logged, unsaved=unsaved)
