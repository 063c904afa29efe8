"""Carrying a compaction out: choosing the cut, waiting for the summary or not, and committing it."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from proxy.context.cut import Cut, find_cut
from proxy.context.digest import compaction_at, hides_summary, pinned_weight
from proxy.context.prompt import clipped
from proxy.context.room import SMALLEST_MANAGED, Room
from proxy.exchange.drafting import start_draft
from proxy.exchange.scene import Scene
from proxy.log.edits import Compaction
from proxy.protocols.wire import utf8
from proxy.summaries.candidates import Candidate
from proxy.summaries.hooks import CompactionResult
from proxy.summaries.jobs import GRACE, Job
from proxy.tasks import offload

_USUAL_SUMMARY = 1500  # tokens
_NAMES_SHARE = 0.15  # of what is folded
_RECORD_FRAME = 500  # weight of a record's fixed text
_RESTORED = "room again"
_MAY_GROW = ("manual", "model", _RESTORED)  # the reasons for which a record need not be smaller than what it replaces


def plan_cut(scene: Scene, room: Room, least_gain: int, tails: Sequence[int]) -> Cut | None:
    """Return the cut with the first of these tails that frees this many tokens, if any does."""
    view, scale = scene.path.view, scene.path.scale
    for keep in tails:
        if (cut := find_cut(view, scale.weight_of(keep))) is None:
            return None
        folded = _freeable(scene, cut.depth)
        quoted = sum(
            [item.message.weight for item in view.items[: view.index(cut.depth)] if item.source.role == "user"]
        )
        digest = min(room.digest, scale.tokens_in(quoted) + folded * _NAMES_SHARE)
        record = min(digest + min(room.summary, _USUAL_SUMMARY), folded * 0.8)
        if folded - record - scale.tokens_in(_RECORD_FRAME) >= least_gain:
            return cut
    return None


async def compact(scene: Scene, cut: Cut, room: Room, reason: str, focus: str = "") -> bool:
    """Compact now, with the summary that is under way if there is one. True if the view got smaller."""
    path, runtime = scene.path, scene.runtime
    job = running(scene)
    if job and (job.label != _label(scene, focus or job.label.partition(":")[2]) or _came_to_nothing(job)):
        job = None
    if job is None:
        runtime.compactions.drop(path, lambda _: True)
        last = path.state.reply
        cached = last.depth + 1 if last and last.stop != "error" and last.edit == path.view.layout.head else 0
        job = start_draft(scene, cut, room, reason, focus, answered=cached)
    runtime.slots.keep(path.caller.upstream.name, job.task)
    await asyncio.wait([job.task])  # which leaves it running if the client hangs up
    previous = path.view.layout.compaction
    fallback = Candidate("", 0, cut.depth, reason, summary=previous.summary if previous else "")
    return await _commit(scene, job.result or fallback, room)


async def tighten(scene: Scene, room: Room, reason: str, least_gain: int = 0) -> bool:
    """Write the standing record anew for a smaller window, when there is nothing more to fold."""
    standing = scene.path.view.layout.compaction
    if standing is None:
        return False
    if _freeable(scene, standing.cut) - scene.path.scale.tokens_in(_RECORD_FRAME) - room.digest // 2 <= least_gain:
        return False
    return await _commit(scene, Candidate("", 0, standing.cut, reason, summary=standing.summary), room)


async def strip(scene: Scene, room: Room, reason: str) -> bool:
    """Give up the summary and most of the digest, and then all of it, for a user message that fills the window."""
    for digest in (room.digest // 8, 0):
        if await tighten(scene, room.bare(digest), reason):
            return True
    return False


async def restore(scene: Scene, room: Room) -> None:
    """Bring back a summary that gave way to a large result, now that a prune has moved the view anyway."""
    path, standing = scene.path, scene.path.view.layout.compaction
    if standing is None or not hides_summary(standing):
        return
    tokens = path.scale.tokens_in(len(utf8(standing.summary)))
    if tokens < 2 * room.summary and path.size + tokens + room.digest < min(room.early, room.limit):
        await _commit(scene, Candidate("", 0, standing.cut, _RESTORED, summary=standing.summary), room)


async def swap_in(scene: Scene, room: Room) -> None:
    """Use a summary that was written in the background."""
    path, runtime = scene.path, scene.runtime
    if job := running(scene):
        if path.focus is not None and not job.task.done():
            await asyncio.wait([job.task], timeout=GRACE)
        candidate = job.result
    else:
        wanted = path.size > min(room.early, room.limit) or path.focus is not None
        candidate = await runtime.candidates.finished(path) if wanted and path.state.reply else None
    if candidate and (candidate.by in ("model", "hook") or candidate.reason == "model"):
        await _commit(scene, candidate, room)
    elif job and job.task.done():
        runtime.compactions.drop(path, lambda one: one is job)


def start_early(scene: Scene, *, turn_ended: bool) -> None:
    """After a reply, begin the summary that a later request will want."""
    path, runtime = scene.path, scene.runtime
    asked = path.focus is not None and turn_ended
    if not asked and path.size < SMALLEST_MANAGED // 2:
        return
    room = scene.room()
    if not asked and (path.size <= min(room.early, room.limit) or not in_background(scene, room)):
        return
    job, upstream = running(scene), path.caller.upstream.name
    if (job and (not asked or job.label == _label(scene, path.focus or ""))) or runtime.compactions.paused(
        path.conversation
    ):
        return
    if scene.shares_slot and not runtime.slots.is_idle(upstream):
        return
    cut = requested_cut(scene, room) if asked else plan_cut(scene, room, room.worthwhile, [room.tail])
    if cut:
        runtime.compactions.drop(path, lambda _: True)
        reason, focus = ("model", path.focus or "") if asked else ("proactive", "")
        job = start_draft(scene, cut, room, reason, focus, answered=len(path.history.ids))
        if scene.shares_slot:
            runtime.slots.lend(upstream, job.task)
    elif asked:
        path.focus = None


def in_background(scene: Scene, room: Room) -> bool:
    """Return whether this conversation gets background summaries: it has to have grown once."""
    return scene.policy.compaction.enabled and room.early < room.window and scene.grown


def requested_cut(scene: Scene, room: Room) -> Cut | None:
    """Someone asked, so fold at least half, however small the view."""
    path = scene.path
    return find_cut(
        path.view,
        min(path.scale.weight_of(room.tail), (path.view.weight - path.view.weight_before(path.history.lead)) // 2),
    )


def running(scene: Scene) -> Job[Candidate] | None:
    basis = f"{scene.path.view.layout.basis}:"
    return next((job for job in scene.runtime.compactions.of(scene.path) if job.label.startswith(basis)), None)


def _label(scene: Scene, focus: str) -> str:
    return f"{scene.path.view.layout.basis}:{focus}"


def _came_to_nothing(job: Job[Candidate]) -> bool:
    return job.task.done() and not (job.result and job.result.by in ("model", "hook"))


def _folded(scene: Scene, cut: int) -> int:
    view = scene.path.view
    if view.layout.compaction and cut == view.layout.cut:
        return scene.path.scale.tokens_in(len(utf8(view.layout.compaction.text)))
    return scene.path.scale.tokens_in(view.weight_before(view.index(cut)) - view.weight_before(view.history.lead))


def _freeable(scene: Scene, cut: int) -> int:
    return _folded(scene, cut) - scene.path.scale.tokens_in(pinned_weight(scene.path.view, cut))


async def _commit(scene: Scene, candidate: Candidate, room: Room) -> bool:
    path, runtime = scene.path, scene.runtime
    # This request may be an agent's side request, so a background summary stays at hand for the branches beside it.
    kept = candidate if candidate.reason == "proactive" and candidate.by in ("model", "hook") else None
    runtime.compactions.drop(path, lambda job: job.task.done() and not (kept and job.result is kept))
    if candidate.reason == "model":
        path.focus = None
    if not candidate.by or candidate.cut < path.view.layout.cut:
        return False
    before, folded = path.size, _folded(scene, candidate.cut)
    change = await offload(path.history.weight, lambda: _compaction(scene, candidate, room))
    after = before - folded + path.scale.tokens_in(len(utf8(change.text)))
    await runtime.candidates.discard(path)
    gains = after < before - before // 64 or after <= room.window < before
    if not gains and candidate.reason not in _MAY_GROW:
        if candidate.seen:
            runtime.compactions.drop(path, lambda job: job.task.done())
            runtime.compactions.failed(path.conversation)
            runtime.events.emit("compaction_end", path.conversation, "no_gain", reason=candidate.reason)
        return False
    if await scene.edit(change, candidate.reason, after=after):
        details = {"reason": candidate.reason, "tokens_before": before, "tokens_after": path.size}
        runtime.events.emit("compaction_end", path.conversation, candidate.by, **details)
        if runtime.hooks:
            told = CompactionResult(
                path.conversation,
                candidate.reason,
                change.summary,
                change.text,
                before,
                path.size,
                change.read,
                change.modified,
            )
            runtime.tasks.spawn(runtime.hooks.after_compact(told))
    path.reread_cost = 0
    return True


def _compaction(scene: Scene, candidate: Candidate, room: Room) -> Compaction:
    """Fit the summary and the digest into what the tail leaves, and into less than they replace."""
    path = scene.path
    scale, folded = path.scale, _freeable(scene, candidate.cut)
    left = int(room.window * 0.94) - (path.size - folded) - scale.tokens_in(_RECORD_FRAME)
    available = max(left, room.digest // 2)
    if candidate.reason not in _MAY_GROW:
        available = min(available, int(folded * 0.85) - scale.tokens_in(_RECORD_FRAME))
    most = scale.weight_of(min(2 * room.summary, max(available - room.digest, available // 3)))
    summary = candidate.summary
    if (weight := len(utf8(summary))) > most:
        summary = clipped(summary, most * len(summary) // weight) if most > 200 else ""
    budget = min(scale.weight_of(room.digest), scale.weight_of(available) - len(utf8(summary)))
    change = compaction_at(path.protocol, path.view, candidate.cut, summary, max(0, budget), recall=scene.recalls)
    return replace(change, summary=candidate.summary)  # the next summary builds on all of it
