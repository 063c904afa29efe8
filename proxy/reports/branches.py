"""A conversation's tree, as runs of messages: a rewind, a retry or a fork starts a new one."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.log.entries import Entry
from proxy.log.tree import Tree
from proxy.protocols.wire import Json
from proxy.reports.messages import preview

_MOST_WAYS = 5  # that are named at one fork; a client that retries with new words can make hundreds


@dataclass
class Branch:
    number: int
    parent: int | None
    opening: Entry
    last: Entry
    request: int | None = None  # the number of its first
    requests: int = 0


def branches_of(tree: Tree) -> list[Branch]:
    """Return the branches in the order in which they began."""
    found: list[Branch] = []
    owners: dict[str, Branch] = {}
    for entry in tree.messages.values():
        branch = owners.get(entry.parent)
        if branch is None or branch.last.id != entry.parent:
            branch = Branch(len(found) + 1, branch.number if branch else None, entry, entry)
            found.append(branch)
        branch.last, owners[entry.id] = entry, branch
    for number, reply in enumerate(tree.replies.values(), 1):
        if branch := owners.get(reply.anchor):
            branch.request = branch.request or number
            branch.requests += 1
    return found


def branch_holding(tree: Tree, message: str) -> int | None:
    on_path = set(tree.path(message))
    return max((branch.number for branch in branches_of(tree) if branch.opening.id in on_path), default=None)


def shown_branches(tree: Tree, branches: Sequence[Branch], tip: str) -> list[Json]:
    """Describe branches. Each holds the depths `first` to `last`, and the one that holds `tip` is `current`."""
    current = branch_holding(tree, tip)
    return [
        {
            "number": branch.number,
            "parent": branch.parent,
            "first": tree.depths[branch.opening.id],
            "last": tree.depths[branch.last.id],
            "opening": preview(tree.describe(branch.opening)),
            "tip": branch.last.id,
            "updated": branch.last.time,
            "requests": branch.requests,
            "current": branch.number == current,
        }
        for branch in branches
    ]


def forks(tree: Tree, messages: Sequence[str]) -> dict[str, Json]:
    """Return, for each of these messages that has any, the other messages that followed the one before it."""
    by_parent = {tree.messages[one].parent: one for one in messages}
    others: dict[str, list[Entry]] = {}
    for entry in tree.messages.values():
        if by_parent.get(entry.parent, entry.id) != entry.id:
            others.setdefault(by_parent[entry.parent], []).append(entry)
    return {
        own: {
            "count": len(entries),
            "latest": [{"id": one.id, "opening": preview(tree.describe(one))} for one in entries[-_MOST_WAYS:]],
        }
        for own, entries in others.items()
    }


def descendants(tree: Tree, message: str) -> list[str]:
    """Return a message and all that follow from it, in the order of the log."""
    found = {message: None}
    for entry in tree.messages.values():
        if entry.parent in found:
            found[entry.id] = None
    return list(found)
