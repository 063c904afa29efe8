"""`context_tree_query`: the originals of whatever left the view, on the requester's own path."""

import re
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from proxy.context.layout import Layout
from proxy.context.refs import ref_of, refs_at
from proxy.context.view import Original, View, originals
from proxy.protocols.message import Message, Part
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json

_REF = re.compile(
    r"(?P<history>h\d{1,3}\.)?m?(?P<first>\d{1,9})(?P<part>\.\d{1,6})?"
    r"(?:\s*(?:-|\.\.)\s*(?:h\d{1,3}\.)?m?(?P<last>\d{1,9}))?"
)
_AROUND = 120  # characters on each side of a match
_HITS_EACH = 3
_PAGE_HITS = 30
_LEAST_PAGE = 300  # characters
_MOST_IDS, _LONGEST_OFFSET = 50, 11  # the latter in digits
USAGE = 'Give {"ids": ["m12"]} to read, {"query": "text"} to search, and "offset" as a whole number to go on.'
_NO_ROOM = "\n[The rest did not fit the context window. Ask for less at a time, or search.]"


class Query(Struct, frozen=True):
    ids: list[str]
    text: str
    offset: int


class Recalled(Struct, frozen=True):
    text: str
    failed: bool = False
    media: tuple[Json, ...] = ()


class Piece(Struct, frozen=True, gc=False):
    depth: int
    ref: str
    label: str
    part: Part
    in_view: bool
    history: str = ""  # how its ref starts, if it is from before the agent's own compaction: "h1." for the first


class Past(Struct, frozen=True):
    """What the log has of a conversation, and its request no longer holds."""

    earlier: Sequence[View] = ()  # histories that the agent has summarized itself, the newest first
    dropped: Sequence[Original] = ()  # what has slid out of this one


NO_PAST = Past()


def query_in(arguments: Json) -> Query | None:
    """Read a call's arguments, as leniently as small models need. None if they make no sense."""
    ids = arguments.get("ids") or arguments.get("id") or []
    text, offset = arguments.get("query") or "", str(arguments.get("offset") or 0)
    if isinstance(ids, str):  # a list, written as text
        ids = [one for part in ids.split(",") if (one := part.strip(" []\"'"))]
    elif not isinstance(ids, list):
        ids = [ids]
    if not (isinstance(text, str) and all(isinstance(one, str | int) for one in ids)):
        return None
    if not offset.isdecimal() or len(offset) > _LONGEST_OFFSET:
        return None
    return Query([str(one) for one in ids[:_MOST_IDS]], text, int(offset))


def recall(
    protocol: Protocol, view: View, ids: Sequence[str], query: str, offset: int, page: int, past: Past = NO_PAST
) -> Recalled:
    """Return at most about `page` characters: the named originals, or matches of the query, or an index."""
    pieces = list(_all_pieces(protocol, view, past))
    if not ids:
        return _search([piece for piece in pieces if not piece.in_view], query, offset, page)
    found = {wanted: _named(pieces, wanted.strip()) for wanted in ids}
    unknown = ", ".join(repr(wanted[:80]) for wanted, named in found.items() if not named)
    advice = "Use a tool-call id or a ref such as m12 from this conversation, or search with `query`."
    missing = f"Nothing has the id {unknown}. {advice}" if unknown else ""
    chosen = [piece for named in found.values() for piece in named]
    if not chosen:
        return Recalled(missing, failed=True)
    answer = _search(chosen, query, offset, page) if query else _read(chosen, offset, page)
    return Recalled(f"{answer.text}\n\n{missing}" if missing else answer.text, answer.failed, answer.media)


def shortened_page(protocol: Protocol, message: Message, share: float) -> Message:
    """Keep this share of each long answer in a message, and none of its attachments."""
    long = [part for part in message.of("result") if part.media or len(part.text) > _LEAST_PAGE]
    texts = {part.slot: part.text[: int(len(part.text) * share)] + _NO_ROOM for part in long}
    return protocol.rewrite(message, texts) if texts else message


def _all_pieces(protocol: Protocol, view: View, past: Past) -> Iterator[Piece]:
    for number, earlier in enumerate(reversed(past.earlier), 1):
        for piece in _pieces(originals(protocol, earlier.history, earlier.layout), earlier.layout):
            yield replace(piece, ref=f"h{number}.{piece.ref}", in_view=False, history=f"h{number}.")
    own = merge(past.dropped, originals(protocol, view.history, view.layout), key=attrgetter("depth"))
    yield from _pieces(own, view.layout)


