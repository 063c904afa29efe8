"""What a provider holds under the id of a reply, read back from the log."""

from collections.abc import Iterable

from msgspec import Struct

from proxy.log.entries import Entry, ReplyRecord, decode
from proxy.log.tree import Tree
from proxy.protocols.protocol import Protocol
from proxy.protocols.remote import keeping
from proxy.protocols.wire import Json, loads

_ENTRY_CHARGE = 300  # bytes of memory, besides its data


class Turn(Struct, frozen=True):
    """A request's whole history, followed by its reply."""

    messages: list[bytes]
    setup: Json  # the system prompt and the tools


class _Link(Struct, frozen=True, gc=False):
    earlier: int | None  # an index of the link before
    messages: list[bytes]


class Turns:
    """One conversation's entries, arranged to give the turn of any reply.

    A message's id leaves out its calls' ids, so two branches may log one id with different bytes. A history that mixed
    them would pair a call with another's result, so each message here follows the latest copy of its parent.
    """

    def __init__(self, protocol: Protocol) -> None:
        self.position = 0  # in the log, of the last entry taken in
        self.size = 0  # bytes of memory
        self.outputs: dict[str, list[bytes]] = {}  # by reply
        self._settled = keeping(protocol).settled
        self._setups = Tree(protocol, ())
        self._links: list[_Link] = []
        self._latest: dict[str, int] = {}  # by message
        self._asides: dict[str, list[bytes]] = {}  # by the message or the reply that is still to come
        self._replies: dict[str, tuple[int, bytes]] = {}

    def extend(self, entries: Iterable[Entry], position: int) -> None:
        self.position = position
        for entry in entries:
            self.size += len(entry.data) + _ENTRY_CHARGE
            match entry.kind:
                case "aside":
                    self._asides.setdefault(entry.id, []).append(entry.data)
                case "message" if not entry.parent or entry.parent in self._latest:
                    self._latest[entry.id] = self._link(entry, [entry.data])
                case "reply" if entry.parent in self._latest:
                    self._replies[entry.id] = self._link(entry, []), entry.data
                case "output":
                    self.outputs.setdefault(entry.id, []).append(entry.data)
                case "setup":
                    self._setups.extend([entry])

    def _link(self, entry: Entry, own: list[bytes]) -> int:
        messages = [self._settled(raw) for raw in self._asides.pop(entry.id, []) + own]
        self._links.append(_Link(self._latest.get(entry.parent), messages))
        return len(self._links) - 1

    def has(self, reply: str) -> bool:
        return reply in self._replies

    def turn(self, reply: str) -> Turn:
        at: int | None
        at, record = self._replies[reply]
        setup, lead = self._setups.setup(decode(record, ReplyRecord).setup)
        protocol, pieces = self._setups.protocol, []
        while at is not None:
            pieces.append(self._links[at].messages)
            at = self._links[at].earlier
        said = keeping(protocol).resendable([protocol.describe(loads(raw), raw) for raw in self.outputs.get(reply, ())])
        history = [raw for piece in reversed(pieces) for raw in piece]
        return Turn([self._settled(message.raw) for message in lead] + history + said, setup)
