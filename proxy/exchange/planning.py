"""Edit now? Before an attempt, by choice; and when a request is too large, by a ladder of ever harsher means."""

import asyncio

from proxy.context.cut import last_cut
from proxy.context.digest import pinned_weight
from proxy.context.prune import plan_cuts, used_before
from proxy.context.recall import shortened_page
from proxy.context.room import Room
from proxy.context.tokens import refined
from proxy.exchange import compaction, pruning
from proxy.exchange.branches import follow_rewind
from proxy.exchange.scene import Scene
from proxy.log.edits import ContextEdit
from proxy.upstream.vocabulary import counter

_DOUBT = 0.35  # by which the estimate of what no provider has counted may be off
_WORTH_COUNTING = 400  # tokens
_MOST_STEPS = 8
_LEAST_REPLY = 2000  # tokens; a request that leaves less is as good as too large
_KEPT = 0.4  # of the free room, for results that have to be cut


async def prepare(scene: Scene) -> None:
    """Make the edits that are asked for, ready, or due."""
    path = scene.path
    if scene.config.observe_only:
        return await _observe(scene)
    if path.directives:
        await _follow_directives(scene)
    if scene.policy.compaction.branch_summaries:
        await follow_rewind(scene)
    room = scene.room()
    await compaction.swap_in(scene, room)
    pruning.start_summaries(scene)
    await pruning.due(scene, room)
    await fit(scene, room)
    if scene.done == ["prune"]:
        await compaction.restore(scene, room)


async def fit(scene: Scene, room: Room) -> None:
    """Keep the request out of the reserve, where that can be done without waiting needlessly or cutting on a guess."""
    path = scene.path
    await _count_if_close(scene, room)
    for _ in range(_MOST_STEPS):
        if path.size <= room.limit or not await shrink(scene, room, "window"):
            return
        await _count_if_close(scene, room)


