"""What a logged answer needed to see: the lines that its edits replace."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from proxy.context.repeats import files_of
from proxy.context.view import View
from proxy.protocols.message import Message, Part, call_part
from proxy.protocols.wire import json_object

_REPLACED_KEYS = frozenset({"oldText", "oldString", "old_string", "old_str"})
_PATCH_LINE = re.compile(r"(?m)^[ -](.*)$")  # one that the patch removes, or finds its place by
_SHORTEST_LINE = 8  # characters; a shorter line, such as a bracket, is in any view


class Reread(Struct, frozen=True):
    """A call that brings back the text that an edit needs, and its result."""

    call: Part
    text: str


def replaced_lines(call: Part) -> list[str]:
    """Return the lines of a file that a call has to quote, or nothing if it is not an edit."""
    if not _modified_by(call):
        return []
    lines: list[str] = []
    for key, text in _strings(json_object(call.text) or call.text):
        if key in _REPLACED_KEYS:
            lines += text.splitlines()
        elif "*** Update File:" in text:
            lines += _PATCH_LINE.findall(text if "\n*** " in text else text.replace("\\n", "\n"))
    return [bare for line in lines if len(bare := line.strip()) >= _SHORTEST_LINE]


def reread_for(view: View, edit: Part) -> Reread | None:
    """Return what the model would read before this edit, if the view has lost lines of it that the history holds."""
    if not view.layout.shrunk:
        return None
    shown = view.messages()
    lost = [line for line in replaced_lines(edit) if _source_of(line, shown) is None]
    history = view.history.messages
    sources = {line: found for line in lost if (found := _source_of(line, history))}
    if not sources:
        return None
    index, source = next(iter(sources.values()))
    text = _text_of(source)
    text = "\n".join([text, *(line for line in sources if line not in text)])
    earlier = (call for at in range(index, -1, -1) for call in history[at].of("call") if call.call_id == source.call_id)
    call = next(earlier, None)
    if call is None or _modified_by(call):  # the model wrote those lines itself, or was told them
        call = call_part(0, "", "read", {"path": _modified_by(edit)[0]})
    return Reread(call, text)


def _modified_by(call: Part) -> tuple[str, ...]:
    return files_of(call)[1]


def _source_of(line: str, messages: Sequence[Message]) -> tuple[int, Part] | None:
    """Return the latest part that holds a line, and the index of its message."""
    for index in range(len(messages) - 1, -1, -1):
        for part in messages[index].parts:
            if part.kind != "thinking" and line in _text_of(part):
                return index, part
    return None


def _text_of(part: Part) -> str:
    if part.kind != "call" or "\\" not in part.text:
        return part.text
    return "\n".join(text for _, text in _strings(json_object(part.text) or part.text))


def _strings(value: object) -> Iterator[tuple[str, str]]:
    """Yield every string in a call's arguments, with the key that it stands under."""
    waiting = [("", value)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict):
            waiting += reversed(value.items())
        elif isinstance(value, list):
            waiting += [(key, one) for one in reversed(value)]
