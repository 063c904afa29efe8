"""Links a history that an agent began with its own summary to the one before, so that recall still reaches that.

Only a history that the proxy has shrunk is linked to: the agent's summary was then written from a view.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from proxy.context.logged import current_view
from proxy.context.view import View
from proxy.journal.answers import Given
from proxy.journal.place import Place
from proxy.log import handover
from proxy.log.entries import decode
from proxy.log.handover import Link
from proxy.log.history import History, digest
from proxy.protocols.message import Message
from proxy.protocols.wire import MISSHAPEN, dumps
from proxy.store import Store, StoreError
from proxy.store.async_store import AsyncStore
from proxy.upstream.caller import Caller

_KEPT, _KEPT_FOR_A_SESSION = 86_400.0, 30 * 86_400.0  # seconds; a session may be taken up again much later
_MOST_OFFERS = 32  # that one request is compared with
_MOST_EARLIER = 16  # histories that recall reaches back through


class _Offer(Struct, frozen=True, array_like=True):
    """What a shrunk conversation leaves for a history that may take over from it."""

    conversation: str
    tip: str = ""  # of the request whose reply may be the summary
    prints: Sequence[str] = ()  # of that reply


class Handovers:
    def __init__(self, store: AsyncStore) -> None:
        self._store = store

    async def offer(self, place: Place, output: Sequence[Message]) -> None:
        """After a reply, note it if it may be a summary; and for a session, that this conversation has been shrunk."""
        layout, last, caller = place.view.layout, place.state.reply, place.caller
        if not (layout.shrunk or place.state.earlier):
            return
        prints = []
        ends_turn = not any(message.of("call") for message in output)
        if ends_turn and (caller.session or handover.asks_for_summary(place.history)):
            prints = handover.prints_of("\n".join([message.text for message in output]))
        just_edited = last is None or last.edit != layout.head
        if prints or (caller.session and just_edited):
            offer = dumps(_Offer(place.conversation, place.history.tip, prints))
            seconds = _KEPT_FOR_A_SESSION if caller.session else _KEPT
            await self._store.tell(_offers_of(caller) + place.conversation, offer, seconds, place.conversation)

    async def find(self, caller: Caller, history: History, start: int, related: Given | None) -> Link | None:
        """Return the link for a history that is new from a depth on. `related` gave one of the answers in it."""
        opening = handover.opening_of(history, start)
        with suppress(StoreError):
            if earlier := await self._store.call(lambda store: _earlier(store, caller, opening, related)):
                return Link(history.tip, history.tip_depth, *earlier)
        return None

    async def keep(self, conversation: str, link: Link) -> None:
        def add(store: Store) -> None:
            links = dict.fromkeys([*links_of(store, conversation), link])
            store.facts.put(_links_name(conversation), dumps(list(links)), math.inf, conversation)

        with suppress(StoreError):
            await self._store.call(add)

    async def views(self, link: Link | None) -> list[View]:
        """Return the histories before a link, the newest first, as far as the log still has them."""
        with suppress(StoreError):
            return await self._store.read(lambda store: _views(store, link)) if link else []
        return []


def links_of(store: Store, conversation: str) -> list[Link]:
    with suppress(*MISSHAPEN):
        return decode(store.facts.get(_links_name(conversation)) or b"[]", list[Link])
    return []


def _earlier(store: Store, caller: Caller, opening: list[Message], related: Given | None) -> tuple[str, str] | None:
    """Return the conversation and the tip of the history that this opening takes over from."""
    offers = _offers(store, caller)
    found = handover.prints_in(opening) if any(offer.prints for offer in offers) else set()
    summarized = [offer for offer in offers if handover.holds_summary(found, offer.prints)]
    if len(summarized) == 1 or (summarized and caller.session):
        return summarized[0].conversation, summarized[0].tip
    if not (related or caller.session) or not handover.has_preamble(opening):
        return None
    if related:  # pi keeps the last steps, and has its summary written apart
        return _answered_at(store, related)
    conversations = filter(None, [store.conversation(offer.conversation) for offer in offers])
    latest = max(conversations, key=lambda conversation: conversation.updated, default=None)
    return (latest.id, latest.tip) if latest else None


def _answered_at(store: Store, given: Given) -> tuple[str, str] | None:
    conversation = store.conversation(given.conversation)
    if not (conversation and (conversation.totals.edits or links_of(store, conversation.id))):
        return None
    statement = "SELECT parent FROM entries WHERE conversation = ? AND kind = 'reply' AND id = ?"
    rows = store.database.query(statement, (conversation.id, given.reply))
    return (conversation.id, rows[0][0]) if rows else None


def _offers(store: Store, caller: Caller) -> list[_Offer]:
    name = _offers_of(caller)
    rows = store.database.query(
        "SELECT value FROM facts WHERE name > ? AND name < ? AND expires > ? ORDER BY expires DESC LIMIT ?",
        (name, name + "z", time.time(), _MOST_OFFERS),  # a conversation's id is hexadecimal
    )
    with suppress(*MISSHAPEN):
        return [decode(bytes(row[0]), _Offer) for row in rows]
    return []


def _views(store: Store, link: Link | None) -> list[View]:
    views: list[View] = []
    while link and len(views) < _MOST_EARLIER and (conversation := store.conversation(link.conversation)):
        views.append(current_view(store.tree(conversation), link.tip))
        link = handover.link_on(views[-1].history, links_of(store, conversation.id))
    return views


def _offers_of(caller: Caller) -> str:
    return f"offer{digest(caller.root, caller.session)}"


def _links_name(conversation: str) -> str:
    return f"links:{conversation}"
