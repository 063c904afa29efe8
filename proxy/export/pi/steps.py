"""A step of a path as pi's messages. A step is one message, or all the messages of one answer."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.context.layout import Layout
from proxy.context.view import originals
from proxy.log.history import History
from proxy.protocols.message import Message, Part, attached_notes
from proxy.protocols.protocol import Protocol

Version = list[Sequence[Part]]  # the parts of each message of a step, as some edits have left them


class Step(Struct, gc=False):
    messages: Sequence[Message]  # as the model saw them
    depths: Sequence[int]
    records: list[str]  # one for each piece

    def original(self) -> Version:
        return [message.parts for message in self.messages]

    def pieces(self, version: Version) -> Iterator[tuple[str, Sequence[Part]]]:
        """Yield pi's role and the parts for each of its messages: an answer is one, and so is each result."""
        answer: list[Part] | None = None
        for message, parts in zip(self.messages, version, strict=True):
            if message.role == "assistant":
                answer = [*(answer or ()), *parts]
                continue
            if answer is not None:
                yield "assistant", answer
                answer = None
            rest = [part for part in parts if part.kind != "result"]
            yield from (("toolResult", (part,)) for part in parts if part.kind == "result")
            if rest or not parts:
                yield "user", rest
        if answer is not None:
            yield "assistant", answer

    def pruned(self, version: Version, stubs: dict[int, dict[str, str]]) -> Version:
        return [
            [_stubbed(part, texts[part.key]) if part.key in texts else part for part in parts]
            if (texts := stubs.get(depth)) and message.role != "assistant"
            else parts
            for depth, message, parts in zip(self.depths, self.messages, version, strict=True)
        ]

    def replaced(self, protocol: Protocol, version: Version, target: int, text: str | None) -> Version:
        changed = list(version)
        for index in reversed(range(len(version))):
            if self.depths[index] == target:
                alone = History("", [self.messages[index]], [0], [""], 0, 0)
                changed[index] = next(originals(protocol, alone, Layout(replaced={0: text}))).message.parts
                text = None  # the messages of a hidden round share a depth, and only the last has the new text
        return changed


def _stubbed(part: Part, stub: str) -> Part:
    text = f"{stub}\n{attached_notes(part)}".rstrip()
    return replace(part, kind="text" if part.kind == "media" else part.kind, text=text, media=())
