"""Which of the user's words and the agent's instructions a block of the record quotes, and what gives way first."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.config import Policy
from proxy.context.origins import Piece, just_before, pieces, request_depth
from proxy.context.record import quoted
from proxy.context.view import View, originals
from proxy.log.edits import Quote
from proxy.protocols.message import REMINDER, attached_notes
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import utf8

_TAG_WEIGHT = 48
_SHORT = 1500  # weight up to which a user's message is more likely an instruction than pasted material
_LEAST_CLIP = 200  # weight below which a clipped quote says nothing
_MOST_CLIPPED = 40  # quotes that share what is left; a smaller share of more would say nothing
_OPENING_SHARE = 0.6  # of the budget, that a long opening may take ahead of short later messages
_AS_FULL = 0.5  # of an earlier result's weight, from which the same call's later result stands for it
_TYPED_IN_MID_TURN = re.compile(r"The user sent (?:a new|the following) message")  # Claude Code, in a reminder


class Candidate(Struct, frozen=True):
    """Something that should stay, with what it weighs in the record."""

    quote: Quote
    text: str
    weight: int
    by_user: bool
    opening: bool  # it came before the model's first answer
    current: bool  # it is part of the user's latest request


def client_pieces(protocol: Protocol, view: View, policy: Policy, start: int = 0) -> list[Piece]:
    """Return the conversation from a depth on as the client has it, without the proxy's hidden rounds."""
    layout = replace(view.layout, rounds={})
    said = list(originals(protocol, view.history, layout, start))
    return list(pieces(said, policy, just_before(view.history, start)))


def candidates(view: View, found: Sequence[Piece], cut: int, policy: Policy) -> list[Candidate]:
    """Return what should stay of the pieces before the cut, in order. Those after it may have replaced some."""
    request, first_answer, outdated = request_depth(view, policy), _first_answer(view), _outdated(found)
    wanted: dict[Quote, Candidate] = {}
    for index, piece in enumerate(found):
        if piece.depth >= cut or piece.message.role == "system":
            continue
        stays, opening = piece.stays and index not in outdated, piece.depth < first_answer
        in_request = request is not None and piece.depth >= request
        for quote in _quotes_of(piece, opening=opening, in_request=in_request) if stays else _notes_after(piece):
            text = quoted(view.history, view.layout, quote)
            is_note = quote.what in ("notes", "attached")
            by_user = bool(_TYPED_IN_MID_TURN.search(text)) if is_note else piece.origin == "user"
            current = by_user and not is_note and (piece.depth == request or quote.what == "media")
            wanted[quote] = Candidate(quote, text, _weight(quote, text, piece), by_user, opening, current)
    return list(wanted.values())


def without_repeats(wanted: Sequence[Candidate], *, in_dialogue: bool) -> list[Candidate]:
    """A repeat stands at its last place, since it overrules what was said in between.

    An answer is no repeat, as its question differs. Nor is a short "yes" in a record that shows what each followed.
    """
    kept: dict[object, Candidate] = {}
    for one in wanted:
        is_reply = one.quote.label == "user-answer" or (in_dialogue and one.by_user and one.weight <= _SHORT)
        key = one.quote if is_reply or one.opening or one.quote.label == "todo-item" or not one.text else one.text
        kept.pop(key, None)
        kept[key] = one
    return list(kept.values())


def fitting_quotes(wanted: Sequence[Candidate], budget: int) -> tuple[list[Quote], list[int]]:
    """Choose quotes of about this weight, and return the depths that are not whole too.

    The user's latest words are always whole, and a long message of theirs is not counted. Then come the opening, the
    user's short messages, and the rest, each from the newest back. What does not fit whole shares what is left.
    """
    chosen = {one.quote: one.quote for one in wanted if one.current and one.quote.what != "media"}
    left = budget - sum(one.weight for one in wanted if one.quote in chosen and one.weight <= _SHORT)
    newest_first = wanted[::-1]
    short = [one for one in newest_first if one.by_user and one.weight <= _SHORT]
    opening = [one for one in newest_first if one.opening or one.current]
    spared = min(sum(one.weight for one in short), int(budget * (1 - _OPENING_SHARE)))
    ranks = (([one for one in short if one.opening], 0), (opening, spared), (short, 0))
    for ranked, reserve in ranks:
        left = _take_whole(ranked, chosen, left, reserve)
    unfitted_opening = [one for one in opening if one.quote not in chosen]
    half = left // 2
    left += _take_clipped(unfitted_opening, chosen, half) - half
    left = _take_whole(newest_first, chosen, left, 0)
    _take_clipped([one for one in newest_first if one.quote not in chosen][:_MOST_CLIPPED], chosen, left)
    lacking = {one.quote.depth for one in wanted if chosen.get(one.quote) != one.quote and one.weight}
    return merged(chosen[one.quote] for one in wanted if one.quote in chosen), sorted(lacking)


