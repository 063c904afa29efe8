"""Compaction: where to cut, when a summary can be written in the background, and how a draft becomes an edit."""

from collections.abc import Sequence

from msgspec.structs import replace

from proxy.context.actions import Apply, Discard, Draft, Summarize
from proxy.context.cut import Cut, find_cut
from proxy.context.digest import compaction_at, hides_summary, pinned_weight
from proxy.context.prompt import clipped
from proxy.context.room import Room
from proxy.context.situation import Situation
from proxy.log.edits import Compaction
from proxy.protocols.wire import utf8

_USUAL_SUMMARY = 1500  # tokens
_NAMES_SHARE = 0.15  # of what is folded, that the digest's names are expected to take
_EXPECTED_RECORD_SHARE, _LARGEST_RECORD_SHARE = 0.8, 0.85  # of what the record replaces
_USABLE_WINDOW = 0.94  # the rest allows for the estimate's error and a short reply
_RECORD_FRAME = 500  # weight of a record's fixed text
_LEAST_SUMMARY = 200  # weight below which a clipped summary says nothing
_LEAST_GAIN = 64  # a compaction must free this part of the request: one in so many tokens
_RESTORED = "room again"
_MAY_GROW = ("manual", "model", _RESTORED)  # the reasons for which a record need not be smaller than what it replaces


def plan_cut(situation: Situation, room: Room, least_gain: int, tails: Sequence[int]) -> Cut | None:
    """Return the cut with the first of these tails that frees this many tokens, if any does."""
    view, scale = situation.view, situation.scale
    for keep in tails:
        cut = find_cut(view, scale.weight_of(keep))
        if cut is None:
            return None
        folded = _freeable(situation, cut.depth)
        quoted = sum(item.message.weight for item in view.items[: view.index(cut.depth)] if item.source.role == "user")
        digest = min(room.digest, scale.tokens_in(quoted) + folded * _NAMES_SHARE)
        record = min(digest + min(room.summary, _USUAL_SUMMARY), folded * _EXPECTED_RECORD_SHARE)
        if folded - record - scale.tokens_in(_RECORD_FRAME) >= least_gain:
            return cut
    return None


def requested_cut(situation: Situation) -> Cut | None:
    """Someone asked, so fold at least half, however small the view."""
    view = situation.view
    half = (view.weight - view.weight_before(view.history.lead)) // 2
    return find_cut(view, min(situation.scale.weight_of(situation.room.tail), half))


def summarize_now(situation: Situation, cut: Cut, room: Room, reason: str, focus: str = "") -> Summarize:
    last = situation.last
    if last and last.stop != "error" and last.edit == situation.view.layout.head:
        return Summarize(cut, room, reason, focus, cached_depth=last.depth + 1)
    return Summarize(cut, room, reason, focus)


def summarize_ahead(situation: Situation, *, turn_ended: bool) -> Summarize | None:
    """After a reply, return the summary that a later request will want."""
    room, drafts, everything = situation.room, situation.drafts, len(situation.history.ids)
    if drafts.paused:
        return None
    if situation.focus is not None and turn_ended:
        cut = requested_cut(situation) if drafts.begun != situation.focus else None
        return Summarize(cut, room, "model", situation.focus, everything) if cut else None
    if drafts.begun is not None or not wants_summary(situation) or not in_background(situation, room):
        return None
    cut = plan_cut(situation, room, room.worthwhile, [room.tail])
    return Summarize(cut, room, "proactive", "", everything) if cut else None


def wants_summary(situation: Situation) -> bool:
    return situation.size > min(situation.room.early, situation.room.limit)


def in_background(situation: Situation, room: Room) -> bool:
    """Return whether this conversation gets background summaries: it has to have grown once."""
    return situation.policy.compaction.enabled and room.early < room.window and situation.grown


def use_draft(situation: Situation, draft: Draft, room: Room) -> Apply | Discard:
    """Return the compaction that puts a draft in place of all before its cut, if that is of any use."""
    if draft.by == "cancelled" or draft.cut < situation.view.layout.cut:
        return Discard(draft)
    before, change = situation.size, _compaction(situation, draft, room)
    after = before - _folded(situation, draft.cut) + situation.scale.tokens_in(len(utf8(change.text)))
    gains = after < before - before // _LEAST_GAIN or after <= room.window < before
    if gains or draft.reason in _MAY_GROW:
        return Apply(change, draft.reason, after, draft=draft)
    return Discard(draft)


def tightened(situation: Situation, room: Room, reason: str, least_gain: int = 0) -> Apply | None:
    """Write the standing record anew for less room, when there is nothing more to fold."""
    standing = situation.view.layout.compaction
    if standing is None:
        return None
    expected = situation.scale.tokens_in(_RECORD_FRAME) + room.digest // 2
    if _freeable(situation, standing.cut) - expected <= least_gain:
        return None
    return _rewritten(situation, standing, room, reason)


def restored(situation: Situation) -> Apply | None:
    """Bring back a summary that gave way to a large message, if there is room for it again."""
    standing, room = situation.view.layout.compaction, situation.room
    if standing is None or not hides_summary(standing):
        return None
    tokens = situation.scale.tokens_in(len(utf8(standing.summary)))
    if tokens >= 2 * room.summary or situation.size + tokens + room.digest >= min(room.early, room.limit):
        return None
    return _rewritten(situation, standing, room, _RESTORED)


def _rewritten(situation: Situation, standing: Compaction, room: Room, reason: str) -> Apply | None:
    action = use_draft(situation, Draft(reason, standing.summary, cut=standing.cut), room)
    return action if isinstance(action, Apply) else None


def _folded(situation: Situation, cut: int) -> int:
    view = situation.view
    if view.layout.compaction and cut == view.layout.cut:
        return situation.scale.tokens_in(len(utf8(view.layout.compaction.text)))
    return situation.scale.tokens_in(view.weight_before(view.index(cut)) - view.weight_before(view.history.lead))


def _freeable(situation: Situation, cut: int) -> int:
    return _folded(situation, cut) - situation.scale.tokens_in(pinned_weight(situation.view, cut))


def _compaction(situation: Situation, draft: Draft, room: Room) -> Compaction:
    """Fit the summary and the digest into what the tail leaves, and into less than they replace."""
    scale, folded = situation.scale, _freeable(situation, draft.cut)
    frame = scale.tokens_in(_RECORD_FRAME)
    available = max(int(room.window * _USABLE_WINDOW) - (situation.size - folded) - frame, room.digest // 2)
    if draft.reason not in _MAY_GROW:
        available = min(available, int(folded * _LARGEST_RECORD_SHARE) - frame)
    most = scale.weight_of(min(2 * room.summary, max(available - room.digest, available // 3)))
    summary = draft.summary
    if (weight := len(utf8(summary))) > most:
        summary = clipped(summary, most * len(summary) // weight) if most > _LEAST_SUMMARY else ""
    budget = max(0, min(scale.weight_of(room.digest), scale.weight_of(available) - len(utf8(summary))))
    change = compaction_at(situation.protocol, situation.view, draft.cut, summary, budget, recall=situation.recalls)
    return replace(change, summary=draft.summary)  # the next summary builds on all of it
