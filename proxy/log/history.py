"""A request's messages as a path in the log: clients send no conversation id, so the history is the identity."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec import Struct, field

from proxy.log.entries import Entry
from proxy.log.rewording import common_ends
from proxy.protocols.message import Message
from proxy.protocols.tool_specs import without_credentials
from proxy.protocols.wire import Json, dumps, fingerprint, loads, storable, utf8

SHARED_FROM = 200  # bytes; a smaller body takes less room than a reference to it
_SLICED_FROM = 1000  # bytes
_SLICE_STEP = 64  # so that the cuts stay where they are, whichever digit of a clock has changed
_WEIGHT = attrgetter("weight")
_SETUP_ID_LENGTH = 16
TITLE_MESSAGES = 12  # among which the title is looked for
_TITLE_SOURCE, _TITLE_LENGTH = 400, 120  # characters


def digest(*pieces: str) -> str:
    return fingerprint(utf8("\0".join(pieces)))


class Changes(Struct, frozen=True, omit_defaults=True):
    """The data of an alignment's entry. Its encoding is part of the store's format."""

    dropped: tuple[int, ...] = ()  # depths that the request before still sent
    restated: tuple[int, ...] = ()  # depths in the opening that the client keeps writing anew, as from a template


class Alignment(Struct, frozen=True):
    """How a history differs from that of the request before it, other than by growing."""

    follows: str  # the reply to that request
    changes: Changes
    revised: dict[int, bytes] = field(default_factory=dict)  # depths now in other words, with the wire item before
    repeated: int = 0  # the weight of the messages before the first difference


class History(Struct, frozen=True):
    """`ids` is the whole path. If the history is aligned, `messages` may lack some of it, and `depths` then skips."""

    root: str
    messages: list[Message]
    depths: list[int]  # one for each of `messages`
    ids: list[str]  # one for each depth
    weight: int
    lead: int  # how many system messages open it
    alignment: Alignment | None = None  # None when the path is just these messages

    @property
    def restated(self) -> tuple[int, ...]:
        return self.alignment.changes.restated if self.alignment else ()

    @property
    def tip(self) -> str:
        return self.ids[-1]

    @property
    def tip_depth(self) -> int:
        return len(self.ids) - 1

    @property
    def last(self) -> Message:
        """Return the message at the tip, passing over any aside after it."""
        return self.at(self.tip_depth)

    @property
    def prefilled(self) -> bool:
        return self.last.role == "assistant"

    def start(self, depth: int) -> int:
        """Return the index of the first message at this depth, asides included."""
        return max(self.lead, bisect_left(self.depths, depth))

    def at(self, depth: int) -> Message:
        return self.messages[bisect_left(self.depths, depth + 1) - 1]

    def holds(self, message_id: str, depth: int) -> bool:
        return depth < len(self.ids) and self.ids[depth] == message_id

    def answer(self, depth: int) -> range:
        """Return the indexes of the assistant's messages that follow the message at this depth."""
        start, messages = self.start(depth + 1), self.messages
        while start < len(messages) and messages[start].role == "system":
            start += 1
        end = start
        while end < len(messages) and messages[end].role == "assistant":
            end += 1
        return range(start, end)


def identify(root: str, messages: list[Message], earlier: History | None = None, reused: int = 0) -> History:
    """Name each message by its parent and its normal form. The first `reused` have the normal forms of `earlier`'s."""
    if not (earlier and reused):
        return continued(root, messages, [], [])
    depths = earlier.depths[:reused]
    return continued(root, messages, depths, earlier.ids[: depths[-1] + bool(messages[reused - 1].normal)])


def continued(
    root: str, messages: list[Message], depths: list[int], ids: list[str], alignment: Alignment | None = None
) -> History:
    """Put the messages that have no depth yet at the end of a path. It takes both lists over."""
    parent = ids[-1] if ids else root
    for message in messages[len(depths) :]:
        depths.append(len(ids))
        if message.normal:
            parent = fingerprint((parent + message.normal).encode())
            ids.append(parent)
    return History(root, messages, depths, ids, sum(map(_WEIGHT, messages)), lead_of(messages), alignment)


def lead_of(messages: Sequence[Message]) -> int:
    lead = 0
    while lead < len(messages) and messages[lead].role == "system" and not messages[lead].normal:
        lead += 1
    return lead


