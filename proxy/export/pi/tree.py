"""The tree of pi's records while it is being written."""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.export.pi.records import stamp
from proxy.export.pi.steps import Step, Version
from proxy.log.edits import HiddenRound
from proxy.log.history import digest
from proxy.protocols.wire import Json

_DEPTH = attrgetter("depth")


class Node(Struct, eq=False):
    """A place from which a branch can go on."""

    parent: "Node | None" = None
    index: int = 0  # how many nodes lead to it
    record: str | None = None  # the last one
    depth: int = -1  # of the last message
    setup: str = ""
    step: Step | None = None
    versions: "list[tuple[Node, Version]]" = field(default_factory=list)  # of its step, by the edit that made each
    shown: tuple[int, str] = (0, "")  # the cut and the summary of pi's latest compaction
    # What the answer to the last message has to know:
    anchor: str | None = None  # the record of that message, or of the last edit made there
    rounds: tuple[HiddenRound, ...] = ()
    command: bool = False

    def child(self) -> "Node":
        return replace(self, parent=self, index=self.index + 1, step=None, versions=[])


class Records:
    """A record's id comes from its parent and its source, so a later export of a conversation has the same ids."""

    def __init__(self) -> None:
        self.root = Node()
        self.written: list[Json] = []
        self._ids: set[str] = set()
        self._spine = [self.root]  # the nodes that lead to the one at hand

    def write(self, node: Node, source: str, time: float, kind: str, fields: Json) -> str:
        """Add a record at the end of a node, unless it is there already."""
        own = self.next_id(node, source)
        if own not in self._ids:
            self._ids.add(own)
            self.written.append({"type": kind, "id": own, "parentId": node.record, "timestamp": stamp(time), **fields})
        node.record = own
        return own

    def next_id(self, node: Node, source: str) -> str:
        return digest(node.record or "", source)[:16]

    def custom(self, node: Node, source: str, time: float, name: str, data: object) -> str:
        return self.write(node, source, time, "custom", {"customType": name, "data": data})

    def go_to(self, node: Node) -> None:
        """Make this node's path the one that `steps` and `version` look at."""
        climbed = []
        while node.parent and not self._holds(node):
            climbed.append(node)
            node = node.parent
        self._spine[node.index + 1 :] = reversed(climbed)

    def steps(self, depth: int) -> Iterator[tuple[Node, Step]]:
        """Yield the steps of the path, from the first that reaches this depth."""
        spine = self._spine
        for index in range(bisect_left(spine, depth, key=_DEPTH), len(spine)):
            if step := spine[index].step:
                yield spine[index], step

    def version(self, node: Node, step: Step) -> Version:
        return next((version for by, version in reversed(node.versions) if self._holds(by)), None) or step.original()

    def _holds(self, node: Node) -> bool:
        return node.index < len(self._spine) and self._spine[node.index] is node
