"""What every protocol can say about a request, a message and a reply."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from msgspec import Struct, field

from proxy.protocols.markers import cache_mark
from proxy.protocols.message import (
    Message,
    Part,
    Reply,
    Result,
    Stop,
    Tool,
    media_part,
    other_part,
    text_part,
    thinking_part,
)
from proxy.protocols.own_fields import NOT_FOR_SUMMARIES, ROUTING_KEYS
from proxy.protocols.stream import Stream
from proxy.protocols.tool_specs import Calls, tool_names, without_deferred
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json, count, dumps, loads

_ERROR_TYPES = {400: "invalid_request_error", 403: "permission_error", 413: "request_too_large"}
_UNMARKABLE = ("thinking", "redacted_thinking", "output_text")


class Envelope(Struct, frozen=True):
    """A request without its history."""

    fields: Json
    model: str
    stream: bool
    limit: int  # on the output; 0 when the client set none
    setup: Json  # the system prompt and the tools
    weight: int
    tools: frozenset[str]
    constrained: bool  # several choices, an output format or a forced tool: the reply cannot be prose on demand
    calls: Calls = "free"
    formatted: bool = False  # the reply's text has to be one value of a given format
    warms_cache: bool = False  # the output limit is 0, so an empty length stop is the answer that was asked for
    hosted: bool = False  # the provider runs some of the tools
    remote: str = ""  # what names the part of the history that lives at the provider
    elastic: bool = False  # the provider was asked to edit the context or to defer tools, so low usage is innocent
    thinking_budget: int = 0  # tokens of manual thinking, which the output limit must exceed
    binds_thinking: bool = False  # an edit invalidates the thinking before it
    marks: tuple[Json, ...] = ()
    # A cache, since an envelope lasts from request to request: the bytes around the history, by what was changed.
    frames: dict[object, tuple[bytes, bytes]] = field(default_factory=dict)


class Protocol(ABC):
    name: ClassVar[str]
    path: ClassVar[str]  # below /v1
    viewed_paths: ClassVar[tuple[str, ...]] = ()  # routes that take a history and generate no turn
    history_key: ClassVar[str] = "messages"
    limit_keys: ClassVar[tuple[str, ...]]
    setup_keys: ClassVar[tuple[str, ...]]
    text_types: ClassVar[tuple[str, ...]] = ("text",)
    media_types: ClassVar[tuple[str, ...]]
    least_limit: ClassVar[int] = 1  # on the output, that its providers take
    mark_slots: ClassVar[int] = 0  # for a protocol on which nothing is cached without markers
    most_tools: ClassVar[int] = 0  # that its best-known provider takes; 0 is no limit
    orders_system: ClassVar[bool] = False  # a system message must stand between a user's turn and the assistant's
    caches_blocks: ClassVar[bool] = False  # its providers cache by block, so joining two messages loses nothing
    # What shapes a reply, as against the fields that say where a request may go, how long it is kept and who pays:
    generation_keys: ClassVar[frozenset[str]]

    # Messages

    @abstractmethod
    def describe(self, item: Json, raw: bytes) -> Message: ...

    def message(self, item: Json) -> Message:
        return self.describe(item, dumps(item))

    def rewrite(self, message: Message, texts: Mapping[int, str]) -> Message:
        """Give the parts at these slots new text. A call's text is its arguments."""
        item = loads(message.raw)
        for slot, text in texts.items():
            self._replace(item, slot, text)
        return self.message(item)

    @abstractmethod
    def _replace(self, item: Json, slot: int, text: str) -> None: ...

    @abstractmethod
    def without_thinking(self, message: Message) -> Message | None:
        """Return the message with nothing signed in it, or None when nothing else is left."""

    def user(self, text: str) -> Message:
        return self.message({"role": "user", "content": text})

    @abstractmethod
    def results(self, results: Sequence[Result]) -> list[Message]: ...

    def join(self, first: Message, second: Message) -> Message | None:
        """Merge neighbours that a strict template would refuse as two, or return None when two is right."""
        one, two = loads(first.raw), loads(second.raw)
        if not one.get("role") == two.get("role") == "user":
            return None
        start, end = one.get("content") or "", two.get("content") or ""
        both_text = isinstance(start, str) and isinstance(end, str)
        content = f"{start}\n\n{end}" if both_text and self._joins_text else self._blocks(start) + self._blocks(end)
        return self.message({**one, **two, "content": content})

    _joins_text: ClassVar[bool] = True

    def marked(self, message: Message, mark: Json) -> Message:
        """Return the message with a cache marker at its end."""
        return message

    def with_marker(self, message: Message, marker: Json, slot: int = -1) -> Message:
        """Return the message with a marker's field on a block of its content, or as it is if that takes none."""
        item = loads(message.raw)
        key = "output" if "output" in item else "content"
        blocks = self._blocks(item.get(key))
        if not blocks or blocks[slot].get("type") in _UNMARKABLE:
            return message
        blocks[slot] = {**blocks[slot], **marker}
        return self.message({**item, key: blocks})

    def without_citations(self, message: Message) -> Message:
        """Return the message without pointers to sources, which a provider refuses once those have left."""
        return message

    def resendable(self, message: Message) -> Message:
        """Return a reply's message without the fields that its provider would refuse in a request."""
        return message

    def takes_user_after_result(self, model: str) -> bool:
        """Return whether a user message may come straight after a tool's result."""
        return True

    def with_setup_marker(self, fields: Json, marker: Json) -> Json:
        """Mark the end of the system prompt and the tools, where the envelope holds them."""
        return fields

    def without_first_marker(self, fields: Json) -> Json:
        return fields

    def _blocks(self, content: Any) -> list[Json]:
        if isinstance(content, str):
            return [{"type": self.text_types[0], "text": content}] if content else []
        return list(content or ())

    def _content_part(self, slot: int, block: Json) -> Part:
        kind = block.get("type")
        if kind in self.text_types:
            return text_part(slot, block.get("text") or "")
        if kind in self.media_types:
            return media_part(slot, block)
        if kind == "thinking":  # Mistral's, among the blocks of an answer
            return thinking_part(slot, self._output(block.get("thinking"))[0])
        return other_part(slot, block)

    def _content_parts(self, content: Any) -> list[Part]:
        if isinstance(content, str):
            return [text_part(0, content)] if content else []
        return [self._content_part(slot, block) for slot, block in enumerate(content or ())]

    def _output(self, content: Any) -> tuple[str, tuple[Json, ...], bool]:
        """Return a result's text and media, and whether it holds anything else."""
        if isinstance(content, str) or content is None:
            return content or "", (), False
        if not isinstance(content, list):
            return dumps(content).decode(), (), True
        texts = [block.get("text") or "" for block in content if block.get("type") in self.text_types]
        media = tuple(block for block in content if block.get("type") in self.media_types)
        rest = [block for block in content if block.get("type") not in self.text_types + self.media_types]
        return "\n".join(texts + [dumps(block).decode() for block in rest]), media, bool(rest)

    def _replace_content(self, item: Json, slot: int, text: str) -> None:
        if isinstance(item["content"], str):
            item["content"] = text
            return
        old = item["content"][slot]
        kept = old if old.get("type") in self.text_types else {"type": self.text_types[0], **cache_mark(old)}
        item["content"][slot] = {**kept, "text": text}

    # Requests

    @abstractmethod
    def envelope(self, fields: Json) -> Envelope: ...

    def _envelope(self, fields: Json, **particular: Any) -> Envelope:
        setup = {key: fields[key] for key in self.setup_keys if fields.get(key)}
        return Envelope(
            fields=fields,
            model=str(fields.get("model") or ""),
            stream=fields.get("stream") is True,
            limit=max([count(fields.get(key)) for key in self.limit_keys]),
            setup=setup,
            weight=len(dumps(without_deferred(setup))),
            warms_cache=any(fields.get(key) == 0 for key in self.limit_keys),
            tools=tool_names(fields.get("tools")),
            **particular,
        )

    def in_effect(self, envelope: Envelope, messages: Sequence[Message]) -> Envelope:
        """Return the envelope as the settings inside the history leave it."""
        return envelope

    def prompt_texts(self, fields: Json) -> list[str]:
        """Return the system prompt that stands beside the history. The log also holds requests that were malformed."""
        prompt = fields.get("system") or fields.get("instructions") or []
        blocks = prompt if isinstance(prompt, list) else [prompt]
        return [str(block.get("text", "") if isinstance(block, dict) else block) for block in blocks]

    def history(self, fields: Json) -> Any:
        return fields[self.history_key]

    def refers_away(self, message: Message) -> bool:
        """Return whether the message stands for content that only the provider has."""
        return False

    @abstractmethod
    def declaration(self, tool: Tool) -> Json: ...

    def declared(self, message: Message) -> frozenset[str]:
        """Return the tools that a message of the history declares."""
        return frozenset().union(*(tool_names(loads(part.text).get("tools")) for part in message.of("tools")))

    def with_tools(self, holder: Json, tools: Sequence[Tool]) -> Json:
        """Add tools. Where all of the client's are strict these are too, since Cerebras refuses a mix."""
        own = holder.get("tools") or ()
        added = [self.declaration(tool) for tool in tools]
        if own and all((tool.get("function") or tool).get("strict") is True for tool in own):
            added = [self._strict(declaration) for declaration in added]
        return {**holder, "tools": [*own, *added]}

    def _strict(self, declaration: Json) -> Json:
        return declaration

    def with_limit(self, fields: Json, limit: int) -> Json:
        """Set the output limit in the field that the client uses."""
        used = [key for key in self.limit_keys if fields.get(key)] or self.limit_keys[:1]
        return {**fields, **dict.fromkeys(used, limit)}

    def with_usage(self, fields: Json) -> Json:
        """Ask for usage in the stream; return the same object where it comes anyway."""
        return fields

    def without_calls(self, fields: Json) -> Json:
        return {**fields, "tool_choice": "none"}

    def for_summary(self, fields: Json, *, usage: bool) -> Json:
        """Reset what would cut a summary short, and keep all that the prompt cache depends on."""
        kept = {key: value for key, value in fields.items() if key not in NOT_FOR_SUMMARIES} | {"stream": True}
        return self.with_usage(kept) if usage else kept

    def for_count(self, fields: Json) -> Json:
        """Ask for next to no reply, and whole, so that its usage comes."""
        kept = {key: value for key, value in fields.items() if key != "stream_options"}
        return self.with_limit({**kept, "stream": False}, self.least_limit)

    def routing(self, fields: Json, to: "Protocol") -> Json:
        """Return the fields that any request with this conversation's text must carry. Unknown ones may be such."""
        if to is not self:
            return {key: fields[key] for key in ROUTING_KEYS if key in fields}
        shaping = self.generation_keys.union(self.limit_keys, self.setup_keys)
        return {key: value for key, value in fields.items() if key not in shaping}

    def credential(self, key: str) -> dict[str, str]:
        """Return the headers that present an API key."""
        return {"authorization": f"Bearer {key}"}

    @abstractmethod
    def standalone(self, model: str, system: str, text: str, thinking: str | None, like: Json) -> Json:
        """Return a streamed request of the proxy's own. `like` is a client's request that this provider accepts."""

    # Replies

    @abstractmethod
    def reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def merge(self, bodies: Sequence[Json], hidden: Collection[str]) -> Json:
        """Splice rounds into one reply: no hidden call, the last round's input, and the sum of the output."""

    @abstractmethod
    def compose(self, model: str, parts: Sequence[Part], usage: Usage, stop: Stop, serial: str) -> Json:
        """Write a reply that no provider gave, out of thinking, text and calls, in that order."""

    @abstractmethod
    def events(self, body: Json) -> list[bytes]:
        """Return a whole reply as a stream."""

    @abstractmethod
    def stream(self) -> Stream: ...

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error")
        return {"error": {"type": kind, "message": message, "code": code}}


def added_output(bodies: Sequence[Json], *keys: str) -> Json | None:
    """Return the last round's usage, with the earlier rounds' output (`keys[0]`) added to each of `keys`."""
    usage = bodies[-1].get("usage")
    if not usage:
        return None
    earlier = sum(count((body.get("usage") or {}).get(keys[0])) for body in bodies[:-1])
    return {**usage, **{key: count(usage[key]) + earlier for key in keys if key in usage}}
