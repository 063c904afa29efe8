"""Cuts a request body into its envelope and its messages, reading only what an earlier body did not hold."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from proxy.config import Limits
from proxy.protocols.message import Message
from proxy.protocols.protocol import Envelope, Protocol
from proxy.protocols.wire import MISSHAPEN, Json, dumps, loads

# Stands in for the messages that are already known, and proves that the right array was found.
_SENTINEL = b'"%s"' % os.urandom(8).hex().encode()
_SURROGATE = re.compile(rb"\\u[dD]")
_KNOWN = -1  # in place of a size, where the sentinel stands for messages that have moved
_SCAN = 1 << 20
# Keys that nearly every message has. No string holds them, since its quotes are escaped.
_LANDMARKS = (b'"role"', b'"call_id"')
_MOST_LANDMARKS, _LANDMARK_REACH = 48, 2 << 20  # what one request may add to a history, in messages and in bytes


class Unmanageable(Exception):
    """The body is not a request that the proxy understands; the provider is the judge of it."""


class OverLimit(Exception):
    """The request is past one of the proxy's stated limits."""


class Request(Struct, frozen=True):
    protocol: Protocol
    body: bytes
    start: int  # where the history's first message may begin
    ends: list[int]  # where each message ends, counted from `start`
    trailer: bytes  # all that follows the last message
    envelope: Envelope
    messages: list[Message]
    reused: int  # how many messages are the earlier request's own objects
    refers_away: bool  # one of them stands for content that only the provider has

    def begin(self, index: int) -> int:
        """Return the offset in the body at which a message begins."""
        return self.end(index) - len(self.messages[index].raw)

    def end(self, index: int) -> int:
        return self.start + self.ends[index]


class Run(Struct, frozen=True, gc=False):
    """Messages of an earlier request, by their indexes there, that a later body holds `shift` bytes further on."""

    first: int
    stop: int
    shift: int


def frame_of(protocol: Protocol, fields: Json) -> tuple[bytes, bytes]:
    """Return the bytes that go before and after the messages in a request with these fields."""
    rest = dumps({key: value for key, value in fields.items() if key != protocol.history_key})
    return b'%s%s"%s":[' % (rest[:-1], b"," * (len(rest) > 2), protocol.history_key.encode()), b"]}"


def body_of(frame: tuple[bytes, bytes], messages: Sequence[Message]) -> bytes:
    return b"".join((frame[0], b",".join([message.raw for message in messages]), frame[1]))


def history_start(protocol: Protocol, body: bytes) -> int:
    """Return where the history most likely begins, or 0. Parsing confirms it."""
    found = _opening(protocol.history_key).search(body)
    return found.end() if found else 0


def shared_messages(body: bytes, start: int, earlier: Request) -> int:
    """Return how many of the earlier request's messages open this history, byte for byte."""
    old, ends = memoryview(earlier.body)[earlier.start :], earlier.ends

    def matches(first: int, stop: int) -> bool:
        begin = ends[first - 1] if first else 0
        return body.startswith(old[begin : ends[stop - 1]], start + begin)

    return _longest(bisect_right(ends, len(body) - start), matches)


def moved_messages(body: bytes, floor: int, earlier: Request, old_mark: int, new_mark: int) -> Run | None:
    """Return the earlier request's messages around one of its offsets that this body holds around another.

    None of them begins before `floor`.
    """
    old, shift = memoryview(earlier.body), new_mark - old_mark
    middle = bisect_right(earlier.ends, old_mark - earlier.start)

    def matches(begin: int, end: int) -> bool:
        return begin + shift >= floor and body.startswith(old[begin:end], begin + shift)

    def matches_before(near: int, far: int) -> bool:
        return matches(earlier.begin(middle - far), earlier.begin(middle - near))

    def matches_after(near: int, far: int) -> bool:
        return matches(earlier.end(middle + near), earlier.end(middle + far))

    if not matches(earlier.begin(middle), earlier.end(middle)):
        return None
    first = middle - _longest(middle, matches_before)
    return Run(first, middle + 1 + _longest(len(earlier.ends) - middle - 1, matches_after), shift)


