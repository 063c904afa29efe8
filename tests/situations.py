"""Situations for table tests: no socket, no store, and three bytes to a token."""

from msgspec.structs import replace

from proxy.config_checks import from_values
from proxy.context import progress
from proxy.context.actions import Apply
from proxy.context.cut import find_cut
from proxy.context.digest import compaction_at
from proxy.context.folding import fold_at
from proxy.context.layout import Layout
from proxy.context.pruning import plan_prune, used_before
from proxy.context.record import record_text
from proxy.context.view import build_view
from proxy.context.windows import Known
from proxy.log.entries import ReplyRecord
from proxy.log.history import identify
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.portable import image_block
from tests.histories import answer, step
from tests.rig import READ, prose

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()
TASK = "Rewrite the importer, and leave vendor/ alone."


def text(tokens):
    return prose(tokens * 4)[: tokens * 3]


def work(*sizes, protocol=CHAT):
    """One step for each size, in tokens, of its result."""
    return [one for at, size in enumerate(sizes) for one in step(protocol, text(size), path=f"src/part_{at}.py")]


def talk(*sizes, protocol=CHAT):
    """One turn for each size, in tokens, of the model's answer."""
    turns = [[*answer(protocol, text(size)).messages, protocol.user(f"Part {at}?")] for at, size in enumerate(sizes)]
    return [one for turn in turns for one in turn]


def situation(messages=(), protocol=CHAT, *, window=0, settings=None, fields=None, tools=True, task=TASK, **changes):
    """The task, then these messages. `window` is one that the server states."""
    opening = [protocol.user(task)] if task else []
    view = build_view(protocol, identify("root", [*opening, *messages]), Layout())
    declared = protocol.with_tools({}, [READ]) if tools else {}
    envelope = protocol.envelope({"model": "m", **declared, **(fields or {})})
    known = changes.pop("known", Known(advertised=window))
    begun = progress.begin(protocol, envelope, "m", view, from_values(settings or {}), known, 1000.0, None)
    return replace(begun, **changes)


def answered_before(now, **changes):
    """Give a situation a reply to the request before it."""
    record = ReplyRecord("r", "", now.history.tip_depth - 2, now.now - 1, "m", 200, "calls", "", 0, 0, 0.0)
    return replace(now, last=replace(record, edit=now.view.layout.head, **changes))


def after(now, change, **more):
    """The situation once an action, or a bare change, has been applied."""
    edit = progress.edit_for(now, change if isinstance(change, Apply) else Apply(change, "test", **more))
    return progress.edited(now, build_view(now.protocol, now.history, now.view.layout.then(edit)))


def going_on(now, messages):
    """The next request of the same conversation."""
    history = identify("root", [*now.history.messages, *messages])
    return replace(now, view=build_view(now.protocol, history, now.view.layout), edits_made=(), spent=frozenset())


def shown(now):
    return "\n".join(part.text for message in now.view.messages() for part in message.parts)


def use(protocol, name, arguments, result="Done.", *, failed=False, media=(), said=""):
    """One call with its result. `said` is what the model writes beside the call."""
    reply = answer(protocol, said, [(name, arguments)])
    return [*reply.messages, *protocol.results([Result(reply.calls[0].call_id, result, failed, media)])]


def says(protocol, words):
    return answer(protocol, words).messages


def reminder(words):
    return f"<system-reminder>\n{words}\n</system-reminder>"


def image(protocol, name="A"):
    return image_block(protocol, "image/png", f"{name}AAA" * 20)


def folded(now):
    """Fold all but what the model has yet to answer."""
    return after(now, fold_at(now, find_cut(now.view, 0, now.policy).depth))


def compacted(now, budget=20_000, summary="So far, so good."):
    return after(now, compaction_at(now, find_cut(now.view, 0, now.policy).depth, summary, budget, budget))


def stubbed(now):
    planned = plan_prune(now, used_before(now.view, 0), 0)
    return after(now, planned[0]) if planned else now


def record(now):
    return record_text(now.history, now.view.layout)


def sent(now):
    return b"".join(message.raw for message in now.view.messages()).decode()
