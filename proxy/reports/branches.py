"""A conversation's branches, and the forks at which they part."""

from collections.abc import Sequence

from proxy.log.tree import Tree
from proxy.protocols.wire import Json
from proxy.reports.landmarks import Branch
from proxy.reports.messages import preview
from proxy.reports.skeleton import Skeleton

_MOST_WAYS = 5  # that are named at one fork; a client that retries with new words can make hundreds


def shown_branches(tree: Skeleton, branches: Sequence[Branch], tip: str) -> list[Json]:
    """Describe branches. Each holds the depths `first` to `last`, and the one that holds `tip` is `current`."""
    openings = tree.describe_all([branch.opening for branch in branches])
    return [
        {
            "number": branch.number,
            "parent": branch.parent,
            "first": tree.depths[branch.opening.id],
            "last": tree.depths[branch.last.id],
            "opening": preview(opening),
            "tip": branch.last.id,
            "updated": branch.last.time,
            "requests": branch.requests,
            "current": branch is tree.landmarks.branch_of.get(tip),
        }
        for branch, opening in zip(branches, openings, strict=True)
    ]


def fork_at(tree: Skeleton, message: str) -> Json | None:
    """Return the other messages that have followed the one before this, if there are any."""
    others = [one for one in tree.landmarks.ways.get(tree.messages[message].parent, ()) if one != message]
    latest = [{"id": one, "opening": preview(tree.describe(tree.messages[one]))} for one in others[-_MOST_WAYS:]]
    return {"count": len(others), "latest": latest} if others else None


def descendants(tree: Tree, message: str) -> list[str]:
    """Return a message and all that follow from it, in the order of the log."""
    found = {message: None}
    for entry in tree.messages.values():
        if entry.parent in found:
            found[entry.id] = None
    return list(found)
