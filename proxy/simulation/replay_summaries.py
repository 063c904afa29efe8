"""The summaries of a replay: filler of a usual size, billed as the request for a real one would be."""

from proxy.context.actions import Draft, Summarize
from proxy.context.batches import wanted_batches
from proxy.context.in_place import in_place, in_place_body
from proxy.context.prompt import prompt
from proxy.context.situation import Situation
from proxy.context.transcript import turns
from proxy.context.view import originals
from proxy.log.entries import Purpose
from proxy.protocols.usage import Usage
from proxy.simulation.filler import filler
from proxy.simulation.replay_billing import Billing

_RESULT_CHARACTERS = 2000  # of each result, in the transcript that a summarizer gets
_QUESTION_WEIGHT = 1500  # of what the summarizer is asked, around the transcript


def summary(billing: Billing, situation: Situation, wanted: Summarize) -> Draft:
    if asked := in_place(situation, wanted):
        request = billing.read(in_place_body(situation, asked))
        text = filler("compaction", asked.size, asked.limit)
        billing.charge("compaction", request.envelope, request.messages, situation.now, billing.tokens_in(len(text)))
    else:
        layout = situation.view.layout
        found = originals(situation.protocol, situation.history, layout, layout.cut)
        folded = [one.message for one in found if one.depth < wanted.cut.depth]
        transcript = turns(folded, _RESULT_CHARACTERS, situation.policy)
        previous = layout.compaction.summary if layout.compaction else ""
        text = _apart(billing, situation, "compaction", len(previous) + sum(map(len, transcript)))
    return Draft(wanted.reason, text, "model", wanted.cut.depth)


def more_stubs(billing: Billing, situation: Situation, written: dict[str, str], *, turn_ended: bool) -> dict[str, str]:
    """Summarize each batch of results that has no stubs yet."""
    stubs: dict[str, str] = {}
    for batch in wanted_batches(situation, turn_ended=turn_ended):
        largest = max(batch, key=lambda used: used.piece.part.weight)
        if largest.piece.part.key not in written:
            most = situation.policy.pruning.max_chars_per_result or largest.piece.part.weight
            text = _apart(billing, situation, "prune", sum(min(used.piece.part.weight, most) for used in batch))
            stubs |= {used.piece.part.key: f"Summarized with {largest.ref}" for used in batch}
            stubs[largest.piece.part.key] = text
    return stubs


def _apart(billing: Billing, situation: Situation, purpose: Purpose, weight: int) -> str:
    tokens = billing.tokens_in(weight + len(prompt("summarizer")) + _QUESTION_WEIGHT)
    text = filler(purpose, tokens, 0)
    model = situation.policy.summarizer.model or situation.model
    billing.add(purpose, model, Usage(tokens, output=billing.tokens_in(len(text))))
    return text
