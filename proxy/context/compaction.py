"""Compaction: where to cut, when a summary can be written in the background, and how a draft becomes an edit."""

from collections.abc import Sequence

from msgspec.structs import replace

from proxy.context import auto
from proxy.context.actions import Apply, Discard, Draft, Summarize
from proxy.context.cut import Cut, find_cut, standing_cut
from proxy.context.digest import compaction_at, hides_summary
from proxy.context.origins import sender_at
from proxy.context.prompt import clipped
from proxy.context.quotes import pinned_weight
from proxy.context.record import block_text
from proxy.context.room import Room
from proxy.context.senders import TOOL
from proxy.context.situation import Situation
from proxy.context.view import Item
from proxy.log.edits import Compaction, Fold
from proxy.protocols.wire import utf8

_USUAL_SUMMARY = 1500  # tokens
_NAMES_SHARE = 0.15  # of what it covers, that the digest's names are expected to take
_EXPECTED_RECORD_SHARE, _LARGEST_RECORD_SHARE = 0.8, 0.85  # of what the record replaces
_USABLE_WINDOW = 0.94  # the rest allows for the estimate's error and a short reply
_RECORD_FRAME = 470  # weight of a record's fixed text
_LEAST_SUMMARY = 200  # weight below which a clipped summary says nothing
_LONGEST_SUMMARY = 2  # times the length that was asked for
_SUMMARY_SHARE = 3  # where room is short, a summary still gets one in so many of the record's tokens
_RISKED_SHARE = 4  # one in so many of the tokens for instructions are used even if there seems to be no room
_LEAST_TIGHTENING = 10  # tokens; less is within the error of an estimate
_LEAST_GAIN = 64  # a compaction must free this part of the request: one in so many tokens
RECORD_FULL, SAFETY_NET, _RESTORED = "record full", "safety net", "room again"
# The reasons for which a record need not be smaller than what it replaces:
_MAY_GROW = ("manual", "model", SAFETY_NET, _RESTORED)


def plan_cut(situation: Situation, room: Room, least_gain: int, tails: Sequence[int]) -> Cut | None:
    """Return the cut with the first of these tails that frees this many tokens, if any does."""
    scale = situation.scale
    for keep in tails:
        cut = _cut_with_tail(situation, scale.weight_of(keep))
        if cut is None:
            return None
        if _covered(situation, cut.depth) < least_gain:  # known without reading the history
            continue
        covered = _freeable(situation, cut.depth)
        digest = min(
            room.instructions,
            quoted_tokens(situation, cut.depth, room.instructions) + min(room.names, covered * _NAMES_SHARE),
        )
        record = min(digest + min(room.summary, _USUAL_SUMMARY), covered * _EXPECTED_RECORD_SHARE)
        if covered - record - scale.tokens_in(_RECORD_FRAME) >= least_gain:
            return cut
    return None


def requested_cut(situation: Situation) -> Cut | None:
    """Someone asked, so summarize at least half, however small the view."""
    view = situation.view
    half = (view.weight - view.weight_before(view.history.lead)) // 2
    return _cut_with_tail(situation, min(situation.scale.weight_of(situation.room.tail), half))


def summarize_now(situation: Situation, cut: Cut, room: Room, reason: str, focus: str = "") -> Summarize:
    last = situation.last
    if last and last.stop != "error" and last.edit == situation.view.layout.head:
        return Summarize(cut, room, reason, focus, cached_depth=last.depth + 1)
    return Summarize(cut, room, reason, focus)


def summarize_ahead(situation: Situation, *, turn_ended: bool) -> Summarize | None:
    """After a reply, return the summary that a later request will want."""
    drafts, everything = situation.drafts, len(situation.history.ids)
    if drafts.paused:
        return None
    if situation.focus is not None and turn_ended:
        cut = requested_cut(situation) if drafts.begun != situation.focus else None
        return Summarize(cut, situation.room, "model", situation.focus, everything) if cut else None
    if drafts.begun is not None or not wants_summary(situation) or not in_background(situation, situation.room):
        return None
    room = situation.room
    if _record_is_full(situation):
        return Summarize(_oldest_blocks(situation), room, RECORD_FULL, "", everything)
    # In the reserve a smaller gain will do, since the agent would otherwise have to wait. What a fold frees is no gain.
    least_gain = room.worthwhile // 2 if situation.size > room.limit else room.worthwhile
    by_fold = auto.stakes(situation).freed if auto.folds(situation) else 0
    cut = plan_cut(situation, room, least_gain + by_fold, [room.tail])
    return Summarize(cut, room, "proactive", "", everything) if cut else None


