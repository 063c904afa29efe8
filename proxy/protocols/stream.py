"""What each protocol knows about its streamed replies."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Literal

from proxy.protocols.wire import Json

# A head event carries nothing that the model wrote. An end event closes the reply.
Step = Literal["head", "content", "end", "error"]
Event = tuple[bytes, Json | None]  # as it came, and its data
COMMENT = b": keep-alive\n\n"


class Stream(ABC):
    """One stream to a client, fed by one or more rounds from the provider."""

    def __init__(self) -> None:
        self.hidden: Collection[str] = ()  # tools whose calls the client must not see
        self.hides_usage = False  # the proxy asked for a usage report that the client did not
        self.rounds = 0  # earlier rounds of which the client has been sent a part
        self.complete = False
        self._id: object = None  # of the reply, as the client was told it
        self._places: dict[object, int | None] = {}
        self._shown = 0
        self.begin()

    def begin(self) -> None:
        """Forget the provider's last attempt, and get ready for its next."""
        self.complete = False
        self._places = {}

    def _place(self, index: object, name: object) -> int | None:
        """Return where the client finds the provider's block number `index`, or None if it is hidden."""
        if index not in self._places:
            hidden = isinstance(name, str) and name in self.hidden
            self._places[index] = None if hidden else self._shown
            self._shown += not hidden
        return self._places[index]

    def _as_named(self, body: Json) -> Json:
        """Give a later round the first one's id: the client may send that back, to continue from the reply."""
        return {**body, "id": self._id} if self.rounds and self._id else body

    @abstractmethod
    def read(self, data: Json) -> Step:
        """Add an event to this round's reply, without changing the event."""

    @abstractmethod
    def body(self) -> Json:
        """Return this round's reply so far, as it would have come unstreamed."""

    def screen(self, event: Event) -> list[Event]:
        """Hold back an event whose fate hangs on a later one, and return those that may go on now, in order."""
        return [event]

    @abstractmethod
    def adapt(self, data: Json) -> Json | None:
        """Return the event as the client should get it: the same object when nothing differs."""

    @abstractmethod
    def ended(self, data: Json, merged: Json | None) -> Json | None:
        """Rewrite an end event to close the `merged` reply, or, with none, to let another round follow."""

    def done(self) -> None:  # noqa: B027
        """Note the `[DONE]` line, which only Chat Completions gives a meaning."""

    @abstractmethod
    def keepalive(self, *, needs_events: bool) -> bytes:
        """Return what keeps a client waiting. Some clients ignore comments, and need events."""

    @abstractmethod
    def failure(self, error: Json) -> Json:
        """Return the event that reports an error body in an open stream."""
