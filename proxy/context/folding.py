"""A fold: whole old steps leave the view, and a block of the record tells what they were."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from proxy.context.blocks import left_out, may_stand_apart, preface
from proxy.context.carrying import carried_depths, kept_depths, question_depths, written_depths
from proxy.context.files import touches
from proxy.context.lines import deed, ending_of, gist_of, mentions, one_line, opening, subject_of
from proxy.context.names import fitting, names_by_slot, names_in, ranked_names
from proxy.context.origins import Piece
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.quotes import candidates, client_pieces, merged, without_repeats
from proxy.context.record import quoted
from proxy.context.refs import ref_of, refs_at
from proxy.context.situation import Situation
from proxy.context.view import View
from proxy.log.edits import Fold, Line, Quote
from proxy.protocols.message import Message, Part

_COMMENT, _ANSWER = 250, 4000  # characters kept of what the model wrote beside a call, and of what it told the user
_NAMES_SHARE = 0.04  # of the folded weight, for the names that rank highest in the conversation ...
_NAMES_EACH = 24  # ... and characters in each line for others
_SHORTER_THAN_A_REF = 20  # characters
_ANNOUNCEMENT = re.compile(r"(?:Now|Let me|Let's|Next|Run|Also)\b[^.!\n]{0,80}:")
_OTHER = 200  # characters kept of a block that the proxy does not know, such as a call that the provider ran


def fold_at(situation: Situation, cut: int) -> Fold:
    """Return the fold of all between the record and a depth."""
    view, layout = situation.view, situation.view.layout
    found = client_pieces(situation.protocol, view, situation.policy, layout.cut)
    quotes: dict[int, list[Quote]] = {}
    for quote in _quotes(situation, found, cut):
        quotes.setdefault(quote.depth, []).append(quote)
    writer = _Writer(situation, found, cut)
    lines: list[Line] = [] if layout.blocks else [preface(recall=situation.recalls)]
    for depth, group in groupby((piece for piece in found if piece.depth < cut), attrgetter("depth")):
        lines += writer.lines_at(depth, list(group))
        lines += quotes.get(depth, ())
    room, weight_of = situation.room, situation.scale.weight_of
    carried, lacking = carried_depths(view.history, cut, weight_of(room.instructions))
    if lacking:
        lines.append(left_out(lacking))
    written = written_depths(view, cut, weight_of(room.written))
    question = question_depths(view, found, cut, weight_of(room.written))
    if written or question:
        lines.append(prompt("kept_steps"))
    kept = tuple(sorted({*kept_depths(view.history, cut), *written, *question}))
    return Fold(cut, _joined(lines), carried, kept, may_stand_apart(situation))


def _quotes(situation: Situation, found: Sequence[Piece], cut: int) -> list[Quote]:
    """Return all that stays, less a reminder that only repeats the record's latest."""
    view = situation.view
    wanted = without_repeats(candidates(view, found, cut, situation.policy), in_dialogue=True)
    note = next((one for one in wanted if one.quote.what == "attached"), None)
    if note and not note.by_user and note.text == _latest_note(view):
        wanted.remove(note)
    return merged(one.quote for one in wanted)


def _latest_note(view: View) -> str:
    lines = [line for block in view.layout.blocks for line in block.lines]
    notes = [line for line in lines if isinstance(line, Quote) and line.what == "attached"]
    return quoted(view.history, view.layout, notes[-1]) if notes and not notes[-1].most else ""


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
        self._file = self._file_ref = ""  # the latest file that a line has named
        self._with_calls = _answers_with_calls(found)

    def lines_at(self, depth: int, found: list[Piece]) -> Iterator[str]:
        refs = refs_at(depth, list(dict.fromkeys(piece.message for piece in found)))
        for piece in found:
            part, ref = piece.part, ref_of(depth, piece.part, refs)
            if part.kind == "result" or (part.kind == "text" and piece.origin == "tool" and part.key):
                yield self._result(piece, ref)
            elif part.kind == "text" and piece.origin == "model" and part.key and not self._only_announces(piece):
                yield self._said(piece, ref)
            elif part.kind == "text" and piece.origin == "proxy":
                yield tagged("agent-note", part.text)
            elif part.kind == "media":
                yield f"{ref}: an attachment came here."
            elif part.kind == "other" and piece.message.role != "system":
                yield f"{ref}: {one_line(part.name)}, {opening(part.text, _OTHER)}"
            elif piece.stays and part.kind in ("text", "call"):
                self._known.update(names_by_slot(piece.message)[part.slot])

    def _result(self, piece: Piece, ref: str) -> str:
        part, call = piece.part, piece.call
        subject = subject_of(call, question=piece.label == "user-answer") if call else ""
        line = deed(call, self._named(call, subject, ref) if call else "", question=piece.answers_question)
        if ending := ending_of(part):
            line += f" ({ending})"
        if piece.stays:  # it is quoted next, unless a later one has replaced it
            return f"{ref}: {line}, with {len(part.media)} attached" if part.media else f"{ref}: {line}"
        summary, gist = self._summaries.get(part.key), gist_of(part, subject)
        first = self._gists.setdefault(part.key, ref)
        if summary:
            line += f". In short: {one_line(summary)}"
        elif first != ref and len(gist) >= _SHORTER_THAN_A_REF:
            line += f", got the same as {first}"
        else:
            line += f", got {gist}"
        line = f"{ref}: {line}"
        self._known.update(names_in(line))
        own = names_in(call.text, escaped=True) if call else []
        named = self._mentions([*own, *names_by_slot(piece.message)[part.slot]])
        return f"{line}; names: {named}" if named else line

    def _named(self, call: Part, subject: str, ref: str) -> str:
        """A run of calls on one file names it once."""
        if [path for path, _ in touches(call)] != [subject] or len(subject) <= _SHORTER_THAN_A_REF:
            return subject
        if subject == self._file:
            return f"the file of {self._file_ref}"
        self._file, self._file_ref = subject, ref
        return subject

    def _mentions(self, names: list[str]) -> str:
        """Return those that rank high in the whole conversation, and a few more: a short result's ids never do."""
        wanted = [name for name in dict.fromkeys(names) if name in self._wanted and name not in self._known]
        self._known.update(wanted)
        return " ".join([*wanted, mentions(names, _NAMES_EACH, self._known)]).strip()

    def _only_announces(self, piece: Piece) -> bool:
        """A lead-in such as "Now run the tests:" says no more than the line of the call that follows it."""
        if piece.depth not in self._with_calls or not _ANNOUNCEMENT.fullmatch(piece.part.text.strip()):
            return False
        return self._known.issuperset(names_by_slot(piece.message)[piece.part.slot])

    def _said(self, piece: Piece, ref: str) -> str:
        text = piece.part.text.strip()
        shown = one_line(clipped(text, _COMMENT if piece.depth in self._with_calls else _ANSWER))
        self._known.update(names_in(shown))
        named = self._mentions(names_by_slot(piece.message)[piece.part.slot])
        line = f'{ref}: you said "{shown}"'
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


def _names(message: Message) -> Iterator[str]:
    for names in names_by_slot(message).values():
        yield from names


def _joined(lines: Sequence[Line]) -> tuple[Line, ...]:
    joined: list[Line] = []
    for is_text, group in groupby(lines, lambda line: isinstance(line, str)):
        run = list(group)
        joined += ["\n".join(map(str, run))] if is_text else run
    return tuple(joined)
