"""When to prune, and what."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from proxy.config import Pruning
from proxy.context import stubs
from proxy.context.names import names_by_slot
from proxy.context.prices import Prices
from proxy.context.refs import refs_at
from proxy.context.view import View, is_prunable
from proxy.log.edits import Prune
from proxy.protocols.message import Message, Part
from proxy.protocols.wire import utf8

# The share of a rewrite's cost that dead weight must have cost. Part of a rewrite is the stubs, which have to be
# written some time, so waiting for all of it is too long; but the first prune has no saving to fall back on.
_PATIENCE, _FIRST_PATIENCE = 0.6, 1.0
_LEAST_GAIN = 1 / 20  # of the view
_KNOWN_WEIGHT = 600_000  # how far back a name counts as in view


class Used(Struct, frozen=True, gc=False):
    """A part that could be pruned."""

    depth: int
    message: Message
    part: Part
    ref: str
    call: Part | None  # the call that a result answers
    ours: bool


class Stakes(Struct, frozen=True, gc=False):
    """What a prune would remove, and what it would push out of the cache; both are weights."""

    dead: int
    rewritten: int


def used_before(view: View, protected: int) -> int:
    """Return the depth before which the model has answered everything, and that lies `protected` weight back."""
    items = view.items
    index = bisect_left(items, view.weight - protected, key=attrgetter("weight")) if protected else len(items)
    if (
        protected
        and view.weight_before(index) < view.weight - protected
        and view.weight - items[index].weight >= protected / 2
    ):
        index += 1  # it began before the protected stretch, and ended in its older half
    index = min(index, view.unseen)
    while 0 < index < len(items) and items[index - 1].source.role == "assistant":
        index -= 1  # a call goes with its result
    return items[index].depth if index < len(items) else items[-1].depth


def ended_turn(view: View) -> int | None:
    """Return the depth of the newest answer, if it made no call."""
    index = view.unseen
    while index and view.items[index - 1].source.role == "assistant":
        index -= 1
        if any(part.call_id for part in view.items[index].source.parts):
            return None
    return view.items[index].depth if index < view.unseen else None


def stakes(view: View, before: int, fixed: int, *, whole: bool) -> Stakes:
    """Estimate without writing a stub. With `whole`, the prune changes the tools, and so every cached byte."""
    items = view.items
    start, end = view.index(view.layout.pruned_through), view.index(before)
    if end <= start:
        return Stakes(0, 0)
    dead = int((items[end - 1].prunable - (items[start - 1].prunable if start else 0)) * (1 - stubs.NAMES_SHARE))
    cached = view.weight_before(view.unseen)
    return Stakes(dead, max(0, cached - dead + (fixed if whole else -view.weight_before(start))))


def pays(at_stake: Stakes, size: int, reread_cost: float, prices: Prices, *, expired: bool, first: bool) -> bool:
    """Prune once the cache is gone anyway, or re-reading dead weight has cost what rewriting the cache will."""
    if at_stake.dead < size * _LEAST_GAIN:
        return False
    return (
        expired
        or reread_cost >= (_FIRST_PATIENCE if first else _PATIENCE) * (prices.write - prices.read) * at_stake.rewritten
    )


def used_parts(view: View, start: int, end: int, settings: Pruning) -> Iterator[Used]:
    """Yield the prunable parts between two depths."""
    first = view.index(start)
    while first and view.items[first - 1].source.role in ("tool", "system"):
        first -= 1
    while first and view.items[first - 1].source.role == "assistant":
        first -= 1
    calls: dict[str, Part] = {}
    for depth, group in groupby(view.items[first : view.index(end)], attrgetter("depth")):
        items = list(group)
        refs: dict[str, str] = {}
        for item in items:
            for part in item.source.parts:
                if part.kind == "call":
                    calls[part.call_id] = part
                if depth < start or not is_prunable(part) or item.source.role == "system":
                    continue
                call = calls.get(part.call_id)
                if not (call and any(fnmatchcase(call.name, glob) for glob in settings.protect_tools)):
                    refs = refs or refs_at(depth, [one.source for one in items])
                    yield Used(depth, item.source, part, refs[part.key], call, item.ours)


def plan_prune(
    view: View, before: int, settings: Pruning, recalled_before: int, summaries: Mapping[str, str]
) -> tuple[Prune, int] | None:
    """Write stubs for what lies before a depth, and return the weight saved too.

    What was recalled at `recalled_before` or later stays.
    """
    start, end = view.layout.pruned_through, view.index(before)
    spoken = newest.depth if (newest := view.newest_user) else 0  # it keeps its images for the whole turn
    first = view.index(start)
    if end <= first or view.items[end - 1].prunable == (view.items[first - 1].prunable if first else 0):
        return None
    known = _names_that_stay(view, first, end)
    planned: dict[int, dict[str, str]] = {}
    through, saved = before, 0
    for used in used_parts(view, start, before, settings):
        part = used.part
        if (used.ours and used.depth >= recalled_before) or (part.kind == "media" and used.depth == spoken):
            through = min(through, used.depth)
            continue
        if part.kind == "media":
            stub = stubs.media_stub(used.ref)
        else:
            tool, names = used.call.name if used.call else "tool", names_by_slot(used.message)[part.slot]
            stub = stubs.result_stub(part, tool, used.ref, names, known, summaries.get(part.key))
            if len(utf8(stub)) >= part.weight * 0.8 and part.key in summaries:
                stub = stubs.result_stub(part, tool, used.ref, names, known)
        shown = view.layout.stubs.get(used.depth, {}).get(part.key)
        old, new = len(utf8(shown)) if shown else part.weight, len(utf8(stub))
        if new < 0.8 * old and (part.media or new < len(part.text)):
            planned.setdefault(used.depth, {})[part.key] = stub
            saved += old - new
    return (Prune(planned, through), saved) if planned else None


def plan_cuts(view: View, weight: int, *, recall: bool) -> Prune | None:
    """Cut the newest results, the largest first, until together they have about this weight."""
    items = view.items[view.unseen :]
    results = [(item.depth, part) for item in items for part in item.source.of("result") if not part.fixed]
    results.sort(key=lambda found: found[1].weight)
    planned: dict[int, dict[str, str]] = {}
    for done, (depth, part) in enumerate(results):
        share = max(weight // (len(results) - done), 300)
        if part.weight > share:
            ref = refs_at(depth, [item.source for item in items if item.depth == depth])[part.key]
            planned.setdefault(depth, {})[part.key] = stubs.head_and_end(part, ref, share, recall=recall)
        weight -= min(part.weight, share)
    return Prune(planned) if planned else None


def _names_that_stay(view: View, start: int, end: int) -> set[str]:
    """Return the names that will be in view whatever this prune does."""
    known: set[str] = set()
    first = bisect_left(view.items, view.weight_before(start) - _KNOWN_WEIGHT, key=attrgetter("weight"))
    for index, item in enumerate(view.items[first:], first):
        if not start <= index < end or item.prunable == (view.items[index - 1].prunable if index else 0):
            known.update(*names_by_slot(item.message).values())
    return known
