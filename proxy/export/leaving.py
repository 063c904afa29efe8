"""The current view as a request that a provider takes with no proxy in between."""

from collections.abc import Sequence
from itertools import groupby

from proxy.context.logged import current_view, last_reply
from proxy.log.entries import Conversation
from proxy.log.tree import Tree
from proxy.protocols.message import Message, Reply, Result
from proxy.protocols.portable import unmarked
from proxy.protocols.protocol import Protocol
from proxy.protocols.request import body_of, frame_of
from proxy.protocols.usage import Usage
from proxy.protocols.wire import json_object

NO_RESULT = "[tailfold: the log has no result for this call. It may not have run.]"
_NO_CALL = "[tailfold: a tool's result, whose call the log does not have]"


def plain_request(conversation: Conversation, tree: Tree) -> bytes:
    """Return the model, the system prompt, the client's tools, and the view with its answer."""
    protocol, view = tree.protocol, current_view(tree, conversation.tip)
    reply, messages = last_reply(tree, conversation.tip), view.messages()
    if reply and reply.stop not in ("error", "aborted") and reply.depth not in view.layout.commands:
        answer = Reply({}, [tree.describe(entry) for entry in tree.outputs.get(reply.id, ())], Usage(), reply.stop)
        # Only a function's call can be closed with a plain result. Without the answer, the model gives it again.
        if not answer.awaits(besides={call.name for call in answer.calls if json_object(call.text) is not None}):
            messages += answer.messages
    if view.layout.edits:  # a signature covers the tools that the proxy added
        messages = [bare for message in messages if (bare := protocol.without_thinking(message))]
    path = set(view.history.ids)
    latest = reply or next((one for one in reversed(tree.replies.values()) if one.anchor in path), None)
    fields = {"model": conversation.model, **(tree.setup(latest.setup)[0] if latest else {})}
    return body_of(frame_of(protocol, fields), [unmarked(protocol, message) for message in _paired(protocol, messages)])


def _paired(protocol: Protocol, messages: Sequence[Message]) -> list[Message]:
    """Providers refuse a call with no result, and a result with no call."""
    called = {part.call_id for message in messages for part in message.parts if part.kind != "result"}
    answered = {part.call_id for message in messages for part in message.parts if part.kind != "call"}
    paired: list[Message] = []
    for _, group in groupby(messages, lambda message: message.role == "assistant"):
        turn = list(group)
        unanswered = [call for message in turn for call in message.of("call") if call.call_id not in answered]
        strays = [part for message in turn for part in message.of("result") if part.call_id not in called]
        if strays:
            turn = [kept for message in turn for kept in _without_strays(protocol, message, called)]
            turn += [protocol.user(f"{_NO_CALL}\n{part.text}") for part in strays]
        if paired and paired[-1].role == "tool" and (joined := protocol.join(paired[-1], turn[0])):
            paired[-1], turn = joined, turn[1:]
        paired += turn
        if unanswered:
            paired += protocol.results([Result(call.call_id, NO_RESULT) for call in unanswered])
    return paired


def _without_strays(protocol: Protocol, message: Message, called: set[str]) -> list[Message]:
    results = message.of("result")
    kept = [Result(part.call_id, part.text, part.failed, part.media) for part in results if part.call_id in called]
    if len(kept) == len(results):
        return [message]
    return [*(protocol.results(kept) if kept else ()), *([protocol.user(message.text)] if message.text else ())]
