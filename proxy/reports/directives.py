"""What an operator asks of a conversation.

The proxy keeps no credential, so it cannot call a model between requests. An edit is therefore queued in the log,
and the conversation's next request carries it out, on whichever replica it reaches.
"""

from typing import Literal

from msgspec.structs import replace

from proxy.config import Config
from proxy.context.logged import current_view
from proxy.log.edits import ContextEdit, Edit
from proxy.log.entries import Conversation, Directive, Entry, ReplyRecord, timed_id
from proxy.log.tree import Tree
from proxy.protocols.wire import Json, dumps, storable
from proxy.reports.branches import descendants
from proxy.reports.edits import failure, what
from proxy.reports.faults import Unfit
from proxy.reports.listing import latest_records
from proxy.reports.messages import message_named
from proxy.reports.skeleton import Skeleton
from proxy.store import Store
from proxy.store.search import NotFound

LONGEST_FOCUS, LONGEST_LABEL = 4000, 200  # characters
_MOST_SHOWN = 50
_OUTCOMES = {
    "queued": "waits for the agent's next request",
    "nothing to do": "nothing was old or large enough",
    "branch left": "the conversation went on from an earlier message",
}


def check_editable(config: Config) -> None:
    if config.observe_only:
        raise Unfit("observe_only is set, so no request would carry this out; switch it off first")


def queue(
    store: Store,
    conversation: Conversation,
    now: float,
    action: Literal["compact", "prune", "edit"],
    focus: str = "",
    change: ContextEdit | None = None,
) -> Json:
    """Add a directive, unless the last one asks for the same and is still waiting."""
    if len(focus) > LONGEST_FOCUS:
        raise Unfit(f"the focus has {len(focus):,} characters; shorten it to {LONGEST_FOCUS:,}")
    last_directive = max([record.last_directive for record in latest_records(store, conversation)], default="")
    last = next(reversed(store.directives(conversation.id, "")), None)
    now = max(now, last.time + 1e-5) if last else now  # they are read in the order of their ids, whoever's clock
    directive = Directive(timed_id(now), now, conversation.tip, action, focus.strip(), change)
    if last and last.id > last_directive and replace(directive, id=last.id, time=last.time) == last:
        return _described(last, "queued")
    _append(store, conversation, Entry("directive", directive.id, conversation.id, now, dumps(directive)))
    return _described(directive, "queued")


def rewrite(store: Store, conversation: Conversation, tree: Tree, now: float, message: str, text: str | None) -> Json:
    """Queue the replacement of a message's text. With None, it is hidden."""
    found, view = message_named(tree, conversation.tip, message), current_view(tree, conversation.tip)
    depth = tree.depths[found]
    if not view.history.holds(found, depth):
        raise Unfit("that message is on a branch that the conversation has left; name one on the current branch")
    if view.history.start(depth) == view.history.start(depth + 1):
        raise Unfit(f"the client no longer sends m{depth}; name a later message")
    kinds = {part.kind for part in view.history.at(depth).parts if not part.fixed}
    if not kinds & ({"text", "result", "media"} | ({"call"} if text is None else set())):
        advice = "; it can only be hidden" if "call" in kinds else ""
        raise Unfit(f"m{depth} has no text that can be replaced{advice}")
    queued = queue(store, conversation, now, "edit", change=ContextEdit(depth, text))
    if depth < view.layout.cut:
        queued["warning"] = f"m{depth} is out of view: recall and quotes will show the change, but a summary stays"
    return queued


def label(store: Store, conversation: Conversation, tree: Tree, now: float, message: str, text: str) -> Json:
    """Label a message. Empty text takes its label away."""
    found, text = message_named(tree, conversation.tip, message), _short(text)
    _append(store, conversation, Entry("label", timed_id(now), found, now, dumps(text)))
    return {"message": found, "depth": tree.depths[found], "label": text}


def name(store: Store, conversation: Conversation, now: float, text: str) -> Json:
    if not (text := _short(text)):
        raise Unfit("the name is empty; give some text")
    _append(store, conversation, Entry("label", timed_id(now), conversation.id, now, dumps(text)), text)
    return {"name": text}


def states(tree: Skeleton) -> list[Json]:
    """Return the latest directives, each with what came of it."""
    made: dict[str, Edit] = {}
    for edit in tree.edits.values():
        if edit.reason == "manual":  # so is a later /compact, which names the same directive
            made.setdefault(edit.last_directive, edit)
    found = []
    for directive in tree.directives[-_MOST_SHOWN:]:
        own, following = made.get(directive.id), _first_request_after(tree, directive)
        if own and (following is None or own.time <= following.time):
            found.append(_carried_out(tree, directive, own))
        elif following is None:
            found.append(_described(directive, "queued"))
        else:
            on_branch = following.anchor in descendants(tree, directive.tip)
            found.append(_described(directive, "nothing to do" if on_branch else "branch left"))
    return found


def _carried_out(tree: Skeleton, directive: Directive, edit: Edit) -> Json:
    state, outcome = "no summary" if failure(edit) else "done", what(edit)
    if undo := tree.landmarks.undone_by.get(edit.id):
        state, outcome = "undone", f"{outcome}; taken back later ({tree.edits[undo].reason})"
    return _described(directive, state) | {"outcome": outcome, "request": tree.landmarks.first_requests.get(edit.id)}


def _first_request_after(tree: Tree, directive: Directive) -> ReplyRecord | None:
    """Return the first request that had read this directive from the log."""
    return next((reply for reply in tree.replies.values() if reply.last_directive >= directive.id), None)


def _described(directive: Directive, state: str) -> Json:
    asked, change = str(directive.action), directive.change
    if change and change.target is not None:
        asked = f"{'hide' if change.replacement is None else 'replace'} m{change.target}"
    elif change:
        asked = "add a message"
    return {
        "id": directive.id,
        "time": directive.time,
        "action": directive.action,
        "what": asked,
        "focus": directive.focus,
        "state": state,
        "outcome": _OUTCOMES.get(state),
        "request": None,
    }


def _short(text: str) -> str:
    text = " ".join(text.split())
    if len(text) > LONGEST_LABEL:
        raise Unfit(f"the text has {len(text):,} characters; shorten it to {LONGEST_LABEL}")
    return storable(text, LONGEST_LABEL)


def _append(store: Store, conversation: Conversation, entry: Entry, title: str | None = None) -> None:
    if not store.annotate(conversation.id, entry, title=title):
        raise NotFound(f"conversation {conversation.id} has just been forgotten")
