"""Summaries that are being written, or are written and not yet used."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from msgspec import Struct

from proxy.journal.path import Path
from proxy.log.history import History
from proxy.lru import Lru
from proxy.tasks import Tasks

T = TypeVar("T")
GRACE = 0.25  # seconds for which a request waits on a summary that it could do without
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 1800.0
_MOST_JOBS = 64  # of one kind in one conversation
_CHARGE = 16 << 10


class Job(Struct, Generic[T]):
    """Its result is for paths that hold the message `seen` at `depth`, and for no other."""

    seen: str
    depth: int
    label: str
    task: asyncio.Task[T]

    def serves(self, history: History) -> bool:
        return history.holds(self.seen, self.depth) and not self.task.cancelled()

    @property
    def result(self) -> T | None:
        return (
            self.task.result() if self.task.done() and not self.task.cancelled() and not self.task.exception() else None
        )


class Slots:
    """Keeps background work off a server that answers one request at a time, whenever a client wants it."""

    def __init__(self) -> None:
        self._busy: dict[str, int] = {}
        self._idlers: dict[str, set[asyncio.Task[Any]]] = {}

    def take(self, upstream: str) -> None:
        self._busy[upstream] = self._busy.get(upstream, 0) + 1
        for task in self._idlers.pop(upstream, ()):
            task.cancel()

    def free(self, upstream: str) -> None:
        self._busy[upstream] -= 1

    def is_idle(self, upstream: str) -> bool:
        return not self._busy.get(upstream) and all(task.done() for task in self._idlers.get(upstream, ()))

    def lend(self, upstream: str, task: asyncio.Task[Any]) -> None:
        self._idlers[upstream] = {task}

    def keep(self, upstream: str, task: asyncio.Task[Any]) -> None:
        """A client now waits for this work, so it no longer gives way."""
        self._idlers.get(upstream, set()).discard(task)


class Jobs(Generic[T]):
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._jobs: Lru[str, list[Job[T]]] = Lru(32 << 20)
        self._pauses: Lru[str, tuple[float, float]] = Lru(1 << 20)

    def of(self, path: Path) -> list[Job[T]]:
        jobs = self._jobs.get(path.conversation) or (not path.state.reply and self._jobs.get(path.history.tip))
        return [job for job in jobs if job.serves(path.history)] if jobs else []

    def start(self, path: Path, depth: int, label: str, work: Coroutine[Any, Any, T]) -> Job[T]:
        job = Job(path.history.ids[depth], depth, label, self._tasks.spawn(work))
        jobs = [*(self._jobs.get(path.conversation) or ())[1 - _MOST_JOBS :], job]
        self._set(path.conversation, jobs)
        if not path.state.reply:  # until the log has the conversation, each copy of a request gives it another id
            self._set(path.history.tip, jobs)
        return job

    def drop(self, path: Path, unwanted: Callable[[Job[T]], bool]) -> None:
        jobs = self._jobs.get(path.conversation) or []
        dropped = [job for job in jobs if job.serves(path.history) and unwanted(job)]
        for job in dropped:
            job.task.cancel()
        self._set(path.conversation, [job for job in jobs if job not in dropped and not job.task.cancelled()])

    def paused(self, conversation: str) -> bool:
        pause = self._pauses.get(conversation)
        return pause is not None and time.monotonic() < pause[0]

    def failed(self, conversation: str) -> None:
        earlier = self._pauses.get(conversation)
        seconds = min(earlier[1] * 2, _LONGEST_PAUSE) if earlier else _FIRST_PAUSE
        self._pauses.put(conversation, (time.monotonic() + seconds, seconds))

    def succeeded(self, conversation: str) -> None:
        self._pauses.pop(conversation)

    def _set(self, conversation: str, jobs: list[Job[T]]) -> None:
        if jobs:
            self._jobs.put(conversation, jobs, _CHARGE * len(jobs))
        else:
            self._jobs.pop(conversation)
