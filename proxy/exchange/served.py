"""Answers to the model's calls of the tools that the proxy serves."""

from collections.abc import Sequence

from proxy.context.actions import Order
from proxy.context.outgoing import intercepted
from proxy.context.recall import USAGE, Past, query_in, recall
from proxy.context.served import COMPACT, RECALL
from proxy.context.situation import Situation
from proxy.exchange.editor import Editor
from proxy.protocols.message import Message, Part, Reply, Result
from proxy.protocols.wire import Json, json_object
from proxy.tasks import offload

_LARGEST_PAGE, _SMALLEST_PAGE = 48_000, 400  # characters
_PAGE_SHARE = 4  # a page takes at most one in so many of the window's free tokens
_LONGEST_FOCUS = 4000  # characters


async def answer(editor: Editor, reply: Reply, calls: Sequence[Part], *, alone: bool) -> None:
    """Add the reply and an answer to each served call to the hidden rounds. `alone`: the client has no call in it."""
    situation = editor.situation
    editor.set_hidden(*situation.hidden, *[_resendable(situation, message) for message in reply.messages])
    # What is recalled has to fit the window, so the calls share one page.
    page = min(_LARGEST_PAGE, situation.scale.weight_of(situation.room.space // _PAGE_SHARE))
    results = [await _answer(editor, call, max(_SMALLEST_PAGE, page // len(calls)), alone=alone) for call in calls]
    editor.set_hidden(*editor.situation.hidden, *situation.protocol.results(results))


async def _answer(editor: Editor, call: Part, page: int, *, alone: bool) -> Result:
    arguments = json_object(call.text.strip() or "{}")
    if arguments is None:
        return Result(call.call_id, "The arguments are not a JSON object. Call again with one.", failed=True)
    if call.name == RECALL:
        return await _recall(editor, call.call_id, arguments, page, alone=alone)
    if call.name == COMPACT:
        editor.ask_for_compaction(str(arguments.get("instructions") or "")[:_LONGEST_FOCUS])
        return Result(call.call_id, "The conversation will be compacted when this turn ends. Carry on.")
    before = editor.situation.size
    pruned = await editor.follow(Order("prune", call.name))
    if pruned:
        return Result(call.call_id, f"Pruned about {max(0, before - editor.situation.size):,} tokens. Carry on.")
    return Result(call.call_id, "Nothing needed pruning. Carry on.")


def _resendable(situation: Situation, message: Message) -> Message:
    """Empty the arguments of a served call that are not JSON: servers refuse them in every later request."""
    ours = intercepted(situation)
    broken = [call for call in message.of("call") if call.name in ours and json_object(call.text) is None]
    return situation.protocol.rewrite(message, {call.slot: "{}" for call in broken}) if broken else message


async def _recall(editor: Editor, call_id: str, arguments: Json, page: int, *, alone: bool) -> Result:
    protocol, view, query = editor.situation.protocol, editor.situation.view, query_in(arguments)
    if query is None:
        return Result(call_id, f"Those arguments do not fit. {USAGE}", failed=True)
    journal = editor.runtime.journal
    past = Past(await journal.earlier(editor.place), await journal.dropped(editor.place))
    work = sum(one.history.weight for one in (view, *past.earlier)) + sum(one.message.weight for one in past.dropped)
    found = await offload(work, lambda: recall(protocol, view, query.ids, query.text, query.offset, page, past))
    outcome = "missed" if found.failed else "found"
    editor.runtime.events.emit("recall", editor.place.conversation, outcome, characters=len(found.text))
    result = Result(call_id, found.text, found.failed, found.media)
    apart = len(protocol.results([result])) > 1  # its attachments need a user message of their own
    if apart and not protocol.takes_user_after_result(editor.situation.model):
        return Result(call_id, f"{found.text}\n[This provider takes no attachments after a tool's result.]")
    if apart and not alone:  # they would come between a call and its result
        return Result(call_id, f"{found.text}\n[To see the attachments, call this tool with no other beside it.]")
    return result
