"""Cache markers, for providers that cache a prompt only up to a marked block.

The client marks the end of its request, and that entry is lost whenever the view moves. A marker at the end of the
record, or where the last prune ended, keeps all before it cached through the next move.
"""

from bisect import bisect_left
from functools import lru_cache
from operator import attrgetter
from typing import Literal

from proxy.context.situation import Situation
from proxy.context.view import View
from proxy.log.edits import Prune
from proxy.protocols.markers import ANTHROPIC_MARKER, OPENAI_MARKER
from proxy.protocols.message import Message
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json, dumps, loads

SetupMarker = Literal["as it is", "added", "borrowed"]
Point = tuple[int, int]  # an item's index, and a block of its content

EPHEMERAL: Json = {ANTHROPIC_MARKER: {"type": "ephemeral"}}
_BREAKPOINT: Json = {OPENAI_MARKER: {"mode": "explicit"}}
_ANTHROPIC_SLOTS, _OPENAI_SLOTS = 4, 3
# A cache write costs a quarter more, and pays if one more request follows. After this much, one nearly always does.
_WORTH_MARKING, _ANSWERS_BEFORE_MARKING = 4096, 2  # tokens, which is also the least that some models cache
_WHOLE = -1


def should_mark(situation: Situation) -> bool:
    """Return whether the provider caches only at markers, the client sends none, and that has begun to cost."""
    view, last = situation.view, situation.last
    if view.items[-1].marks or situation.size < _WORTH_MARKING or view.layout.marks_cache or situation.envelope.marks:
        return False
    if not (situation.protocol.mark_slots or situation.known.prices.by_marker) or not _may_add(situation):
        return False
    if last is None or not situation.grown or situation.cache_is_gone or situation.known.one_slot:
        return False
    if any(bill.usage.cached or bill.usage.written for bill in last.bills):  # it caches by itself
        return False
    return sum(message.role == "assistant" for message in situation.history.messages) >= _ANSWERS_BEFORE_MARKING


def setup_marker(situation: Situation) -> SetupMarker:
    """Say what to do about a marker on the system prompt and the tools."""
    layout = situation.view.layout
    if not layout.edits or not _may_add(situation):
        return "as it is"
    if _marks_for_client(situation):
        return "added"
    # A prune reads up to where the last one ended and writes up to its own end, and that takes two markers.
    edit = layout.edits[-1]
    just_pruned = isinstance(edit.change, Prune) and edit.anchor == situation.history.tip and len(layout.settled) > 1
    if just_pruned and situation.protocol.mark_slots and _in_use(situation) == _ANTHROPIC_SLOTS - 1:
        fields = situation.envelope.fields
        return "as it is" if situation.protocol.without_first_marker(fields) is fields else "borrowed"
    return "as it is"


def marked_view(situation: Situation) -> list[Message]:
    """Return the view's messages, with the proxy's markers."""
    view, protocol = situation.view, situation.protocol
    points = _points(situation)
    if not points:
        return view.messages()
    messages = [item.message for item in view.items]
    for index, slot in points:
        messages[index] = _marked(protocol, messages[index], dumps(_marker(situation, index)), slot)
    return [message for message in messages if message.raw]


def adds_markers(situation: Situation) -> bool:
    return bool(_points(situation))


def marked_prefix(situation: Situation, messages: list[Message]) -> list[Message]:
    """Mark the end of a part of the view, if the marker that made the provider cache it lies past that end."""
    view = situation.view
    lacking = sum(len(message.marks) for message in messages) < view.items[-1].marks
    if not (lacking or _marks_for_client(situation)) or messages[-1].marks:
        return messages
    marker = _marker(situation, min(len(messages), len(view.items)) - 1)
    return [*messages[:-1], situation.protocol.with_marker(messages[-1], marker)]


def _may_add(situation: Situation) -> bool:
    return situation.config.cache_markers and not situation.beliefs.fallback


def _in_use(situation: Situation) -> int:
    return situation.view.items[-1].marks + len(situation.envelope.marks)


def _marks_for_client(situation: Situation) -> bool:
    return situation.view.layout.marks_cache and not _in_use(situation)


def _anthropic_style(situation: Situation) -> bool:
    if situation.protocol.mark_slots or situation.known.prices.by_marker:
        return True
    return any("type" in mark for mark in (*situation.envelope.marks, *situation.view.items[-1].message.marks))


def _points(situation: Situation) -> list[Point]:
    """Return where to mark, as far as there are slots."""
    view, used = situation.view, _in_use(situation)
    if not view.layout.edits or not _may_add(situation):
        return []
    record, prunes = _record_ends(view), _prune_ends(view)
    if _marks_for_client(situation):
        end = _last_spoken(view, len(view.items))
        return [*(prunes[-2:] or record[-1:]), *([(end, _WHOLE)] if end >= 0 else [])]
    if _anthropic_style(situation):  # a marker finds an entry up to 20 blocks back, so the newest block's is enough
        free = _ANTHROPIC_SLOTS - used + (setup_marker(situation) == "borrowed") if used else 0
        wanted = [*record[-1:], *prunes]
    else:  # an entry is read only at a marker, so the block before the newest needs one too
        free = _OPENAI_SLOTS - used if situation.beliefs.writes_cache else 0
        setup = [(view.history.lead - 1, _WHOLE)] if view.history.lead and view.layout.shrunk else []
        wanted = [*setup, *record[-2:], *prunes]
    return wanted[-free:] if free > 0 else []


def _record_ends(view: View) -> list[Point]:
    """Return the end of each block. Blocks that were merged into one message are still its first blocks."""
    lead, points = view.history.lead, []
    holder, slot = lead, -1
    for index in range(lead, lead + len(view.layout.blocks)):
        item = view.items[index]
        if item.message.raw:
            holder, slot = index, -1
        slot += len(item.source.parts)
        points.append((holder, min(slot, len(view.items[holder].message.parts) - 1)))
    return list(dict.fromkeys(points))


def _prune_ends(view: View) -> list[Point]:
    indexes = [_last_spoken(view, view.index(depth)) for depth in view.layout.settled if depth > view.layout.cut]
    return [(index, _WHOLE) for index in indexes if index >= 0 and not view.items[index].message.marks]


def _last_spoken(view: View, before: int) -> int:
    index = before - 1
    while index >= 0 and not (view.items[index].message.raw and view.items[index].message.role != "system"):
        index -= 1
    return index


def _marker(situation: Situation, index: int) -> Json:
    """A marker may not have a shorter life than a later one, so copy the next of the client's."""
    if not _anthropic_style(situation):
        return _BREAKPOINT
    items = situation.view.items
    following = bisect_left(items, items[index].marks + 1, key=attrgetter("marks"))
    later = items[following].message.marks if following < len(items) else situation.envelope.marks[-1:]
    return {ANTHROPIC_MARKER: later[0]} if later else EPHEMERAL


@lru_cache(64)  # the same messages are marked on request after request
def _marked(protocol: Protocol, message: Message, marker: bytes, slot: int) -> Message:
    return protocol.with_marker(message, loads(marker), slot)
