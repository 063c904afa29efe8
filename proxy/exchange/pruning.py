"""Carrying a prune out: each mode's trigger, and the summaries that a model writes for stubs."""

import asyncio
from collections.abc import Iterator
from itertools import groupby

from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.prune import Stakes, Used, ended_turn, pays, plan_prune, stakes, used_before, used_parts
from proxy.context.room import SMALLEST_MANAGED, Room
from proxy.exchange.scene import Scene
from proxy.log.edits import Prune
from proxy.protocols.wire import utf8
from proxy.summaries.jobs import GRACE
from proxy.summaries.summarizer import NoSummary
from proxy.tasks import offload

_WORTH_A_SUMMARY = 1500  # weight of a batch
_BATCHES_AT_ONCE = 8


async def due(scene: Scene, room: Room) -> str | None:
    """Prune if the mode's trigger has come, and return the reason. When only observing, change nothing."""
    path, mode = scene.path, scene.policy.pruning.mode
    view, last = path.view, path.state.reply
    if mode == "auto":
        return await _when_it_pays(scene, room)
    before = None
    if mode == "every-turn":
        before = used_before(view, 0)
    elif mode == "agent-message" and not (last and last.stop in ("error", "aborted", "length") and scene.grown):
        before = ended_turn(view)
    scene.why = f"pruning.mode is {mode}, and its trigger has not come"
    return mode if before is not None and await prune(scene, before, mode) else None


async def prune(scene: Scene, before: int, reason: str, most: int | None = None) -> bool:
    """Prune all before a depth, provided that this brings the request down to `most` tokens."""
    planned = await _plan(scene, before)
    if planned is None or (most is not None and planned[1] > most):
        return False
    return await _commit(scene, *planned, reason)


def start_summaries(scene: Scene) -> None:
    """Have a model summarize the batches that a prune is likely to want, before it wants them."""
    path, settings, jobs = scene.path, scene.policy.pruning, scene.runtime.batches
    by_model = settings.summaries == "model" or (settings.summaries == "auto" and scene.policy.summarizer.model)
    if not by_model or settings.mode == "off" or jobs.paused(path.conversation):
        return
    upstream, slots = path.caller.upstream.name, scene.runtime.slots
    if settings.mode == "auto" and path.size < SMALLEST_MANAGED * 0.6:
        return
    begun = {job.label for job in jobs.of(path)}
    wanted = [batch for batch in _batches(scene) if sum(used.part.weight for used in batch) >= _WORTH_A_SUMMARY]
    for batch in wanted[-_BATCHES_AT_ONCE:]:
        label = f"{batch[0].ref}-{batch[-1].ref}"
        if label not in begun and (not scene.shares_slot or (scene.answered and slots.is_idle(upstream))):
            job = jobs.start(path, batch[-1].depth, label, _shared(scene, batch, label))
            if scene.shares_slot:
                slots.lend(upstream, job.task)