async def shrink(scene: Scene, room: Room, reason: str, *, needed: bool = False, refused: bool = False) -> bool:
    """Take the gentlest step that helps, and return whether the view got smaller.

    `needed` says that the request cannot be sent as it is, and `refused` that the provider has said so.
    """
    path, policy, window = scene.path, scene.policy, scene.window
    view, scale, size = path.view, path.scale, path.size
    prunes, compacts = _prunes(scene), policy.compaction.enabled
    stated = window is not None and window.stated and window.tokens == room.window
    too_large = refused or (size > room.window and (stated or bool(window and window.truncates)))
    needed = needed or refused or size > room.window - min(room.space // 25, _LEAST_REPLY)
    new = view.items[view.unseen :]
    results = scale.tokens_in(sum(part.weight for item in new for part in item.message.of("result")))
    if not (prunes or compacts) or (
        room.fixed + _newest_words(scene) > room.window and not _doubtful(scene, room, refused)
    ):
        scene.why = (
            "nothing that may be cut would make it fit" if prunes or compacts else "pruning and compaction are off"
        )
        return False
    if stated and results > room.space * 0.96 and await cut_results(scene, int(_free(scene, room) * _KEPT)):
        return True
    goal = min(room.limit, size) - room.space // 8
    if prunes and await pruning.prune(scene, used_before(view, scale.weight_of(room.protected)), reason, goal):
        return True
    if compacts and not needed and _can_wait(scene, room):
        scene.why = "a summary is being written in the background"
        return False
    gain = max(size // 32, 1) if needed else room.worthwhile
    cut = None
    if compacts:
        cut = compaction.plan_cut(scene, room, max(gain, size - room.limit), [room.tail, room.tail // 2])
        cut = cut or compaction.plan_cut(scene, room, gain, [0])
    if cut and await compaction.compact(scene, cut, room, reason):
        return True
    if not needed:
        scene.why = "a compaction would free too little"
        return False
    if prunes and await pruning.prune(scene, used_before(path.view, 0), reason, size - gain):
        return True
    return too_large and await _last_resorts(scene, room, reason, results, max(0, size - room.window) * stated)


async def _last_resorts(scene: Scene, room: Room, reason: str, results: int, excess: int) -> bool:
    """Give up what the model has yet to read, unless a shorter record makes up for the known `excess`."""
    compacts = scene.policy.compaction.enabled
    if compacts and await compaction.tighten(scene, room, reason, excess):
        return True
    if await _cut_recalled(scene, room):
        return True
    if compacts and excess and await compaction.tighten(scene, room.bare(room.digest // 8), reason, excess):
        return True
    if results > (kept := int(_free(scene, room) * _KEPT)) and await cut_results(scene, kept):
        return True
    if not compacts:
        return False
    if (cut := last_cut(scene.path.view)) and await compaction.compact(scene, cut, room, reason):
        return True
    return await compaction.strip(scene, room, reason)


async def compact_as_asked(scene: Scene, focus: str) -> bool:
    room = scene.room()
    cut = compaction.requested_cut(scene, room)
    return cut is not None and await compaction.compact(scene, cut, room, "manual", focus)


async def prune_as_asked(scene: Scene, reason: str) -> bool:
    """Prune all that the model has answered. In a hidden round, that is the whole history."""
    path = scene.path
    return await pruning.prune(scene, len(path.history.ids) if path.pending else used_before(path.view, 0), reason)


async def _follow_directives(scene: Scene) -> None:
    path = scene.path
    if path.history.prefilled:
        return
    on_path = set(path.history.ids)
    for directive in path.directives:
        path.last_directive = directive.id
        if directive.tip not in on_path:
            continue
        if directive.action == "compact":
            await compact_as_asked(scene, directive.focus)
        elif directive.action == "prune":
            await prune_as_asked(scene, "manual")
        while directive.change and not await scene.edit(directive.change, "manual"):
            if path.state.edits[-1].last_directive >= directive.id:  # another request has just carried it out
                break


async def _observe(scene: Scene) -> None:
    path, room = scene.path, scene.room()
    reason = await pruning.due(scene, room)
    scene.why = f"observe_only: would prune ({reason})" if reason else scene.why
    if path.size > min(room.early, room.limit) and scene.policy.compaction.enabled:
        scene.why = "observe_only: would compact"
        if not path.state.reply or path.state.reply.why != scene.why:
            scene.runtime.events.emit("would_edit", path.conversation, "compaction", tokens_before=path.size)


async def cut_results(scene: Scene, kept: int) -> bool:
    """Cut the results that the model has yet to read to about this many tokens."""
    path = scene.path
    view, size = path.view, path.size
    planned = plan_cuts(view, path.scale.weight_of(kept), recall=scene.recalls)
    stubs = view.layout.stubs
    if planned is None or all(stubs.get(depth, {}).items() >= texts.items() for depth, texts in planned.stubs.items()):
        return False
    new = path.scale.tokens_in(view.weight - view.weight_before(view.unseen))
    await scene.edit(planned, "oversized result", after=size - new + kept)
    return path.size < size


async def _cut_recalled(scene: Scene, room: Room) -> bool:
    """Shorten what the hidden rounds of this exchange have recalled. No edit of the view reaches that."""
    path, size = scene.path, scene.path.size
    recalled = path.scale.tokens_in(sum(part.weight for one in path.pending for part in one.of("result")))
    share = min(max(1 - 1.2 * (size - room.window) / max(recalled, 1), 0), 0.5)
    path.pending = [shortened_page(path.protocol, message, share) for message in path.pending]
    if path.size < size and path.envelope.binds_thinking:
        await scene.edit(ContextEdit(), "oversized recall")
    return path.size < size


def _prunes(scene: Scene) -> bool:
    return scene.policy.pruning.mode not in ("off", "manual")


def _free(scene: Scene, room: Room) -> int:
    """Return the room that is left beside all that may not be cut."""
    view = scene.path.view
    pinned = scene.path.scale.tokens_in(pinned_weight(view, view.layout.cut))
    return max(0, room.space - pinned - _newest_words(scene))


def _can_wait(scene: Scene, room: Room) -> bool:
    """Return whether the request can go out as it is while its summary is written."""
    path, runtime = scene.path, scene.runtime
    if (
        scene.model.server.one_slot
        or not compaction.in_background(scene, room)
        or runtime.compactions.paused(path.conversation)
    ):
        return False
    half_reserve = (room.window - room.limit) // 2
    output = min(half_reserve, (path.envelope.limit or half_reserve) + room.window // 50)
    return path.meter is not None and path.size + output <= room.window


def _newest_words(scene: Scene) -> int:
    newest = scene.path.view.newest_user
    return scene.path.scale.tokens_in(newest.source.weight) if newest else 0


def _doubtful(scene: Scene, room: Room, refused: bool) -> bool:
    """Return whether what cannot be cut might fit after all, the estimate being what it is."""
    window = scene.window
    measured = refused and window is not None and window.stated
    return (room.fixed + _newest_words(scene)) * (1 if measured else 1 - _DOUBT) <= room.window


async def _count_if_close(scene: Scene, room: Room) -> None:
    """Refine the estimate with a tokenizer when its doubt spans the edge of the window."""
    path = scene.path
    scale, view = path.scale, path.view
    guessed = path.size - scale.tokens if scale.tokens else path.size if path.meter is None else 0
    scene.near_edge = guessed >= _WORTH_COUNTING and abs(path.size - room.window) <= guessed * _DOUBT
    if not scene.near_edge:
        return
    split = view.index(path.meter.depth) if path.meter else 0
    old, new = ([item.message for item in items] for items in (view.items[:split], view.items[split:]))
    path.scale = await asyncio.to_thread(lambda: refined(scale, path.weight, old, new, counter()))
