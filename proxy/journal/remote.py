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
    raw: bytes
    at_provider: bool


class _Spelled(Struct, frozen=True):
    messages: list[Message]  # as the client sent them
    raws: list[bytes]  # the same, with items in place of references
    at_provider: bool = True  # the provider has all of those items
    oldest: str = ""  # the id of the first


class Remote:
    def __init__(self, store: AsyncStore, credentials: Credentials) -> None:
        self._store, self._credentials, self.ids = store, credentials, Ids(store)
        self._turns: Lru[str, dict[str, Turn]] = Lru(64 << 20)  # by conversation and reply
        self._logs: Lru[str, Turns] = Lru(64 << 20)  # by conversation, for what another process answered
        self._items: Lru[tuple[str, str], _Item] = Lru(16 << 20)  # of recent replies, by root and id
        self._spelled: Lru[int, _Spelled] = Lru(64 << 20)  # by the first message's object, which the intake reuses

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

        spelled = await self._spelled_out(caller, messages, intake.request.reused if intake else 0)
        raws, at_provider = spelled.raws, spelled.at_provider
        if earlier := await self._earlier(caller, keeper.parent(fields)):
            pointer, turn = earlier
            fields, raws = keeper.unlinked(fields, turn.setup) | pointer.unseen, turn.messages + raws
            at_provider = at_provider and pointer.at_provider
            if intake:
                intakes.discard(intake)  # no later request will repeat it
        elif intake and not spelled.oldest:
            return Arrival(intake)
        reserve(sum(map(len, raws)))
        whole = _framed(frame_of(protocol, fields), raws)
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
        turn = Turn(history + keeper.resendable(output), envelope.setup)
        turns = [*(self._turns.get(conversation) or {}).items(), (reply.id, turn)][-_KEPT_TURNS:]
        self._turns.put(conversation, dict(turns), 2 * len(request.body))
        items = keeper.items([one.raw for one in output])
        for item_id, raw in items.items():
            self._items.put((root, item_id), _Item(raw, at_provider), len(item_id) + len(raw) + _ITEM_CHARGE)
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

    async def _spelled_out(self, caller: Caller, messages: list[Message], reused: int) -> _Spelled:
        """Put each item that the log has in place of its reference. The first `reused` were in an earlier request."""
        known = self._spelled.pop(id(messages[0])) if reused else None
        if not (known and len(known.messages) >= reused and known.messages[reused - 1] is messages[reused - 1]):
            known, reused = _Spelled([], []), 0
        keeper, refers_away = keeping(caller.protocol), caller.protocol.refers_away
        wanted = {
            at: keeper.referenced(one.raw) for at, one in enumerate(messages[reused:], reused) if refers_away(one)
        }
        items = {item_id: self._items.get((caller.root, item_id)) for item_id in wanted.values()}
        oldest = known.oldest or next((item_id for item_id, item in items.items() if item), "")
        if oldest and await self._is_forgotten(caller.root, oldest):
            if reused:
                return await self._spelled_out(caller, messages, 0)
            items = dict.fromkeys(items)
        items |= await self._load_items(caller, [item_id for item_id, item in items.items() if not item])
        raws, at_provider = known.raws[:reused] + [one.raw for one in messages[reused:]], known.at_provider
        oldest = known.oldest
        for at, item_id in wanted.items():
            if item := items[item_id]:
                raws[at], at_provider, oldest = item.raw, at_provider and item.at_provider, oldest or item_id
        spelled = _Spelled(messages, raws, at_provider, oldest)
        if (wanted or reused) and (all(items.values()) or not self._store.fault):
            self._spelled.put(id(messages[0]), spelled, 2 * sum(map(len, raws)))
        return spelled

    async def _is_forgotten(self, root: str, item_id: str) -> bool:
        return not await self.ids.find([name_of(root, item_id)]) and not self._store.fault

    async def _load_items(self, caller: Caller, ids: Sequence[str]) -> dict[str, _Item]:
        names = {name_of(caller.root, item_id): item_id for item_id in ids}
        found = {}
        for name, pointer in (await self.ids.find(list(names))).items() if names else ():
            log = await self._log(caller.protocol, pointer)
            if log and (raw := keeping(caller.protocol).items(log.outputs.get(pointer.reply, ())).get(names[name])):
                found[names[name]] = _Item(raw, pointer.at_provider)
        return found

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


def _framed(frame: tuple[bytes, bytes], raws: list[bytes]) -> bytes:
    """Join a body, copying its history only once."""
    pieces = raws.copy() or [b""]
    pieces[0] = frame[0] + pieces[0]
    pieces[-1] += frame[1]
    return b",".join(pieces)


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
