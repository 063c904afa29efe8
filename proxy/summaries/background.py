"""The exchange's side of the jobs: starting the summaries that were decided on, and collecting their drafts."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from proxy.context.actions import Draft, Drafts, Summarize
from proxy.context.batches import wanted_batches
from proxy.context.compaction import RECORD_FULL, wants_summary
from proxy.context.pruning import Prunable
from proxy.context.rewrites import Written
from proxy.context.situation import NO_DRAFTS, Situation
from proxy.journal.place import Place
from proxy.log.entries import Purpose
from proxy.lru import Lru
from proxy.store import StoreError
from proxy.store.async_store import AsyncStore
from proxy.summaries.desk import Desk
from proxy.summaries.hooks import Hooks
from proxy.summaries.jobs import Job, Jobs
from proxy.summaries.leases import Claim
from proxy.summaries.of_branch import abandoned_branch, summarize_branch
from proxy.summaries.of_history import HistorySummary
from proxy.summaries.of_results import summarize_results
from proxy.summaries.writer import NoSummary

_BATCHES_AT_ONCE = 4  # in the whole process


class Background:
    def __init__(self, desk: Desk, jobs: Jobs, store: AsyncStore, hooks: Hooks) -> None:
        self.jobs, self.hooks = jobs, hooks
        self._desk, self._store = desk, store
        self._written: Lru[str, list[Written]] = Lru(16 << 20)
        self._batch_turns = asyncio.Semaphore(_BATCHES_AT_ONCE)

    def drafts(self, place: Place) -> Drafts:
        """Return what this process has for a request, without waiting."""
        jobs, paused = self.jobs.of(place), self.jobs.paused(place.conversation, "compaction")
        if not jobs and not paused:
            return NO_DRAFTS
        compaction = self._compaction_job(place)
        done = [draft for job in jobs if (draft := job.draft)]
        return Drafts(
            compaction=compaction.draft if compaction else None,
            branch=next((draft for draft in done if draft.record), None),
            stubs={key: text for draft in done for key, text in draft.stubs.items()},
            begun=compaction.claim.focus if compaction else None,
            paused=paused,
        )

    async def collect(self, place: Place, situation: Situation) -> Drafts:
        """Return the drafts for a request that has just come, those of other processes included."""
        if situation.policy.compaction.branch_summaries:
            await self._follow_rewind(place, situation)
        asked = situation.focus is not None
        if asked and (job := self._compaction_job(place)):
            await self.jobs.wait_briefly([job])
        drafts = self.drafts(place)
        if drafts.begun is None and situation.last and (asked or wants_summary(situation)):
            return replace(drafts, compaction=await self.jobs.shared(place, "compaction", place.view.layout.basis))
        return drafts

    async def late_stubs(self, place: Place) -> dict[str, str]:
        """Give the summaries of results a moment, since a prune is about to be planned."""
        await self.jobs.wait_briefly(self._jobs_for(place, "prune"))
        return self.drafts(place).stubs

    async def summarize(self, place: Place, situation: Situation, wanted: Summarize) -> Draft:
        """Wait for a compaction's summary, using the one that is under way if there is one."""
        job = self._compaction_job(place)
        if job is None or wanted.focus not in ("", job.claim.focus) or _came_to_nothing(job):
            job = self.start_compaction(place, situation, wanted, yields=False)
        standing = situation.view.layout.compaction
        fallback = Draft(wanted.reason, standing.summary if standing else "", cut=wanted.cut.depth)
        return await self.jobs.wait(place, job) or fallback

    def start_compaction(self, place: Place, situation: Situation, wanted: Summarize, *, yields: bool) -> Job:
        self.jobs.drop(place, self._jobs_for(place, "compaction"))
        summary, history = HistorySummary(self._desk, place, situation, wanted), situation.history
        depth = min(max(summary.shown_depth - 1, wanted.cut.depth), history.tip_depth)
        claim = Claim(history.ids[depth], depth, wanted.focus, wanted.cut.depth)
        write = partial(self._write_compaction, place, situation, wanted, summary)
        return self.jobs.start(place, "compaction", place.view.layout.basis, claim, write, yields=yields)

    def start_batches(self, place: Place, situation: Situation, *, turn_ended: bool) -> None:
        if self.jobs.paused(place.conversation, "prune"):
            return
        begun = {job.label for job in self._jobs_for(place, "prune")}
        for batch in wanted_batches(situation, turn_ended=turn_ended):
            claim = Claim(situation.history.ids[batch[-1].piece.depth], batch[-1].piece.depth)
            label = f"{claim.seen}:{batch[0].ref}-{batch[-1].ref}"
            if label not in begun and self.may_start(place, situation):
                write = partial(self._write_batch, place, situation, batch)
                self.jobs.start(place, "prune", label, claim, write, yields=situation.shares_slot)

    def may_start(self, place: Place, situation: Situation) -> bool:
        return not situation.shares_slot or self.jobs.slot_is_idle(place.caller.upstream.name)

    async def use_up(self, place: Place, draft: Draft) -> None:
        """Let go of a draft that an edit is about to use, or that is of no use."""
        if draft.record:
            return self.jobs.drop(place, self._jobs_for(place, "branch"))
        # This request may be an agent's side request, so a background summary stays at hand for the branches beside it.
        stays = draft.reason in ("proactive", RECORD_FULL) and draft.written
        done = [job for job in self._jobs_for(place, "compaction") if job.task.done()]
        self.jobs.drop(place, [job for job in done if not (stays and job.draft and job.draft.summary is draft.summary)])
        await self.jobs.withdraw(place, "compaction", place.view.layout.basis)

    async def discard(self, place: Place, draft: Draft) -> None:
        await self.use_up(place, draft)
        if draft.written:  # so it would have freed nothing, and another would do no better
            self.jobs.drop(place, [job for job in self._jobs_for(place, "compaction") if job.task.done()])
            self.jobs.pause(place.conversation, "compaction")
            self._desk.events.emit("compaction_end", place.conversation, "no_gain", reason=draft.reason)

    def drop_batches(self, place: Place, before_depth: int) -> None:
        self.jobs.drop(place, [job for job in self._jobs_for(place, "prune") if job.claim.depth < before_depth])

    def _jobs_for(self, place: Place, purpose: Purpose) -> list[Job]:
        return [job for job in self.jobs.of(place) if job.purpose == purpose]

    def _compaction_job(self, place: Place) -> Job | None:
        return next((job for job in self._jobs_for(place, "compaction") if job.label == place.view.layout.basis), None)

    async def _follow_rewind(self, place: Place, situation: Situation) -> None:
        history = situation.history
        self.jobs.drop(place, [job for job in self._jobs_for(place, "branch") if _came_to_nothing(job)])
        if not (place.caller.session and situation.last) or history.last.role != "user":
            return
        if self._jobs_for(place, "branch") or not await self._desk.credentials.accepted(place.caller):
            return
        with suppress(StoreError):
            branch = await self._store.call(lambda store: abandoned_branch(store, place), much=True)
            if branch:
                claim = Claim(history.tip, history.tip_depth)

                def write() -> Awaitable[Draft]:
                    return self._or_nothing(place, "branch", summarize_branch(self._desk, place, situation, branch))

                await self.jobs.wait_briefly(
                    [self.jobs.start(place, "branch", history.tip, claim, write, yields=False)]
                )

    async def _write_compaction(
        self, place: Place, situation: Situation, wanted: Summarize, summary: HistorySummary
    ) -> Draft:
        conversation, events = place.conversation, self._desk.events
        unwritten = Draft(wanted.reason, summary.previous, cut=wanted.cut.depth)
        events.emit("compaction_start", conversation, reason=wanted.reason, tokens=situation.size)
        answer = await self.hooks.before_compact(await summary.for_hooks()) if self.hooks else True
        if answer is False:
            self.jobs.pause(conversation, "compaction")
            events.emit("compaction_end", conversation, "cancelled", reason=wanted.reason)
            return replace(unwritten, by="cancelled")
        if isinstance(answer, str):
            return replace(unwritten, summary=answer, by="hook")
        if self.jobs.paused(conversation, "compaction") and wanted.reason != "manual":
            return replace(unwritten, cause="the summarizer failed a moment ago")
        draft = await self._or_nothing(place, "compaction", summary.write(self._written))
        return draft if draft.written else replace(unwritten, cause=draft.cause)

    async def _write_batch(self, place: Place, situation: Situation, batch: list[Prunable]) -> Draft:
        async with self._batch_turns:
            return await self._or_nothing(place, "prune", summarize_results(self._desk, place, situation, batch))

    async def _or_nothing(self, place: Place, purpose: Purpose, writing: Awaitable[Draft]) -> Draft:
        """Turn a failure into an empty draft, and give the summarizer a pause."""
        try:
            draft = await writing
        except NoSummary as fault:
            self.jobs.pause(place.conversation, purpose)
            self._desk.events.emit("summary_failed", place.conversation, purpose, cause=str(fault))
            return Draft(purpose, cause=str(fault))
        self.jobs.resume(place.conversation, purpose)
        return draft


def _came_to_nothing(job: Job) -> bool:
    return job.task.done() and not (job.draft and job.draft.written)
