"""Stubs: which results get one, and which new results are cut."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from proxy.config import Policy
from proxy.context import stubs
from proxy.context.names import names_by_slot
from proxy.context.origins import Piece, pieces_from, request_depth
from proxy.context.refs import ref_of, refs_at
from proxy.context.situation import Situation
from proxy.context.view import PRUNABLE_FROM, View
from proxy.log.edits import Prune
from proxy.protocols.message import attached_notes
from proxy.protocols.wire import utf8

_KNOWN_WEIGHT = 600_000  # how far back a name counts as in view
_LARGEST_STUB = 0.8  # of what it replaces
_LEAST_CUT = 300  # weight that a cut result keeps


class Prunable(Struct, frozen=True, gc=False):
    """A tool's output or an attachment, with its ref."""

    piece: Piece
    ref: str


def used_before(view: View, protected: int) -> int:
    """Return the depth before which the model has answered everything, and that lies `protected` weight back."""
    items = view.items
    index = len(items)
    if protected:
        index = bisect_left(items, view.weight - protected, key=attrgetter("weight"))
        straddles = view.weight_before(index) < view.weight - protected
        if straddles and view.weight - items[index].weight >= protected / 2:
            index += 1  # it began before the protected stretch, and ended in its older half
    index = min(index, view.unseen)
    while 0 < index < len(items) and items[index - 1].source.role == "assistant":
        index -= 1  # a call goes with its result
    return items[index].depth if index < len(items) else items[-1].depth


def ended_turn(view: View) -> int | None:
    """Return the depth of the newest answer, if it made no call."""
    answer = [view.items[at] for at in view.answer_before(view.unseen)]
    if not answer or any(part.call_id for item in answer for part in item.source.parts):
        return None
    return answer[0].depth


def prunables(view: View, start: int, end: int | None, policy: Policy) -> Iterator[Prunable]:
    """Yield what a stub could replace between two indexes of the view. Instructions are never among them."""
    for depth, group in groupby(pieces_from(view, start, policy, end), attrgetter("depth")):
        found = [piece for piece in group if _is_prunable(piece)]
        if found:
            messages = [item.source for item in view.items[view.index(depth) : view.index(depth + 1)]]
            refs = refs_at(depth, messages)
            yield from (Prunable(piece, ref_of(depth, piece.part, refs)) for piece in found)


def plan_prune(situation: Situation, before: int, recalled_before: int) -> tuple[Prune, int] | None:
    """Write stubs for what lies before a depth, and return the weight saved too.

    What was recalled at `recalled_before` or later stays, and so do the attachments of the user's latest message.
    """
    view, policy = situation.view, situation.policy
    start, end = view.index(view.layout.pruned_through), view.index(before)
    found = list(prunables(view, start, end, policy)) if start < end else []
    if not found:
        return None
    request, known = request_depth(view, policy), _names_that_stay(view, start, end)
    planned: dict[int, dict[str, str]] = {}
    through, saved = before, 0
    for one in found:
        depth, part = one.piece.depth, one.piece.part
        just_recalled = is_recalled(view, one.piece) and depth >= recalled_before
        if just_recalled or (part.kind == "media" and depth == request):
            through = min(through, depth)
            continue
        shown = view.layout.stubs.get(depth, {}).get(part.key)
        if shown and shown.startswith(stubs.opening_of(one.ref)):  # a shorter one would move the view for nothing
            continue
        stub = _stub(one, known, situation.drafts.stubs.get(part.key, ""))
        old, new = len(utf8(shown)) if shown else part.weight - len(attached_notes(part)), len(utf8(stub))
        if new < _LARGEST_STUB * old:
            planned.setdefault(depth, {})[part.key] = stub
            saved += old - new
    return (Prune(planned, through), saved) if planned else None


def plan_recall_stubs(situation: Situation) -> Prune | None:
    """Stub the pages that the model has recalled and answered."""
    view = situation.view
    found = prunables(view, view.index(view.layout.cut), view.unseen, situation.policy)
    return _prune_of(view, [one for one in found if is_recalled(view, one.piece)])


def plan_attachment_stubs(situation: Situation) -> Prune | None:
    """Stub every attachment but those that the user has just sent."""
    view = situation.view
    found = [
        one for one in prunables(view, view.index(view.layout.cut), None, situation.policy) if one.piece.part.media
    ]
    old = [one for one in found if one.piece.origin == "tool" or one.piece.depth < view.history.tip_depth]
    return _prune_of(view, old)


def new_output(situation: Situation) -> list[Prunable]:
    """Return the tools' output that the model has yet to read."""
    found = prunables(situation.view, situation.view.unseen, None, situation.policy)
    return [one for one in found if one.piece.origin == "tool"]


def plan_cuts(situation: Situation, weight: int) -> Prune | None:
    """Cut the newest results, the largest first, until together they have about this weight."""
    results = sorted(new_output(situation), key=lambda one: one.piece.part.weight)
    planned: dict[int, dict[str, str]] = {}
    for done, one in enumerate(results):
        part, share = one.piece.part, max(weight // (len(results) - done), _LEAST_CUT)
        if part.weight - len(attached_notes(part)) > share:
            cut = stubs.head_and_end(part, one.ref, share, recall=situation.recalls)
            planned.setdefault(one.piece.depth, {})[part.key] = cut
        weight -= min(part.weight, share)
    return Prune(planned) if planned else None


def _is_prunable(piece: Piece) -> bool:
    part = piece.part
    if part.weight < PRUNABLE_FROM or part.fixed or piece.message.role == "system":
        return False
    return part.kind == "media" or (piece.origin == "tool" and part.kind in ("result", "text"))


def is_recalled(view: View, piece: Piece) -> bool:
    at_depth = view.items[view.index(piece.depth) : view.index(piece.depth + 1)]
    return any(item.ours and item.source is piece.message for item in at_depth)


def _stub(one: Prunable, known: set[str], summary: str = "") -> str:
    piece = one.piece
    if piece.part.kind == "media":
        return stubs.media_stub(one.ref)
    if len(utf8(summary)) >= piece.part.weight * _LARGEST_STUB:
        summary = ""
    names = names_by_slot(piece.message)[piece.part.slot]
    return stubs.result_stub(piece.part, piece.call, one.ref, names, known, summary)


def _prune_of(view: View, found: list[Prunable]) -> Prune | None:
    planned: dict[int, dict[str, str]] = {}
    for one in found:
        if one.piece.part.key not in view.layout.stubs.get(one.piece.depth, ()):
            planned.setdefault(one.piece.depth, {})[one.piece.part.key] = _stub(one, set())
    return Prune(planned) if planned else None


def _names_that_stay(view: View, start: int, end: int) -> set[str]:
    """Return the names that will be in view whatever this prune does."""
    known: set[str] = set()
    first = bisect_left(view.items, view.weight_before(start) - _KNOWN_WEIGHT, key=attrgetter("weight"))
    for index, item in enumerate(view.items[first:], first):
        if not start <= index < end or item.source.role == "assistant":
            known.update(*names_by_slot(item.message).values())
    return known
