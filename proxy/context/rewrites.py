"""Summaries for clients that rewrite their history, and so never come back to a path that has an edit.

Messages are matched by content instead of by place. A summary is reused only by a history that holds
every message that it covers, so nothing crosses from one branch to another.
"""

from collections.abc import Sequence

from msgspec import Struct

from proxy.config import Policy
from proxy.context.cut import Cut, find_cut
from proxy.context.view import View
from proxy.log.history import History
from proxy.protocols.message import Message

_SHARED = 0.6  # of their messages, that two histories have in common if one is a rewrite of the other


class Written(Struct, frozen=True):
    summary: str
    covers: frozenset[int]
    present: frozenset[int]  # all that the latest such history held


class Reuse(Struct, frozen=True):
    summary: str  # that may be built on, or ""
    covers: frozenset[int]
    missing: list[Message]  # older messages that it lacks, and that have lasted from one history to the next


def contents(messages: Sequence[Message]) -> frozenset[int]:
    return frozenset(hash(message.normal) for message in messages if message.normal)


def reuse(history: History, cut: int, written: Written) -> Reuse | None:
    """Return what a summary written for another history offers this one, if this one is a rewrite of it."""
    present, older = contents(history.messages), history.messages[history.lead : history.start(cut)]
    lasting = [message for message in older if hash(message.normal) in written.present]
    if len(written.present & present) < _SHARED * len(written.present) or len(lasting) < _SHARED * len(contents(older)):
        return None
    if written.covers <= present:
        return Reuse(
            written.summary, written.covers, [one for one in lasting if hash(one.normal) not in written.covers]
        )
    return Reuse("", frozenset(), lasting)


def cut_after(view: View, covers: frozenset[int], latest: Cut, policy: Policy) -> Cut:
    """Return the cut whose tail starts where a reused summary ends, so that no message falls between the two."""
    older = view.items[: view.index(latest.depth)]
    last = next((item for item in reversed(older) if hash(item.source.normal) in covers), None)
    return (last and find_cut(view, view.weight - last.weight, policy)) or latest
