"""Where each part of a conversation comes from. The wire role does not settle it: `call_rules` and `senders` do.

The user's words and the agent's standing instructions stay in view word for word. What the model wrote and what tools
returned may leave it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from proxy.config import Policy
from proxy.context.call_rules import Origin, Rule, rule_for
from proxy.context.senders import LOOK_BACK, TOOL, USER, Sender, sender_of
from proxy.context.view import Item, Original, View
from proxy.log.history import History
from proxy.protocols.message import Message, Part

_MODEL, _PROXY, _SYSTEM = Sender("model"), Sender("proxy"), Sender("instructions")


class Piece(Struct, frozen=True, gc=False):
    """A part of a message, with its origin."""

    depth: int
    message: Message
    part: Part
    origin: Origin
    label: str = ""  # the tag in which the record quotes it, if it stays
    call: Part | None = None  # that it is, or that it answers
    rule: Rule | None = None  # that gave it its origin
    topic: str = ""  # a later piece on the same topic may replace it

    @property
    def answers_question(self) -> bool:
        """A refusal of a call has the same label, but the call was no question."""
        return self.label == "user-answer" and self.part.kind == "result" and not self.part.failed

    @property
    def stays(self) -> bool:
        return self.origin in ("user", "instructions")


def pieces(said: Sequence[Original], policy: Policy, earlier: Sequence[Message] = ()) -> Iterator[Piece]:
    """Yield every part with its origin. A result's origin depends on its call, so start where an answer does."""
    messages = [*earlier, *(original.message for original in said)]
    results = _results_by_call(messages)
    calls: dict[str, Part] = {}
    for index, original in enumerate(said, len(earlier)):
        depth, message = original.depth, original.message
        sender = _sender(messages, index, policy, ours=original.ours)
        for part in message.parts:
            if part.kind == "call":
                calls[part.call_id] = part
                yield _of_use(original, part, part, results.get((index, part.call_id)), policy)
            elif part.kind == "result":
                yield _of_use(original, part, calls.get(part.call_id), part, policy)
            else:
                yield Piece(depth, message, part, sender.origin, sender.label)


def pieces_from(view: View, index: int, policy: Policy, end: int | None = None) -> Iterator[Piece]:
    """Yield the pieces of the view's items from an index on."""
    items, first = view.items, view.answer_before(index).start
    said = [Original(item.depth, item.source, item.ours) for item in items[first:end]]
    found = pieces(said, policy, just_before(view.history, said[0].depth) if said else ())
    return islice(found, sum(len(item.source.parts) for item in items[first:index]), None)


def just_before(history: History, depth: int) -> Sequence[Message]:
    """Return the messages before a depth that have a bearing on the origin of what follows."""
    end = history.start(depth)
    return history.messages[max(0, end - LOOK_BACK) : end]


def is_output(view: View, index: int, policy: Policy) -> bool:
    """Return whether an item of the view is a tool's output, in whichever role."""
    items = view.items
    if items[index].source.role != "user" or items[index].ours:
        return items[index].source.role == "tool"
    earlier = (items[at].source for at in range(index - 1, -1, -1))
    return sender_of(items[index].source, earlier, policy) is TOOL


def newest_user_message(view: View, policy: Policy) -> Item | None:
    """Return the latest message in view that the client sent in the user's role, and that is no tool's output."""
    for index in range(len(view.items) - 1, view.history.lead - 1, -1):
        item = view.items[index]
        if item.source.role == "user" and not item.ours and not is_output(view, index, policy):
            return item
    return None


def request_depth(view: View, policy: Policy) -> int | None:
    """Return the depth of the user's current request: the latest thing that they typed or attached."""
    history = view.history
    for index in range(len(history.messages) - 1, history.lead - 1, -1):
        message, depth = history.messages[index], history.depths[index]
        if message.role in ("user", "tool") and depth not in view.layout.commands:
            says_something = message.words or (message.role == "user" and message.of("media"))
            if says_something and sender_at(history.messages, index, policy) is USER:
                return depth
    return None


def sender_at(messages: Sequence[Message], index: int, policy: Policy) -> Sender:
    return sender_of(messages[index], (messages[at] for at in range(index - 1, -1, -1)), policy)


def _sender(messages: Sequence[Message], index: int, policy: Policy, *, ours: bool) -> Sender:
    role = messages[index].role
    if role == "assistant":
        return _MODEL
    if ours:
        return _PROXY
    return _SYSTEM if role == "system" else sender_at(messages, index, policy)


def _results_by_call(messages: Sequence[Message]) -> dict[tuple[int, str], Part]:
    """Key each result by its call's message and id, since some servers use the same ids in every answer."""
    asked_at: dict[str, int] = {}
    results = {}
    for index, message in enumerate(messages):
        for part in message.parts:
            if part.kind == "call":
                asked_at[part.call_id] = index
            elif part.kind == "result" and part.call_id in asked_at:
                results[asked_at[part.call_id], part.call_id] = part
    return results


def _of_use(original: Original, part: Part, call: Part | None, result: Part | None, policy: Policy) -> Piece:
    if call and not original.ours and (found := rule_for(part.kind, call, result, policy)):
        rule, topic = found
        return Piece(original.depth, original.message, part, rule.origin, rule.label, call, rule, topic)
    return Piece(original.depth, original.message, part, "model" if part is call else "tool", call=call)
