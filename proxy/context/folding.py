"""A fold: whole old steps leave the view, and a block of the record tells what they were."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import attrgetter

from proxy.context.carrying import carried_depths, kept_depths, written_depths
from proxy.context.lines import ending_of, gist_of, mentions, one_line, opening, subject_of, tool_name
from proxy.context.names import fitting, names_by_slot, names_in, ranked_names
from proxy.context.origins import STAYS, Piece
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.quotes import candidates, client_pieces, merged
from proxy.context.record import lines_text
from proxy.context.refs import ref_of, refs_at
from proxy.context.situation import Situation
from proxy.context.view import View
from proxy.log.edits import Fold, Line, Quote
from proxy.protocols.message import Message

_COMMENT, _ANSWER = 250, 4000  # characters kept of what the model wrote beside a call, and of what it told the user
_NAMES_SHARE = 0.04  # of the folded weight, for the names that rank highest in the conversation ...
_NAMES_EACH = 24  # ... and characters in each line for others
_SHORTER_THAN_A_REF = 20  # characters
_OTHER = 200  # characters kept of a block that the proxy does not know, such as a call that the provider ran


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
    writer = _Writer(situation, found, cut)
    lines: list[Line] = [] if layout.blocks else [preface(recall=situation.recalls)]
    for depth, group in groupby((piece for piece in found if piece.depth < cut), attrgetter("depth")):
        lines += writer.lines_at(depth, list(group))
        lines += quotes.get(depth, ())
    room, weight_of = situation.room, situation.scale.weight_of
    written = written_depths(view.history, cut, weight_of(room.written))
    if written:
        lines.append(prompt("kept_steps"))
    carried = carried_depths(view.history, cut, weight_of(room.instructions))
    kept = tuple(sorted({*kept_depths(view.history, cut), *written}))
    return Fold(cut, _joined(lines), carried, kept, may_stand_apart(situation))


def may_stand_apart(situation: Situation) -> bool:
    """Return whether each block can be a message of its own, so that none is mixed with the user's.

    Some chat templates refuse two user messages in a row. Not so a provider that caches at markers, or one that has
    taken such a pair from this client.
    """
    if situation.beliefs.writes_cache:
        return True
    answered = situation.history.messages[: situation.history.start(situation.last.depth + 1) if situation.last else 0]
    return any(one.role == two.role == "user" for one, two in pairwise(answered))


def preface(*, recall: bool) -> str:
    return f"{prompt('preface')} {prompt('recall')}" if recall else prompt("preface")


class _Writer:
    """Writes a block's lines in order, naming nothing twice."""

    def __init__(self, situation: Situation, found: Sequence[Piece], cut: int) -> None:
        view = situation.view
        self._summaries = situation.drafts.stubs
        self._known = {name for item in view.items[: view.index(view.layout.cut)] for name in _names(item.source)}
        folded = list(dict.fromkeys(piece.message for piece in found if piece.depth < cut))
        present = {name for message in folded for name in _names(message)} - self._known
        ranked = [name for name in ranked_names(view.history.messages) if name in present]
        self._wanted = set(fitting(ranked, int(sum(message.weight for message in folded) * _NAMES_SHARE)))
        self._gists: dict[str, str] = {}  # the first ref of each result, by its key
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
                yield f"{ref}: {one_line(part.name)}, {opening(part.text, _OTHER)}"
            elif piece.origin in STAYS and part.kind == "text":
                self._known.update(names_by_slot(piece.message)[part.slot])

    def _result(self, piece: Piece, ref: str) -> str:
        part, call = piece.part, piece.call
        subject = subject_of(call, question=piece.label == "user-answer") if call else ""
        line = f"{tool_name(call)} on {subject}" if subject else tool_name(call)
        if ending := ending_of(part):
            line += f" ({ending})"
        if piece.origin in STAYS:  # it is quoted next, unless a later one has replaced it
            return f"{ref}: {line}"
        summary, gist = self._summaries.get(part.key), gist_of(part, subject)
        first = self._gists.setdefault(part.key, ref)
        if summary:
            line += f". In short: {one_line(summary)}"
        else:
            line += f" gave {gist}" if first == ref or len(gist) < _SHORTER_THAN_A_REF else f" gave the same as {first}"
        line = f"{ref}: {line}"
        self._known.update(names_in(line))
        own = names_in(call.text, escaped=True) if call else []
        named = self._mentions([*own, *names_by_slot(piece.message)[part.slot]])
        return f"{line}; names: {named}" if named else line

    def _mentions(self, names: list[str]) -> str:
        """Return those that rank high in the whole conversation, and a few more: a short result's ids never do."""
        wanted = [name for name in dict.fromkeys(names) if name in self._wanted and name not in self._known]
        self._known.update(wanted)
        return " ".join([*wanted, mentions(names, _NAMES_EACH, self._known)]).strip()

    def _said(self, piece: Piece, ref: str) -> str:
        text = piece.part.text.strip()
        shown = one_line(clipped(text, _COMMENT if piece.depth in self._with_calls else _ANSWER))
        self._known.update(names_in(shown))
        named = self._mentions(names_by_slot(piece.message)[piece.part.slot])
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
