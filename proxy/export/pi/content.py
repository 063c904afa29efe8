"""A message's parts as pi's content blocks, and back."""

from collections.abc import Iterable, Sequence

from proxy.export.pi.records import Block, Content, Used
from proxy.log.entries import Bill
from proxy.protocols.message import Part, call_part, text_part, thinking_part
from proxy.protocols.portable import image_block, image_in
from proxy.protocols.protocol import Protocol
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json, json_object


def blocks_of(parts: Iterable[Part]) -> tuple[list[Json], bool]:
    """Return the blocks, and whether they say all that the parts do."""
    blocks: list[Json] = []
    whole = True
    for part in parts:
        if part.kind == "call":
            arguments = json_object(part.text)
            whole &= arguments is not None
            arguments = {"input": part.text} if arguments is None else arguments
            blocks.append({"type": "toolCall", "id": part.call_id, "name": part.name, "arguments": arguments})
        elif part.kind == "thinking":
            signed = {"thinkingSignature": part.name} if part.name else {}
            blocks.append({"type": "thinking", "thinking": part.text, **signed})
        elif part.text or not part.media:
            blocks.append({"type": "text", "text": part.text})
        whole &= not part.fixed
        for attachment in part.media:
            if image := image_in(attachment):
                blocks.append({"type": "image", "mimeType": image[0], "data": image[1]})
            else:
                blocks.append({"type": "text", "text": f"[an attachment of type {attachment.get('type')}]"})
                whole = False
    return blocks, whole


def said_in(protocol: Protocol, content: Content) -> list[str | Json]:
    """Return the texts and the attachments of a user's message or a result."""
    return [
        block.text if block.type == "text" else image_block(protocol, block.mime_type, block.data)
        for block in _blocks(content)
        if block.type in ("text", "image")
    ]


def text_in(content: Content) -> str:
    return "\n".join([block.text for block in _blocks(content) if block.type == "text"])


def answer_parts(content: Content) -> list[Part]:
    parts = []
    for block in _blocks(content):
        if block.type == "toolCall":
            parts.append(call_part(0, call_id_in(block.id), block.name, block.arguments))
        elif block.type == "thinking":
            parts.append(thinking_part(0, block.thinking, block.thinking_signature or ""))
        elif block.type == "text" and block.text:
            parts.append(text_part(0, block.text))
    return parts


def call_id_in(given: str) -> str:
    """On Responses, pi appends the item's id to the call's."""
    return given.partition("|")[0]


def usage_of(bill: Bill | None) -> Json:
    """pi's `input` leaves out the cached tokens."""
    used = bill.usage if bill else Usage()
    return {
        "input": max(0, used.input - used.cached - used.written),
        "output": used.output,
        "cacheRead": used.cached,
        "cacheWrite": used.written,
        "totalTokens": used.input + used.output,
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": (bill and bill.dollars) or 0},
    }


def usage_in(used: Used) -> tuple[Usage, float | None]:
    """Return the tokens and the dollars. pi writes a cost of 0 where it knows no price."""
    plain, cached, written, output = (int(n or 0) for n in (used.input, used.cache_read, used.cache_write, used.output))
    return Usage(plain + cached + written, cached, written, output), (used.cost and used.cost.total) or None


def _blocks(content: Content) -> Sequence[Block]:
    return [Block("text", content)] if isinstance(content, str) else content or ()
