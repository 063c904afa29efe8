"""Which results a model should summarize for their stubs, ahead of the prune that will want them."""

from collections.abc import Iterator
from itertools import groupby

from proxy.context.pruning import Prunable, is_recalled, prunables
from proxy.context.room import SMALLEST_MANAGED
from proxy.context.situation import Situation

_WORTH_A_SUMMARY = 1500  # weight of a batch
_AT_ONCE = 8
_AHEAD = 0.6  # of the size at which `auto` begins to prune


def uses_batches(situation: Situation) -> bool:
    pruning = situation.policy.pruning
    by_model = pruning.summaries == "model" or (pruning.summaries == "auto" and situation.policy.summarizer.model)
    if not by_model or pruning.mode == "off" or not (situation.edits_allowed and situation.may_choose):
        return False
    return pruning.mode != "auto" or situation.size >= SMALLEST_MANAGED * _AHEAD


def wanted_batches(situation: Situation, *, turn_ended: bool) -> list[list[Prunable]]:
    batches = _batches(situation, turn_ended=turn_ended)
    return [batch for batch in batches if sum(used.piece.part.weight for used in batch) >= _WORTH_A_SUMMARY][-_AT_ONCE:]


def _batches(situation: Situation, *, turn_ended: bool) -> Iterator[list[Prunable]]:
    """Group results by the step that asked for them, or by the turn once it has ended."""
    view, settings = situation.view, situation.policy.pruning
    start, by_step = view.layout.pruned_through, settings.batching == "turn"
    numbers: dict[int, int] = {}  # of the batch, by depth
    latest = 0
    for item in view.items[view.index(start) :]:
        latest += item.source.role == ("assistant" if by_step else "user")
        numbers[item.depth] = latest
    results = [
        used for used in prunables(view, view.index(start), None, situation.policy) if used.piece.part.kind == "result"
    ]
    for number, batch in groupby(results, lambda used: numbers[used.piece.depth]):
        if by_step or number < latest or turn_ended:
            yield [used for used in batch if not is_recalled(view, used.piece)]