def wants_summary(situation: Situation) -> bool:
    """Where `auto` can fold, a summary is wanted only for what no fold would free."""
    if situation.is_small and len(situation.view.layout.blocks) <= 1:
        return False
    room, size = situation.room, situation.size
    threshold = min(room.early, room.limit)
    if size <= threshold or not auto.folds(situation):
        return size > threshold or _record_is_full(situation)
    return _record_is_full(situation) or size - auto.stakes(situation).freed > threshold


def may_use(situation: Situation, draft: Draft) -> bool:
    """Return whether to put a background summary into the view now, or to keep it for a better moment."""
    if draft.reason == "model" or not draft.written or situation.size > situation.room.limit:
        return True
    if draft.reason == RECORD_FULL:  # it rewrites the whole cache, as a fold has just done to most of it
        return "fold" in situation.edits_made or situation.cache_is_gone
    return situation.may_choose


def in_background(situation: Situation, room: Room) -> bool:
    """Return whether this conversation gets background summaries: it has to have grown once."""
    return situation.policy.compaction.enabled and room.early < room.window and situation.grown


def use_draft(situation: Situation, draft: Draft, room: Room) -> Apply | Discard:
    """Return the compaction that puts a draft in place of all before its cut, if that is of any use."""
    layout = situation.view.layout
    if draft.cut < layout.cut:  # folds have been made since: it replaces the blocks that it covers
        draft = replace(draft, cut=max((block.cut for block in layout.blocks if block.cut <= draft.cut), default=0))
    if draft.by == "cancelled" or not draft.cut:
        return Discard(draft)
    action, before = _applied(situation, draft, room), situation.size
    after = action.tokens_after
    gains = after < before - before // _LEAST_GAIN or after <= room.window < before
    return action if gains or draft.reason in _MAY_GROW else Discard(draft)


def tightened(situation: Situation, room: Room, reason: str, least_gain: int = 0) -> Apply | None:
    """Write the standing record anew for less room, when there is nothing more to put into it."""
    cut = situation.view.layout.cut
    if not cut or _freeable(situation, cut) - situation.scale.tokens_in(_RECORD_FRAME) <= least_gain:
        return None
    action = _rewritten(situation, cut, room, reason)
    return action if situation.size - action.tokens_after > max(least_gain, _LEAST_TIGHTENING) else None


def restored(situation: Situation) -> Apply | None:
    """Bring back a summary that gave way to a large message, if there is room for it again."""
    standing, room = situation.view.layout.compaction, situation.room
    if standing is None or not hides_summary(standing):
        return None
    tokens = situation.scale.tokens_in(len(utf8(standing.summary)))
    if tokens >= _LONGEST_SUMMARY * room.summary or situation.size + tokens + room.names >= min(room.early, room.limit):
        return None
    return _rewritten(situation, standing.cut, room, _RESTORED)


def _rewritten(situation: Situation, cut: int, room: Room, reason: str) -> Apply:
    standing = situation.view.layout.compaction
    return _applied(situation, Draft(reason, standing.summary if standing else "", cut=cut), room)


def _applied(situation: Situation, draft: Draft, room: Room) -> Apply:
    change = _compaction(situation, draft, room)
    block = block_text(situation.history, situation.view.layout, change)
    written = situation.scale.tokens_in(len(utf8(block)) + situation.coming_weight)
    return Apply(change, draft.reason, situation.size - _covered(situation, draft.cut) + written, draft=draft)


