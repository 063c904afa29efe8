"""`context_tree_query`: the originals of whatever left the view, on the requester's own path."""

import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from heapq import merge
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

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
_HEADING = 50  # characters that a passage's heading takes from its page
_MOST_MEDIA = 8  # attachments on a page
_MOST_WORDS = 12  # of a query that is searched for word by word
_ECHO = 200  # characters of a query or an id that an error repeats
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


class Passage(Struct, frozen=True, gc=False):
    """A part of a message, as recall finds and shows it."""

    depth: int
    ref: str
    label: str
    part: Part
    in_view: bool
    history: str = ""  # how its ref starts, if it is from before the agent's own compaction: "h1." for the first
    call: "Passage | None" = None  # that a result answers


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
    passages = list(_all_passages(protocol, view, past))
    if not ids:
        return _search([passage for passage in passages if not passage.in_view], query, offset, page)
    found = {wanted: _named(passages, wanted.strip(), view) for wanted in ids}
    unknown = ", ".join(repr(wanted[:_ECHO]) for wanted, named in found.items() if not named)
    advice = "Use a tool-call id or a ref such as m12 from this conversation, or search with `query`."
    missing = f"Nothing has the id {unknown}. {advice}" if unknown else ""
    chosen = [passage for named in found.values() for passage in named]
    if not chosen:
        return Recalled(missing, failed=True)
    answer = _search(chosen, query, offset, page) if query else _read(chosen, offset, page)
    return Recalled(f"{answer.text}\n\n{missing}" if missing else answer.text, answer.failed, answer.media)


def shortened_page(protocol: Protocol, message: Message, share: float) -> Message:
    """Keep this share of each long answer in a message, and none of its attachments."""
    long = [part for part in message.of("result") if part.media or len(part.text) > _LEAST_PAGE]
    texts = {part.slot: part.text[: int(len(part.text) * share)] + _NO_ROOM for part in long}
    return protocol.rewrite(message, texts) if texts else message


def _all_passages(protocol: Protocol, view: View, past: Past) -> Iterator[Passage]:
    for number, earlier in enumerate(reversed(past.earlier), 1):
        yield from _passages(originals(protocol, earlier.history, earlier.layout), None, f"h{number}.")
    own = merge(past.dropped, originals(protocol, view.history, view.layout), key=attrgetter("depth"))
    yield from _passages(own, view.layout, gone={original.depth for original in past.dropped})


def _passages(
    said: Iterable[Original], layout: Layout | None, history: str = "", gone: Container[int] = ()
) -> Iterator[Passage]:
    """With no layout nothing is in view. Nor are the depths that are `gone` from the request."""
    calls: dict[str, Passage] = {}  # the latest with each id, since some servers use the same ids in every answer
    for depth, group in groupby(said, attrgetter("depth")):
        messages = [original.message for original in group]
        refs = refs_at(depth, messages)
        for message in messages:
            for part in message.parts:
                if part.kind == "tools" or not (part.text or part.media or part.call_id):
                    continue
                call = calls.get(part.call_id) if part.kind == "result" else None
                in_view = layout is not None and depth not in gone and _is_shown(layout, depth, part)
                ref = history + ref_of(depth, part, refs)
                passage = Passage(depth, ref, _label(message, part, call), part, in_view, history, call)
                if part.kind == "call":
                    calls[part.call_id] = passage
                yield passage


def _is_shown(layout: Layout, depth: int, part: Part) -> bool:
    if part.kind == "thinking" and depth < layout.thinking_from:
        return False
    return depth >= layout.cut and part.key not in layout.stubs.get(depth, ())


def _label(message: Message, part: Part, call: Passage | None) -> str:
    """A label gives the role and not the author, since a tool's output may have come in the user's role."""
    if part.kind == "call":
        return f"arguments of {part.name}"
    if part.kind == "result":
        outcome = "failed result" if part.failed else "result"
        return f"{outcome} of {call.part.name if call else 'a tool'}"
    role = "user" if message.role == "tool" else message.role
    return f"{part.kind} in the {role} role"


