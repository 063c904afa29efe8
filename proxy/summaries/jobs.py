"""The one kind of background job: it writes a draft, once across replicas, for the paths that hold one message."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

from msgspec import Struct

from proxy.context.actions import Draft
from proxy.journal.credentials import Credentials
from proxy.journal.place import Place
from proxy.log.entries import Purpose
from proxy.log.history import History
from proxy.lru import Lru
from proxy.summaries.leases import Claim, Leases
from proxy.tasks import Tasks

_GRACE = 0.25  # seconds for which a request waits on a draft that it could do without
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 1800.0  # seconds without summaries after a failure; it doubles
_MOST_JOBS = 64  # in one conversation
_JOB_BYTES = 16 << 10  # of memory, with its draft
Write = Callable[[], Awaitable[Draft]]


class Job(Struct, frozen=True, eq=False):
    purpose: Purpose
    label: str  # tells the jobs of one purpose apart
    claim: Claim
    task: asyncio.Task[Draft]

    def serves(self, history: History) -> bool:
        return history.holds(self.claim.seen, self.claim.depth) and not self.task.cancelled()

    @property
    def draft(self) -> Draft | None:
        task = self.task
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None


class Jobs:
    def __init__(self, tasks: Tasks, leases: Leases, credentials: Credentials) -> None:
        self._tasks, self._leases, self._credentials = tasks, leases, credentials
        self._jobs: Lru[str, list[Job]] = Lru(32 << 20)  # by conversation
        self._pauses: Lru[tuple[str, Purpose], tuple[float, float]] = Lru(1 << 20)  # until when, and for how long
        # For servers with one slot, by upstream:
        self._clients: Counter[str] = Counter()
        self._yielding: dict[str, Job] = {}

    def of(self, place: Place) -> list[Job]:
        jobs = self._jobs.get(place.conversation)
        if not jobs and not place.state.reply:
            jobs = self._jobs.get(place.history.tip)
        return [job for job in jobs if job.serves(place.history)] if jobs else []

    def start(self, place: Place, purpose: Purpose, label: str, claim: Claim, write: Write, *, yields: bool) -> Job:
        """Begin a job. One that `yields` is cancelled as soon as a client wants the server's only slot."""
        job = Job(purpose, label, claim, self._tasks.spawn(self._run(place, purpose, label, claim, write)))
        jobs = [*(self._jobs.get(place.conversation) or ())[1 - _MOST_JOBS :], job]
        self._keep(place.conversation, jobs)
        if not place.state.reply:  # until the log has the conversation, each copy of a request gives it another id
            self._keep(place.history.tip, jobs)
        if yields:
            self._yielding[place.caller.upstream.name] = job
        return job

    async def wait(self, place: Place, job: Job) -> Draft | None:
        """Wait for a job that a request cannot do without. It goes on if the client hangs up."""
        if self._yielding.get(place.caller.upstream.name) is job:
            del self._yielding[place.caller.upstream.name]
        await asyncio.wait([job.task])
        return job.draft

    async def wait_briefly(self, jobs: Iterable[Job]) -> None:
        if running := [job.task for job in jobs if not job.task.done()]:
            await asyncio.wait(running, timeout=_GRACE)

    def drop(self, place: Place, dropped: Iterable[Job]) -> None:
        dropped = list(dropped)
        for job in dropped:
            job.task.cancel()
        jobs = self._jobs.get(place.conversation) or []
        self._keep(place.conversation, [job for job in jobs if job not in dropped and not job.task.cancelled()])

    async def shared(self, place: Place, purpose: Purpose, label: str) -> Draft | None:
        return await self._leases.finished(_name(place, purpose, label), place.history)

    async def withdraw(self, place: Place, purpose: Purpose, label: str) -> None:
        if await self._credentials.accepted(place.caller):
            await self._leases.withdraw(_name(place, purpose, label), place.conversation)

    def paused(self, conversation: str, purpose: Purpose) -> bool:
        pause = self._pauses.get((conversation, purpose))
        return pause is not None and time.monotonic() < pause[0]

    def pause(self, conversation: str, purpose: Purpose) -> None:
        earlier = self._pauses.get((conversation, purpose))
        seconds = min(earlier[1] * 2, _LONGEST_PAUSE) if earlier else _FIRST_PAUSE
        self._pauses.put((conversation, purpose), (time.monotonic() + seconds, seconds))

    def resume(self, conversation: str, purpose: Purpose) -> None:
        self._pauses.pop((conversation, purpose))

    def take_slot(self, upstream: str) -> None:
        self._clients[upstream] += 1
        job = self._yielding.pop(upstream, None)
        if job:
            job.task.cancel()

    def free_slot(self, upstream: str) -> None:
        self._clients[upstream] -= 1

    def slot_is_idle(self, upstream: str) -> bool:
        job = self._yielding.get(upstream)
        return not self._clients[upstream] and (job is None or job.task.done())

    async def _run(self, place: Place, purpose: Purpose, label: str, claim: Claim, write: Write) -> Draft:
        if not await self._credentials.accepted(place.caller):  # nothing is stored for it yet, not even a lease
            return await write()
        return await self._leases.once(_name(place, purpose, label), place.conversation, place.history, claim, write)

    def _keep(self, key: str, jobs: list[Job]) -> None:
        if jobs:
            self._jobs.put(key, jobs, _JOB_BYTES * len(jobs))
        else:
            self._jobs.pop(key)


def _name(place: Place, purpose: Purpose, label: str) -> str:
    return f"draft:{place.conversation}:{purpose}:{label}"