def _cut_with_tail(situation: Situation, keep: int) -> Cut | None:
    """Where the tail is short enough already, folded blocks are still there to summarize."""
    view = situation.view
    has_folds = len(view.layout.blocks) > bool(view.layout.compaction)
    if has_folds and standing_cut(view).tail <= keep:
        return standing_cut(view)
    return find_cut(view, keep, situation.policy) or (standing_cut(view) if has_folds else None)


def _record_is_full(situation: Situation) -> bool:
    blocks = situation.view.layout.blocks
    lines = [line for block in blocks if isinstance(block, Fold) for line in block.lines]
    written = sum([len(line) for line in lines if isinstance(line, str)])
    return len(blocks) > 1 and situation.scale.tokens_in(written) > situation.room.lines


def _oldest_blocks(situation: Situation) -> Cut:
    """Return the cut that leaves the newest block, unless the others are only a summary already."""
    view = situation.view
    blocks = view.layout.blocks
    cut = blocks[-2].cut if isinstance(blocks[-2], Fold) else blocks[-1].cut
    return replace(standing_cut(view), depth=cut)


def quoted_tokens(situation: Situation, cut: int, most: int) -> int:
    """Estimate the tokens of the user's words before a cut, up to the most that a record would quote."""
    history, policy, weight, enough = situation.history, situation.policy, 0, situation.scale.weight_of(most)
    for index in range(history.start(cut) - 1, history.lead - 1, -1):
        message = history.messages[index]
        if message.role == "user" and sender_at(history.messages, index, policy) is not TOOL:
            weight += message.weight
        if weight >= enough:
            return most
    return situation.scale.tokens_in(weight)


def _covered(situation: Situation, cut: int) -> int:
    """Return the tokens of the blocks and the messages before a cut, less the system messages, which are carried."""
    view, lead = situation.view, situation.history.lead
    blocks = sum(block.cut <= cut for block in view.layout.blocks)
    record = view.items[lead : view.index(view.layout.cut) if cut >= view.layout.cut else lead + blocks]
    weight = sum(item.source.weight for item in record if item.source.role != "system")
    if cut > view.layout.cut:
        steps = view.items[view.index(view.layout.cut) : view.index(cut)]
        weight += sum(_own_weight(item) for item in steps if item.source.role != "system")
    return situation.scale.tokens_in(weight)


def _own_weight(item: Item) -> int:
    """A user message may have been merged into the record, which then holds its weight."""
    return item.source.weight if item.source.role == "user" and not item.message.raw else item.message.weight


def _freeable(situation: Situation, cut: int) -> int:
    return _covered(situation, cut) - situation.scale.tokens_in(pinned_weight(situation.view, cut, situation.policy))


def _compaction(situation: Situation, draft: Draft, room: Room) -> Compaction:
    """Fit the summary and the digest into what the tail leaves, and into less than they replace."""
    scale, covered = situation.scale, _freeable(situation, draft.cut)
    frame = scale.tokens_in(_RECORD_FRAME)
    available = int(room.window * _USABLE_WINDOW) - (situation.size - covered) - frame
    if draft.reason not in _MAY_GROW:
        available = min(available, int(covered * _LARGEST_RECORD_SHARE) - frame)
    quoted = quoted_tokens(situation, draft.cut, room.instructions)
    most = scale.weight_of(
        min(_LONGEST_SUMMARY * room.summary, max(available - quoted - room.names, available // _SUMMARY_SHARE))
    )
    # A window that is a guess may seem to leave no room, and the user's words are worth the risk.
    available = max(
        available, min(room.instructions // _RISKED_SHARE, int(covered * _LARGEST_RECORD_SHARE) - frame, quoted + frame)
    )
    summary = draft.summary
    if (weight := len(utf8(summary))) > most:
        summary = clipped(summary, most * len(summary) // weight) if most > _LEAST_SUMMARY else ""
    budget = max(0, min(scale.weight_of(room.instructions), scale.weight_of(available) - len(utf8(summary))))
    change = compaction_at(situation, draft.cut, summary, budget, scale.weight_of(room.names))
    return replace(change, summary=draft.summary, failure=draft.cause)  # the next summary builds on all of it
