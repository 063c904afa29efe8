"""One conversation as a whole: its requests, edits and branches, and what it saved."""

from typing import get_args

from proxy.log.edits import Change, Compaction, ContextEdit, Edit, Prune
from proxy.log.entries import Conversation, ReplyRecord, totals_of
from proxy.log.tree import Tree
from proxy.protocols.wire import Json
from proxy.reports.branches import branches
from proxy.reports.directives import states
from proxy.reports.listing import heading, reasons
from proxy.reports.messages import labels, preview
from proxy.reports.savings import savings

_EDIT_KINDS = {change.__struct_config__.tag for change in get_args(Change)}


def account(conversation: Conversation, tree: Tree) -> Json:
    """Report what a conversation cost, and why the requests that made no edit made none."""
    replies = tree.replies.values()
    repeated = [bill for reply in replies for bill in reply.bills[:-1]]
    return {
        "conversation": heading(conversation),
        "savings": savings(conversation.totals),
        "hidden_round_tokens": sum(bill.usage.input + bill.usage.output for bill in repeated),
        "beyond_window": sum(0 < reply.window < reply.history_tokens for reply in replies),
        "why": reasons(reply for reply in replies if not _edited(reply)),
    }


def overview(conversation: Conversation, tree: Tree) -> Json:
    requests = [_request(number, reply) for number, reply in enumerate(tree.replies.values(), 1)]
    return account(conversation, tree) | {
        "requests": requests,
        "edits": _edits(tree),
        "branches": branches(tree, conversation.tip),
        "directives": states(tree),
        "labels": [
            {"message": at, "depth": tree.depths[at], "label": label}
            for at, label in labels(tree).items()
            if at in tree.depths
        ],
    }


def outline(conversation: Conversation, tree: Tree, limit: int, offset: int = 0) -> Json:
    """List the messages of every branch in the order of the log, each with its parent."""
    named = labels(tree)
    messages = [
        {
            "id": entry.id,
            "parent": entry.parent or None,
            "depth": tree.depths[entry.id],
            "time": entry.time,
            "role": tree.describe(entry).role,
            "preview": preview(tree.describe(entry)),
            "label": named.get(entry.id),
        }
        for entry in list(tree.messages.values())[offset : offset + limit]
    ]
    return {
        "messages": messages,
        "more": len(tree.messages) > offset + limit,
        "edits": _edits(tree),
        "branches": branches(tree, conversation.tip),
    }


def _edited(reply: ReplyRecord) -> bool:
    return reply.why.partition(",")[0] in _EDIT_KINDS


def _request(number: int, reply: ReplyRecord) -> Json:
    used = totals_of(reply.bills)
    return {
        "id": reply.id,
        "number": number,
        "time": reply.time,
        "depth": reply.depth,
        "model": reply.model,
        "status": reply.status,
        "stop": reply.stop,
        "seconds": reply.seconds,
        "attempts": reply.attempts,
        "window": reply.window or None,
        "history_tokens": reply.history_tokens,
        "view_tokens": reply.view_tokens,
        "cache_read": reply.bills[-1].usage.cached if reply.bills else 0,
        "reported": bool(reply.bills) and not used.estimated,
        "edited": _edited(reply),
        "why": reply.why,
    }


def _edits(tree: Tree) -> list[Json]:
    first_used: dict[str, int] = {}
    for number, reply in enumerate(tree.replies.values(), 1):
        head = reply.edit
        while head in tree.edits and head not in first_used:
            first_used[head], head = number, tree.edits[head].previous
    return [
        {
            "id": edit.id,
            "kind": edit.kind,
            "time": edit.time,
            "anchor": edit.anchor,
            "depth": edit.depth,
            "request": first_used.get(edit.id),
            "reason": edit.reason,
            "tokens_before": edit.tokens_before,
            "tokens_after": edit.tokens_after,
            "what": _what(edit),
        }
        for edit in tree.edits.values()
    ]


def _what(edit: Edit) -> str:
    match edit.change:
        case Prune(stubs):
            count = sum(map(len, stubs.values()))
            return f"{count} stub{'s' * (count != 1)}" if count else "thinking dropped"
        case Compaction(cut, _, summary):
            return f"m0 to m{cut - 1} folded into a {'summary' if summary else 'digest'}"
        case ContextEdit(target, replacement) if target is not None:
            return f"m{target} {'hidden' if replacement is None else 'replaced'}"
        case ContextEdit(note=note, command=command):
            return "a command left out" if command else "a custom message added" if note else "thinking dropped"
    return "a round that the client did not see" if edit.kind == "hidden_round" else "an abandoned branch summarized"
