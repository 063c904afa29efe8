"""The view: a request's history with its path's edits applied."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from proxy.context.layout import Layout, first_changed
from proxy.context.record import messages_at, record_messages
from proxy.log.history import History
from proxy.protocols.message import Message, attached_notes, echo_of
from proxy.protocols.protocol import Protocol

REMOVED = "[removed]"
PRUNABLE_FROM = 500  # weight; a stub of less would save little, and tell much less than the result
_NOTHING = Message(b"", "system", (), 0, "")
_DEPTH, _WEIGHT = attrgetter("depth"), attrgetter("weight")


class Original(Struct, frozen=True, gc=False):
    """A message as the model first saw it."""

    depth: int
    message: Message
    ours: bool = False  # the proxy wrote it, whatever its role says


class Item(Struct, gc=False):
    """One message of a view. The four counts run from the start of the view through this item."""

    depth: int
    source: Message
    message: Message  # what is sent; empty when it was dropped, or merged into the one before
    ours: bool
    weight: int = 0
    prunable: int = 0  # weight of results and attachments that are worth a stub
    said: int = 0  # weight of what the user, the system and the model wrote as text, which a fold keeps
    marks: int = 0  # cache markers


class View(Struct, frozen=True):
    """What the model is sent: the system messages, then the record, then the tail."""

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

    def index_of_tail(self, weight: int) -> int:
        """Return the index from which the items weigh at most this much."""
        return min(bisect_left(self.items, self.weight - weight, key=_WEIGHT) + 1, len(self.items))

    def prunable_before(self, depth: int) -> int:
        index = self.index(depth)
        return self.items[index - 1].prunable if index else 0

    def steps_weight(self, start: int, end: int) -> int:
        """Return the weight of the calls, results and thinking between two indexes."""
        if end <= start:
            return 0
        said = self.items[end - 1].said - (self.items[start - 1].said if start else 0)
        return self.weight_before(end) - self.weight_before(start) - said

    @property
    def unseen(self) -> int:
        """Return the index from which the model has not yet answered. A prefill is no answer."""
        index = len(self.items)
        while index > self.history.lead and self.items[index - 1].source.role == "assistant":
            index -= 1
        return self.answer_before(index).stop

    def answer_before(self, index: int) -> range:
        """Return the indexes of the model's latest answer before an index. One answer may be several messages."""
        lead, items = self.history.lead, self.items
        while index > lead and items[index - 1].source.role != "assistant":
            index -= 1
        end = index
        while index > lead and items[index - 1].source.role == "assistant":
            index -= 1
        return range(index, end)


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
    if not kept and layout.blocks:
        _open_with_record(protocol, history, layout, items)
    if layout.edits:
        if protocol.orders_system:
            _put_system_after_user(items, kept or history.lead)
        _join_ours(protocol, items, kept or _first_joined(protocol, history, layout))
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
            yield Original(depth, _as_asked(protocol, message, depth, layout))
        if message.normal and depth in layout.notes:
            yield from (Original(depth, protocol.user(text), True) for text in layout.notes[depth])
        index += 1


def appended(protocol: Protocol, messages: Sequence[Message], text: str) -> list[Message]:
    """Add user text at the end, without breaking the alternation of roles."""
    added = protocol.user(text)
    joined = protocol.join(messages[-1], added) if messages else None
    return [*messages[:-1], joined] if joined else [*messages, added]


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
        starts_answer = messages[at].role == "assistant" and messages[at - 1].role != "assistant"
        if starts_answer and not _moves_system(history, layout, at) and depth and depth - 1 not in layout.commands:
            answer = history.answer(depth - 1)
            if answer.start == at and messages[answer[-1]].normal and history.at(depth - 1).role != "assistant":
                return depth
    return 0


def _moves_system(history: History, layout: Layout, index: int) -> bool:
    """An answer that is only thinking may be dropped, and then the system message before it has to move."""
    return history.messages[index - 1].role == "system" and history.depths[index] < layout.thinking_from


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


