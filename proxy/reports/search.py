"""Messages that hold a piece of text, in any case."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

from proxy.log.entries import Conversation, Entry
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Message, Part, echo_of
from proxy.protocols.wire import Json, json_object, loads
from proxy.reports.directives import Unfit
from proxy.store import Store
from proxy.store.search import might_say, parents

LONGEST = 1000  # characters
_BEFORE, _AFTER = 50, 110


def search(store: Store, text: str, limit: int, within: Conversation | None = None) -> Json:
    """Return the newest messages that hold the text, on every branch, whether or not a model still sees them."""
    if not text.strip() or len(text) > LONGEST:
        raise Unfit(f"give the text to look for, in at most {LONGEST:,} characters")
    found = list(islice(_matches(store, text, within), limit + 1))

    @cache
    def places(conversation: Conversation) -> tuple[dict[str, int], set[str]]:
        links, depths, current = parents(store, conversation.id), dict[str, int](), {conversation.tip}
        for own, parent in links:
            depths[own] = depths.get(parent, -1) + 1
        for own, parent in reversed(links):
            if own in current:
                current.add(parent)
        return depths, current

    hits = []
    for conversation, entry, hit in found[:limit]:
        depths, current = places(conversation)
        name = f"m{depths[entry.id]}" if entry.id in current and entry.id in depths else entry.id
        hits.append({"conversation": conversation.id, "title": conversation.title, "message": name, **hit})
    return {"hits": hits, "more": len(found) > limit}


def _matches(store: Store, text: str, within: Conversation | None) -> Iterator[tuple[Conversation, Entry, Json]]:
    pattern, conversation_of = re.compile(re.escape(text), re.IGNORECASE), cache(store.conversation)
    seen: set[tuple[str, str]] = set()
    for owner, entry in might_say(store, [text], within.id if within else None):
        if not (conversation := conversation_of(owner)):  # forgotten meanwhile
            continue
        message = PROTOCOLS[conversation.protocol].describe(loads(entry.data), entry.data)
        if not (hit := _hit(message, pattern)):
            continue
        # An answer is logged as it was sent, then again as the client sends it back; so is a message after a rewind.
        echo = (owner, echo_of([message]) + hit["before"] + hit["after"])
        if (echo if entry.kind == "output" else (owner, entry.id)) not in seen:
            seen |= {echo} if entry.kind == "output" else {echo, (owner, entry.id)}
            yield conversation, entry, {"time": entry.time, "role": message.role, **hit}


def _hit(message: Message, pattern: re.Pattern[str]) -> Json | None:
    for part in message.parts:
        for text in _readings(part):
            if found := pattern.search(text):
                start, end = found.span()
                before, after = text[max(0, start - _BEFORE) : start], text[end : end + _AFTER]
                return {"kind": part.kind, "before": before, "match": found[0], "after": after}
    return None


def _readings(part: Part) -> Iterator[str]:
    """Yield a part's text; and if that is JSON with escapes, as arguments and many results are, the strings in it."""
    yield f"{part.name} {part.text}" if part.kind == "call" else part.text
    pending: list[object] = [json_object(part.text)] if part.text.startswith("{") and "\\" in part.text else []
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case dict(fields):
                pending += [*fields, *fields.values()]
            case list(items):
                pending += items
