"""The block that a compaction leaves: a model's summary, if there is one, and the digest that code writes."""

from collections.abc import Sequence

from proxy.context.carrying import carried_depths, kept_depths
from proxy.context.files import files_touched
from proxy.context.folding import may_stand_apart, preface
from proxy.context.lines import subject_of, tool_name
from proxy.context.names import fitting, names_by_slot, ranked_names
from proxy.context.origins import Piece
from proxy.context.prompt import prompt, tagged
from proxy.context.quotes import candidates, client_pieces, fitting_quotes, pinned_weight
from proxy.context.record import lines_text
from proxy.context.situation import Situation
from proxy.log.edits import Compaction, Line, Quote
from proxy.protocols.message import Message
from proxy.protocols.wire import utf8

_MODIFIED_SHARE, _READ_SHARE = 3, 4  # each list of files gets one in so many of the weight that is left
_TAG_WEIGHT = 20
_MOST_LISTED = 12  # refs of instructions that did not fit


def compaction_at(situation: Situation, cut: int, summary: str, budget: int, names_budget: int) -> Compaction:
    """Put one block in place of all before the cut.

    Beside the summary it weighs about `budget`, plus a long latest user message. Instructions come first, and files
    and names get at most `names_budget` of what they leave.
    """
    view, policy = situation.view, situation.policy
    found = client_pieces(situation.protocol, view, policy)
    folded = list(dict.fromkeys(piece.message for piece in found if piece.depth < cut))
    quotes, lacking = fitting_quotes(candidates(view, found, cut), budget)
    lines: list[Line] = [preface(recall=situation.recalls), tagged("summary", summary)]
    kept = [*_with_questions(quotes, found), *_unread_results(situation, found, cut), _left_out(lacking)]
    used = len(utf8(lines_text(view.history, view.layout, kept))) - pinned_weight(view, cut, policy)
    lines += kept
    left = min(budget - used, names_budget)
    read, modified = files_touched(folded)
    for tag, paths, share in (("files-modified", modified, _MODIFIED_SHARE), ("files-read", read, _READ_SHARE)):
        listed = tagged(tag, "\n".join(fitting(paths, left // share)))
        lines.append(listed)
        left -= len(utf8(listed))
    tail = [item.message for item in view.items[view.index(cut) :]]
    shown = lines_text(view.history, view.layout, lines)
    staying = {name for one in tail for part in one.of("text") for name in names_by_slot(one)[part.slot]}
    unseen = (name for name in (ranked_names(folded) if left > 0 else ()) if name not in staying and name not in shown)
    lines.append(tagged("names", " ".join(fitting(unseen, left - _TAG_WEIGHT))))
    carried = carried_depths(view.history, cut, budget)
    lines = [line for line in lines if line]
    return Compaction(
        cut,
        "",
        summary,
        read,
        modified,
        carried,
        tuple(lines),
        kept_depths(view.history, cut),
        apart=may_stand_apart(situation),
    )


def hides_summary(compaction: Compaction) -> bool:
    """Return whether the record had no room for the whole of its summary."""
    summary = compaction.summary
    text = "\n".join([compaction.text, *(line for line in compaction.lines if isinstance(line, str))])
    return summary not in text and tagged("summary", summary) not in text


def branch_record(messages: Sequence[Message], summary: str, budget: int) -> str:
    read, modified = files_touched(messages)
    lists = [
        tagged(tag, "\n".join(fitting(paths, budget // 2)))
        for tag, paths in (("files-modified", modified), ("files-read", read))
    ]
    return prompt("branch_record", body="\n".join(filter(None, [tagged("summary", summary), *lists])))


def _with_questions(quotes: Sequence[Quote], found: Sequence[Piece]) -> list[Line]:
    """An answer means little without its question, or a refusal without what was refused."""
    asked = {(piece.depth, piece.part.key): piece.call for piece in found if piece.part.kind == "result"}
    lines: list[Line] = []
    for quote in quotes:
        if call := asked.get((quote.depth, quote.key)):
            subject = subject_of(call, question=quote.label == "user-answer")
            lines.append(f"m{quote.depth}: {tool_name(call)} on {subject}")
        lines.append(quote)
    return lines


def _unread_results(situation: Situation, found: Sequence[Piece], cut: int) -> list[Line]:
    """Where a call is too large to stay, its results leave with it before the model has read them. Quote those."""
    view = situation.view
    if cut < len(view.history.ids) or view.unseen >= len(view.items):
        return []
    first = view.items[view.unseen].depth
    results = [piece for piece in found if piece.depth >= first and piece.origin == "tool" and piece.part.text]
    most = situation.scale.weight_of(situation.room.tail) // max(1, len(results))
    return _with_questions([Quote(one.depth, "part", "tool-output", one.part.key, most) for one in results], found)


def _left_out(depths: Sequence[int]) -> str:
    if not depths:
        return ""
    refs = ", ".join(f"m{depth}" for depth in depths[-_MOST_LISTED:])
    return prompt(
        "left_out", refs=refs if len(depths) <= _MOST_LISTED else f"{refs} and {len(depths) - _MOST_LISTED} more"
    )