def body_key(root: str, message: Message) -> str:
    """Return the key under which a body is stored once: a hash of all that it holds.

    A client spells a reply in its own way when it sends it back. So that the two share one body, the key of what
    the model wrote leaves out the JSON's spacing, escapes and order of keys, and holds for one credential only.
    """
    if message.role != "assistant" or len(message.raw) < SHARED_FROM:
        return _key_of(message.raw)
    return fingerprint(root.encode() + dumps(loads(message.raw), sort=True))


def message_entries(history: History, logged: int, reply_id: str, time: float) -> Iterator[Entry]:
    """Yield the entries of all that follows the first `logged` messages."""
    ids, root = history.ids, history.root
    for index in range(history.start(logged), len(history.messages)):
        message, depth = history.messages[index], history.depths[index]
        owner = ids[depth] if depth < len(ids) else reply_id
        if message.normal:
            yield Entry("message", owner, ids[depth - 1] if depth else "", time, message.raw, body_key(root, message))
        elif owner:
            yield Entry("aside", owner, "", time, message.raw, body_key(root, message))


def alignment_entries(history: History, reply_id: str, time: float) -> Iterator[Entry]:
    """Yield what it takes to rebuild an aligned history as it was sent."""
    if alignment := history.alignment:
        yield Entry("alignment", reply_id, alignment.follows, time, dumps(alignment.changes))
        for depth, before in alignment.revised.items():
            for data in _slices(history.at(depth).raw, before):
                yield Entry("revision", reply_id, history.ids[depth], time, data, _key_of(data))


def _slices(data: bytes, before: bytes) -> list[bytes]:
    """Cut a long text around what has changed in it, so that the rest shares its bodies with the next version."""
    if len(data) < _SLICED_FROM:
        return [data]
    start, end = (length - length % _SLICE_STEP for length in common_ends(data, before))
    if 2 * (start + end) < len(data):
        return [data]
    return [piece for piece in (data[:start], data[start : len(data) - end], data[len(data) - end :]) if piece]


def _key_of(data: bytes) -> str:
    return fingerprint(data) if len(data) >= SHARED_FROM else ""


class Setup(Struct, frozen=True):
    """The system prompt and the tools, in pieces, so that a changed block does not store the rest again."""

    id: str
    pieces: list[tuple[str, bytes, str]]

    def entries(self, time: float, before: "Setup | None" = None) -> list[Entry]:
        """Return an entry for each piece. One that differs little from that in `before` goes on at `POSITION+`."""
        earlier = {at: data for at, (_, data, _) in enumerate(before.pieces)} if before else {}
        entries = []
        for at, (name, data, key) in enumerate(self.pieces):
            first, *more = [data] if earlier.get(at, data) == data else _slices(data, earlier[at])
            entries.append(Entry("setup", self.id, f"{at}:{name}", time, first, _key_of(first) if more else key))
            entries += [Entry("setup", self.id, f"{at}+:{name}", time, rest, _key_of(rest)) for rest in more]
        return entries


def setup_of(fields: Json, lead: Sequence[Message]) -> Setup:
    """A piece named `FIELD[]` is one element of that field; one named `[]` opens the history."""
    named = [("[]", message.raw) for message in lead]
    for name, value in fields.items():
        in_blocks = isinstance(value, list) and name != "tools"
        value = without_credentials(value) if name == "tools" else value
        named += [(f"{name}[]", dumps(block)) for block in value] if in_blocks else [(name, dumps(value))]
    pieces = [(name, data, fingerprint(data)) for name, data in named]
    return Setup(digest(*[name + key for name, _, key in pieces])[:_SETUP_ID_LENGTH], pieces)


def title_of(history: History) -> str:
    """Return the start of the first thing that the user said, passing over what agents put before it."""
    opening = history.messages[:TITLE_MESSAGES]
    said = [words for message in opening if message.role == "user" and (words := message.words.strip())]
    own = next((words for words in said if not words.startswith(("<", "# AGENTS.md"))), said[0] if said else "")
    return as_title(own)


def as_title(text: str) -> str:
    return storable(" ".join(text[:_TITLE_SOURCE].split()), _TITLE_LENGTH)
