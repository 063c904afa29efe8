"""What reports look up in a conversation: its branches, and its requests by number. It grows with the log."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from proxy.log.edits import Edit
from proxy.log.entries import Entry, ReplyRecord


@dataclass
class Branch:
    """A run of messages: a rewind, a retry or a fork starts a new one."""

    number: int
    parent: int | None
    opening: Entry
    last: Entry
    first_request: int | None = None
    requests: int = 0


class Landmarks:
    def __init__(self) -> None:
        self.branches: list[Branch] = []  # in the order in which they began
        self.branch_of: dict[str, Branch] = {}  # by message
        self.ways: dict[str, list[str]] = {}  # the messages that follow one, if there are several
        self.requests: list[ReplyRecord] = []  # the first is number 1
        self.numbers: dict[str, int] = {}  # by reply
        self.first_requests: dict[str, int] = {}  # by edit: the number of the first request that was sent with it
        self.edits_by_request: dict[int, list[str]] = {}
        self.undone_by: dict[str, str] = {}  # the edit that first took another back
        self._first_child: dict[str, str] = {}

    def add_message(self, entry: Entry) -> None:
        branch = self.branch_of.get(entry.parent)
        if branch is None or branch.last.id != entry.parent:
            branch = Branch(len(self.branches) + 1, branch.number if branch else None, entry, entry)
            self.branches.append(branch)
        branch.last, self.branch_of[entry.id] = entry, branch
        if (first := self._first_child.setdefault(entry.parent, entry.id)) != entry.id:
            self.ways.setdefault(entry.parent, [first]).append(entry.id)

    def add_undo(self, undo: str, undone: Iterable[str]) -> None:
        for edit in undone:
            self.undone_by.setdefault(edit, undo)

    def add_request(self, reply: ReplyRecord, edits: Mapping[str, Edit]) -> None:
        self.requests.append(reply)
        number = self.numbers[reply.id] = len(self.requests)
        if branch := self.branch_of.get(reply.anchor):
            branch.first_request = branch.first_request or number
            branch.requests += 1
        head = reply.edit
        while head in edits and head not in self.first_requests:
            self.first_requests[head] = number
            self.edits_by_request.setdefault(number, []).insert(0, head)
            head = edits[head].previous
