"""Messages that hold some words, in any case and any order."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

from proxy.log.entries import Conversation, Entry, timed_id
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Message, echo_of
from proxy.protocols.wire import Json, loads
from proxy.reports.faults import Unfit
from proxy.store import Store
from proxy.store.search import might_say, parents
from proxy.store.words import readings

LONGEST = 1000  # characters
_BEFORE, _AFTER = 50, 110  # characters around a match
_REQUEST_ID_LENGTH = len(timed_id(0))  # a message's id is longer
_TERM = re.compile(r'"([^"]*[^"\s][^"]*)"(?!\S)|(\S+)')


def terms_of(text: str) -> list[str]:
    """Split a query into words and "quoted phrases". A quote inside a word is an ordinary character."""
    return list(dict.fromkeys(phrase or word for phrase, word in _TERM.findall(text)))


def search(
    store: Store, text: str, limit: int, within: Conversation | None = None, offset: int = 0, scope: str | None = None
) -> Json:
    """Return the newest messages that hold every term, on every branch, whether or not a model still sees them."""
    if len(text) > LONGEST or not (terms := terms_of(text)):
        raise Unfit(f"give the text to look for, in at most {LONGEST:,} characters")
    found = list(islice(_matches(store, text.strip(), terms, within, scope), offset, offset + limit + 1))
    places = cache(lambda conversation: _Places(store, conversation))
    hits = [
        {"conversation": conversation.id, "title": conversation.title, **places(conversation).of(entry), **hit}
        for conversation, entry, hit in found[:limit]
    ]
    return {"terms": terms, "hits": hits, "more": len(found) > limit}


class _Places:
    """Where a conversation's messages are."""

    def __init__(self, store: Store, conversation: Conversation) -> None:
        links = parents(store, conversation.id)
        self._parents, self._depths, self._current = dict(links), dict[str, int](), {conversation.tip}
        for own, parent in links:
            self._depths[own] = self._depths.get(parent, -1) + 1
        for own, parent in reversed(links):
            if own in self._current:
                self._current.add(parent)

    def of(self, entry: Entry) -> Json:
        """Name an entry by `id`, which lasts, and as `message`, which is its ref while it is on the current branch."""
        own, request = entry.id, None
        if entry.kind == "aside" and len(own) == _REQUEST_ID_LENGTH:  # it closed that request, after its last message
            own, request = self._parents.get(own, own), own
        ref = f"m{self._depths[own]}" if own in self._current and own in self._depths else own
        return {"id": own, "request": request, "message": ref}


def _matches(
    store: Store, text: str, terms: Sequence[str], within: Conversation | None, scope: str | None
) -> Iterator[tuple[Conversation, Entry, Json]]:
    phrase, *patterns = (re.compile(re.escape(one), re.IGNORECASE) for one in (text, *terms))
    conversation_of = cache(store.conversation)
    seen: set[tuple[str, str]] = set()
    for owner, entry in might_say(store, terms, within.id if within else None, scope):
        if not (conversation := conversation_of(owner)):  # forgotten meanwhile
            continue
        message = PROTOCOLS[conversation.protocol].describe(loads(entry.data), entry.data)
        excerpts = [_excerpt(message, pattern) for pattern in patterns]
        if not all(excerpts) or not (hit := _excerpt(message, phrase) or excerpts[0]):
            continue
        # An answer is logged as it was sent, then again as the client sends it back; so is a message after a rewind.
        echo = (owner, echo_of([message]) + hit["before"] + hit["after"])
        if (echo if entry.kind == "output" else (owner, entry.id)) not in seen:
            seen |= {echo} if entry.kind == "output" else {echo, (owner, entry.id)}
            yield conversation, entry, {"time": entry.time, "role": message.role, **hit}


def _excerpt(message: Message, pattern: re.Pattern[str]) -> Json | None:
    for part in message.parts:
        for text in readings(part):
            if found := pattern.search(text):
                start, end = found.span()
                before, after = text[max(0, start - _BEFORE) : start], text[end : end + _AFTER]
                return {"kind": part.kind, "before": before, "match": found[0], "after": after}
    return None
