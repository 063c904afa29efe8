"""Which credentials the upstream has accepted, and which sessions they have carried. Only hashes are kept."""

import time

from proxy.lru import Lru
from proxy.store.async_store import AsyncStore
from proxy.upstream.caller import Caller

_REMEMBERED = 30 * 86_400.0  # seconds
_RENEWED = 3600.0
_TOLD_AGAIN = 10.0  # after a write that failed
_ROOTS = 8  # that one session may have used


class Credentials:
    def __init__(self, store: AsyncStore) -> None:
        self._store = store
        self._accepted: Lru[str, float] = Lru(2 << 20)  # by scope: when the store was last told
        self._lapsed: Lru[str, bool] = Lru(1 << 20)  # by scope
        self._sessions: Lru[tuple[str, str], bool] = Lru(1 << 20)

    async def accepted(self, caller: Caller) -> bool:
        told, now = self._accepted.get(caller.scope), time.monotonic()
        if told is not None and now - told < 2 * _RENEWED:
            return True
        # Another replica may have seen it accepted, or refused.
        if await self._store.fact(f"accepted:{caller.scope}") or (told is not None and self._store.fault):
            self._accepted.put(caller.scope, now - _RENEWED)
        elif self._accepted.get(caller.scope) == told:
            self._accepted.pop(caller.scope)
        return self._accepted.get(caller.scope) is not None

    async def accept(self, caller: Caller) -> None:
        told, now = self._accepted.get(caller.scope), time.monotonic()
        if told is None or now - told >= _RENEWED:
            self._accepted.put(caller.scope, now)
            stored = await self._store.tell(f"accepted:{caller.scope}", b"1", _REMEMBERED)
            if not stored:
                self._accepted.put(caller.scope, now - _RENEWED + _TOLD_AGAIN)

    async def refuse(self, caller: Caller) -> None:
        if await self.accepted(caller):
            await self._store.tell(f"accepted:{caller.scope}", b"", 0)
            self._accepted.pop(caller.scope)
            self._lapsed.put(caller.scope, True)

    async def may_log(self, caller: Caller) -> bool:
        """Return whether to write for this caller. The refusal that ended a credential's acceptance is logged too."""
        lapsed = self._lapsed.pop(caller.scope)
        return lapsed or await self.accepted(caller)

    async def note_session(self, caller: Caller, root: str) -> None:
        if caller.session and not self._sessions.get((caller.session, root)):
            roots = dict.fromkeys([root, *await self._roots(caller)])
            told = await self._store.tell(self._name(caller), " ".join(list(roots)[:_ROOTS]).encode(), _REMEMBERED)
            self._sessions.put((caller.session, root), told)

    async def other_roots(self, caller: Caller) -> list[str]:
        """Return the roots of the other credentials that the caller's session has used, the newest first."""
        return [root for root in await self._roots(caller) if root != caller.root] if caller.session else []

    async def _roots(self, caller: Caller) -> list[str]:
        return (await self._store.fact(self._name(caller)) or b"").decode().split()

    def _name(self, caller: Caller) -> str:
        return f"session:{caller.protocol.name}:{caller.session}"
