"""What a strict provider demands of a request."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise

from proxy.protocols.message import Message, Part
from proxy.protocols.protocol import Envelope, Protocol
from proxy.protocols.wire import Json, dumps, json_object, loads, utf8


class Invalid(Exception):
    """A request that a real provider would refuse with a 400."""


def blocks(envelope: Envelope, messages: Sequence[Message]) -> list[tuple[bytes, int]]:
    """Return the prompt piece by piece: what it says, and its weight."""
    setup = dumps(_unmarked(envelope.setup), sort=True)
    found = [(setup, envelope.weight)]
    for message in messages:
        for part in message.parts:
            said = utf8(f"{part.kind}\0{part.call_id}\0{_said(part)}")
            found.append((said, part.weight))
    return found


def check(protocol: Protocol, envelope: Envelope, messages: Sequence[Message], *, alternating: bool = False) -> str:
    """Raise Invalid unless the request is well formed, and return the signature for the reply's thinking."""
    spoken = [message for message in messages if message.role != "system"]
    _require(spoken and spoken[0].role == "user", "the first message must be the user's")
    _require(sum(len(one.marks) for one in messages) + len(envelope.marks) <= 4, "more than 4 cache_control blocks")
    _check_pairs(protocol, spoken)
    if alternating:
        _require(
            all(one.role != two.role or one.role == "tool" for one, two in pairwise(spoken)), "roles must alternate"
        )
    if protocol.name == "responses":
        _check_reasoning(messages)
    if protocol.name == "messages":
        _require(
            all(one.parts and all(part.text for part in one.of("text")) for one in spoken), "content must not be empty"
        )
    return _check_signatures(envelope, messages, enforce=protocol.name == "messages")


def _check_pairs(protocol: Protocol, spoken: Sequence[Message]) -> None:
    waiting: set[str] = set()
    running: set[str] = set()  # calls that any later request may answer
    answering = False
    for message in spoken:
        for part in message.parts:
            if part.kind == "result":
                _require(
                    part.call_id in waiting or part.call_id in running,
                    f"result {part.call_id} does not follow its call",
                )
                waiting.discard(part.call_id)
                running.discard(part.call_id)
                if b'"running"' in message.raw and _block(message, part).get("status") == "running":
                    running.add(part.call_id)
                answering = True
            elif answering or message.role != "assistant":
                _require(not waiting, f"calls {sorted(waiting)} have no result")
                answering = False
            if part.kind == "call":
                free_text = b"custom" in message.raw
                _require(
                    free_text or json_object(part.text) is not None, f"the arguments of {part.call_id} are not JSON"
                )
                is_async = b'"async"' in message.raw and _block(message, part).get("async")
                (running if is_async else waiting).add(part.call_id)
        if protocol.name == "messages" and message.role != "assistant":
            _require(not waiting, f"calls {sorted(waiting)} have no result in the next message")
    _require(not waiting, f"calls {sorted(waiting)} have no result")


def _block(message: Message, part: Part) -> Json:
    item: Json = loads(message.raw)
    return item["content"][part.slot] if isinstance(item.get("content"), list) and part.slot >= 0 else item


def _check_reasoning(messages: Sequence[Message]) -> None:
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message.of("thinking"):
            _require(following and following.role == "assistant", "a reasoning item lacks its required following item")


def _check_signatures(envelope: Envelope, messages: Sequence[Message], *, enforce: bool) -> str:
    """A signature covers all before it but thinking, and names the one before, so that none can go from the middle."""
    digest, previous = sha256(), ""
    parts = [None, *(part for message in messages for part in message.parts)]
    for (said, _), part in zip(blocks(envelope, messages), parts, strict=True):
        if part is None or part.kind != "thinking":
            digest.update(said)
        elif enforce:
            covers, _, after = part.name.partition(".")
            valid = covers == digest.hexdigest()[:12] and previous in ("", after)
            _require(valid, "Invalid `signature` in `thinking` block")
            previous = covers
    return f"{digest.hexdigest()[:12]}.{previous}"


def _said(part: Part) -> str:
    if part.kind != "tools":
        return part.key if part.kind in ("call", "media") else part.text
    # Claude Code's system messages lose their cache marker, and their one text block turns into a string.
    item = loads(part.text)
    if isinstance(item.get("content"), str):
        item["content"] = [{"type": "text", "text": item["content"]}]
    return dumps(_unmarked(item), sort=True).decode()


def _unmarked(setup: object) -> object:
    if isinstance(setup, dict):
        return {key: _unmarked(value) for key, value in setup.items() if key != "cache_control"}
    return [_unmarked(item) for item in setup] if isinstance(setup, list) else setup


def _require(condition: object, message: str) -> None:
    if not condition:
        raise Invalid(message)
