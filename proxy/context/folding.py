"""A fold: whole old steps leave the view, and a block of the record tells what they were."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from proxy.context.cut import carried_depths, kept_depths
from proxy.context.lines import ending_of, gist_of, inert, mentions, opening, subject_of, tool_name
from proxy.context.names import names_by_slot, names_in
from proxy.context.origins import STAYS, Piece
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.quotes import candidates, client_pieces, merged
from proxy.context.record import lines_text
from proxy.context.refs import ref_of, refs_at
from proxy.context.situation import Situation
from proxy.context.view import View
from proxy.log.edits import Fold, Line, Quote
from proxy.protocols.message import Message

COMMENT, ANSWER = 600, 6000  # characters kept of what the model wrote beside a call, and of what it told the user
NAMES_SHARE = 0.04  # of a result's length, for its names ...
FEWEST_NAMES, MOST_NAMES = 120, 900  # ... within these bounds, in characters
OWN_NAMES = 400  # characters for the names in what the model wrote, which it is the likeliest to use again
_TEXT_CALL = 200  # characters kept of the end of an answer that holds a call written as text


def fold_at(situation: Situation, cut: int) -> Fold:
    """Return the fold of all between the record and a depth."""
    view, layout = situation.view, situation.view.layout
    found = client_pieces(situation.protocol, view, situation.policy, layout.cut)
    quotes: dict[int, list[Quote]] = {}
    standing = _standing_notes(view)
    for quote in merged(one.quote for one in candidates(view, found, cut)):
        is_repeat = (
            quote.what == "attached" and lines_text(view.history, layout, [quote]).partition("\n")[2] in standing
        )
        if not is_repeat:
            quotes.setdefault(quote.depth, []).append(quote)
    writer = _Writer(situation, found)
    lines: list[Line] = [] if layout.blocks else [preface(recall=situation.recalls)]
    for depth, group in groupby((piece for piece in found if piece.depth < cut), attrgetter("depth")):
        lines += writer.lines_at(depth, list(group))
        lines += quotes.get(depth, ())
    carried = carried_depths(view.history, cut, situation.scale.weight_of(situation.room.instructions))
    return Fold(cut, _joined(lines), carried, kept_depths(view.history, cut), apart=situation.beliefs.writes_cache)


def preface(*, recall: bool) -> str:
    return f"{prompt('preface')} {prompt('recall')}" if recall else prompt("preface")


class _Writer:
    """Writes a block's lines in order, naming nothing twice."""

    def __init__(self, situation: Situation, found: Sequence[Piece]) -> None:
        view = situation.view
        self._summaries = situation.drafts.stubs
        self._known = {name for item in view.items[: view.index(view.layout.cut)] for name in _names(item.source)}
        self._with_calls = _answers_with_calls(found)

    def lines_at(self, depth: int, found: list[Piece]) -> Iterator[str]:
        refs = refs_at(depth, list(dict.fromkeys(piece.message for piece in found)))
        for piece in found:
            part, ref = piece.part, ref_of(depth, piece.part, refs)
            if part.kind == "result" or (part.kind == "text" and piece.origin == "tool"):
                yield self._result(piece, ref)
            elif part.kind == "text" and piece.origin == "model" and part.key:
                yield self._said(piece, ref)
            elif part.kind == "text" and piece.origin == "proxy":
                yield tagged("agent-note", part.text)
            elif part.kind == "media":
                yield f"{ref}: an attachment came here."
            elif part.kind == "other" and piece.message.role != "system":
                yield f"{ref}: {inert(part.name)}, {opening(part.text, _TEXT_CALL)}"
            elif piece.origin in STAYS and part.kind == "text":
                self._known.update(names_by_slot(piece.message)[part.slot])

    def _result(self, piece: Piece, ref: str) -> str:
        part, call = piece.part, piece.call
        subject = subject_of(call, question=piece.label == "user-answer") if call else ""
        line = f"{ref}: {tool_name(call)} on {subject}" if subject else f"{ref}: {tool_name(call)}"
        if ending := ending_of(part):
            line += f" ({ending})"
        if piece.origin in STAYS:  # it is quoted next, unless a later one has replaced it
            return line
        summary = self._summaries.get(part.key)
        line += f". In short: {inert(summary)}" if summary else f" gave {gist_of(part)}"
        self._known.update(names_in(line))
        own = mentions(names_in(call.text, escaped=True), OWN_NAMES, self._known) if call else ""
        budget = min(max(int(len(part.text) * NAMES_SHARE), FEWEST_NAMES), MOST_NAMES)
        named = f"{own} {mentions(names_by_slot(piece.message)[part.slot], budget, self._known)}".strip()
        return f"{line}; names: {named}" if named else line

    def _said(self, piece: Piece, ref: str) -> str:
        text = piece.part.text.strip()
        shown = inert(clipped(text, COMMENT if piece.depth in self._with_calls else ANSWER))
        self._known.update(names_in(shown))
        named = mentions(names_by_slot(piece.message)[piece.part.slot], OWN_NAMES, self._known)
        line = f'{ref}: the assistant said "{shown}"'
        return f"{line}; names: {named}" if named else line


def _answers_with_calls(found: Sequence[Piece]) -> set[int]:
    """Return the depths of the answers that a tool's output follows."""
    depths: set[int] = set()
    answer: list[int] = []
    for piece in found:
        if piece.message.role == "assistant":
            answer.append(piece.depth)
        elif piece.message.role != "system":
            if piece.origin == "tool" or piece.part.kind == "result":
                depths.update(answer)
            answer = []
    return depths


def _standing_notes(view: View) -> str:
    return "\n".join(item.source.text for item in view.items[view.history.lead : view.index(view.layout.cut)])


def _names(message: Message) -> Iterator[str]:
    for names in names_by_slot(message).values():
        yield from names


def _joined(lines: Sequence[Line]) -> tuple[Line, ...]:
    joined: list[Line] = []
    for is_text, group in groupby(lines, lambda line: isinstance(line, str)):
        run = list(group)
        joined += ["\n".join(map(str, run))] if is_text else run
    return tuple(joined)
