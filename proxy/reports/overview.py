"""One conversation as a whole: its requests, edits and branches, and what it saved."""

from collections.abc import Sequence
from typing import TypeVar

from proxy.log.entries import Conversation
from proxy.protocols.wire import Json
from proxy.reports.branches import shown_branches
from proxy.reports.directives import states
from proxy.reports.edits import described
from proxy.reports.listing import heading, reasons
from proxy.reports.messages import labels, preview
from proxy.reports.requests import shown_request
from proxy.reports.savings import savings
from proxy.reports.skeleton import Skeleton

T = TypeVar("T")
_NOT_MANAGED = "not managed: "  # how the advice of each `protocols.remote.Obstacle` starts


def account(conversation: Conversation, tree: Skeleton) -> Json:
    """Report what a conversation cost, and why the requests that made no edit made none."""
    replies, edited = tree.replies.values(), tree.landmarks.edits_by_request
    repeated = [bill for reply in replies for bill in reply.bills[:-1]]
    return {
        "conversation": heading(conversation),
        "savings": savings(conversation.totals),
        "hidden_round_tokens": sum(bill.usage.input + bill.usage.output for bill in repeated),
        "beyond_window": sum(0 < reply.window < reply.history_tokens for reply in replies),
        "why": reasons(reply for number, reply in enumerate(replies, 1) if number not in edited),
    }


def overview(conversation: Conversation, tree: Skeleton, *, requests: int, edits: int, branches: int) -> Json:
    """Report on a conversation, with at most this many of its latest requests, edits and branches."""
    every_branch = tree.landmarks.branches
    return account(conversation, tree) | {
        "unmanaged": _obstacle(tree),
        "counts": {"requests": len(tree.replies), "edits": len(tree.edits), "branches": len(every_branch)},
        "requests": [shown_request(tree.landmarks, reply) for reply in _latest(tree.landmarks.requests, requests)],
        "edits": described(tree, _latest(list(tree.edits.values()), edits)),
        "branches": shown_branches(tree, _latest(every_branch, branches), conversation.tip),
        "directives": states(tree),
        "labels": [
            {"message": at, "depth": tree.depths[at], "label": label}
            for at, label in labels(tree).items()
            if at in tree.depths
        ],
    }


def outline(conversation: Conversation, tree: Skeleton, limit: int, offset: int = 0) -> Json:
    """List the messages of every branch in the order of the log, each with its parent."""
    named, entries = labels(tree), list(tree.messages.values())[offset : offset + limit]
    messages = [
        {
            "id": entry.id,
            "parent": entry.parent or None,
            "depth": tree.depths[entry.id],
            "time": entry.time,
            "role": message.role,
            "preview": preview(message),
            "label": named.get(entry.id),
        }
        for entry, message in zip(entries, tree.describe_all(entries), strict=True)
    ]
    return {
        "messages": messages,
        "more": len(tree.messages) > offset + limit,
        "edits": described(tree, tree.edits.values()),
        "branches": shown_branches(tree, tree.landmarks.branches, conversation.tip),
    }


def _obstacle(tree: Skeleton) -> str | None:
    """Return why the latest request could only be relayed, with what the user can do about it."""
    why = tree.landmarks.requests[-1].why if tree.landmarks.requests else ""
    return why.removeprefix(_NOT_MANAGED) if why.startswith(_NOT_MANAGED) else None


def _latest(items: Sequence[T], count: int) -> Sequence[T]:
    return items[max(0, len(items) - count) :]
