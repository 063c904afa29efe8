"""A summary, before any request uses it, and the lease by which replicas buy it only once."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from proxy.journal.credentials import Credentials
from proxy.journal.path import Path
from proxy.log.entries import decode
from proxy.protocols.wire import dumps, loads
from proxy.store import StoreError
from proxy.store.async_store import AsyncStore

_LEASE, _RENEWAL, _POLL = 6.0, 2.0, 0.05  # seconds
_KEPT, _KEPT_ONCE_USED = 86_400.0, 60.0


class Candidate(Struct, frozen=True):
    seen: str  # it is for paths that hold this message ...
    depth: int  # ... at this depth
    cut: int
    reason: str
    focus: str = ""
    summary: str = ""
    by: str = "digest"  # or model, or hook; "" when a hook cancelled the compaction
    lease: str = ""  # set while the summary is being written
    used: bool = False


class Candidates:
    def __init__(self, store: AsyncStore, credentials: Credentials) -> None:
        self._store, self._credentials = store, credentials

    async def finished(self, path: Path) -> Candidate | None:
        """Return the summary that another process has left for this path."""
        stored = await self._store.fact(_name(path))
        found = decode(stored, Candidate) if stored else None
        ready = found and not (found.lease or found.used) and path.history.holds(found.seen, found.depth)
        return found if ready else None

    async def share(self, path: Path, wanted: Candidate, write: Callable[[], Awaitable[Candidate]]) -> Candidate:
        """Write a compaction's summary, unless another process is writing it or has written it."""
        return await self._once(_name(path), path, wanted, write)

    async def share_batch(
        self, path: Path, depth: int, label: str, write: Callable[[], Awaitable[dict[str, str]]]
    ) -> dict[str, str]:
        """Do the same for the summaries of a batch of results that ends at this depth."""
        wanted = Candidate(path.history.ids[depth], depth, 0, "prune")

        async def written() -> Candidate:
            return replace(wanted, summary=dumps(await write()).decode(), by="model")

        shared = await self._once(f"batch:{wanted.seen}:{label}", path, wanted, written)
        summaries: dict[str, str] = loads(shared.summary)
        return summaries

    async def discard(self, path: Path) -> None:
        """Withdraw a summary from later requests. A process that is waiting for it still gets it."""
        if not await self._credentials.accepted(path.caller):
            return
        name = _name(path)
        if (stored := await self._store.fact(name)) and not (found := decode(stored, Candidate)).lease:
            await self._swap(name, stored, dumps(replace(found, used=True)), _KEPT_ONCE_USED, path.conversation)

    async def _once(
        self, name: str, path: Path, wanted: Candidate, write: Callable[[], Awaitable[Candidate]]
    ) -> Candidate:
        if not await self._credentials.accepted(path.caller):  # nothing is stored for it yet, not even a lease
            return await write()
        conversation, waited = path.conversation, False
        lease = dumps(replace(wanted, lease=os.urandom(8).hex()))
        while True:
            stored = await self._store.fact(name)
            other = decode(stored, Candidate) if stored else None
            spent = other and other.used and not waited and other.cut != wanted.cut
            if other and not spent and path.history.holds(other.seen, other.depth) and other.focus == wanted.focus:
                if not other.lease:
                    return other
                waited = True
            elif await self._swap(name, stored, lease, _LEASE, conversation):
                break
            await asyncio.sleep(_POLL)
        renewing = asyncio.create_task(self._renew(name, lease, conversation))
        outcome, seconds = lease, 0.0
        try:
            written = await write()
            if written.by in ("model", "hook"):
                outcome, seconds = dumps(written), _KEPT
            return written
        finally:
            renewing.cancel()
            await self._swap(name, lease, outcome, seconds, conversation)

    async def _renew(self, name: str, lease: bytes, conversation: str) -> None:
        while True:
            await asyncio.sleep(_RENEWAL)
            await self._swap(name, lease, lease, _LEASE, conversation)

    async def _swap(self, name: str, expected: bytes | None, value: bytes, seconds: float, conversation: str) -> bool:
        with suppress(StoreError):
            return await self._store.call(lambda store: store.facts.swap(name, expected, value, seconds, conversation))
        return True  # with the store down, each process is on its own


def _name(path: Path) -> str:
    return f"summary:{path.conversation}:{path.view.layout.basis}"
