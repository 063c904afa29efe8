"""Which conversation a request continues, and with which edits.

The deepest message of a path that has a reply or an edit decides. An edit made later further up,
by a rewind or a retry, therefore never moves the view of a branch that has gone on without it.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec import Struct

from proxy.log.edits import Edit
from proxy.log.entries import ReplyRecord
from proxy.log.history import History
from proxy.protocols.message import echo_of


class Mark(Struct, frozen=True):
    """A reply or an edit, found at a message of the path."""

    conversation: str
    record: Edit | ReplyRecord
    at_tip: bool = True  # its conversation has not gone on from here


class Placement(Struct, frozen=True):
    conversation: str
    reply: ReplyRecord | None
    edit: str  # the last one that applies
    setup: str = ""  # that of the reply, unless another conversation has logged it


def place(history: History, marks: Sequence[Mark], session: str) -> Placement | None:
    """Choose among the marks of one message. None means that the request only starts like them."""
    depth = marks[0].record.depth
    if len(marks) == 1 and isinstance(only := marks[0].record, ReplyRecord) and _has_answer(history, depth):
        return Placement(marks[0].conversation, only, only.edit, only.setup)
    replies = [(mark, mark.record) for mark in marks if isinstance(mark.record, ReplyRecord)]
    edits = [(mark, mark.record) for mark in marks if isinstance(mark.record, Edit)]
    answer = history.answer(depth)
    echo = echo_of(history.messages[answer.start : answer.stop])

    def claim(mark: Mark, reply: ReplyRecord) -> tuple[bool, bool, bool]:
        retried = not answer and reply.stop in ("error", "aborted")
        same_session = bool(session) and reply.session == session
        unopposed = mark.at_tip and not (session and reply.session)
        return bool(answer) and reply.echo == echo, same_session, unopposed and (bool(answer) or retried)

    best = max(replies, key=lambda pair: (claim(*pair), pair[1].id), default=None)
    last = max(edits, key=lambda pair: pair[1].sequence, default=None)
    if last:
        conversation, edit = last[0].conversation, last[1].id
        if best is None:
            return Placement(conversation, None, edit)
        mark, reply = best
        return Placement(conversation, reply, edit, reply.setup if mark.conversation == conversation else "")
    if best and (_has_answer(history, depth) or any(claim(*best))):
        mark, reply = best
        return Placement(mark.conversation, reply, reply.edit, reply.setup)
    return None


def _has_answer(history: History, depth: int) -> bool:
    """Return whether the model has spoken before this depth. Until then, histories may merely start alike."""
    return any(message.role == "assistant" for message in islice(history.messages, history.start(depth)))


def chain(head: str, edits: Mapping[str, Edit]) -> tuple[Edit, ...] | None:
    """Return the edits that lead to `head`, oldest first, or None if one of them is not at hand.

    Later edits rest on earlier ones, so a path that has lost one to damage starts again with none.
    """
    found: list[Edit] = []
    while head:
        if head not in edits or len(found) == len(edits):  # the latter: they name each other in a circle
            return None
        found.append(edits[head])
        head = edits[head].previous
    return tuple(reversed(found))
