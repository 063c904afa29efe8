"""What to do before an attempt. The caller carries out each action and asks again, until it is told to `Leave`."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from proxy.context import auto, compaction, marks, triggers
from proxy.context.actions import Action, Apply, Discard, Leave, Need, Recount, Skip
from proxy.context.progress import ORDER_STEP
from proxy.context.pruning import used_before
from proxy.context.shrink import shrink
from proxy.context.signs import is_near_edge
from proxy.context.situation import Situation
from proxy.log.edits import BranchSummary, ContextEdit

_MOST_SHRINKS = 8  # in a row, for a request that no provider has refused
_IN_RESERVE = Need("window", "in reserve")


class Step(Struct, frozen=True):
    name: str
    due: Callable[[Situation], bool]  # cheap, since every request asks
    propose: Callable[[Situation], Action | None]  # may read the whole view
    once: bool = True  # in an exchange, before its first attempt


def plan(situation: Situation) -> Action:
    for step in due_steps(situation):
        if action := step.propose(situation):
            return action if action.step else replace(action, step=step.name)
    return Leave(auto.why_not(situation))


def due_steps(situation: Situation) -> list[Step]:
    """Return the steps that may have something to do. With none, `plan` takes next to no time."""
    if situation.passive:
        return []
    return [step for step in STEPS if not (step.once and step.name in situation.spent) and step.due(situation)]


def _follow_order(situation: Situation) -> Action:
    order = situation.orders[0]
    action: Action | None = None
    if order.change:
        action = Apply(order.change, order.reason)
    elif order.action == "prune":  # in a hidden round, the model has answered the whole history
        depth = len(situation.history.ids) if situation.hidden else used_before(situation.view, 0)
        action = triggers.prune_before(situation, depth, order.reason)
    elif order.action == "compact" and (cut := compaction.requested_cut(situation)):
        action = compaction.summarize_now(situation, cut, situation.room, order.reason, order.focus)
    return action or Skip()


def _add_branch_summary(situation: Situation) -> Action | None:
    draft = situation.drafts.branch
    return (
        Apply(BranchSummary(draft.record, draft.summary, draft.abandoned), draft.reason, draft=draft) if draft else None
    )


def _has_summary_to_use(situation: Situation) -> bool:
    draft = situation.drafts.compaction
    return draft is not None and compaction.may_use(situation, draft) and not _stays_whole(situation)


def _stays_whole(situation: Situation) -> bool:
    """Where the provider has refused our edits, another is risked only once the history no longer fits."""
    layout = situation.view.layout
    if situation.beliefs.fallback != "no edits" or layout.blocks or layout.stubs:
        return False
    return situation.size <= situation.room.window


def _use_summary(situation: Situation) -> Action | None:
    draft = situation.drafts.compaction
    if draft is None:
        return None
    if draft.written or draft.reason == "model":
        return compaction.use_draft(situation, draft, situation.room)
    return Discard(draft)


def _need_of(situation: Situation) -> Need | None:
    if situation.need is None and (situation.is_small or _stays_whole(situation)):
        return None
    need = situation.need or _IN_RESERVE
    if need.urgency != "in reserve":
        return need
    room = situation.room_in(need.window) if need.window else situation.room
    return need if situation.size > room.limit and situation.shrinks < _MOST_SHRINKS else None


def _make_room(situation: Situation) -> Action | None:
    need = _need_of(situation)
    return next(shrink(situation, need), None) if need else None


def _wants_count(situation: Situation) -> bool:
    refused = situation.need is not None and situation.need.urgency != "in reserve"
    return not refused and situation.counted is None and is_near_edge(situation)


STEPS = (
    Step(ORDER_STEP, lambda now: bool(now.orders), _follow_order, once=False),
    Step("add a branch summary", lambda now: now.drafts.branch is not None, _add_branch_summary),
    Step("use a background summary", _has_summary_to_use, _use_summary),
    Step("prune on the mode's trigger", lambda now: triggers.named_trigger(now) is not None, triggers.on_trigger),
    Step("fold when it pays", lambda now: auto.fold_reason(now) is not None, auto.when_it_pays),
    Step(
        "mark the cache",
        marks.should_mark,
        lambda _: Apply(ContextEdit(marks_cache=True), "no cache markers", drops_thinking=False),
    ),
    Step("count near the edge", _wants_count, lambda _: Recount(), once=False),
    Step("make room", lambda now: _need_of(now) is not None, _make_room, once=False),
    Step("restore the summary", lambda now: now.edits_made in (("prune",), ("fold",)), compaction.restored),
)
BEFORE_FIRST_ATTEMPT = frozenset(step.name for step in STEPS if step.once)
