"""Turns the provider's streams, one a round, into the one stream that the client gets.

Events that need no change go on byte for byte. The head of a round is held until it is released,
so that an early failure stays invisible, and its end until the exchange knows what comes next.
"""

from collections import deque

from proxy.protocols.message import Reply
from proxy.protocols.protocol import Protocol
from proxy.protocols.sse import BrokenStream, Events, frame, payload
from proxy.protocols.wire import MISSHAPEN, Json, loads

_DONE = b"[DONE]"


class Splice:
    def __init__(self, protocol: Protocol, event_limit: int) -> None:
        self._protocol, self._event_limit = protocol, event_limit
        self.stream = protocol.stream()
        self.begin()

    @classmethod
    def of(cls, protocol: Protocol, data: bytes) -> "Splice":
        """Read a stream that has closed, and raise BrokenStream unless it was whole."""
        splice = cls(protocol, len(data))
        splice.begin(whole=True)
        splice.feed(data)
        splice.feed(b"")
        splice.check()
        return splice

    def begin(self, *, whole: bool = False) -> None:
        """Start an attempt, and drop whatever the last one left unsent. With `whole`, hold all of it."""
        self._whole = whole
        self.stream.begin()
        self.speaking = False  # the first content has come, and waits to be released
        self.released = False  # the client is getting this round
        self.error: bytes | None = None  # the data of the provider's error event
        self._events = Events(self._event_limit)
        self._unread: deque[bytes] = deque()
        self._held: list[tuple[bytes, Json | None]] = []
        self._end: int | None = None  # where in `_held` the reply's end starts
        self._broken: BrokenStream | None = None
        self._unended: bytes | None = None  # a last event with no blank line after it

    def feed(self, chunk: bytes) -> bytes:
        """Take the provider's next bytes, or b"" when it has closed, and return those for the client."""
        if chunk:
            self._unread.extend(self._events.feed(chunk))
        elif rest := self._events.end():
            self._unread.append(rest[0])
            self._unended = rest[0]
        return self._advance()

    def release(self) -> bytes:
        """Let the client have this round: from here on it cannot be retried."""
        self.released = True
        return self._flush() + self._advance()

    @property
    def read_any(self) -> bool:
        return self.released or bool(self._held)

    @property
    def over(self) -> bool:
        return self.error is not None or self._broken is not None

    def reply(self) -> Reply:
        """Return the round as far as it has come."""
        try:
            return self._protocol.reply(self.stream.body())
        except MISSHAPEN as fault:
            raise BrokenStream(f"its events do not make a reply ({fault!r})") from fault

    def check(self) -> None:
        """Raise unless the stream, now closed, was whole."""
        if self._broken:
            raise self._broken
        if not self.stream.complete and self.error is None:
            raise BrokenStream("it ended before the reply was complete")

    def finish(self, merged: Json | None = None) -> bytes:
        """Return all that was held: as it came, or made to close the `merged` reply."""
        return self._rest(merged) if merged else self._flush()

    def bridge(self) -> bytes:
        """Return all that was held except the ending, so that another round can follow."""
        sent = self._rest(None)
        self.stream.rounds += 1
        return sent

    def _advance(self) -> bytes:
        sent = b""
        while self._unread and (self.released or not self.speaking) and not self.over:
            try:
                sent += self._take(self._unread.popleft())
            except MISSHAPEN as fault:
                self._broken = BrokenStream(f"one of its events is malformed ({type(fault).__name__})")
        return sent

    def _take(self, event: bytes) -> bytes:
        text, data, step = payload(event), None, "head"
        if text == _DONE:
            self.stream.done()
            step = "end"
        elif text[:1] == b"{":
            data = loads(text)
            step = self.stream.read(data)
        elif text and not event.startswith((b"event: ping", b"event: keep")):
            if not event.startswith(b"event: error"):
                raise ValueError("not JSON")
            step = "error"
        elif event.startswith(b"error:"):  # an older llama.cpp
            text, step = event[6:].strip(), "error"
        if event is self._unended and step != "error" and not self.stream.complete:
            return b""  # it would run into the error event that follows, and hide it from the client
        if step == "content":
            self.speaking, self._end = not self._whole, None
            if self.released and not self._held:
                return self._adapted(event, data)
        elif step == "end" and self._end is None:
            self._end = len(self._held)
        elif step == "error":
            self.error = text
        self._held.append((event, data))
        return self._flush() if self.released and self._end is None and self.error is None else b""

    def _adapted(self, event: bytes, data: Json | None) -> bytes:
        if not self.stream.hidden:
            return self._converted(event, data)
        return b"".join([self._converted(*one) for one in self.stream.screen((event, data))])

    def _converted(self, event: bytes, data: Json | None) -> bytes:
        try:
            adapted = data and self.stream.adapt(data)
        except MISSHAPEN:  # the client is the judge of it
            return event
        return event if adapted is data else frame(adapted) if adapted else b""

    def _flush(self) -> bytes:
        held, self._held, self._end = self._held, [], None
        return b"".join([self._adapted(event, data) for event, data in held])

    def _rest(self, merged: Json | None) -> bytes:
        end = len(self._held) if self._end is None else self._end
        self._held, ending = self._held[:end], self._held[end:]
        sent = self._flush()
        for event, data in ending:
            if self.stream.hidden:
                sent += b"".join([self._converted(*one) for one in self.stream.screen((event, data))[:-1]])
            try:
                if data is None:
                    sent += event if merged else b""
                elif (adapted := self.stream.adapt(data)) and (closing := self.stream.ended(adapted, merged)):
                    sent += frame(closing)
            except MISSHAPEN:
                sent += event if merged else b""
        return sent