async def _when_it_pays(scene: Scene, room: Room) -> str | None:
    path, prices = scene.path, scene.model.prices
    view, scale, last, size = path.view, path.scale, path.state.reply, path.size
    if size < SMALLEST_MANAGED:
        scene.why = f"under {SMALLEST_MANAGED:,} tokens"
        return None
    before = used_before(view, scale.weight_of(room.protected))
    at_stake = stakes(view, before, path.setup_weight, whole=scene.recalls and not scene.tools)
    reread_cost = scale.weight_of(path.reread_cost) + prices.read * at_stake.dead
    path.reread_cost = scale.tokens_in(int(reread_cost))
    lifetime = prices.lifetime
    if any(mark.get("ttl") == "1h" for mark in (*path.envelope.marks, *view.items[-1].message.marks)):
        lifetime = max(lifetime, 3660.0)
    expired = last is not None and (scene.runtime.clock() - last.time > lifetime or last.model != path.model)
    scene.why = "a prune would not yet pay for the cache that it rewrites" if at_stake.dead else "nothing to prune"
    # Where a prune is enough, it spares the conversation a summary.
    pressed = size > room.early and scale.tokens_in(at_stake.dead) > max(size - room.early, room.worthwhile // 2)
    if not pressed and not pays(
        at_stake, path.weight, reread_cost, prices, expired=expired, first=not view.layout.shrunk
    ):
        return None
    planned = await _plan(scene, before)
    gain = scale.weight_of(size - planned[1]) if planned else 0
    if planned is None or gain < at_stake.dead / 2:  # most of it is protected, and was never dead weight
        reread_cost *= gain / at_stake.dead
        path.reread_cost = scale.tokens_in(int(reread_cost))
        actual = Stakes(gain, at_stake.rewritten + at_stake.dead - gain)
        if planned is None or not pays(
            actual, path.weight, reread_cost, prices, expired=expired, first=not view.layout.shrunk
        ):
            return None
    reason = "cache expired" if expired else "threshold" if pressed else "pays"
    return reason if await _commit(scene, *planned, reason) else None


async def _plan(scene: Scene, before: int) -> tuple[Prune, int] | None:
    """Return a prune, and the request's size after it."""
    path = scene.path
    view, scale = path.view, path.scale
    start, end = view.index(view.layout.pruned_through), view.index(before)
    if end <= start or view.items[end - 1].prunable == (view.items[start - 1].prunable if start else 0):
        return None
    jobs = [job for job in scene.runtime.batches.of(path) if job.depth < before]
    if late := [job.task for job in jobs if not job.task.done()]:
        await asyncio.wait(late, timeout=GRACE)
    summaries = {key: text for job in jobs for key, text in (job.result or {}).items()}
    recent = used_before(view, scale.weight_of(scene.room().protected))
    settings, span = scene.policy.pruning, view.weight_before(end) - view.weight_before(start)
    planned = await offload(span + view.weight // 8, lambda: plan_prune(view, before, settings, recent, summaries))
    return planned and (planned[0], scale.size(path.weight - planned[1]))


async def _commit(scene: Scene, planned: Prune, after: int, reason: str) -> bool:
    path = scene.path
    path.reread_cost = 0
    if scene.config.observe_only:
        scene.runtime.events.emit(
            "would_edit", path.conversation, "prune", reason=reason, tokens_before=path.size, tokens_after=after
        )
        return True
    await scene.edit(planned, reason, after=after)
    scene.runtime.batches.drop(path, lambda job: job.depth < planned.through)
    return True


def _batches(scene: Scene) -> Iterator[list[Used]]:
    """Group results by the step that asked for them, or by the turn once it has ended."""
    view, settings = scene.path.view, scene.policy.pruning
    start = view.layout.pruned_through
    ends: dict[int, int] = {}
    number = 0
    for item in view.items[view.index(start) :]:
        by_turn = settings.batching == "turn"
        number += item.source.role == ("assistant" if by_turn else "user")
        ends[item.depth] = number
    results = [used for used in used_parts(view, start, len(view.history.ids), settings) if used.part.kind == "result"]
    for batch_number, batch in groupby(results, lambda used: ends[used.depth]):
        if settings.batching == "turn" or batch_number < number or scene.answered == "end":
            yield [used for used in batch if not used.ours]


async def _shared(scene: Scene, batch: list[Used], label: str) -> dict[str, str]:
    runtime, path = scene.runtime, scene.path
    try:
        return await runtime.candidates.share_batch(path, batch[-1].depth, label, lambda: _summarize(scene, batch))
    except NoSummary as fault:
        runtime.batches.failed(path.conversation)
        runtime.events.emit("summary_failed", path.conversation, "prune", cause=str(fault))
        return {}


async def _summarize(scene: Scene, batch: list[Used]) -> dict[str, str]:
    """Return a summary for the batch's largest result, and a pointer to it for each of the others."""
    runtime, conversation = scene.runtime, scene.path.conversation
    largest = max(batch, key=lambda used: used.part.weight)
    async with runtime.batch_turns:
        writer, window = await scene.writer(scene.room())
        most = min(scene.policy.pruning.max_chars_per_result or window * 2, window * 2 // len(batch))
        calls = [f"{used.call.name} {clipped(used.call.text, 400)}" if used.call else "" for used in batch]
        turns = [
            tagged("turn", f"{call}\n{clipped(used.part.text, most)}", ' by="tool"')
            for call, used in zip(calls, batch, strict=True)
        ]
        words = min(200, max(30, largest.part.weight // 40))
        summary = await scene.summaries("prune").ask(writer, prompt("batch", transcript="\n".join(turns), words=words))
    runtime.batches.succeeded(conversation)
    if len(utf8(summary)) + 100 > largest.part.weight * 0.8:
        return {}
    return {used.part.key: f"Summarized with {largest.ref}" for used in batch} | {largest.part.key: summary}