def _pieces(said: Iterable[Original], layout: Layout) -> Iterator[Piece]:
    tools: dict[str, str] = {}
    for depth, group in groupby(said, attrgetter("depth")):
        messages = [original.message for original in group]
        refs, stubs = refs_at(depth, messages), layout.stubs.get(depth, ())
        for message in messages:
            for part in message.parts:
                if part.kind == "call":
                    tools[part.call_id] = part.name
                    label = f"arguments of {part.name}"
                elif part.kind == "result":
                    label = f"{'failed ' * part.failed}result of {tools.get(part.call_id, 'a tool')}"
                else:
                    label = f"{'user' if message.role == 'tool' else message.role} {part.kind}"
                if part.kind != "tools" and (part.text or part.media or part.call_id):
                    yield Piece(
                        depth, ref_of(depth, part, refs), label, part, depth >= layout.cut and part.key not in stubs
                    )


def _named(pieces: Sequence[Piece], wanted: str) -> list[Piece]:
    if by_call := [piece for piece in pieces if wanted and piece.part.call_id == wanted]:
        results = [piece for piece in by_call if piece.part.kind != "call"]
        return results + [piece for piece in by_call if piece.part.kind == "call" and not (piece.in_view and results)]
    if not (ref := _REF.fullmatch(wanted.lower())):
        return []
    named = _referred(pieces, ref, ref["history"] or "")
    if not ref["history"] and all(piece.in_view for piece in named):  # the agent's summary may have copied the ref
        latest = next((piece.history for piece in reversed(pieces) if piece.history), None)
        named += _referred(pieces, ref, latest) if latest else []
    # The record has one ref for a call and its result.
    answered = {piece.part.call_id for piece in named if piece.part.kind == "result"}
    calls = [piece for piece in pieces if piece.part.kind == "call" and piece.part.call_id in answered]
    return named + [call for call in calls if not call.in_view and call not in named]


def _referred(pieces: Sequence[Piece], ref: re.Match[str], history: str) -> list[Piece]:
    if ref["part"]:
        return [piece for piece in pieces if piece.ref == f"{history}m{ref['first']}{ref['part']}"][:1]
    first, last = int(ref["first"]), int(ref["last"] or ref["first"])
    return [piece for piece in pieces if piece.history == history and first <= piece.depth <= last]


def _read(pieces: Sequence[Piece], offset: int, page: int) -> Recalled:
    """Page through the pieces' texts as if they were one, so that an offset into a single text is exact."""
    total = sum(len(piece.part.text) for piece in pieces)
    if offset >= max(total, 1):
        return Recalled(f"The offset is past the end: there are {total:,} characters.", failed=True)
    sections: list[str] = []
    media: list[Json] = []
    position, end = 0, offset
    for piece in pieces:
        text, start = piece.part.text, max(0, offset - position)
        if page > 0 and (start < len(text) or position >= offset):
            shown = text[start : start + page]
            span = f", characters {start:,} to {start + len(shown):,} of {len(text):,}" * (len(shown) < len(text))
            sections.append(f"[{piece.ref}: {piece.label}{span}]\n{shown}")
            media += piece.part.media if not start else ()
            page, end = page - len(shown) - 50, position + start + len(shown)
        position += len(text)
    if end < total:
        sections.append(f"[There is more: call again with the same ids and offset={end}.]")
    return Recalled("\n".join(sections), media=tuple(media[:8]))


def _search(pieces: Sequence[Piece], query: str, offset: int, page: int) -> Recalled:
    phrase = _lowered(query.strip())
    lowered = [(piece, _lowered(piece.part.text)) for piece in reversed(pieces)]
    matches = [(piece, text) for piece, text in lowered if phrase in text]
    if not matches and len(words := sorted(phrase.split()[:12], key=len)) > 1:
        matches, phrase = [(piece, text) for piece, text in lowered if all(word in text for word in words)], words[-1]
    if not matches:
        return Recalled(f"Nothing out of view matches {query[:200]!r}. Try fewer or other words.")
    lines = [f"{len(matches)} matches, newest first. Read one with ids=[ref], from an offset if you like."]
    for number, (piece, text) in enumerate(matches[offset:], offset):
        if page <= 0 or number >= offset + _PAGE_HITS:
            lines.append(f"[There are more: call again with offset={number}.]")
            break
        at, size = text.find(phrase), len(text)
        for _ in range(_HITS_EACH if phrase else 1):
            excerpt = piece.part.text[max(0, at - _AROUND) : at + len(phrase) + _AROUND]
            lines.append(f"[{piece.ref}: {piece.label}, at {at:,} of {size:,}] {' '.join(excerpt.split())}")
            page -= len(lines[-1])
            if (at := text.find(phrase, at + len(phrase) + _AROUND)) < 0:
                break
    return Recalled("\n".join(lines))


def _lowered(text: str) -> str:
    """Return the text in lower case, with each character in its place: `str.lower` makes two of a Turkish \u0130."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")
