"""A provider's prompt cache, under one of three sets of rules.

prefix       Any prefix of an earlier prompt is read, and nothing is billed as a write.
markers      Anthropic's. An entry ends at each `cache_control`, or at the prompt's end if the request has one at its
             top level. Each marker searches the 20 blocks before it for an entry.
breakpoints  GPT-5.6's. An entry ends at the prompt's end, and at the last three `prompt_cache_breakpoint`. Entries are
             looked for at marked blocks, and at the last 20 ends of the user's and the tools' messages.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from proxy.context.prices import GRACE
from proxy.protocols.markers import ANTHROPIC_MARKER, OPENAI_MARKER
from proxy.protocols.message import Message
from proxy.protocols.protocol import Envelope, Protocol
from proxy.protocols.retention import HOUR, caches_by_marker, least_seconds, seconds_of
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json, dumps, loads, utf8
from proxy.simulation.rules import blocks

Rules = Literal["prefix", "markers", "breakpoints"]

_MARKER_KEYS = {"markers": ANTHROPIC_MARKER, "breakpoints": OPENAI_MARKER}
_USUAL_SECONDS = {"markers": 300.0, "breakpoints": 1800.0}
_WITH_BREAKPOINTS = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_LOOKBACK = 20
_MOST_ENTRIES = 4  # that one request writes


class _Block(Struct, frozen=True, gc=False):
    said: bytes
    weight: int
    marker: Json | None = None
    ends_input: bool = False  # it is the last of a user's or a tool's message


def rules_for(protocol: Protocol, model: str) -> Rules:
    if caches_by_marker(protocol) or "claude" in model:
        return "markers"
    return "breakpoints" if _WITH_BREAKPOINTS.search(model) else "prefix"


class PromptCache:
    """Work follows what is new, as far as a prompt has the very objects of the one before."""

    def __init__(self, lifetime: float, rules: Rules | None = None) -> None:
        """`lifetime` is for the rules by prefix. With no `rules`, the protocol and the model's name choose them."""
        self._lifetime, self._rules = lifetime - GRACE, rules
        self._entries: dict[bytes, tuple[float, float]] = {}  # when each expires, and how long a use keeps it
        # The latest prompt:
        self._envelope: Envelope | None = None
        self._messages: list[Message] = []
        self._starts: list[int] = []  # how many blocks there are before each message, and in all
        self._keys: list[bytes] = []  # one for each block, standing for all up to it
        self._weights = [0]  # before each block, and in all
        self._markers: dict[int, Json] = {}  # by block
        self._input_ends: list[int] = []
        self._held_until = 0.0  # all of it, by prefix; `_entries` learns this when a prompt departs from it

    def charge(
        self, protocol: Protocol, envelope: Envelope, messages: Sequence[Message], now: float, bytes_per_token: float
    ) -> Usage:
        """Take in a prompt, and return the usage of its input."""
        rules = self._rules or rules_for(protocol, envelope.model)
        kept = self._take(protocol, envelope, list(messages), _MARKER_KEYS.get(rules, ""))
        if rules == "prefix":
            read = held = held_long = self._by_prefix(now, kept)
        else:
            read, held, held_long = self._at_markers(rules, envelope.fields, now)
        whole, cached, stored, stored_long = (
            int(self._weights[count] / bytes_per_token) for count in (-1, read, held, held_long)
        )
        return Usage(whole, cached, stored - cached, 0, stored_long - cached)

    def _take(self, protocol: Protocol, envelope: Envelope, messages: list[Message], key: str) -> int:
        """Make this the latest prompt, and return how many blocks of the one before were kept."""
        same = envelope is self._envelope
        shared = shared_count(self._messages, messages) if same else 0
        kept = self._starts[shared] if same else 0
        if self._held_until:
            self._entries |= dict.fromkeys(self._keys[kept:], (self._held_until, self._lifetime))
        del self._keys[kept:], self._weights[kept + 1 :], self._starts[shared:]
        del self._input_ends[bisect_left(self._input_ends, kept) :]
        self._markers = {at: marker for at, marker in self._markers.items() if at < kept}
        self._envelope, self._messages = envelope, messages
        if not same:
            self._add(_setup_blocks(envelope, key))
        for message in messages[shared:]:
            self._starts.append(len(self._keys))
            self._add(_message_blocks(protocol, message, key))
        self._starts.append(len(self._keys))
        return kept

    def _add(self, new: Iterator[_Block]) -> None:
        keys = self._keys
        for block in new:
            if block.marker:
                self._markers[len(keys)] = block.marker
            if block.ends_input:
                self._input_ends.append(len(keys))
            keys.append(sha256((keys[-1] if keys else b"") + block.said).digest()[:12])
            self._weights.append(self._weights[-1] + block.weight)

    def _by_prefix(self, now: float, kept: int) -> int:
        read = kept if self._held_until > now else 0
        while read < len(self._keys) and self._holds(read, now):
            read += 1
        self._held_until = now + self._lifetime
        return read

    def _at_markers(self, rules: Rules, fields: Json, now: float) -> tuple[int, int, int]:
        """Return how many blocks were read, how many the cache holds afterwards, and how many of them for an hour."""
        markers, last = dict(self._markers), len(self._keys) - 1
        if rules == "markers":
            if fields.get(ANTHROPIC_MARKER):
                markers.setdefault(last, fields[ANTHROPIC_MARKER])
            searched = {at for end in markers for at in range(max(0, end - _LOOKBACK), end + 1)}
            usual = _USUAL_SECONDS[rules]
        else:
            if (fields.get("prompt_cache_options") or {}).get("mode") != "explicit":
                markers.setdefault(last, {})
            searched = {*markers, *self._input_ends[-_LOOKBACK:]}
            usual = least_seconds(fields, ()) or _USUAL_SECONDS[rules]
        read = max((at + 1 for at in searched if self._holds(at, now)), default=0)
        lives = {at: seconds_of(markers[at]) or usual for at in sorted(markers)[-_MOST_ENTRIES:]}
        held_long = max([read, *(at + 1 for at, seconds in lives.items() if seconds == HOUR)])
        if read:
            lives[read - 1] = max(lives.get(read - 1, 0), self._entries[self._keys[read - 1]][1])
        self._entries |= {self._keys[at]: (now + seconds, seconds) for at, seconds in lives.items()}
        self._held_until = 0.0
        return read, max(lives, default=-1) + 1, held_long

    def _holds(self, block: int, now: float) -> bool:
        entry = self._entries.get(self._keys[block])
        return entry is not None and entry[0] > now


