"""What is carried past a cut as it is: system messages, and a few whole steps."""

from collections.abc import Sequence

from proxy.context.files import reads_whole, touches
from proxy.log.history import History
from proxy.protocols.message import Message

LARGE_WRITE = 6000  # weight; keeping smaller writes cost more than the edits that they served
WRITE_REACH = 250_000  # weight of conversation after which a write is seldom edited without being read again


def carried_depths(history: History, cut: int, budget: int) -> tuple[int, ...]:
    """Choose the system messages to carry past a cut: all that declare tools, then the newest that differ.

    Of the messages that other agents have sent, the first stays in any case: it holds a sub-agent's task.
    """
    chosen: set[int] = set()
    seen: set[str] = set()
    first = next((one for one in history.messages if one.role == "system" and one.normal), None)
    for index in range(history.start(cut) - 1, history.lead - 1, -1):
        message = history.messages[index]
        if message.role != "system":
            continue
        structural = message is first or any(part.fixed for part in message.parts)
        said = message.text or message.normal
        if structural or (said and said not in seen and message.weight <= budget):
            chosen.add(history.depths[index])
            seen.add(said)
            budget -= message.weight
    return tuple(sorted(chosen))


def kept_depths(history: History, cut: int) -> tuple[int, ...]:
    """Return the depths of the steps before a cut that later messages need: open calls, and loaded tools."""
    messages = history.messages[: history.start(cut)]
    needed: dict[object, int] = {}  # the index of a message in each such step
    for index, message in enumerate(messages):
        for part in message.parts:
            if part.lingers:
                needed.setdefault(part.call_id if part.kind != "other" else index, index)
            elif part.kind == "result":
                needed.pop(part.call_id, None)
    return tuple(sorted({history.depths[at] for index in needed.values() for at in _step_around(messages, index)}))


def written_depths(history: History, cut: int, budget: int) -> tuple[int, ...]:
    """Return the depths of the latest large writes before a cut, up to this weight, unless the file was read since.

    A model reads a file before it edits it, except one that it has just written: that it edits from its own call.
    """
    messages, first = history.messages, history.start(cut)
    depths: set[int] = set()
    read_since: set[str] = set()
    behind = 0
    for index in range(len(messages) - 1, history.lead - 1, -1):
        behind += messages[index].weight
        if behind > WRITE_REACH:
            break
        for call in messages[index].of("call"):
            if reads_whole(call):
                read_since.update(path for path, _ in touches(call))
            if index >= first or call.weight < LARGE_WRITE or history.depths[index] in depths:
                continue
            step = _step_around(messages, index)
            weight = sum(messages[at].weight for at in step)
            if weight <= budget and any(modified and path not in read_since for path, modified in touches(call)):
                budget -= weight
                depths.update(history.depths[at] for at in step)
    return tuple(sorted(depths))


def _step_around(messages: Sequence[Message], index: int) -> range:
    """Return the indexes of an answer and of its results."""
    start = index
    for role in ("tool", "assistant")[messages[index].role == "assistant" :]:
        while start and messages[start - 1].role == role:
            start -= 1
    end = index + 1
    for role in ("assistant", "tool")[messages[index].role == "tool" :]:
        while end < len(messages) and messages[end].role == role:
            end += 1
    return range(start, end)
