"""What a message is, in words that hold for every protocol.

A weight is a size in bytes of text. Images and files get the weight of the text that would cost as
many tokens, so one ratio turns any weight into tokens.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct

from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json, dumps, fingerprint, json_object, utf8

Role = Literal["system", "user", "assistant", "tool"]
Kind = Literal["text", "call", "result", "thinking", "media", "tools", "other"]
Stop = Literal["end", "calls", "length", "refusal", "error", "aborted"]

FRAME_WEIGHT = 12  # the role markers that a chat template puts around each part
IMAGE_WEIGHT = 4500
BASE64_PER_FILE_WEIGHT = 12  # a PDF page is about 70 KB of base64 and 2,000 tokens
_EMBEDDED = re.compile(rb'(;base64,|"(?:result|data)":")([A-Za-z0-9+/]{4000,}+=*)(?=")')
REMINDER = "<system-reminder>"
REMINDERS = re.compile(r"<system-reminder>(?:[^<]++|<(?!/?system-reminder>))*+</system-reminder>")


class Part(Struct, frozen=True, gc=False):
    kind: Kind
    slot: int  # where the protocol found it in its message
    weight: int
    key: str = ""  # a hash of its normal form; empty when agents may add or drop it between requests
    text: str = ""  # for a call, its arguments
    call_id: str = ""
    name: str = ""  # of a call's tool; for thinking, its signature
    failed: bool = False
    fixed: bool = False  # it holds structure that the provider needs, so it cannot be replaced
    media: tuple[Json, ...] = ()
    lingers: bool = False  # later messages depend on it: a call that is answered later, or tools that it loads


class Message(Struct, eq=False):
    """One item of a request's history. `raw` is what gets forwarded."""

    raw: bytes
    role: Role  # "tool" when it carries results, whatever the wire calls it
    parts: tuple[Part, ...]
    weight: int
    normal: str  # empty for an aside: a message that has no part in the history's identity
    marks: tuple[Json, ...] = ()  # the client's cache markers
    names: dict[int, list[str]] | None = None  # a cache: the names in each part, by its slot

    def of(self, kind: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]

    @property
    def text(self) -> str:
        return "\n".join([part.text for part in self.parts if part.kind == "text"])

    @property
    def words(self) -> str:
        """What its author wrote: the text, less the reminders that an agent slipped in."""
        return without_reminders(self.text)


class Reply(Struct, frozen=True):
    """A provider's answer. `messages` are what a client would append to its history."""

    body: Json
    messages: list[Message]
    usage: Usage
    stop: Stop

    @property
    def calls(self) -> list[Part]:
        return [part for message in self.messages for part in message.parts if part.kind == "call"]

    def awaits(self, besides: Collection[str]) -> bool:
        """Return whether the client has to answer a call, leaving out the tools named."""
        if any(call.name not in besides for call in self.calls):
            return True
        ids = [
            part.call_id for message in self.messages for part in message.parts if part.call_id and part.kind != "call"
        ]
        return bool(ids) and 1 in Counter(ids).values()  # a tool that the provider ran comes with its result

    @property
    def text(self) -> str:
        return "".join([message.text for message in self.messages])


class Result(Struct, frozen=True):
    """An answer to a call."""

    call_id: str
    text: str
    failed: bool = False
    media: tuple[Json, ...] = ()


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


def without_reminders(text: str) -> str:
    return REMINDERS.sub("", text).strip() if REMINDER in text else text


def attached_notes(part: Part) -> str:
    """Return the reminders that an agent has put at the end of a result. One inside it may be a file's own text."""
    text = part.text.rstrip() if part.kind == "result" and REMINDER in part.text else ""
    start = len(text)
    for found in reversed(list(REMINDERS.finditer(text))):
        if text[found.end() : start].strip():
            break
        start = found.start()
    return text[start:]


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(utf8(text))


def _media(block: Json) -> tuple[bytes, int]:
    data = dumps({key: value for key, value in block.items() if key != "cache_control"}, sort=True)
    is_image = "image" in str(block.get("type"))
    return data, IMAGE_WEIGHT if is_image else max(IMAGE_WEIGHT, len(data) // BASE64_PER_FILE_WEIGHT)


def text_part(slot: int, text: str) -> Part:
    normal = without_reminders(text).strip()
    return Part("text", slot, _size(text) + FRAME_WEIGHT, fingerprint(utf8(normal)) if normal else "", text)


def media_part(slot: int, block: Json) -> Part:
    data, weight = _media(block)
    return Part("media", slot, weight, fingerprint(data), media=(block,))


def thinking_part(slot: int, text: str, sealed: str = "") -> Part:
    return Part("thinking", slot, max(_size(text), len(sealed)) + FRAME_WEIGHT, text=text, name=sealed)


def call_part(slot: int, call_id: str, name: str, arguments: str | Json | None, *, fixed: bool = False) -> Part:
    parsed = json_object(arguments) if isinstance(arguments, str) else arguments or {}
    text = arguments if isinstance(arguments, str) else dumps(parsed).decode()
    normal = utf8(name + "\0") + (utf8(text) if parsed is None else dumps(parsed, sort=True))
    return Part("call", slot, len(normal) + FRAME_WEIGHT, fingerprint(normal), text, str(call_id), name, fixed=fixed)


def result_part(
    slot: int, call_id: str, text: str, media: tuple[Json, ...] = (), *, failed: bool = False, fixed: bool = False
) -> Part:
    normal, weight = b"\0" + utf8(without_reminders(text).strip()), _size(text) + FRAME_WEIGHT
    for data, more in map(_media, media):
        normal, weight = normal + data, weight + more
    return Part("result", slot, weight, fingerprint(normal), text, str(call_id), "", failed, fixed, media)


def other_part(slot: int, block: Json, call_id: str = "") -> Part:
    """Describe what the proxy keeps whole: a provider's own tools, and types that it has never seen."""
    data = dumps({k: v for k, v in block.items() if k not in ("cache_control", "id", "status")}, sort=True)
    name = str(block.get("type", ""))
    key, files = fingerprint(data), 0
    if len(data) > IMAGE_WEIGHT:  # it may hold a screenshot, a generated image or a fetched PDF
        sizes = [len(file) if file.startswith(b"JVBER") else 0 for _, file in _EMBEDDED.findall(data)]
        files = sum(max(IMAGE_WEIGHT, size // BASE64_PER_FILE_WEIGHT) for size in sizes)
        data = _EMBEDDED.sub(rb"\1...", data) if files else data
    return Part("other", slot, len(data) + files, key, data.decode(), str(call_id), name, fixed=True)


def tools_part(slot: int, block: Json) -> Part:
    data = dumps(block)
    return Part("tools", slot, len(data), text=data.decode(), fixed=True)


def message_of(raw: bytes, role: Role, parts: list[Part], marks: tuple[Json, ...] = ()) -> Message:
    keys = [part.key for part in parts if role != "system" or part.kind == "other"]
    if role == "tool":  # parallel results come back in any order
        keys.sort()
    normal = "".join(keys)
    weight = sum([part.weight for part in parts]) or FRAME_WEIGHT
    return Message(raw, role, tuple(parts), weight, normal and role + normal, marks)


def echo_of(messages: Iterable[Message]) -> str:
    """Return what a reply and the client's copy of it have in common: the text and the call ids."""
    parts = [part for message in messages for part in message.parts]
    text = b"".join(b"".join([utf8(part.text) for part in parts if part.kind == "text"]).split())
    return fingerprint(text + utf8("\0".join(["", *sorted([part.call_id for part in parts if part.kind == "call"])])))