def shared_count(one: list[Message], two: list[Message]) -> int:
    """Return how many objects two lists have in common at their start."""
    return bisect_left(range(min(len(one), len(two))), True, key=lambda at: one[: at + 1] != two[: at + 1])


def _setup_blocks(envelope: Envelope, key: str) -> Iterator[_Block]:
    """The tools come first, and the choice of a tool last: changing that keeps what is cached of the setup."""
    weight = 0
    for _, value in sorted(envelope.setup.items(), key=lambda field: field[0] != "tools"):
        for piece in value if isinstance(value, list) else [value]:
            marker = piece.get(key) if isinstance(piece, dict) else None
            said = dumps({name: one for name, one in piece.items() if name != key} if marker else piece, sort=True)
            size = min(len(said), envelope.weight - weight)
            weight += size
            yield _Block(utf8(envelope.model) + said, size, marker)
    choice = envelope.fields.get("tool_choice") if key == ANTHROPIC_MARKER else None
    yield _Block(dumps([envelope.model, choice]), envelope.weight - weight)


def _message_blocks(protocol: Protocol, message: Message, key: str) -> Iterator[_Block]:
    item = loads(message.raw) if key and key.encode() in message.raw else {}
    content, parts = item.get("content"), message.parts
    in_slots = isinstance(content, list) and len(parts) > 1
    _, *pieces = blocks(protocol.envelope({}), [message])
    for part, (said, weight, *_) in zip(parts, pieces, strict=True):
        is_last = part is parts[-1]
        marker = _marker_in(item["content"][part.slot], key) if in_slots and part.slot >= 0 else None
        if is_last and not marker:
            marker = item.get(key) if in_slots else _marker_in(item, key)
        ends_input = is_last and message.role in ("user", "tool")
        yield _Block(said, weight, marker, ends_input)
    if not parts:
        yield _Block(b"", message.weight)


def _marker_in(block: object, key: str) -> Json | None:
    """A result's marker may be on one of the blocks inside it."""
    if not isinstance(block, dict):
        return None
    inner = block.get("content") or block.get("output")
    found = (_marker_in(one, key) for one in inner) if isinstance(inner, list) else ()
    marker: Json | None = block.get(key) or next(filter(None, found), None)
    return marker
