"""When each pruning mode prunes by choice, and where."""

from proxy.context.actions import Action, Apply, Postpone
from proxy.context.pruning import Stakes, ended_turn, pays, plan_prune, stakes, used_before
from proxy.context.room import SMALLEST_MANAGED
from proxy.context.situation import Situation

_HOUR_LIFETIME = 3660.0  # seconds after which an entry that was cached for an hour is surely gone


def prune_before(situation: Situation, depth: int, reason: str, most_tokens: int | None = None) -> Apply | None:
    """Return the prune of all before a depth, provided that it brings the request down to `most_tokens`."""
    view = situation.view
    planned = plan_prune(view, depth, situation.policy.pruning, protected_from(situation), situation.drafts.stubs)
    if planned is None:
        return None
    after = situation.scale.size(situation.weight - planned[1])
    return Apply(planned[0], reason, after) if most_tokens is None or after <= most_tokens else None


def protected_from(situation: Situation) -> int:
    """Return the depth from which messages are too recent to prune by choice."""
    return used_before(situation.view, situation.scale.weight_of(situation.room.protected))


def named_trigger(situation: Situation) -> int | None:
    """Return the depth before which a mode with a fixed trigger prunes now, if it does."""
    mode, last = situation.policy.pruning.mode, situation.last
    if mode == "every-turn":
        return used_before(situation.view, 0)
    broke_off = last is not None and last.stop in ("error", "aborted", "length") and situation.grown
    if mode == "agent-message" and not broke_off:
        return ended_turn(situation.view)
    return None


def on_trigger(situation: Situation) -> Action | None:
    depth = named_trigger(situation)
    return None if depth is None else prune_before(situation, depth, situation.policy.pruning.mode)


def accrued_cost(situation: Situation) -> int:
    """Add what this request pays for re-reading text that a prune could take."""
    if not _weighs_cost(situation):
        return situation.reread_cost
    scale = situation.scale
    more = situation.known.prices.read * _stakes(situation).dead
    return scale.tokens_in(int(scale.weight_of(situation.reread_cost) + more))


def paying_reason(situation: Situation) -> str | None:
    """Return why `auto` should prune now, going by an estimate."""
    if not _weighs_cost(situation):
        return None
    at_stake, room, size = _stakes(situation), situation.room, situation.size
    # Where a prune is enough, it spares the conversation a summary.
    dead = situation.scale.tokens_in(at_stake.dead)
    spares_summary = size > room.early and dead > max(size - room.early, room.worthwhile // 2)
    if not spares_summary and not _pays(situation, at_stake, situation.reread_cost):
        return None
    if _cache_is_gone(situation):
        return "cache expired"
    return "threshold" if spares_summary else "pays"


def when_it_pays(situation: Situation) -> Action | None:
    reason = paying_reason(situation)
    if reason is None:
        return None
    at_stake, prune = _stakes(situation), prune_before(situation, protected_from(situation), reason)
    gain = situation.scale.weight_of(situation.size - prune.tokens_after) if prune else 0
    if gain >= at_stake.dead / 2:
        return prune
    cost = int(situation.reread_cost * gain / at_stake.dead)  # most of it is protected, and was never dead weight
    if prune and _pays(situation, Stakes(gain, at_stake.rewritten + at_stake.dead - gain), cost):
        return prune
    return Postpone(cost)


def why_not(situation: Situation) -> str:
    mode = situation.policy.pruning.mode
    if mode != "auto":
        return f"pruning.mode is {mode}, and its trigger has not come"
    if situation.size < SMALLEST_MANAGED:
        return f"under {SMALLEST_MANAGED:,} tokens"
    if _stakes(situation).dead:
        return "a prune would not yet pay for the cache that it rewrites"
    return "nothing to prune"


def _weighs_cost(situation: Situation) -> bool:
    return situation.size >= SMALLEST_MANAGED and situation.policy.pruning.mode == "auto" and not situation.passive


def _stakes(situation: Situation) -> Stakes:
    adds_tools = situation.recalls and not situation.served
    return stakes(situation.view, protected_from(situation), situation.setup_weight, whole=adds_tools)


def _pays(situation: Situation, at_stake: Stakes, reread_cost: int) -> bool:
    cost, first = situation.scale.weight_of(reread_cost), not situation.view.layout.shrunk
    return pays(
        at_stake, situation.weight, cost, situation.known.prices, expired=_cache_is_gone(situation), first=first
    )


def _cache_is_gone(situation: Situation) -> bool:
    last, lifetime = situation.last, situation.known.prices.lifetime
    if last is None:
        return False
    if any(mark.get("ttl") == "1h" for mark in (*situation.envelope.marks, *situation.view.items[-1].message.marks)):
        lifetime = max(lifetime, _HOUR_LIFETIME)
    return situation.now - last.time > lifetime or last.model != situation.model
