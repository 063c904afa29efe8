"""Calls to the store from the event loop. No request waits long for it, and none fails because of it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

from proxy.events import Events, log
from proxy.store import Store, StoreBusy, StoreError

T = TypeVar("T")
_PATIENCE = 4.0  # seconds
_PATIENCE_WHILE_DOWN = 0.25
_PATIENCE_FOR_MUCH = 60.0
unhurried = ContextVar("unhurried", default=False)  # set by a task that no client waits for


class AsyncStore:
    """The store, for coroutines. `blocking` is the same store for code that runs in a thread."""

    def __init__(self, store: Store, events: Events) -> None:
        self.blocking, self._events = store, events
        self.key = store.open()
        self.fault: str | None = None  # why the last write failed
        twin = store.database.impatient()
        self._inline = Store(twin) if twin else None
        self._threads = ThreadPoolExecutor(6, "store")  # each thread holds one connection
        self._readers = ThreadPoolExecutor(4, "reader")

    async def call(self, work: Callable[[Store], T], *, much: bool = False, writes: bool = False) -> T:
        """Do a request's work, or raise StoreError soon. Little work on SQLite costs less than a hop to a thread."""
        try:
            if self._inline and not much:
                try:
                    result = work(self._inline)
                except StoreBusy:
                    if self.fault and not unhurried.get():
                        raise
                    result = await self._in_thread(work, _PATIENCE)
            else:
                hurried = self.fault and not unhurried.get()
                usual = _PATIENCE_FOR_MUCH if much else _PATIENCE
                result = await self._in_thread(work, _PATIENCE_WHILE_DOWN if hurried else usual)
        except StoreError as fault:
            self._events.counts["store_error", ""] += 1
            if not self.fault:
                log.error("store_down", cause=str(fault), effect="requests go on; the log catches up afterwards")
            self.fault = str(fault)
            raise
        if writes and self.fault:
            log.info("store_up")
            self.fault = None
        return result

    async def read(self, work: Callable[[Store], T]) -> T:
        """Do work of any length, for an operator or for upkeep."""
        return await asyncio.get_running_loop().run_in_executor(self._readers, work, self.blocking)

    async def fact(self, name: str) -> bytes | None:
        try:
            return await self.call(lambda store: store.facts.get(name))
        except StoreError:
            return None

    async def tell(self, name: str, value: bytes, seconds: float, conversation: str = "") -> bool:
        try:
            await self.call(lambda store: store.facts.put(name, value, seconds, conversation))
        except StoreError:
            return False
        return True

    async def _in_thread(self, work: Callable[[Store], T], seconds: float) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work, self.blocking)
        except TimeoutError:
            raise StoreError(f"{self.blocking.database.name}: no answer within {seconds:g} s") from None

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._readers.shutdown(cancel_futures=True)
        if self._inline:
            self._inline.close()
        self.blocking.close()