def _longest(most: int, matches: Callable[[int, int], bool]) -> int:
    """Return how many steps match, of at most so many. `matches` is asked only about those not yet known to."""
    low, high = 0, most
    guess = high - 1  # most often only the last message differs, by a cache marker
    while low < high:
        middle, guess = max(guess, (low + high + 1) // 2), 0
        if matches(low, middle):
            low = middle
        else:
            high = middle - 1
    return low


def landmark(body: bytes, begin: int, end: int) -> int:
    """Return the offset of the last landmark in this span, or -1. A search finds it again wherever the span moves."""
    for word in _LANDMARKS:
        if (found := body.rfind(word, begin, end)) >= 0:
            return found
    return -1


def landmarks(body: bytes) -> Iterator[int]:
    """Yield the offsets of the last few landmarks, without parsing."""
    floor = max(0, len(body) - _LANDMARK_REACH)
    for word in _LANDMARKS:
        at = len(body)
        for _ in range(_MOST_LANDMARKS):
            at = body.rfind(word, floor, at)
            if at < 0:
                break
            yield at


def parse(
    protocol: Protocol,
    body: bytes,
    start: int,
    limits: Limits,
    earlier: Request | None = None,
    reused: int = 0,
    moved: Run | None = None,
) -> Request:
    """Read a request whose first `reused` messages are those of `earlier`, as are those that have `moved`."""
    try:
        if start and (request := _parse(protocol, body, start, limits, earlier, reused, moved)):
            return request
        # The history is a string, or spelled in a way that the search missed: write it first, and plainly.
        check_values(body, limits)
        fields = loads(body)
        plain = dumps({protocol.history_key: None, **fields} | {protocol.history_key: protocol.history(fields)})
        if request := _parse(protocol, plain, history_start(protocol, plain), limits, None, 0, None):
            return request
    except RecursionError:
        raise _too_deep(limits) from None
    except MISSHAPEN as fault:
        raise Unmanageable(type(fault).__name__) from fault
    raise Unmanageable("no history")


def _parse(
    protocol: Protocol, body: bytes, start: int, limits: Limits, earlier: Request | None, reused: int, moved: Run | None
) -> Request | None:
    """Return None if the history does not begin at `start`, or what has moved is not among its messages."""
    ends, messages = (earlier.ends[:reused], earlier.messages[:reused]) if earlier else ([], [])
    at = start + ends[-1] if ends else start
    pieces = [memoryview(body)[at:]]
    if earlier and moved:
        begin, end = earlier.begin(moved.first) + moved.shift, earlier.end(moved.stop - 1) + moved.shift
        pieces = [memoryview(body)[at:begin], memoryview(_SENTINEL), memoryview(body)[end:]]
    rest = b"".join((body[:start], _SENTINEL, b"" if ends else b",", *pieces))
    check_values(rest, limits)
    sizes = _split(protocol, rest)
    if sizes is None or (moved and _KNOWN not in sizes):
        return None
    if len(ends) + len(sizes) + (moved.stop - moved.first - 1 if moved else 0) > limits.messages:
        raise OverLimit(f"the request has more than {limits.messages:,} messages (limits.messages)")
    fresh = []
    for size in sizes:
        if earlier and moved and size == _KNOWN:
            offset = earlier.start + moved.shift - start
            ends += [end + offset for end in earlier.ends[moved.first : moved.stop]]
            messages += earlier.messages[moved.first : moved.stop]
        else:
            begin = body.index(b"{", at)
            fresh.append(_message(protocol, body[begin : begin + size], limits))
            ends.append(begin + size - start)
            messages.append(fresh[-1])
        at = start + ends[-1]
    trailer = body[at:]
    if earlier and trailer == earlier.trailer and body[:start] == earlier.body[: earlier.start]:
        envelope = earlier.envelope
    else:
        envelope = _envelope(protocol, body[:start] + trailer, limits)
    refers_away = any(map(protocol.refers_away, messages if earlier and earlier.refers_away else fresh))
    return Request(protocol, body, start, ends, trailer, envelope, messages, reused, refers_away)


def _message(protocol: Protocol, raw: bytes, limits: Limits) -> Message:
    item = loads(raw)
    check_depth(item, raw, limits)
    return protocol.describe(item, raw)


def _envelope(protocol: Protocol, shell: bytes, limits: Limits) -> Envelope:
    fields = loads(shell)
    check_depth(fields, shell, limits)
    del fields[protocol.history_key]
    return protocol.envelope(fields)


def _split(protocol: Protocol, rest: bytes) -> list[int] | None:
    """Return the sizes of the messages after the sentinel, or None when it is not at the head of the history."""
    decode = _splitter(protocol.history_key).decode
    try:
        try:
            items = decode(rest).history
        except msgspec.DecodeError:  # a lone surrogate; any other escape of that length measures the same
            items = decode(_SURROGATE.sub(rb"\\u0", rest)).history
    except msgspec.DecodeError:
        return None
    if not items or bytes(items[0]) != _SENTINEL:
        return None
    return [_size(memoryview(item)) for item in items[1:]]


def _size(item: memoryview) -> int:
    if item[0] == ord("{"):
        return len(item)
    if item == _SENTINEL:
        return _KNOWN
    raise TypeError("a message is not an object")


@cache
def _opening(key: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%s"\s*:\s*\[' % key.encode())


@cache
def _splitter(key: str) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(msgspec.defstruct("Split", [("history", list[Raw])], rename={"history": key}))


def check_values(data: bytes, limits: Limits) -> None:
    """Count JSON values without building them: a parsed value takes thirty times the memory of its text."""
    pieces = range(0, len(data), _SCAN) if len(data) > limits.json_values else ()
    if sum(_SCAN - len(data[at : at + _SCAN].translate(None, b",[{")) for at in pieces) <= limits.json_values:
        return  # too few even with those inside strings
    values, quoted, carried = 0, 0, b""
    for at in pieces:
        piece = (carried + data[at : at + _SCAN]).replace(b"\\\\", b"")
        carried = b"\\" if piece.endswith(b"\\") else b""
        runs = piece.replace(b'\\"', b"").split(b'"')
        outside = b"".join(runs[quoted::2])
        quoted ^= (len(runs) - 1) & 1
        values += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if values > limits.json_values:
            raise OverLimit(f"the request has more than {limits.json_values:,} JSON values (limits.json_values)")


def check_depth(value: Any, raw: bytes, limits: Limits) -> None:
    if len(raw) <= 2 * limits.nesting:
        return
    level = [value]
    for _ in range(limits.nesting):
        inner = [item for one in level for item in (one.values() if type(one) is dict else one)]
        if not (level := [item for item in inner if type(item) in (dict, list)]):
            return
    raise _too_deep(limits)


def _too_deep(limits: Limits) -> OverLimit:
    return OverLimit(f"the request nests deeper than {limits.nesting} levels (limits.nesting)")
