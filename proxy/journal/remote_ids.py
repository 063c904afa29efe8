"""Where in the log the id of a response, a thread's message or an item leads. Each is a fact of its conversation."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from proxy.log.entries import decode
from proxy.log.history import digest
from proxy.lru import Lru
from proxy.protocols.wire import Json, dumps
from proxy.store import Store, StoreError
from proxy.store.async_store import AsyncStore

_MANY = 200  # ids, past which they are read in a thread


class Pointer(Struct, frozen=True, array_like=True):
    conversation: str
    reply: str  # its id in the log
    at_provider: bool  # the provider knows the id, as the same history: no edit had been made, and it wrote the reply
    unseen: Json  # the fields that name the history before this one, where the log lacks that


def name_of(root: str, remote_id: str) -> str:
    """An id counts only for the credential that was given it."""
    return f"id:{digest(root, remote_id)}"


class Ids:
    def __init__(self, store: AsyncStore) -> None:
        self._store = store
        self._recent: Lru[str, Pointer] = Lru(8 << 20)  # used only while the store is down
        self._unlogged: Lru[str, Pointer] = Lru(1 << 20)
        self._owed: Lru[str, tuple[str, Pointer]] = Lru(8 << 20)

    async def find(self, names: Sequence[str]) -> dict[str, Pointer]:
        """Ask the store each time: a conversation that has been forgotten must not come back from a cache."""
        try:
            values = await self._store.call(lambda store: list(map(store.facts.get, names)), much=len(names) > _MANY)
        except StoreError:
            return {name: pointer for name in names if (pointer := self._recent.get(name))}
        found = {name: decode(value, Pointer) for name, value in zip(names, values, strict=True) if value}
        found |= {name: pointer for name in names if (pointer := self._unlogged.get(name))}
        return found | dict(filter(None, map(self._owed.get, names)))

    async def add(self, names: Sequence[str], pointer: Pointer, *, accepted: bool) -> None:
        """The proxy answers a command itself, also for a key that the upstream has not accepted: that is not stored."""
        for name in names:
            self._recent.put(name, pointer)
            if accepted:
                self._owed.put(name, (name, pointer))
            else:
                self._unlogged.put(name, pointer)
        await self.catch_up()

    async def catch_up(self) -> None:
        if owed := dict(self._owed.values()):
            with suppress(StoreError):
                await self._store.call(lambda store: _write(store, owed), much=len(owed) > _MANY)
                for written in owed.items():
                    if self._owed.get(written[0]) == written:
                        self._owed.pop(written[0])


def _write(store: Store, pointers: Mapping[str, Pointer]) -> None:
    def work() -> bool:
        for name in sorted(pointers):  # in one order, so that two replicas cannot deadlock
            store.facts.put(name, dumps(pointers[name]), math.inf, pointers[name].conversation)
        return True

    store.database.atomically(work)
