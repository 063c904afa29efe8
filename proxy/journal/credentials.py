"""Which credentials the upstream has accepted, and which sessions they have carried. Only hashes are kept."""

import time
from contextlib import suppress

from proxy.context.layout import Layout
from proxy.context.view import View
from proxy.journal.intake import Intake
from proxy.log.history import History, identify
from proxy.lru import Lru
from proxy.store import StoreError
from proxy.store.async_store import AsyncStore
from proxy.tasks import offload
from proxy.upstream.caller import Caller

_REMEMBERED = 30 * 86_400.0  # seconds
_RENEWED = 3600.0
_ROOTS = 8  # that one session may have used


class Credentials:
    def __init__(self, store: AsyncStore) -> None:
        self._store = store
        self._accepted: Lru[str, float] = Lru(2 << 20)  # by scope: when the store was last told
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
            if not await self._store.tell(f"accepted:{caller.scope}", b"1", _REMEMBERED):
                self._accepted.put(caller.scope, now - _RENEWED + 10)

    async def refuse(self, caller: Caller) -> None:
        if await self.accepted(caller):
            await self._store.tell(f"accepted:{caller.scope}", b"", 0)
            self._accepted.pop(caller.scope)

    async def note_session(self, caller: Caller, root: str) -> None:
        if caller.session and not self._sessions.get((caller.session, root)):
            roots = dict.fromkeys([root, *await self._roots(caller)])
            told = await self._store.tell(self._name(caller), " ".join(list(roots)[:_ROOTS]).encode(), _REMEMBERED)
            self._sessions.put((caller.session, root), told)

    async def follow_session(self, caller: Caller, intake: Intake) -> None:
        """Move a history to the root of an earlier credential of its session, if it was logged further there."""
        own = intake.history
        if not caller.session or intake.request.reused or not any(one.role == "assistant" for one in own.messages):
            return
        others = [root for root in await self._roots(caller) if root != own.root]
        size = 200 * len(own.messages) * len(others)
        candidates = [own, *await offload(size, lambda: [identify(root, own.messages) for root in others])]
        reached = [await self._reach(history) for history in candidates] if others else [0]
        if (best := candidates[reached.index(max(reached))]) is not own:
            intake.history, intake.view = best, View(best, Layout(), [])

    async def _reach(self, history: History) -> int:
        with suppress(StoreError):
            if marks := await self._store.call(lambda store: store.marks(history.ids), much=len(history.ids) > 2000):
                return marks[0].record.depth
        return -1

    async def _roots(self, caller: Caller) -> list[str]:
        return (await self._store.fact(self._name(caller)) or b"").decode().split()

    def _name(self, caller: Caller) -> str:
        return f"session:{caller.protocol.name}:{caller.session}"
