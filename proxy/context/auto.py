"""When `auto` folds: rarely and much, by the model's real prices.

A fold makes the provider cache the tail anew, and loses text that the next edit may need. So it waits until re-reading
the old steps, request after request, has cost about as much as that will, and then for a moment at
which the model is not in the middle of reading and editing files.
"""

from msgspec import Struct

from proxy.context.actions import Action, Apply, Postpone
from proxy.context.cut import Cut, find_cut, tail_for_results
from proxy.context.files import shown_by_shell, touches
from proxy.context.folding import fold_at
from proxy.context.record import block_text, messages_at
from proxy.context.repeats import repeated_calls
from proxy.context.room import SMALLEST_MANAGED, Room
from proxy.context.situation import Situation
from proxy.protocols.wire import utf8

LEAST_FOLD = 22_000  # tokens freed; smaller and more frequent folds lose more edits' text than they save
PATIENCE = 0.7  # of the cost of caching the tail anew: what re-reading must have cost
MOST_DEFERRED = 3  # times the least fold: with this much to free, it is made even while the model works on files
_EAGER_SHARE = 3  # a fold that costs no cache, or that keeps the view under a ceiling, may be this many times smaller
_BLOCK_SHARE = 0.15  # of the folded steps, that their block is expected to weigh
_KEPT_RESULTS = 3  # however large, while they leave the window room: a model may need several files at once
_BACK_OFF, _MOST_BACK_OFFS = 0.1, 10  # the tail grows by this share for each call that was repeated after the last fold
_TAIL_SHARE = 2  # a tail never takes more than one in so many of the window's free tokens


class Stakes(Struct, frozen=True, gc=False):
    """What a fold would take out of each request, and what it would have cached anew. Estimated, in tokens."""

    freed: int
    rewritten: int


def folds(situation: Situation) -> bool:
    """A fold is no use to a model that cannot recall: a summary keeps more of the meaning."""
    return situation.policy.pruning.mode == "auto" and situation.recalls


def accrued_cost(situation: Situation) -> int:
    """Add what this request pays for re-reading what a fold could take."""
    if not _weighs_cost(situation):
        return situation.reread_cost
    return situation.reread_cost + int(situation.cache.read * stakes(situation).freed)


def stakes(situation: Situation) -> Stakes:
    view, scale, room = situation.view, situation.scale, situation.room
    start, end = view.index(view.layout.cut), view.index_of_tail(scale.weight_of(room.protected))
    steps = scale.tokens_in(view.steps_weight(start, min(end, view.unseen)))
    rewritten = scale.tokens_in(view.weight_before(view.unseen) - view.weight_before(start)) - steps
    if not situation.served:  # the first edit adds tools, which come before all else in the cache
        rewritten += situation.fixed
    block = int(steps * _BLOCK_SHARE)
    return Stakes(steps - block, max(0, rewritten) + block)


def fold_reason(situation: Situation) -> str | None:
    """Return why `auto` should fold now, going by an estimate."""
    if not _weighs_cost(situation):
        return None
    at_stake, cache = stakes(situation), situation.cache
    if at_stake.freed < LEAST_FOLD // _EAGER_SHARE:
        return None
    if situation.size > situation.room.ceiling:
        return "threshold"
    if situation.cache_is_gone:
        return "cache expired"
    rewrite_cost = (cache.write - cache.read) * at_stake.rewritten
    if at_stake.freed < LEAST_FOLD or situation.reread_cost < PATIENCE * rewrite_cost:
        return None
    if at_stake.freed < MOST_DEFERRED * LEAST_FOLD and _works_on_files(situation):
        return None
    return "pays"


def when_it_pays(situation: Situation) -> Action | None:
    reason = fold_reason(situation)
    if reason is None:
        return None
    least_gain = stakes(situation).freed // 2
    fold = fold_to(situation, fold_cut(situation, situation.room), reason, situation.size - least_gain)
    return fold or Postpone(situation.reread_cost // 2)  # most of it has to stay


def fold_cut(situation: Situation, room: Room) -> Cut | None:
    """Return where the tail of a fold starts. It keeps the last results by count as well as by size."""
    view, scale = situation.view, situation.scale
    repeats = min(len(repeated_calls(view, view.layout.cut)), _MOST_BACK_OFFS) if view.layout.cut else 0
    by_size = scale.weight_of(room.protected * (1 + _BACK_OFF * repeats))
    keep = min(max(by_size, tail_for_results(view, _KEPT_RESULTS)), scale.weight_of(room.space // _TAIL_SHARE))
    return find_cut(view, keep, situation.policy)


def fold_to(situation: Situation, cut: Cut | None, reason: str, most_tokens: int) -> Apply | None:
    """Return the fold of all before a cut, provided that it brings the request down to `most_tokens`."""
    if cut is None:
        return None
    view, fold = situation.view, fold_at(situation, cut.depth)
    taken = view.items[view.index(view.layout.cut) : view.index(cut.depth)]
    freed = sum(item.message.weight for item in taken if item.source.role != "system")
    standing = view.items[view.history.lead + len(view.layout.blocks) : view.index(view.layout.cut)]
    freed += sum(item.message.weight for item in standing if item.source.role != "system")  # steps kept so far
    history = view.history
    added = sum(message.weight for depth in fold.kept for message in messages_at(history, depth))
    added += len(utf8(block_text(history, view.layout, fold))) + situation.coming_weight
    after = situation.scale.size(situation.weight - freed + added)
    return Apply(fold, reason, after) if after <= most_tokens else None


def why_not(situation: Situation) -> str:
    mode = situation.policy.pruning.mode
    if mode != "auto":
        return f"pruning.mode is {mode}, and its trigger has not come"
    if situation.size < SMALLEST_MANAGED:
        return f"under {SMALLEST_MANAGED:,} tokens"
    if not situation.may_choose:
        return "the model could not recall what is folded, so the view is kept whole while it fits"
    return "a fold would not yet pay for the cache that it rewrites"


def _weighs_cost(situation: Situation) -> bool:
    return situation.size >= SMALLEST_MANAGED and situation.policy.pruning.mode == "auto" and situation.may_choose


def _works_on_files(situation: Situation) -> bool:
    """Return whether the model has just read or edited a file. An edit is likely next, and it needs earlier reads."""
    view = situation.view
    if situation.history.last.role != "tool":
        return False
    calls = [call for at in view.answer_before(view.unseen) for call in view.items[at].source.of("call")]
    return any(touches(call) or shown_by_shell(call) for call in calls)
