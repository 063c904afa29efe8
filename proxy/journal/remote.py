"""Histories that a client leaves with the provider: the log has what the ids stand for, so the proxy spells them out.

From there on the request is like any other. Until something has to differ, the provider still gets the client's bytes.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from proxy.config import Limits
from proxy.journal.credentials import Credentials
from proxy.journal.intake import Intake, Intakes
from proxy.journal.place import Place
from proxy.journal.remote_ids import Ids, Pointer, name_of
from proxy.journal.remote_turns import Turn, Turns
from proxy.log.entries import ReplyRecord
from proxy.lru import Lru
from proxy.protocols.message import Message
from proxy.protocols.protocol import Protocol
from proxy.protocols.remote import keeping
from proxy.protocols.request import Unmanageable, check_depth, check_values, frame_of
from proxy.protocols.wire import MISSHAPEN, Json, dumps, loads
from proxy.store import StoreError
from proxy.store.async_store import AsyncStore
from proxy.store.search import entries_after
from proxy.tasks import offload
from proxy.upstream.caller import Caller

_KEPT_TURNS = 3  # of a conversation: enough for a retry or a side question, and an older one is read from the log
_ITEM_CHARGE = 400  # bytes of memory, besides its data


class Arrival(Struct, frozen=True):
    intake: Intake  # of the whole history
    stand_in: bytes | None = None  # to send in place of the client's bytes, whose ids the provider would not follow


class _Item(Struct, frozen=True, gc=False):
    raw: bytes  # empty when the log never saw it
    at_provider: bool


_UNSEEN = _Item(b"", True)


class Remote:
    def __init__(self, store: AsyncStore, credentials: Credentials) -> None:
        self._store, self._credentials, self.ids = store, credentials, Ids(store)
        self._turns: Lru[str, dict[str, Turn]] = Lru(64 << 20)  # by conversation and reply
        self._logs: Lru[str, Turns] = Lru(64 << 20)  # by conversation, for what another process answered
        self._items: Lru[tuple[str, str], _Item] = Lru(32 << 20)  # by root and id
        self._references: Lru[bytes, str] = Lru(8 << 20)  # the id in each, which saves parsing it with every request

    async def read(
        self, intakes: Intakes, caller: Caller, body: bytes, limits: Limits, reserve: Callable[[int], None]
    ) -> Arrival:
        """Read a request with all that its ids stand for. `reserve` is told the size first, and may raise."""
        protocol, keeper = caller.protocol, keeping(caller.protocol)
        intake: Intake | None = None
        try:
            intake = await intakes.read(caller, body, limits)
        except Unmanageable:  # a request that continues another needs no message of its own
            fields, messages = await offload(len(body), lambda: _continuation(protocol, body, limits))
            if not keeper.parent(fields):
                raise
        else:
            fields, messages = intake.request.envelope.fields, intake.request.messages
            if not (intake.request.refers_away or keeper.parent(fields)):
                return Arrival(intake)

        raws, at_provider = await self._spelled_out(caller, messages)
        if earlier := await self._earlier(caller, keeper.parent(fields)):
            pointer, turn = earlier
            fields, raws = keeper.unlinked(fields, turn.setup) | pointer.unseen, turn.messages + raws
            at_provider = at_provider and pointer.at_provider
            if intake:
                intakes.discard(intake)  # no later request will repeat it
        elif intake and raws == [message.raw for message in messages]:
            return Arrival(intake)
        reserve(sum(map(len, raws)))
        opening, closing = frame_of(protocol, fields)
        whole = b"".join((opening, b",".join(raws), closing))
        intake = await intakes.read(caller, whole, limits)
        if earlier and earlier[0].unseen and not earlier[0].at_provider:
            take_over(intake)
        return Arrival(intake, None if at_provider else whole)

    async def remember(self, place: Place, reply: ReplyRecord, output: Sequence[Message], name: str) -> None:
        """Note the ids that the client is about to get. `name` is that of the reply."""
        root, conversation, request = place.caller.root, place.conversation, place.intake.request
        keeper, envelope = keeping(request.protocol), request.envelope
        names = keeper.names(envelope.fields, name, output)
        if not names or reply.stop in ("error", "aborted"):
            return
        unseen = keeper.link(envelope.fields)
        at_provider = (bool(unseen) and bool(envelope.remote)) or (reply.attempts > 0 and not reply.edit)
        history = [keeper.settled(one.raw) if one.marks else one.raw for one in request.messages]
        turn = Turn(history + [one.raw for one in output if one.parts], envelope.setup)
        turns = [*(self._turns.get(conversation) or {}).items(), (reply.id, turn)][-_KEPT_TURNS:]
        self._turns.put(conversation, dict(turns), 2 * len(request.body))
        items = keeper.items([one.raw for one in output])
        for item_id, raw in items.items():
            self._keep(root, item_id, _Item(raw, at_provider))
        pointer = Pointer(conversation, reply.id, at_provider, unseen)
        accepted = await self._credentials.accepted(place.caller)
        await self.ids.add([name_of(root, one) for one in (*names, *items)], pointer, accepted=accepted)

    async def _earlier(self, caller: Caller, parent: str) -> tuple[Pointer, Turn] | None:
        name = name_of(caller.root, parent)
        if not parent or not (pointer := (await self.ids.find([name])).get(name)):
            return None
        if turn := (self._turns.get(pointer.conversation) or {}).get(pointer.reply):
            return pointer, turn
        log = await self._log(caller.protocol, pointer)
        return (pointer, log.turn(pointer.reply)) if log else None

    async def _spelled_out(self, caller: Caller, messages: Sequence[Message]) -> tuple[list[bytes], bool]:
        """Put each item that the log has in place of its reference. Also say whether the provider has them all."""
        root, refers_away = caller.root, caller.protocol.refers_away
        wanted = {at: self._id_in(caller.protocol, one) for at, one in enumerate(messages) if refers_away(one)}
        items = {item_id: self._items.get((root, item_id)) for item_id in wanted.values()}
        oldest = next((item_id for item_id, item in items.items() if item and item.raw), None)
        if oldest and not await self.ids.find([name_of(root, oldest)]) and not self._store.fault:
            items = dict.fromkeys(items)  # its conversation has been forgotten
        if missing := [item_id for item_id, item in items.items() if item is None]:
            items |= await self._load_items(caller, missing)
        raws, at_provider = [message.raw for message in messages], True
        for at, item_id in wanted.items():
            item = items[item_id] or _UNSEEN
            raws[at], at_provider = item.raw or raws[at], at_provider and item.at_provider
        return raws, at_provider

    def _id_in(self, protocol: Protocol, reference: Message) -> str:
        if (item_id := self._references.get(reference.raw)) is None:
            item_id = keeping(protocol).referenced(reference.raw)
            self._references.put(reference.raw, item_id, 2 * len(reference.raw) + _ITEM_CHARGE)
        return item_id

    async def _load_items(self, caller: Caller, ids: Sequence[str]) -> dict[str, _Item]:
        names = {name_of(caller.root, item_id): item_id for item_id in ids}
        found = dict.fromkeys(ids, _UNSEEN)
        for name, pointer in (await self.ids.find(list(names))).items():
            if log := await self._log(caller.protocol, pointer):
                raw = keeping(caller.protocol).items(log.outputs.get(pointer.reply, ())).get(names[name], b"")
                found[names[name]] = _Item(raw, pointer.at_provider)
        for item_id, item in found.items():
            if item.raw or not self._store.fault:
                self._keep(caller.root, item_id, item)
        return found

    def _keep(self, root: str, item_id: str, item: _Item) -> None:
        self._items.put((root, item_id), item, len(item_id) + len(item.raw) + _ITEM_CHARGE)

    async def _log(self, protocol: Protocol, pointer: Pointer) -> Turns | None:
        """Return the conversation, read as far as this reply. Only what is new is read."""
        known = self._logs.pop(pointer.conversation)
        # Replicas may commit out of order, so that reading on from a position can miss an entry: then read it all.
        for log in (known, Turns(protocol)):
            if log and not log.has(pointer.reply):
                await self._read_on(log, pointer.conversation)
            if log and log.has(pointer.reply):
                self._logs.put(pointer.conversation, log, log.size)
                return log
        return None

    async def _read_on(self, log: Turns, conversation: str) -> None:
        with suppress(StoreError):
            start = log.position
            new, end = await self._store.call(lambda store: entries_after(store, conversation, start), much=not start)
            await offload(sum([len(entry.data) for entry in new]), lambda: log.extend(new, end))


def take_over(intake: Intake) -> bool:
    """Have the part of a chain that the log saw managed from now on, behind the part that it did not, if it can be.

    Estimates are poor while a part of the prompt is unknown, so this waits until the provider has refused the chain.
    """
    request = intake.request
    if not keeping(request.protocol).takes_a_view(request.envelope.fields, intake.history.at(0)):
        return False
    intake.request = replace(request, envelope=replace(request.envelope, remote=""))
    return True


def _continuation(protocol: Protocol, body: bytes, limits: Limits) -> tuple[Json, list[Message]]:
    """Return the fields and the messages of a body that the intake found no history in, or nothing."""
    check_values(body, limits)
    try:
        fields = loads(body)
        check_depth(fields, body, limits)
        items = protocol.history(fields) if fields.get(protocol.history_key) else []
        return fields, [protocol.describe(item, dumps(item)) for item in items]
    except MISSHAPEN:
        return {}, []