def _named(passages: Sequence[Passage], wanted: str, view: View) -> list[Passage]:
    if by_call := [passage for passage in passages if wanted and passage.part.call_id == wanted]:
        results = [passage for passage in by_call if passage.part.kind != "call"]
        return results + [one for one in by_call if one.part.kind == "call" and not (one.in_view and results)]
    if not (ref := _REF.fullmatch(wanted.lower())):
        return []
    named = _referred(passages, ref, ref["history"] or "")
    if not named and not ref["history"]:
        named = _round_at(passages, int(ref["first"]), view)
    if not ref["history"] and all(passage.in_view for passage in named):  # the agent's summary may have copied the ref
        latest = next((passage.history for passage in reversed(passages) if passage.history), None)
        named += _referred(passages, ref, latest) if latest else []
    # The record has one ref for a call and its result.
    present = set(map(id, named))
    return named + [one.call for one in named if one.call and not one.call.in_view and id(one.call) not in present]


def _referred(passages: Sequence[Passage], ref: re.Match[str], history: str) -> list[Passage]:
    if ref["part"]:
        return [passage for passage in passages if passage.ref == f"{history}m{ref['first']}{ref['part']}"]
    first, last = int(ref["first"]), int(ref["last"] or ref["first"])
    return [passage for passage in passages if passage.history == history and first <= passage.depth <= last]


def _round_at(passages: Sequence[Passage], depth: int, view: View) -> list[Passage]:
    """A hidden round stands at the first depth of the answer that the client got, which may span several."""
    history = view.history
    for anchor in view.layout.rounds:
        if any(history.depths[index] == depth for index in history.answer(anchor)):
            return [passage for passage in passages if passage.depth == anchor + 1 and not passage.history]
    return []


def _read(passages: Sequence[Passage], offset: int, page: int) -> Recalled:
    """Page through the passages' texts as if they were one, so that an offset into a single text is exact."""
    total = sum(len(passage.part.text) for passage in passages)
    if offset >= max(total, 1):
        return Recalled(f"The offset is past the end: there are {total:,} characters.", failed=True)
    sections: list[str] = []
    media: list[Json] = []
    position, end = 0, offset
    for passage in passages:
        text, start = passage.part.text, max(0, offset - position)
        if page > 0 and (start < len(text) or position >= offset):
            shown = text[start : start + page]
            span = f", characters {start:,} to {start + len(shown):,} of {len(text):,}" if shown != text else ""
            sections.append(f"[{passage.ref}: {passage.label}{span}]\n{shown}")
            media += passage.part.media if not start else ()
            page, end = page - len(shown) - _HEADING, position + start + len(shown)
        position += len(text)
    if end < total:
        sections.append(f"[There is more: call again with the same ids and offset={end}.]")
    return Recalled("\n".join(sections), media=tuple(media[:_MOST_MEDIA]))


def _search(passages: Sequence[Passage], query: str, offset: int, page: int) -> Recalled:
    matches = _matches(passages, query.strip())
    if not matches:
        return Recalled(f"Nothing out of view matches {query[:_ECHO]!r}. Try fewer or other words.")
    lines = [f"{len(matches)} matches, newest first. Read one with ids=[ref], from an offset if you like."]
    for number, (passage, text, phrase) in enumerate(matches[offset:], offset):
        if page <= 0 or number >= offset + _PAGE_HITS:
            lines.append(f"[There are more: call again with offset={number}.]")
            break
        at, size = text.find(phrase), len(text)
        for _ in range(_HITS_EACH if phrase else 1):
            excerpt = passage.part.text[max(0, at - _AROUND) : at + len(phrase) + _AROUND]
            lines.append(f"[{passage.ref}: {passage.label}, at {at:,} of {size:,}] {' '.join(excerpt.split())}")
            page -= len(lines[-1])
            if (at := text.find(phrase, at + len(phrase) + _AROUND)) < 0:
                break
    return Recalled("\n".join(lines))


def _matches(passages: Sequence[Passage], query: str) -> list[tuple[Passage, str, str]]:
    """Return, newest first, each passage that has the phrase or else all its words, its lowered text and what to show.

    A call's arguments are JSON, so the phrase is also looked for with JSON's escapes.
    """
    lowered = [(passage, _lowered(passage.part.text)) for passage in reversed(passages)]
    escaped = [json.dumps(query, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True)]
    spellings = list(dict.fromkeys(map(_lowered, [query, *escaped])))
    matches = []
    for passage, text in lowered:
        if (phrase := next((one for one in spellings if one in text), None)) is not None:
            matches.append((passage, text, phrase))
    words = sorted(spellings[0].split()[:_MOST_WORDS], key=len)
    if matches or len(words) <= 1:
        return matches
    return [(passage, text, words[-1]) for passage, text in lowered if all(word in text for word in words)]


def _lowered(text: str) -> str:
    """Return the text in lower case, with each character in its place: `str.lower` makes two of a Turkish \u0130."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")
