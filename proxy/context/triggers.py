"""When the five named modes stub results by choice, and up to where."""

from proxy.context.actions import Action, Apply
from proxy.context.pruning import ended_turn, plan_prune, used_before
from proxy.context.situation import Situation


def prune_before(situation: Situation, depth: int, reason: str, most_tokens: int | None = None) -> Apply | None:
    """Return the prune of all before a depth, provided that it brings the request down to `most_tokens`."""
    planned = plan_prune(situation, depth, protected_from(situation))
    if planned is None:
        return None
    after = situation.scale.size(situation.weight - planned[1])
    return Apply(planned[0], reason, after) if most_tokens is None or after <= most_tokens else None


def protected_from(situation: Situation) -> int:
    """Return the depth from which messages are too recent to prune, unless the window demands it."""
    return used_before(situation.view, situation.scale.weight_of(situation.room.protected))


def named_trigger(situation: Situation) -> int | None:
    """Return the depth before which a mode with a fixed trigger prunes now, if it does."""
    mode, last, view = situation.policy.pruning.mode, situation.last, situation.view
    if mode not in ("every-turn", "agent-message") or not situation.may_choose:
        return None
    if mode == "every-turn":
        depth: int | None = used_before(view, 0)
    else:
        broke_off = last is not None and last.stop in ("error", "aborted", "length") and situation.grown
        depth = None if broke_off else ended_turn(view)
    if depth is None or view.prunable_before(depth) == view.prunable_before(view.layout.pruned_through):
        return None
    return depth


def on_trigger(situation: Situation) -> Action | None:
    depth = named_trigger(situation)
    return None if depth is None else prune_before(situation, depth, situation.policy.pruning.mode)
