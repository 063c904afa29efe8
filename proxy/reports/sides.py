"""The log beside what the model saw, at one request."""

from collections.abc import Collection

from msgspec import Struct

from proxy.context.logged import current_view, last_reply, view_at
from proxy.context.view import Item, View
from proxy.log.entries import ReplyRecord
from proxy.log.tree import Tree
from proxy.protocols.message import Message, text_part
from proxy.protocols.wire import Json, dumps, loads
from proxy.reports.branches import descendants, fork_at
from proxy.reports.messages import labels, message_named, request_named, shown
from proxy.reports.record import blocks, said_of
from proxy.reports.requests import details
from proxy.reports.skeleton import Skeleton
from proxy.store.search import NotFound

CLIP = 1500  # characters of a part, unless all are asked for


class Moment(Struct, frozen=True):
    view: View
    reply: ReplyRecord | None  # None where no request ended, as in an imported conversation
    depth: int | None = None  # of the message that was asked for


def moment(tree: Tree, tip: str, request: str = "", message: str = "") -> Moment:
    """Choose a view: that of a request, else the latest that holds a message, else the current one.

    A request's id, given as the message, names its answer. A message's whole id names its first wording.
    """
    if message in tree.replies:
        reply = tree.replies[message]
        return Moment(view_at(tree, reply), reply, reply.depth + 1)
    if request:
        reply = request_named(tree, request)
        view = view_at(tree, reply)
        if not message:
            return Moment(view, reply)
        found = message_named(tree, reply.anchor, message)
        if not view.history.holds(found, tree.depths[found]):
            raise NotFound("that message was no part of that request; leave one of the two out")
        return Moment(view, reply, tree.depths[found])
    depth = None
    if message:
        found = message_named(tree, tip, message)
        later, depth = descendants(tree, found), tree.depths[found]
        if found == message and (first := _before_it_was_revised(tree, found, set(later))):
            return Moment(view_at(tree, first), first, depth)
        tip = tip if tip in later else later[-1]
    return Moment(current_view(tree, tip), last_reply(tree, tip), depth)


def _before_it_was_revised(tree: Tree, message: str, later: Collection[str]) -> ReplyRecord | None:
    """Return the first request that held a message, if the client has since sent it in other words."""
    if not any(entry.parent == message for entries in tree.revisions.values() for entry in entries):
        return None
    return next((reply for reply in tree.replies.values() if reply.anchor in later), None)


def as_sent(tree: Tree, at: Moment) -> Json:
    """Return the view in its protocol's own format, with the client's system prompt and tools."""
    return {
        "request": at.reply.id if at.reply else None,
        "protocol": tree.protocol.name,
        "setup": tree.setup(at.reply.setup)[0] if at.reply else {},
        "edits": [edit.id for edit in at.view.layout.edits],
        "messages": [loads(message.raw) for message in at.view.messages()],
    }


class Clipping(Struct, frozen=True):
    """How many characters of each part to show. What is `whole` is named by its depth, or by its key in the report."""

    most: int | None = CLIP
    whole: Collection[str] = ()

    def of(self, *names: object) -> int | None:
        return None if any(str(name) in self.whole for name in names) else self.most


