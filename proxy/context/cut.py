"""Where the view may be cut into record and tail."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.config import Policy
from proxy.context.origins import is_output
from proxy.context.view import View
from proxy.protocols.message import Part

_LOOK_BACK = 200  # messages in which the last results are looked for


class Cut(Struct, frozen=True, gc=False):
    depth: int  # where the tail starts
    tail: int  # its weight
    splits_turn: bool


def find_cut(view: View, keep: int, policy: Policy) -> Cut | None:
    """Return where the tail starts, or None when nothing is old enough to leave.

    The tail weighs at most `keep`, except that it always holds what the model has not yet answered.
    """
    found, new = None, view.weight - view.weight_before(view.unseen)
    for cut in _cuts(view, policy):
        if cut.tail > keep and found:
            break
        if cut.tail >= new:
            found = cut
    return found


def last_cut(view: View, policy: Policy) -> Cut | None:
    """Return the cut of last resort, whose tail is the newest user message at most."""
    index = next(at for at in range(len(view.items) - 1, -1, -1) if view.items[at].source.role != "system")
    depth = len(view.history.ids)
    if is_output(view, index, policy) and depth > view.layout.cut:
        return Cut(depth, 0, True)
    return next(_cuts(view, policy), None)


def standing_cut(view: View) -> Cut:
    return Cut(view.layout.cut, view.weight - view.weight_before(view.index(view.layout.cut)), True)


def tail_for_results(view: View, count: int) -> int:
    """Return the weight of the shortest tail that holds the last few results, with their calls."""
    items, index = view.items, len(view.items)
    first = max(view.index(view.layout.cut), index - _LOOK_BACK)
    while index > first and count > 0:
        index -= 1
        count -= len(items[index].source.of("result"))
    while index > first and items[index - 1].source.role == "tool":
        index -= 1
    while index > first and items[index - 1].source.role == "assistant":
        index -= 1
    return view.weight - view.weight_before(index)


def _cuts(view: View, policy: Policy) -> Iterator[Cut]:
    """Yield each place before a user or assistant message that parts no call from its result, the latest first."""
    items, opener = view.items, ""
    waiting: set[str] = set()
    for index in range(len(items) - 1, view.history.lead, -1):
        item, previous = items[index], items[index - 1]
        if item.depth <= view.layout.cut:
            return
        for part in reversed(item.source.parts):
            if part.call_id and _answers(part):
                waiting.add(part.call_id)
            else:
                waiting.discard(part.call_id)
        if waiting and item.source.of("result") and _is_late(view, index):
            earlier = view.history.messages[: view.history.start(item.depth)]  # its call can be kept beside the record
            waiting -= {part.call_id for message in earlier for part in message.parts if part.lingers}
        if item.source.role != "system":
            opener = "tool" if is_output(view, index, policy) else item.source.role
        opens = opener == "user" or (opener == "assistant" and previous.source.role != "assistant")
        if opens and not waiting and previous.depth < item.depth:
            yield Cut(item.depth, view.weight - previous.weight, opener == "assistant")


def _is_late(view: View, index: int) -> bool:
    """Return whether a message holds a result whose call is not in the answer just before it."""
    results = {part.call_id for part in view.items[index].source.parts}
    asked = {part.call_id for at in view.answer_before(index) for part in view.items[at].source.parts}
    return bool(results - asked - {""})


def _answers(part: Part) -> bool:
    return part.kind == "result" or (part.kind == "other" and part.name.endswith(("_result", "_output")))
