"""The requests that got an answer: found by that answer, and read back as they were sent."""

from contextlib import suppress

from msgspec import Struct

from proxy.log.alignment import Answered
from proxy.log.tree import Tree
from proxy.lru import Lru
from proxy.protocols.protocol import Protocol
from proxy.store import Store, StoreError
from proxy.store.async_store import AsyncStore
from proxy.store.search import entries_after
from proxy.tasks import offload

_KEPT = 2  # requests of a conversation: the one before the last serves a retry or a side request
_CHARGE_A_WEIGHT, _CHARGE_AN_ENTRY, _LEAST_CHARGE = 4, 600, 16 << 10  # bytes of memory
_WORK_A_MESSAGE = 400  # in bytes of parsing, for `offload`


class Given(Struct, frozen=True, gc=False):
    conversation: str
    reply: str


class _Log(Struct):
    tree: Tree
    position: int = 0  # of the last entry that it has
    size: int = 0  # bytes of memory


class Answers:
    def __init__(self, store: AsyncStore) -> None:
        self._store = store
        self._recent: Lru[str, list[Answered]] = Lru(64 << 20)  # by conversation, the newest last
        self._unsaved: Lru[str, Given] = Lru(4 << 20)  # by the key of the answer
        self._logs: Lru[str, _Log] = Lru(64 << 20)  # by conversation, for what another process answered

    def remember(self, request: Answered) -> None:
        recent = [*(self._recent.get(request.conversation) or ()), request][-_KEPT:]
        self._recent.put(request.conversation, recent, _LEAST_CHARGE + _CHARGE_A_WEIGHT * request.history.weight)

    def owe(self, key: str, given: Given) -> None:
        """Note an answer that the store does not have yet."""
        self._unsaved.put(key, given)

    async def find(self, key: str, most: int) -> list[Given]:
        """Return the newest replies whose answer has this key."""
        found = []
        with suppress(StoreError):
            found = [Given(*row) for row in await self._store.call(lambda store: store.answered_with(key, most))]
        unsaved = self._unsaved.get(key)
        return [unsaved, *found] if unsaved and unsaved not in found else found

    def at_hand(self, given: Given) -> Answered | None:
        return next((one for one in self._recent.get(given.conversation) or () if one.reply == given.reply), None)

    async def request(self, protocol: Protocol, given: Given) -> Answered | None:
        """Return the request that got a reply, or None if the log cannot tell."""
        if known := self.at_hand(given):
            return known
        log = await self._log(protocol, given)
        if log is None:
            return None
        tree, recent = log.tree, self._recent.get(given.conversation)
        reply = tree.replies[given.reply]
        if recent:
            last = recent[-1]
            work = _WORK_A_MESSAGE * abs(reply.depth - last.history.tip_depth)
            history = await offload(work, lambda: tree.history_since(reply, last.reply, last.history))
        else:
            history = await offload(log.size, lambda: tree.history(reply.anchor, reply))
        self._logs.put(given.conversation, log, log.size)
        return Answered(given.conversation, given.reply, history) if history.holds(reply.anchor, reply.depth) else None

    async def _log(self, protocol: Protocol, given: Given) -> _Log | None:
        """Take the conversation out of the cache, and read on as far as this reply."""
        # Replicas may commit out of order, so that reading on from a position can miss an entry: then read it all.
        for log in filter(None, (self._logs.pop(given.conversation), _Log(Tree(protocol, ())))):
            if given.reply not in log.tree.replies:
                await self._read_on(log, given.conversation)
            if given.reply in log.tree.replies:
                return log
        return None

    async def _read_on(self, log: _Log, conversation: str) -> None:
        def read(store: Store) -> None:
            entries, log.position = entries_after(store, conversation, log.position)
            log.tree.extend(entries)
            log.size += sum([_CHARGE_AN_ENTRY + 2 * len(entry.data or b"") for entry in entries])

        with suppress(StoreError):
            await self._store.call(read, much=not log.position)
