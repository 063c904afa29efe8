"""Which of the user's words and the agent's instructions a block of the record quotes, and what gives way first."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.config import Policy
from proxy.context.origins import STAYS, Piece, is_output, pieces
from proxy.context.record import quoted
from proxy.context.view import View, originals
from proxy.log.edits import Quote
from proxy.protocols.message import REMINDER, attached_notes
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import json_object, utf8

_TAG_WEIGHT = 48
_SHORT = 1500  # weight up to which a user's message is more likely an instruction than pasted material
_LEAST_CLIP = 200  # weight below which a clipped quote says nothing
_MOST_CLIPPED = 40  # quotes that share what is left; a smaller share of more would say nothing
_OPENING_SHARE = 0.6  # of the budget, that a long opening may take ahead of short later messages


class Candidate(Struct, frozen=True):
    """Something that should stay, with what it weighs in the record."""

    quote: Quote
    weight: int
    characters: int
    by_user: bool
    opening: bool = False  # it came before the model's first answer
    current: bool = False  # it is the user's latest message


def client_pieces(protocol: Protocol, view: View, policy: Policy, start: int = 0) -> list[Piece]:
    """Return the conversation from a depth on as the client has it, without the proxy's hidden rounds."""
    layout = replace(view.layout, rounds={})
    return list(pieces(originals(protocol, view.history, layout, start), policy))


def candidates(view: View, found: Sequence[Piece], cut: int) -> list[Candidate]:
    """Return what should stay of the pieces before the cut, in order. Those after it may have replaced some."""
    latest = {(piece.topic, piece.part.kind): piece.depth for piece in found if piece.topic}
    typed = [piece.depth for piece in found if piece.label == "user-message" and piece.part.key]
    newest = typed[-1] if typed else -1
    first_answer = _first_answer(view)
    # A repeat stands at its last place, since it overrules what was said in between.
    by_text: dict[object, Candidate] = {}
    for piece in found:
        if piece.depth >= cut:
            break
        if piece.message.role == "system" or (piece.topic and latest[piece.topic, piece.part.kind] > piece.depth):
            continue
        for quote in _quotes_of(piece, found, opening=piece.depth < first_answer, current=piece.depth == newest):
            text = quoted(view.history, view.layout, quote)
            weight = _media_weight(piece) if quote.what == "media" else len(utf8(text)) + _TAG_WEIGHT * bool(text)
            by_user = piece.origin == "user" and quote.what not in ("notes", "attached")
            current = by_user and piece.depth == newest
            key = text if text and piece.depth >= first_answer and quote.label != "user-answer" else quote
            by_text.pop(key, None)
            by_text[key] = Candidate(quote, weight, len(text), by_user, piece.depth < first_answer, current)
    return list(by_text.values())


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
    left = _take_clipped(unfitted_opening, chosen, left // 2) + left - left // 2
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
    """Return what a long latest user message adds to the record if it is folded: no compaction frees that."""
    history, layout = view.history, view.layout
    depth = _latest_typed(view, policy)
    if depth is None or depth >= cut:
        return 0
    weight = len(utf8(quoted(history, layout, Quote(depth, "words"))))
    return weight if weight > _SHORT else 0


def _latest_typed(view: View, policy: Policy) -> int | None:
    history, layout = view.history, view.layout
    for index in range(len(history.messages) - 1, history.lead - 1, -1):
        message, depth = history.messages[index], history.depths[index]
        if message.role in ("user", "tool") and depth not in layout.commands and message.words:
            before = history.messages[index - 1]
            if not is_output(before.text if index and before.role == "assistant" else "", message, policy):
                return depth
    return None


def _quotes_of(piece: Piece, found: Sequence[Piece], *, opening: bool, current: bool) -> list[Quote]:
    part, depth = piece.part, piece.depth
    if piece.origin not in STAYS:
        return [Quote(depth, "attached", "agent-note")] if attached_notes(part) else []
    if part.kind == "media":
        return [Quote(depth, "media")] if current else []
    if part.kind == "text":
        words = [Quote(depth, "words", piece.label)] if part.key else []
        # The opening always gets a place for reminders, since the agent may put the project's rules there later.
        return [*words, Quote(depth, "notes", "agent-note")] if opening or REMINDER in part.text else words
    if part.kind == "call" and piece.label == "plan" and _result_repeats(piece, found):
        return []
    return [Quote(depth, "part", piece.label, part.key)] if part.kind in ("call", "result") else []


def _result_repeats(call: Piece, found: Sequence[Piece]) -> bool:
    """Claude Code's result for an approved plan holds the plan again."""
    plan = (json_object(call.part.text) or {}).get("plan")
    results = [piece.part.text for piece in found if piece.call is call.part and piece.part.kind == "result"]
    return not isinstance(plan, str) or any(plan in text for text in results)


def _media_weight(piece: Piece) -> int:
    return sum(part.weight for part in piece.message.of("media"))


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
    texts = [one for one in ranked if one.characters][: max(0, left) // (_LEAST_CLIP + 2 * _TAG_WEIGHT)]
    for done, one in enumerate(texts):
        share = min(one.weight, left // (len(texts) - done))
        chosen[one.quote] = replace(one.quote, most=max(1, (share - 2 * _TAG_WEIGHT) * one.characters // one.weight))
        left -= share
    return left
