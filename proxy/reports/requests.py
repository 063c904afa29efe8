"""A conversation's requests: one by one, and thinned out for a chart."""

from collections.abc import Collection, Sequence
from math import ceil

from proxy.log.entries import ReplyRecord
from proxy.log.tree import Tree
from proxy.protocols.wire import Json
from proxy.reports.branches import branches_of
from proxy.reports.edits import described, first_requests


def latest_requests(tree: Tree, limit: int) -> list[Json]:
    replies, edited = list(tree.replies.values()), set(first_requests(tree).values())
    return [_row(at + 1, replies[at], edited) for at in range(max(0, len(replies) - limit), len(replies))]


def details(tree: Tree, reply: ReplyRecord) -> Json:
    """Describe one request, with the edits that it made."""
    number, requests = list(tree.replies).index(reply.id) + 1, first_requests(tree)
    made = [edit for edit in tree.edits.values() if requests.get(edit.id) == number]
    return _row(number, reply, set(requests.values())) | {"edits": described(tree, made)}


def chart(tree: Tree, points: int) -> Json:
    """Return the sizes of about this many requests, and the numbers of those at which something happened."""
    replies, requests = list(tree.replies.values()), first_requests(tree)
    marks: dict[str, list[int]] = {}
    for edit in tree.edits.values():
        marks.setdefault(edit.kind, []).append(requests.get(edit.id, len(replies)))
    marks["failed"] = [number for number, reply in enumerate(replies, 1) if reply.stop == "error"]
    marks["fork"] = [branch.request for branch in branches_of(tree)[1:] if branch.request]
    return {
        "requests": len(replies),
        "points": [
            {
                "number": at + 1,
                "history_tokens": replies[at].history_tokens,
                "view_tokens": replies[at].view_tokens,
                "window": replies[at].window or None,
            }
            for at in outline_of([reply.view_tokens for reply in replies], points)
        ],
        "marks": marks,
    }


def outline_of(sizes: Sequence[int], points: int) -> list[int]:
    """Return about this many indexes that keep a line's shape: its ends, and each stretch's lowest and highest."""
    if len(sizes) <= points:
        return list(range(len(sizes)))
    kept, stretch = {0, len(sizes) - 1}, ceil(2 * len(sizes) / max(points, 1))
    for start in range(0, len(sizes), stretch):
        places = range(start, min(start + stretch, len(sizes)))
        kept |= {min(places, key=sizes.__getitem__), max(places, key=sizes.__getitem__)}
    return sorted(kept)


def _row(number: int, reply: ReplyRecord, edited: Collection[int]) -> Json:
    return {
        "id": reply.id,
        "number": number,
        "time": reply.time,
        "depth": reply.depth,
        "model": reply.model,
        "status": reply.status,
        "stop": reply.stop,
        "error": reply.error or None,
        "seconds": reply.seconds,
        "attempts": reply.attempts,
        "window": reply.window or None,
        "history_tokens": reply.history_tokens,
        "view_tokens": reply.view_tokens,
        "cache_read": reply.bills[-1].usage.cached if reply.bills else 0,
        "reported": bool(reply.bills) and all(bill.reported for bill in reply.bills),
        "recalls": reply.recalls,
        "repeats": reply.repeats,
        "edited": number in edited,
        "why": reply.why,
    }
