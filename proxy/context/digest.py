"""The block that a compaction leaves: a model's summary, if there is one, and the digest that code writes."""

from collections.abc import Iterator, Sequence

from proxy.context.blocks import left_out, may_stand_apart, preface
from proxy.context.carrying import carried_depths, kept_depths
from proxy.context.files import files_touched
from proxy.context.lines import deed, one_line, subject_of, tool_name
from proxy.context.names import fitting, names_by_slot, ranked_names
from proxy.context.origins import Piece
from proxy.context.prompt import prompt, tagged
from proxy.context.quotes import candidates, client_pieces, fitting_quotes, pinned_weight, without_repeats
from proxy.context.record import lines_text
from proxy.context.situation import Situation
from proxy.context.view import View
from proxy.log.edits import Compaction, Line, Quote
from proxy.protocols.message import Message
from proxy.protocols.wire import utf8

_MODIFIED_SHARE, _READ_SHARE = 3, 4  # each list of files gets one in so many of the weight that is left
_TAG_WEIGHT = 20
_NOTES_SHARE = 4  # messages that an operator added get one in so many of the weight for instructions


def compaction_at(situation: Situation, cut: int, summary: str, budget: int, names_budget: int) -> Compaction:
    """Put one block in place of all before the cut.

    Beside the summary it weighs about `budget`, plus a long latest user message. Instructions come first, and files
    and names get at most `names_budget` of what they leave.
    """
    view, policy = situation.view, situation.policy
    found = client_pieces(situation.protocol, view, policy)
    covered = list(dict.fromkeys(piece.message for piece in found if piece.depth < cut))
    added = _added_notes(found, cut, budget // _NOTES_SHARE)
    wanted = without_repeats(candidates(view, found, cut, policy), in_dialogue=False)
    quotes, unquoted = fitting_quotes(wanted, budget - sum(map(len, added)))
    carried, uncarried = carried_depths(view.history, cut, budget)
    kept = [*_introduced(quotes, found), *added, *_unread_results(situation, found, cut)]
    if unquoted or uncarried:
        kept.append(left_out(sorted({*unquoted, *uncarried})))
    used = len(utf8(lines_text(view.history, view.layout, kept))) - pinned_weight(view, cut, policy)
    lines: list[Line] = [preface(recall=situation.recalls), tagged("summary", summary), *kept]
    left = min(budget - used, names_budget)
    read, modified = files_touched(covered)
    for tag, paths, share in (("files-modified", modified, _MODIFIED_SHARE), ("files-read", read, _READ_SHARE)):
        listed = tagged(tag, "\n".join(fitting(paths, left // share)))
        lines.append(listed)
        left -= len(utf8(listed))
    if left > _TAG_WEIGHT:
        unseen = _names_out_of_view(view, cut, covered, lines_text(view.history, view.layout, lines))
        lines.append(tagged("names", " ".join(fitting(unseen, left - _TAG_WEIGHT))))
    steps, apart = kept_depths(view.history, cut), may_stand_apart(situation)
    return Compaction(cut, "", summary, read, modified, carried, tuple(filter(None, lines)), steps, apart)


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


def _introduced(quotes: Sequence[Quote], found: Sequence[Piece]) -> list[Line]:
    """An answer means little without its question, a refusal without what was refused, or a task without its number."""
    by_place = {(piece.depth, piece.part.key): piece for piece in found if piece.call}
    lines: list[Line] = []
    for quote in quotes:
        piece = by_place.get((quote.depth, quote.key)) if quote.what == "part" else None
        if piece and piece.call and piece.part.kind == "result":
            subject = subject_of(piece.call, question=quote.label == "user-answer")
            lines.append(f"m{quote.depth}: {deed(piece.call, subject, question=piece.answers_question)}")
        elif piece:
            topic = f" ({one_line(piece.topic)})" if piece.topic else ""
            lines.append(f"m{quote.depth}: the arguments of {tool_name(piece.call)}{topic}")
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
    return _introduced([Quote(one.depth, "part", "tool-output", one.part.key, most) for one in results], found)


def _added_notes(found: Sequence[Piece], cut: int, budget: int) -> list[str]:
    """Return the messages that were added to the view before the cut: the newest, as far as they fit."""
    notes = [tagged("agent-note", one.part.text) for one in found if one.origin == "proxy" and one.depth < cut]
    return fitting(reversed(notes), budget)[::-1]


def _names_out_of_view(view: View, cut: int, covered: Sequence[Message], shown: str) -> Iterator[str]:
    tail = [item.message for item in view.items[view.index(cut) :]]
    staying = {name for one in tail for part in one.of("text") for name in names_by_slot(one)[part.slot]}
    return (name for name in ranked_names(covered) if name not in staying and name not in shown)
