"""Edits for people to read: what each did, and with which request."""

from collections.abc import Iterable

from proxy.log.edits import BranchSummary, Compaction, ContextEdit, Edit, Fold, HiddenRound, Prune, Undo
from proxy.protocols.wire import Json
from proxy.reports.skeleton import Skeleton


def described(tree: Skeleton, edits: Iterable[Edit]) -> list[Json]:
    return [
        {
            "id": edit.id,
            "kind": edit.kind,
            "time": edit.time,
            "anchor": edit.anchor,
            "depth": edit.depth,
            "request": tree.landmarks.first_requests.get(edit.id),
            "reason": edit.reason,
            "tokens_before": edit.tokens_before,
            "tokens_after": edit.tokens_after,
            "what": what(edit),
            "failure": failure(edit) or None,
            "undone_by": tree.landmarks.undone_by.get(edit.id),
        }
        for edit in edits
    ]


def what(edit: Edit) -> str:
    match edit.change:
        case Prune(stubs):
            count = sum(map(len, stubs.values()))
            return f"{count} stub{'s' * (count != 1)}" if count else "thinking dropped"
        case Fold(cut):
            return f"the steps up to m{cut - 1} folded into the record"
        case Undo(everything=True):
            return "all edits taken back, but those to single messages"
        case Undo():
            return "prunes, folds and compactions taken back"
        case Compaction(cut) if cause := failure(edit):
            return f"m0 to m{cut - 1} taken out of view with no new summary: {cause}"
        case Compaction(cut):
            return f"m0 to m{cut - 1} replaced by a summary"
        case ContextEdit(target, replacement) if target is not None:
            return f"m{target} {'hidden' if replacement is None else 'replaced'}"
        case ContextEdit(command=True):
            return "a command left out"
        case ContextEdit(marks_cache=True):
            return "cache markers added from here on"
        case ContextEdit(note=note):
            return "a custom message added" if note else "thinking dropped"
        case HiddenRound():
            return "a round that the client did not see"
        case BranchSummary():
            return "an abandoned branch summarized"


def failure(edit: Edit) -> str:
    """Return why a compaction had to do without a summary, or nothing."""
    change = edit.change
    if not isinstance(change, Compaction):
        return ""
    return change.failure or ("" if change.summary else "none was written")
