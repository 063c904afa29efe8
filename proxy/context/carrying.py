"""What is carried past a cut as it is: system messages, and a few whole steps."""

from collections.abc import Sequence

from proxy.context.files import outdates_writes, touches
from proxy.context.origins import Piece
from proxy.context.view import View
from proxy.log.history import History
from proxy.protocols.message import Message, Part

LARGE_WRITE = 6000  # weight; keeping smaller writes cost more than the edits that they served
WRITE_REACH = 250_000  # weight of conversation after which a write is seldom edited without being read again


def carried_depths(history: History, cut: int, budget: int) -> tuple[tuple[int, ...], list[int]]:
    """Choose the system messages to carry past a cut, and return the depths of those that did not fit too.

    All that declare tools stay, then the newest that differ. Of the messages that other agents have sent, the first
    stays in any case: it holds a sub-agent's task.
    """
    chosen: set[int] = set()
    lacking: set[int] = set()
    seen: set[str] = set()
    first = next((one for one in history.messages if one.role == "system" and one.normal), None)
    for index in range(history.start(cut) - 1, history.lead - 1, -1):
        message = history.messages[index]
        if message.role != "system":
            continue
        structural = message is first or any(part.fixed for part in message.parts)
        said = message.text or message.normal
        is_new = bool(said) and said not in seen
        if structural or (is_new and message.weight <= budget):
            chosen.add(history.depths[index])
            budget -= message.weight
        elif is_new:
            lacking.add(history.depths[index])
        seen.add(said)
    return tuple(sorted(chosen)), sorted(lacking - chosen)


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


def written_depths(view: View, cut: int, budget: int) -> tuple[int, ...]:
    """Return the depths of the latest large writes before a cut, up to this weight, unless they are out of date.

    A model reads a file before it edits it, except one that it has just written: that it edits from its own call.
    """
    history = view.history
    messages, first = history.messages, history.start(cut)
    depths: set[int] = set()
    outdated: set[str] = set()  # paths
    behind = 0
    for index in range(len(messages) - 1, history.lead - 1, -1):
        behind += messages[index].weight
        if behind > WRITE_REACH:
            break
        for call in reversed(messages[index].of("call")):
            step = _step_around(messages, index)
            if _failed(call, messages[step.start : step.stop]):
                continue
            if index < first and history.depths[index] not in depths and _is_large_write(call, outdated):
                weight = sum(messages[at].weight for at in step)
                if weight <= budget:
                    budget -= weight
                    depths.update(history.depths[at] for at in step)
            if outdates_writes(call):
                outdated.update(path for path, _ in touches(call))
    if not depths:
        return ()
    return tuple(sorted(depths.union(_end_of_turn(view, first))))


def question_depths(view: View, found: Sequence[Piece], cut: int, budget: int) -> tuple[int, ...]:
    """Return the depths of a question and its answer before a cut, if they weigh no more than this.

    A small model that only reads of its question in the record asks it again. Once the user has said more, the answer
    stays in the record alone: after the record, it would seem to overrule those later words.
    """
    history = view.history
    latest = next((piece for piece in reversed(found) if piece.origin == "user"), None)
    if latest is None or latest.depth >= cut or not latest.answers_question:
        return ()
    step = _step_around(history.messages, history.start(latest.depth))
    if sum(history.messages[at].weight for at in step) > budget:
        return ()
    return tuple(sorted({*(history.depths[at] for at in step), *_end_of_turn(view, history.start(cut))}))


def _is_large_write(call: Part, outdated: set[str]) -> bool:
    return call.weight >= LARGE_WRITE and any(modified and path not in outdated for path, modified in touches(call))


def _failed(call: Part, step: Sequence[Message]) -> bool:
    return any(part.failed and part.call_id == call.call_id for message in step for part in message.parts)


def _end_of_turn(view: View, first: int) -> list[int]:
    """Return the depths of the answer before a tail that opens with the user's message.

    Without it that message would follow a kept result, which Mistral and strict chat templates refuse.
    """
    history = view.history
    opener = next((message for message in history.messages[first:] if message.role != "system"), None)
    if opener is None or opener.role != "user" or history.messages[first - 1].role != "assistant":
        return []
    depths = [history.depths[at] for at in _step_around(history.messages, first - 1)]
    return [] if depths[0] - 1 in view.layout.commands else depths


def _step_around(messages: Sequence[Message], index: int) -> range:
    """Return the indexes of an answer and of its results."""
    start = index
    while messages[start].role == "tool" and start:
        start -= 1
    while start and messages[start - 1].role == "assistant":
        start -= 1
    end = start + 1
    for role in ("assistant", "tool"):
        while end < len(messages) and messages[end].role == role:
            end += 1
    return range(start, end)