def _as_asked(protocol: Protocol, message: Message, depth: int, layout: Layout) -> Message:
    """Put an operator's text in place of what a message says.

    A result stays, emptied, so that it stays paired. A call stays as it is, since a model copies its own calls.
    """
    if depth not in layout.replaced or not message.normal:
        return message
    slots = [part.slot for part in message.parts if not part.fixed and part.kind in ("text", "result", "media")]
    if not slots:
        return message
    return protocol.rewrite(message, dict.fromkeys(slots, REMOVED) | {slots[0]: layout.replaced[depth] or REMOVED})


def _edited(protocol: Protocol, original: Original, layout: Layout) -> Message:
    message, depth = original.message, original.depth
    if message.role == "assistant":  # it gets no stub, whatever a stored prune says: a model copies its own messages
        message = protocol.without_citations(message) if depth <= layout.shrunk_at else message
        return protocol.without_thinking(message) or _NOTHING if depth < layout.thinking_from else message
    stubs = layout.stubs.get(depth)
    if not stubs:
        return message
    texts = {
        part.slot: f"{stubs[part.key]}\n{attached_notes(part)}".rstrip() for part in message.parts if part.key in stubs
    }
    return protocol.rewrite(message, texts) if texts else message


def _open_with_record(protocol: Protocol, history: History, layout: Layout, items: list[Item]) -> None:
    """Put the record first, then the system messages that are carried over, then the steps that are kept."""
    cut, lead, newest = layout.cut, history.lead, layout.blocks[-1]
    opening = [Item(cut - 1, message, message, True) for message in record_messages(protocol, history, layout)]
    kept = [
        _kept(protocol, message, depth, layout)
        for depth in newest.kept
        for message in messages_at(history, depth)
        if message.role != "system"
    ]
    first = next((index for index in range(lead, len(items)) if items[index].source.role != "system"), lead)
    if not kept and first < len(items) and items[first].source.role == "user":  # it may have to join the record
        opening.append(items.pop(first))
    carried = [
        Item(min(opening[-1].depth, cut), message, message, False)
        for depth in newest.carried
        for message in messages_at(history, depth)
        if message.role == "system"
    ]
    items[lead:lead] = [*opening, *carried, *kept]


def _kept(protocol: Protocol, message: Message, depth: int, layout: Layout) -> Item:
    """A kept step loses its thinking in any case, since what came before it is gone."""
    original = Original(depth, _as_asked(protocol, message, depth, layout))
    shown = _edited(protocol, original, replace(layout, thinking_from=layout.cut))
    return Item(layout.cut - 1, original.message, shown, False)


def _put_system_after_user(items: list[Item], start: int) -> None:
    """Where edits have left a system message before a user's, swap the two."""
    waiting: list[Item] = []  # system messages since the last of the user's or the assistant's
    for item in items[start:]:
        if not item.message.raw:
            continue
        if item.message.role == "system":
            waiting.append(item)
        elif item.message.role == "assistant":
            waiting = []
        elif waiting:
            slots = [*waiting, item]
            messages = [item.message, *[one.message for one in waiting]]
            for slot, message in zip(slots, messages, strict=True):
                slot.message = message
            waiting = slots[1:]


def _first_joined(protocol: Protocol, history: History, layout: Layout) -> int:
    """Return the index from which neighbours are merged: after the record, if its blocks have to stay apart."""
    apart = layout.blocks and layout.blocks[-1].apart and not protocol.caches_blocks
    return history.lead + len(layout.blocks) if apart else 0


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
    weight = prunable = said = marks = 0
    if start:
        last = items[start - 1]
        weight, prunable, said, marks = last.weight, last.prunable, last.said, last.marks
    for item in items[start:]:
        message = item.message
        item.weight = weight = weight + message.weight
        item.marks = marks = marks + len(message.marks)
        if message.role in ("user", "system"):
            said += message.weight
        elif message.role == "assistant":
            said += sum([part.weight for part in message.parts if part.kind == "text"])
        if message.weight >= PRUNABLE_FROM:
            prunable += sum([part.weight for part in message.parts if part.kind in ("result", "media")])
        item.prunable, item.said = prunable, said