def merged(quotes: Iterable[Quote]) -> list[Quote]:
    """Where a message's words and its reminders both stay whole, show it as it came."""
    quotes = list(quotes)
    halves = {(quote.depth, quote.what) for quote in quotes if not quote.most}
    whole = {depth for depth, what in halves if what == "words" and (depth, "notes") in halves}
    return [
        replace(quote, what="message") if quote.what == "words" and quote.depth in whole else quote
        for quote in quotes
        if not (quote.what == "notes" and quote.depth in whole)
    ]


def pinned_weight(view: View, cut: int, policy: Policy) -> int:
    """Return what a long latest user message adds to the record if it is before the cut: no compaction frees that."""
    depth = request_depth(view, policy)
    if depth is None or depth >= cut:
        return 0
    weight = len(utf8(quoted(view.history, view.layout, Quote(depth, "words"))))
    return weight if weight > _SHORT else 0


def _outdated(found: Sequence[Piece]) -> set[int]:
    """Return the indexes of the pieces that a later call on the same topic has replaced."""
    standing: dict[str, set[int]] = {}
    outdated: set[int] = set()
    for index, piece in enumerate(found):
        if piece.topic:
            earlier = standing.setdefault(piece.topic, set())
            replaced = {at for at in earlier if _replaces(piece, found[at])}
            outdated |= replaced
            standing[piece.topic] = (earlier - replaced) | {index}
    return outdated


def _replaces(later: Piece, earlier: Piece) -> bool:
    if later.rule is None or later.rule.replaces == "none" or later.call is earlier.call:
        return False
    if later.rule.replaces == "all":
        return True
    earlier_weight = earlier.part.weight - len(attached_notes(earlier.part))
    return not later.part.failed and later.part.weight >= earlier_weight * _AS_FULL


def _quotes_of(piece: Piece, *, opening: bool, in_request: bool) -> Iterator[Quote]:
    part, depth = piece.part, piece.depth
    if part.kind in ("call", "result"):
        yield Quote(depth, "part", piece.label, part.key)
    if part.kind == "text" and part.key:
        yield Quote(depth, "words", piece.label)
    # The opening always gets a place for reminders, since the agent may put the project's rules there later.
    if part.kind == "text" and (opening or REMINDER in part.text):
        yield Quote(depth, "notes", "agent-note")
    if part.media and in_request and piece.origin == "user":
        yield Quote(depth, "media", key=part.key if part.kind == "result" else "")


def _notes_after(piece: Piece) -> Iterator[Quote]:
    """The reminders that came with a tool's output stay, whatever becomes of the output."""
    if attached_notes(piece.part):
        yield Quote(piece.depth, "attached", "agent-note")
    elif piece.origin == "tool" and piece.part.kind == "text" and not piece.part.key:
        yield Quote(piece.depth, "notes", "agent-note")


def _weight(quote: Quote, text: str, piece: Piece) -> int:
    if quote.what != "media":
        return len(utf8(text)) + _TAG_WEIGHT if text else 0
    return piece.part.weight if quote.key else sum(part.weight for part in piece.message.of("media"))


def _first_answer(view: View) -> int:
    history = view.history
    pairs = zip(history.depths, history.messages, strict=True)
    return next((depth for depth, message in pairs if message.role == "assistant"), len(history.ids))


def _take_whole(ranked: Iterable[Candidate], chosen: dict[Quote, Quote], left: int, reserve: int) -> int:
    for one in ranked:
        if one.quote not in chosen and left - one.weight >= reserve:
            chosen[one.quote] = one.quote
            left -= one.weight
    return left


def _take_clipped(ranked: Sequence[Candidate], chosen: dict[Quote, Quote], left: int) -> int:
    """Give the first of these equal shares of what is left, as many as get a share that says something."""
    texts = [one for one in ranked if one.text][: max(0, left) // (_LEAST_CLIP + 2 * _TAG_WEIGHT)]
    for done, one in enumerate(texts):
        share = min(one.weight, left // (len(texts) - done))
        chosen[one.quote] = replace(one.quote, most=max(1, (share - 2 * _TAG_WEIGHT) * len(one.text) // one.weight))
        left -= share
    return left
