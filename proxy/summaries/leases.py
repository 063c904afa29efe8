"""The lease by which replicas buy each summary only once, and hand it to one another through the store."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from proxy.context.actions import Draft
from proxy.log.entries import decode
from proxy.log.history import History
from proxy.protocols.wire import dumps
from proxy.store import StoreError
from proxy.store.async_store import AsyncStore

_LEASE, _RENEWAL, _POLL = 6.0, 2.0, 0.05  # seconds
_KEPT, _KEPT_ONCE_USED = 86_400.0, 60.0


class Claim(Struct, frozen=True):
    """What the store holds for a job: first a lease on it, then its draft."""

    seen: str  # it serves paths that hold this message ...
    depth: int  # ... at this depth
    focus: str = ""
    cut: int = 0
    lease: str = ""  # set while the draft is being written
    draft: Draft | None = None
    used: bool = False


class Leases:
    def __init__(self, store: AsyncStore) -> None:
        self._store = store

    async def finished(self, name: str, history: History) -> Draft | None:
        """Return the draft that another process has left for this path."""
        _, claim = await self._read(name)
        return claim.draft if claim and not claim.used and history.holds(claim.seen, claim.depth) else None

    async def withdraw(self, name: str, conversation: str) -> None:
        """Keep a draft from later requests. A process that is waiting for it still gets it."""
        stored, claim = await self._read(name)
        if claim and claim.draft:
            await self._swap(name, stored, dumps(replace(claim, used=True)), _KEPT_ONCE_USED, conversation)

    async def once(
        self, name: str, conversation: str, history: History, wanted: Claim, write: Callable[[], Awaitable[Draft]]
    ) -> Draft:
        """Write a draft, unless another process is writing it or has written it."""
        lease, waited = dumps(replace(wanted, lease=os.urandom(8).hex())), False
        while True:
            stored, other = await self._read(name)
            if other and _will_do(other, wanted, history, waited=waited):
                if other.draft:
                    return other.draft
                waited = True
            else:
                won = await self._swap(name, stored, lease, _LEASE, conversation)
                if won:
                    break
            await asyncio.sleep(_POLL)
        renewing = asyncio.create_task(self._renew(name, lease, conversation))
        outcome, seconds = lease, 0.0
        try:
            draft = await write()
            if draft.written:
                outcome, seconds = dumps(replace(wanted, draft=draft)), _KEPT
            return draft
        finally:
            renewing.cancel()
            await self._swap(name, lease, outcome, seconds, conversation)

    async def _read(self, name: str) -> tuple[bytes | None, Claim | None]:
        stored = await self._store.fact(name)
        return stored, decode(stored, Claim) if stored else None

    async def _renew(self, name: str, lease: bytes, conversation: str) -> None:
        while True:
            await asyncio.sleep(_RENEWAL)
            await self._swap(name, lease, lease, _LEASE, conversation)

    async def _swap(self, name: str, expected: bytes | None, value: bytes, seconds: float, conversation: str) -> bool:
        with suppress(StoreError):
            return await self._store.call(lambda store: store.facts.swap(name, expected, value, seconds, conversation))
        return True  # with the store down, each process is on its own


def _will_do(other: Claim, wanted: Claim, history: History, *, waited: bool) -> bool:
    used_for_another_cut = other.used and not waited and other.cut != wanted.cut
    return not used_for_another_cut and other.focus == wanted.focus and history.holds(other.seen, other.depth)
