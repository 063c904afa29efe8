"""Messages for a history that no client is sending: one that is exported, imported or replayed."""

import re
from collections.abc import Sequence

from proxy.protocols.message import Message, Part, Tool, text_part
from proxy.protocols.protocol import Protocol
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json, loads

MARK = {"type": "ephemeral"}
_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,")


def image_in(block: Json) -> tuple[str, str] | None:
    """Return an attachment's media type and base64, if it is an image that the message itself holds."""
    source, url = block.get("source"), block.get("image_url")
    if block.get("type") == "image" and isinstance(source, dict) and source.get("type") == "base64":
        return str(source.get("media_type")), str(source.get("data"))
    url = url.get("url") if isinstance(url, dict) else url
    found = _DATA_URL.match(url) if isinstance(url, str) else None
    return (found[1], found.string[found.end() :]) if found else None


def image_block(protocol: Protocol, media_type: str, data: str) -> Json:
    if protocol.name == "messages":
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
    url = f"data:{media_type};base64,{data}"
    if protocol.name == "chat":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "input_image", "image_url": url}


def user_message(protocol: Protocol, content: Sequence[str | Json]) -> Message:
    """Return a message of texts and attachments."""
    if len(content) == 1 and isinstance(content[0], str):
        return protocol.user(content[0])
    blocks = [{"type": protocol.text_types[0], "text": one} if isinstance(one, str) else one for one in content]
    return protocol.message({**loads(protocol.user("").raw), "content": blocks})


def answer_of(protocol: Protocol, parts: Sequence[Part], serial: str) -> list[Message]:
    """Return the messages of an answer made of thinking, text and calls."""
    texts = [part.text for part in parts if part.kind == "text"]
    if protocol.name == "chat" and len(texts) > 1:  # it has room for one
        parts = [text_part(0, "\n".join(texts)), *(part for part in parts if part.kind != "text")]
    return protocol.reply(protocol.compose("", parts, Usage(), "end", serial)).messages if parts else []


def opening(protocol: Protocol, system: str, tools: Sequence[Tool]) -> tuple[Json, list[Message]]:
    """Return a system prompt and tools as a request's fields, and the messages that open its history."""
    fields = protocol.with_tools({}, tools) if tools else {}
    if not system:
        return fields, []
    if protocol.name == "chat":
        return fields, [protocol.message({"role": "system", "content": system})]
    if protocol.name == "messages":
        return {"system": [{"type": "text", "text": system, "cache_control": MARK}], **fields}, []
    return {"instructions": system, **fields}, []


def unmarked(protocol: Protocol, message: Message) -> Message:
    """The log has each message as it first came, often with a cache marker; a request may hold only a few."""
    if b"cache_control" not in message.raw:
        return message
    item = loads(message.raw)
    level = [item]
    while level:
        for holder in level:
            holder.pop("cache_control", None)
        inner = [holder.get(key) for holder in level for key in ("content", "output", "tool_calls")]
        level = [block for blocks in inner if isinstance(blocks, list) for block in blocks if isinstance(block, dict)]
    return protocol.message(item)
