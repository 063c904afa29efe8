"""A conversation's requests: one by one, and thinned out for a chart."""

from collections.abc import Sequence
from math import ceil

from proxy.log.entries import ReplyRecord
from proxy.protocols.wire import Json
from proxy.reports.edits import described
from proxy.reports.landmarks import Landmarks
from proxy.reports.skeleton import Skeleton


def details(tree: Skeleton, reply: ReplyRecord) -> Json:
    """Describe one request, with the edits that it made."""
    made = tree.landmarks.edits_by_request.get(tree.landmarks.numbers[reply.id], ())
    return shown_request(tree.landmarks, reply) | {"edits": described(tree, [tree.edits[one] for one in made])}


def chart(tree: Skeleton, points: int) -> Json:
    """Return the sizes of about this many requests, and the numbers of those at which something happened."""
    landmarks, replies = tree.landmarks, tree.landmarks.requests
    marks: dict[str, list[int]] = {}
    for edit in tree.edits.values():
        marks.setdefault(edit.kind, []).append(landmarks.first_requests.get(edit.id, len(replies)))
    marks["failed"] = [number for number, reply in enumerate(replies, 1) if reply.stop == "error"]
    marks["fork"] = [branch.first_request for branch in landmarks.branches[1:] if branch.first_request]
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


def shown_request(landmarks: Landmarks, reply: ReplyRecord) -> Json:
    number = landmarks.numbers[reply.id]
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
        "edited": number in landmarks.edits_by_request,
        "why": reply.why,
    }
