"""Work that leaves the event loop, or outlives the request that began it."""

import asyncio
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from proxy.events import log

T = TypeVar("T")
MUCH = 300_000  # bytes of work past which the event loop hands it to a thread


async def offload(size: int, work: Callable[[], T]) -> T:
    """Do work on this many bytes without holding up other clients' streams."""
    return work() if size < MUCH else await asyncio.to_thread(work)


def report(event: str, fault: BaseException, **fields: Any) -> None:
    """Log where a fault arose, but not its text, which could quote a message."""
    frames = traceback.extract_tb(fault.__traceback__)[-4:]
    where = " > ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames)
    log.error(event, fault=type(fault).__name__, at=where, **fields)


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self, seconds: float) -> None:
        """Let the work finish for a moment, then cancel what is left."""
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (fault := task.exception()):
            report("background_work_failed", fault)