def sides(tree: Skeleton, at: Moment, limit: int, start: int | None, clipping: Clipping, before: int = 0) -> Json:
    """Return up to `limit` rows, one a depth, from `start`.

    With no start they are the last rows in view, or those from `before` rows above the message that was asked for.
    """
    view, reply = at.view, at.reply
    ids, cut = view.history.ids, view.layout.cut
    if start is None:
        start = max(cut, len(ids) - limit) if at.depth is None else max(0, at.depth - before)
    start = min(start, len(ids))
    end = min(len(ids), start + limit)
    named = labels(tree)

    def most(name: str | int, depth: int | None = None) -> int | None:
        return clipping.of(name, "message") if depth is not None and depth == at.depth else clipping.of(name)

    summary = view.items[view.history.lead : view.index(cut)] if cut else []
    answered = reply if end == len(ids) else None
    answer = tree.outputs.get(answered.id, ()) if answered else ()
    return {
        "request": reply.id if reply else None,
        "details": details(tree, reply) if reply else None,
        "tip": ids[-1] if ids else None,
        "branch": tree.landmarks.branch_of[ids[-1]].number if ids else None,
        "messages": len(ids),
        "cut": cut,
        "start": start,
        "depth": at.depth,
        "setup": [shown(message, most("setup")) for message in _setup(tree, at)],
        "summary": [shown(item.message, None) for item in summary if item.message.raw],
        "blocks": blocks(view),
        "kept": view.layout.blocks[-1].kept if cut else [],
        "rows": [
            _row(tree, view, depth, most(depth, depth))
            | {"label": named.get(ids[depth]), "fork": fork_at(tree, ids[depth])}
            for depth in range(start, end)
        ],
        "rounds": [shown(message, most("rounds")) for message in _hidden_rounds(tree, view, answered)],
        "answer": [shown(tree.describe(entry), most("answer", len(ids))) for entry in answer],
    }


def _hidden_rounds(tree: Tree, view: View, reply: ReplyRecord | None) -> list[Message]:
    """Return what passed between the model and the proxy before the answer that the client got."""
    rounds = view.layout.rounds.get(reply.depth, ()) if reply else ()
    own = next((one for one in rounds if reply and one.echo == reply.echo), None)
    messages = [tree.protocol.message(item) for item in own.items] if own else []
    while messages and messages[-1].role == "assistant":  # that is the answer
        messages.pop()
    return messages


def _setup(tree: Tree, at: Moment) -> list[Message]:
    fields, lead = tree.setup(at.reply.setup) if at.reply else ({}, [])
    texts = [f"{name}: {value if isinstance(value, str) else dumps(value).decode()}" for name, value in fields.items()]
    return lead + [Message(b"", "system", (text_part(0, text),), 0, "") for text in texts]


def _row(tree: Tree, view: View, depth: int, most: int | None) -> Json:
    history = view.history
    is_last = depth == len(history.ids) - 1  # asides may follow the last message
    logged = history.messages[history.start(depth) : None if is_last else history.start(depth + 1)]
    if depth < view.layout.cut:
        items = [item for item in view.items[: view.index(view.layout.cut + 1)] if item.source in logged]
    else:
        items = view.items[view.index(depth) : None if is_last else view.index(depth + 1)]
    state = _state(view, depth, logged, items)
    seen = [shown(item.message, most, _stubs(view, depth, item)) for item in items if item.message.raw]
    if depth < view.layout.cut and (said := said_of(view, depth)):
        seen.insert(0, shown(Message(b"", "user", (text_part(0, said),), 0, ""), most) | {"role": "record"})
    return {
        "depth": depth,
        "id": history.ids[depth],
        "state": state,
        "log": [shown(message, most) for message in logged or [tree.describe(tree.messages[history.ids[depth]])]],
        "view": None if state == "whole" else seen,
    }


def _stubs(view: View, depth: int, item: Item) -> set[str]:
    stubbed = view.layout.stubs.get(depth, ())
    slots = {part.slot for part in item.source.parts if part.key in stubbed}
    own = {part.key for part in item.source.parts}
    return {part.key for part in item.message.parts if slots and part.key and part.key not in own}


def _state(view: View, depth: int, logged: list[Message], items: list[Item]) -> str:
    layout = view.layout
    if not logged:
        return "not sent"
    if depth < layout.cut:
        return "kept" if any(item.source.role != "system" for item in items) else "folded"
    if [item.message.raw for item in items] == [message.raw for message in logged]:
        return "whole"
    if depth in layout.replaced:
        return "hidden" if layout.replaced[depth] is None else "replaced"
    if depth in layout.commands or (depth - 1 in layout.commands and not items):
        return "command"
    if depth in layout.notes:
        return "added to"
    if not items or (depth - 1 in layout.rounds and [item.source for item in items] != logged):
        return "hidden round"
    if depth in layout.stubs:
        return "pruned"
    return "thinking dropped" if any(message.of("thinking") for message in logged) else "merged"
