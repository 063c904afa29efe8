"""A summary of one batch of results, for their stubs."""

from proxy.context.actions import Draft
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.pruning import Prunable
from proxy.context.situation import Situation
from proxy.journal.place import Place
from proxy.protocols.wire import utf8
from proxy.summaries.desk import Desk

_CHARACTERS_A_TOKEN = 2  # low, so that the batch surely fits the summarizer's window
_CALL_CHARACTERS = 400
_FEWEST_WORDS, _MOST_WORDS, _WEIGHT_A_WORD = 30, 200, 40
_STUB_FRAME = 100  # weight
_LARGEST_SHARE = 0.8  # of the result: a longer summary is no use


async def summarize_results(desk: Desk, place: Place, situation: Situation, batch: list[Prunable]) -> Draft:
    """Write a summary for the batch's largest result, and a pointer to it for each of the others."""
    largest = max(batch, key=lambda used: used.piece.part.weight)
    writer, window = await desk.writer(place, situation, situation.room.window)
    share = window * _CHARACTERS_A_TOKEN // len(batch)
    most = min(situation.policy.pruning.max_chars_per_result or share, share)
    turns = []
    for used in batch:
        call = f"{used.piece.call.name} {clipped(used.piece.call.text, _CALL_CHARACTERS)}" if used.piece.call else ""
        turns.append(tagged("turn", f"{call}\n{clipped(used.piece.part.text, most)}", ' by="tool"'))
    words = min(_MOST_WORDS, max(_FEWEST_WORDS, largest.piece.part.weight // _WEIGHT_A_WORD))
    asked = prompt("batch", transcript="\n".join(turns), words=words)
    summary = await desk.summaries(place, situation, "prune").ask(writer, asked)
    if len(utf8(summary)) + _STUB_FRAME > largest.piece.part.weight * _LARGEST_SHARE:
        return Draft("prune", by="model")
    pointers = {used.piece.part.key: f"Summarized with {largest.ref}" for used in batch}
    return Draft("prune", by="model", stubs=pointers | {largest.piece.part.key: summary})
