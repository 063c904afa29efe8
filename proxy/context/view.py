"""The view: a request's history with its path's edits applied."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct

from proxy.context.layout import Layout, first_changed
from proxy.log.history import History
from proxy.protocols.message import Message, Part, echo_of
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import dumps, json_object, loads

REMOVED = "[removed]"
PRUNABLE_FROM = 120  # weight; a stub would save next to nothing on less
_NOTHING = Message(b"", "system", (), 0, "")
_DEPTH = attrgetter("depth")


class Original(Struct, frozen=True, gc=False):
    """A message as the model first saw it."""

    depth: int
    message: Message
    ours: bool = False  # the proxy wrote it, whatever its role says


class Item(Struct, gc=False):
    """One message of a view. The three counts run from the start of the view through this item."""

    depth: int
    source: Message
    message: Message  # what is sent; empty when it was dropped, or merged into the one before
    ours: bool
    weight: int = 0
    prunable: int = 0
    marks: int = 0


class View(Struct, frozen=True):
    history: History
    layout: Layout
    items: list[Item]

    @property
    def weight(self) -> int:
        return self.items[-1].weight if self.items else 0

    def messages(self, before: int | None = None) -> list[Message]:
        items = self.items if before is None else self.items[: self.index(before)]
        return [item.message for item in items if item.message.raw]

    def index(self, depth: int) -> int:
        """Return the index of the first item at this depth or deeper."""
        return bisect_left(self.items, depth, key=_DEPTH)

    def weight_before(self, index: int) -> int:
        return self.items[index - 1].weight if index else 0

    @property
    def newest_user(self) -> Item | None:
        return next((item for item in reversed(self.items) if item.source.role == "user" and not item.ours), None)

    @property
    def unseen(self) -> int:
        """Return the index from which the model has not yet answered. A prefill is no answer."""
        index = len(self.items)
        while index > self.history.lead and self.items[index - 1].source.role == "assistant":
            index -= 1
        while index > self.history.lead and self.items[index - 1].source.role != "assistant":
            index -= 1
        return index


def build_view(
    protocol: Protocol, history: History, layout: Layout, earlier: View | None = None, reused: int = 0
) -> View:
    """Apply the edits. What `earlier` has already worked out for the first `reused` messages is kept."""
    resume = _resume_depth(history, layout, earlier, reused) if earlier else 0
    if earlier and resume > layout.cut:
        items = earlier.items[: earlier.index(resume)]
    else:
        resume, items = layout.cut, []
    kept = len(items)
    if not kept:
        items += [Item(-1, message, message, False) for message in history.messages[: history.lead]]
    for original in originals(protocol, history, layout, resume):
        items.append(Item(original.depth, original.message, _edited(protocol, original, layout), original.ours))
    if not kept and layout.compaction:
        _open_with_summary(protocol, history, layout, items)
    if layout.edits:
        _join_ours(protocol, items, kept)
    _count(items, kept)
    return View(history, layout, items)


def originals(protocol: Protocol, history: History, layout: Layout, start: int = 0) -> Iterator[Original]:
    """Yield the conversation as it took place, from depth `start`: hidden rounds put back, commands left out."""
    messages, depths = history.messages, history.depths
    index = history.start(start)
    plain = not (layout.rounds or layout.commands or layout.replaced or layout.notes)
    while index < len(messages):
        message, depth = messages[index], depths[index]
        if plain:
            yield Original(depth, message)
        elif (
            message.role == "assistant"
            and (actual := _in_place_of_answer(protocol, history, layout, index)) is not None
        ):
            yield from actual
            index = history.answer(depth - 1).stop
            continue
        elif depth not in layout.commands or message.role == "system":
            yield Original(
                depth, _replaced(protocol, message, layout.replaced[depth]) if depth in layout.replaced else message
            )
        if message.normal and depth in layout.notes:
            yield from (Original(depth, protocol.user(text), True) for text in layout.notes[depth])
        index += 1


def appended(protocol: Protocol, messages: Sequence[Message], text: str) -> list[Message]:
    """Add user text at the end, without breaking the alternation of roles."""
    added = protocol.user(text)
    joined = protocol.join(messages[-1], added) if messages else None
    return [*messages[:-1], joined] if joined else [*messages, added]


def with_cache_marks(protocol: Protocol, view: View, others: int) -> list[Message]:
    """Mark where the latest shrinks ended, so that the next one re-reads all before that from the cache."""
    used = view.items[-1].marks
    free = protocol.mark_slots - others - used
    if not used or free <= 0 or not view.layout.settled:
        return view.messages()
    messages = [item.message for item in view.items]
    for depth in view.layout.settled[-free:]:
        index = view.index(depth) - 1
        while index >= 0 and not (messages[index].raw and messages[index].role != "system"):
            index -= 1
        if index >= 0 and not messages[index].marks and view.items[index].marks < used:
            # A marker may not have a shorter life than a later one, so copy the next of the client's.
            following = view.items[bisect_left(view.items, view.items[index].marks + 1, key=attrgetter("marks"))]
            messages[index] = _marked(protocol, messages[index], dumps(following.message.marks[0]))
    return [message for message in messages if message.raw]


@lru_cache(64)  # the same messages are marked on request after request
def _marked(protocol: Protocol, message: Message, mark: bytes) -> Message:
    return protocol.marked(message, loads(mark))


def is_prunable(part: Part) -> bool:
    return part.weight >= PRUNABLE_FROM and not part.fixed and part.kind in ("result", "media")


def _resume_depth(history: History, layout: Layout, earlier: View, reused: int) -> int:
    """Return the depth from which the view has to be worked out again; it is where an answer starts."""
    if reused <= history.lead or not earlier.layout.leads_to(layout.edits):
        return 0
    index = reused - 1
    for edit in layout.edits[len(earlier.layout.edits) :]:
        index = min(index, history.start(first_changed(earlier.layout, edit)))
    messages = history.messages
    for at in range(index, history.lead, -1):
        depth = history.depths[at]
        if messages[at].role == "assistant" != messages[at - 1].role and depth and depth - 1 not in layout.commands:
            answer = history.answer(depth - 1)
            if answer.start == at and messages[answer[-1]].normal and history.at(depth - 1).role != "assistant":
                return depth
    return 0


def _in_place_of_answer(protocol: Protocol, history: History, layout: Layout, index: int) -> list[Original] | None:
    depth = history.depths[index]
    if depth - 1 not in layout.rounds and depth - 1 not in layout.commands:
        return None
    answer = history.answer(depth - 1)
    if answer.start != index:
        return None
    if depth - 1 in layout.commands:
        return []
    echoed = history.messages[index : answer.stop]
    echo = echo_of(echoed)
    hidden = next((one for one in layout.rounds[depth - 1] if one.echo == echo), None)
    if not hidden or any(at in layout.replaced for at in history.depths[index : answer.stop]):
        return None
    actual = [protocol.message(item) for item in hidden.items]
    if any(message.of("thinking") for message in actual) and not any(message.of("thinking") for message in echoed):
        # The client drops thinking, as it does when it switches model.
        actual = [bare for message in actual if (bare := protocol.without_thinking(message))]
    return [Original(depth, message, message.role != "assistant") for message in actual]


def _replaced(protocol: Protocol, message: Message, text: str | None) -> Message:
    """Put the text in place of what a message says. Calls and results stay, emptied, so that they stay paired."""
    if not message.normal:
        return message
    parts = [part for part in message.parts if not part.fixed and part.kind in ("text", "result", "media", "call")]
    texts = {part.slot: _emptied(part) for part in parts if part.kind != "call" or text is None}
    if text and (first := next((part for part in parts if part.kind != "call"), None)):
        texts[first.slot] = text
    return protocol.rewrite(message, texts) if texts else message


def _emptied(part: Part) -> str:
    return dumps({}).decode() if part.kind == "call" and json_object(part.text) is not None else REMOVED


def _edited(protocol: Protocol, original: Original, layout: Layout) -> Message:
    message = original.message
    if stubs := layout.stubs.get(original.depth):
        # A stored prune may hold stubs for arguments. They are not shown, since a model copies its own calls.
        texts = {part.slot: stubs[part.key] for part in message.parts if part.key in stubs and part.kind != "call"}
        message = protocol.rewrite(message, texts) if texts else message
    if original.depth < layout.thinking_from and message.role == "assistant":
        return protocol.without_thinking(message) or _NOTHING
    return message


def _open_with_summary(protocol: Protocol, history: History, layout: Layout, items: list[Item]) -> None:
    """Put the summary first, then the system messages that are carried over, but after a user message that it joins."""
    assert layout.compaction
    cut, lead = layout.cut, history.lead
    summary = protocol.user(layout.compaction.text)
    carried = [
        message
        for depth in layout.compaction.carried
        for message in history.messages[history.start(depth) : history.start(depth + 1)]
        if message.role == "system"
    ]
    first = next((index for index in range(lead, len(items)) if items[index].source.role != "system"), lead)
    opening = [Item(cut - 1, summary, summary, True)]
    if first < len(items) and items[first].source.role == "user":
        opening.append(items.pop(first))
    depth = min(opening[-1].depth, cut)
    items[lead:lead] = opening + [Item(depth, message, message, False) for message in carried]


def _join_ours(protocol: Protocol, items: list[Item], start: int) -> None:
    """Merge what the proxy wrote with a neighbour of the same role."""
    last: Item | None = None
    after_ours = False
    for item in items[start:]:
        if not item.message.raw:
            continue
        if last and (item.ours or after_ours) and (joined := protocol.join(last.message, item.message)):
            last.message, item.message = joined, _NOTHING
        else:
            last = item
        after_ours = item.ours


def _count(items: list[Item], start: int) -> None:
    weight, prunable, marks = (
        (last.weight, last.prunable, last.marks) if start and (last := items[start - 1]) else (0, 0, 0)
    )
    for item in items[start:]:
        message = item.message
        item.weight = weight = weight + message.weight
        item.marks = marks = marks + len(message.marks)
        if message.weight >= PRUNABLE_FROM:
            prunable += sum([part.weight - PRUNABLE_FROM // 2 for part in message.parts if is_prunable(part)])
        item.prunable = prunable
