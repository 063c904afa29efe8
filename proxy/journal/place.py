"""A request's place in the log."""

from collections.abc import Sequence

from msgspec import Struct

from proxy.context.view import View
from proxy.journal.intake import Intake
from proxy.log.edits import Edit
from proxy.log.entries import Directive, Entry, ReplyRecord
from proxy.log.handover import Link
from proxy.log.history import History
from proxy.upstream.caller import Caller


class Unsaved(Struct, frozen=True):
    """A reply or an edit that the store does not have yet."""

    record: Edit | ReplyRecord
    path: Sequence[Entry]  # the messages since the record before it
    entries: Sequence[Entry]


class State(Struct, frozen=True):
    """What is known of a path up to one of its messages."""

    conversation: str
    edits: tuple[Edit, ...] = ()
    reply: ReplyRecord | None = None  # the latest
    setup: str = ""  # one that its conversation has, or that waits in `unsaved`
    logged: int = 0  # how many of its messages the store has
    unsaved: tuple[Unsaved, ...] = ()
    size: int = 0  # bytes of the edits
    earlier: Link | None = None  # to the history that the agent has summarized itself

    @property
    def held(self) -> int:
        """Return how many of its messages are in the store, or wait for it."""
        return max(self.logged, self.unsaved[-1].record.depth + 1) if self.unsaved else self.logged

    @property
    def unsaved_bytes(self) -> int:
        return sum([len(entry.data) for one in self.unsaved for entry in (*one.path, *one.entries)])

    @property
    def last_directive(self) -> str:
        return max(self.reply.last_directive if self.reply else "", self.edits[-1].last_directive if self.edits else "")


class Place(Struct, frozen=True):
    """A request, the path that it continues, and the view that the path's edits make of it."""

    caller: Caller
    intake: Intake
    state: State
    directives: Sequence[Directive]
    view: View

    @property
    def conversation(self) -> str:
        return self.state.conversation

    @property
    def history(self) -> History:
        return self.view.history

    @property
    def model(self) -> str:
        return self.intake.request.envelope.model or self.caller.model
