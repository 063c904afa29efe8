"""One conversation as it was logged, read back into values."""

from collections.abc import Iterable

from proxy.log.edits import Edit
from proxy.log.entries import Bill, Directive, Entry, ReplyRecord, record_in
from proxy.log.history import History
from proxy.log.placement import chain
from proxy.protocols.message import Message
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json, loads


class Tree:
    """Every mapping and list is in the order of the log."""

    def __init__(self, protocol: Protocol, entries: Iterable[Entry]) -> None:
        self.protocol = protocol
        self.messages: dict[str, Entry] = {}
        self.depths: dict[str, int] = {}
        self.asides: dict[str, list[Entry]] = {}  # by the message or the reply that follows them
        self.outputs: dict[str, list[Entry]] = {}  # by reply
        self.replies: dict[str, ReplyRecord] = {}
        self.edits: dict[str, Edit] = {}
        self.bills: list[tuple[Entry, Bill]] = []
        self.directives: list[Directive] = []
        self.labels: list[Entry] = []
        self.foreign: list[Entry] = []
        self._setups: dict[str, dict[str, bytes]] = {}
        self._described: dict[Entry, Message] = {}
        self.extend(entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        """Take in entries that follow those it has."""
        for entry in entries:
            self._add(entry)

    def _add(self, entry: Entry) -> None:
        match entry.kind:
            case "message" if entry.id not in self.messages:  # a rewind may log a message again
                self.messages[entry.id] = entry
                self.depths[entry.id] = self.depths.get(entry.parent, -1) + 1
            case "aside" if entry.id not in self.messages:
                self.asides.setdefault(entry.id, []).append(entry)
            case "output":
                self.outputs.setdefault(entry.id, []).append(entry)
            case "setup":
                self._setups.setdefault(entry.id, {})[entry.parent] = entry.data
            case "reply" if reply := record_in(entry, ReplyRecord):
                self.replies[entry.id] = reply
            case "edit" if edit := record_in(entry, Edit):
                self.edits[entry.id] = edit
            case "bill" if bill := record_in(entry, Bill):
                self.bills.append((entry, bill))
            case "directive" if directive := record_in(entry, Directive):
                self.directives.append(directive)
            case "label":
                self.labels.append(entry)
            case "foreign":
                self.foreign.append(entry)

    def describe(self, entry: Entry) -> Message:
        if entry not in self._described:
            self._described[entry] = self.protocol.describe(loads(entry.data), entry.data)
        return self._described[entry]

    def path(self, tip: str) -> list[str]:
        """Return the ids of the messages that lead to `tip`, the first one first."""
        ids = []
        while tip in self.messages:
            ids.append(tip)
            tip = self.messages[tip].parent
        return ids[::-1]

    def setup(self, setup_id: str) -> tuple[Json, list[Message]]:
        """Return a request's system prompt and tools: its fields, and the messages that open its history."""
        fields: Json = {}
        lead = []
        for place, data in self._setups.get(setup_id, {}).items():
            name = place.partition(":")[2]
            if name == "[]":
                lead.append(self.protocol.describe(loads(data), data))
            elif name.endswith("[]"):
                fields.setdefault(name[:-2], []).append(loads(data))
            else:
                fields[name] = loads(data)
        return fields, lead

    def history(self, tip: str, reply: ReplyRecord | None = None) -> History:
        """Return the history that ends at `tip`; with a reply, framed by that request's system messages."""
        ids, lead = self.path(tip), self.setup(reply.setup)[1] if reply else []
        placed = [
            (depth, entry) for depth, at in enumerate(ids) for entry in (*self.asides.get(at, ()), self.messages[at])
        ]
        placed += [(len(ids), entry) for entry in self.asides.get(reply.id, ())] if reply else []
        messages = lead + [self.describe(entry) for _, entry in placed]
        depths = [0] * len(lead) + [depth for depth, _ in placed]
        return History("", messages, depths, ids, sum(message.weight for message in messages), len(lead))

    def edits_to(self, head: str) -> tuple[Edit, ...]:
        return chain(head, self.edits) or ()
