"""Anthropic's Messages."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from proxy.protocols.markers import markers_in, without_mark
from proxy.protocols.message import (
    Message,
    Part,
    Reply,
    Result,
    Role,
    Stop,
    Tool,
    call_part,
    message_of,
    other_part,
    result_part,
    thinking_part,
    tools_part,
)
from proxy.protocols.messages_stream import MessagesStream
from proxy.protocols.own_fields import GENERATION_KEYS, summary_limit
from proxy.protocols.protocol import Envelope, Protocol, added_output
from proxy.protocols.sse import frame
from proxy.protocols.tool_specs import calls_for
from proxy.protocols.usage import Usage, read_messages_usage, write_messages_usage
from proxy.protocols.wire import Json, count, dumps, loads

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant"}
_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[object, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "calls",
    "server_timeout": "error",
}
_STOP_REASONS = {"length": "max_tokens", "calls": "tool_use"}
_CLIENT_TOOLS = ("custom", "bash", "text_editor", "computer", "memory", "browser", "wait")
_LEAST_BUDGET = 1024  # tokens of thinking
_OPENING_BLOCKS, _LONGEST_OPENING = 2, 300  # and characters of each


class Messages(Protocol):
    name = "messages"
    path = "/messages"
    viewed_paths = ("/messages/count_tokens",)
    limit_keys = ("max_tokens",)
    setup_keys = ("system", "tools")
    media_types = ("image", "document")
    mark_slots = 4
    orders_system = caches_blocks = True
    generation_keys = GENERATION_KEYS | {"thinking", "output_format", "output_config", "mcp_servers", "container"}
    _joins_text = False

    def describe(self, item: Json, raw: bytes) -> Message:
        role, content = _ROLES.get(item["role"], "system"), item.get("content")
        parts = self._content_parts(content)
        if role == "system" and (item.keys() - {"role", "content"} or any(p.kind == "other" for p in parts)):
            parts = [tools_part(0, item)]  # it adds or removes tools
        elif role == "user" and any(part.kind == "result" for part in parts):
            role = "tool"
        return message_of(raw, role, parts, markers_in(content) if b"cache_control" in raw else ())

    def _content_part(self, slot: int, block: Json) -> Part:
        kind = block["type"]
        if kind == "tool_result":
            text, media, fixed = self._output(block.get("content"))
            failed = bool(block.get("is_error")) or block.get("status") == "failed"
            result = result_part(slot, block["tool_use_id"], text, media, failed=failed, fixed=fixed)
            return replace(result, lingers=True) if block.get("status") == "running" else result
        if kind == "tool_use":
            return call_part(slot, block["id"], block["name"], block.get("input"))
        if kind in _THINKING:
            return thinking_part(slot, block.get("thinking") or "", block.get("signature") or block.get("data") or "")
        if kind.endswith(("_tool_use", "_tool_result")):
            return other_part(slot, block, block.get("tool_use_id") or block.get("id") or "")
        return super()._content_part(slot, block)

    def _replace(self, item: Json, slot: int, text: str) -> None:
        block = {} if isinstance(item["content"], str) else item["content"][slot]
        if block.get("type") == "tool_result":
            block["content"] = text
        elif block.get("type") == "tool_use":
            block["input"] = loads(text)
        else:
            self._replace_content(item, slot, text)

    def without_thinking(self, message: Message) -> Message | None:
        if not message.of("thinking"):
            return message
        item = loads(message.raw)
        content = [block for block in item["content"] if block["type"] not in _THINKING]
        return self.message({**item, "content": content}) if content else None

    def results(self, results: Sequence[Result]) -> list[Message]:
        content = [
            {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                "content": [*self._blocks(result.text), *map(without_mark, result.media)]
                if result.media
                else result.text,
                **({"is_error": True} if result.failed else {}),
            }
            for result in results
        ]
        return [self.message({"role": "user", "content": content})]

    def marked(self, message: Message, mark: Json) -> Message:
        return self.with_marker(message, {"cache_control": mark})

    def without_citations(self, message: Message) -> Message:
        if b'"citations"' not in message.raw:
            return message
        item = loads(message.raw)
        if isinstance(item["content"], str):
            return message
        content = [{key: value for key, value in block.items() if key != "citations"} for block in item["content"]]
        return self.message({**item, "content": content})

    def with_setup_marker(self, fields: Json, marker: Json) -> Json:
        key = "system" if fields.get("system") else "tools"
        blocks = self._blocks(fields.get(key))
        if not blocks or blocks[-1].get("defer_loading"):
            return fields
        return {**fields, key: [*blocks[:-1], {**blocks[-1], **marker}]}

    def without_first_marker(self, fields: Json) -> Json:
        for key in ("tools", "system"):
            blocks = self._blocks(fields.get(key))
            for at, block in enumerate(blocks):
                if block.get("cache_control"):
                    return {**fields, key: [*blocks[:at], without_mark(block), *blocks[at + 1 :]]}
        return fields

    def envelope(self, fields: Json) -> Envelope:
        tools, thinking = fields.get("tools") or [], fields.get("thinking") or {}
        thread, choice = fields.get("thread"), (fields.get("tool_choice") or {}).get("type")
        manual = thinking.get("type") == "enabled"
        formatted = fields.get("output_format") or (fields.get("output_config") or {}).get("format")
        return self._envelope(
            fields,
            constrained=bool(formatted) or choice in ("any", "tool"),
            calls=calls_for(choice),
            formatted=bool(formatted),
            hosted=bool(fields.get("mcp_servers"))
            or any(not (tool.get("type") or "custom").startswith(_CLIENT_TOOLS) for tool in tools),
            remote=str(thread) if thread and thread.get("type") != "create" else "",
            elastic=bool(fields.get("context_management")) or any(tool.get("defer_loading") for tool in tools),
            thinking_budget=count(thinking.get("budget_tokens")) if manual else 0,
            # Dropping manual thinking would switch it off in mid-turn, so it stays until it is refused.
            binds_thinking=not manual or "block_binding" in thinking,
            marks=markers_in(tools)
            + markers_in(fields.get("system"))
            + markers_in([{"cache_control": fields.get("cache_control")}]),
        )

    def declaration(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def with_limit(self, fields: Json, limit: int) -> Json:
        fields = super().with_limit(fields, limit)
        thinking = fields.get("thinking") or {}
        if count(thinking.get("budget_tokens")) >= limit:
            lowered = {**thinking, "budget_tokens": max(_LEAST_BUDGET, limit // 2)}
            fields["thinking"] = lowered if limit > _LEAST_BUDGET else {"type": "disabled"}
        return fields

    def without_calls(self, fields: Json) -> Json:
        return {**fields, "tool_choice": {"type": "none"}}

    def credential(self, key: str) -> dict[str, str]:
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}

    def standalone(self, model: str, system: str, text: str, thinking: str | None, like: Json) -> Json:
        # A subscription login is accepted only with the short blocks that open its agent's system prompt.
        first = self._blocks(like.get("system"))[:-1][:_OPENING_BLOCKS]
        opening = [without_mark(block) for block in first if len(block.get("text") or "") < _LONGEST_OPENING]
        limit = summary_limit(model, like, "max_tokens")
        fields: Json = {"model": model, "max_tokens": limit, "system": opening + self._blocks(system), "stream": True}
        if thinking and thinking != "off":
            effort = "low" if thinking == "minimal" else thinking
            fields |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
        return {**fields, "messages": [{"role": "user", "content": text}]}

    def reply(self, body: Json) -> Reply:
        message = self.message({"role": "assistant", "content": body["content"]})
        stop = _STOPS.get(body.get("stop_reason")) or ("calls" if message.of("call") else "end")
        return Reply(body, [message], read_messages_usage(body), stop)

    def merge(self, bodies: Sequence[Json], hidden: Collection[str]) -> Json:
        blocks = [block for body in bodies for block in body["content"]]
        content = [block for block in blocks if block["type"] != "tool_use" or block["name"] not in hidden]
        stop = bodies[-1].get("stop_reason")
        if stop == "tool_use" and not any(block["type"] == "tool_use" for block in content):
            stop = "end_turn"
        return {**bodies[-1], "content": content, "stop_reason": stop, "usage": added_output(bodies, "output_tokens")}

    def compose(self, model: str, parts: Sequence[Part], usage: Usage, stop: Stop, serial: str) -> Json:
        return {
            "id": f"msg_{serial}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [_block_of(part) for part in parts],
            "stop_reason": _STOP_REASONS.get(stop, "end_turn"),
            "stop_sequence": None,
            "usage": write_messages_usage(usage),
        }

    def events(self, body: Json) -> list[bytes]:
        usage = body.get("usage") or {}
        opening: Json = {**body, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
        events: list[Json] = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(body["content"]):
            empty, deltas = _in_deltas(block)
            events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": body.get("stop_reason"), "stop_sequence": body.get("stop_sequence")}
        events += [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
        return [frame(event) for event in events]

    def stream(self) -> MessagesStream:
        return MessagesStream()

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"type": "error", "error": {"type": super().error(status, message)["error"]["type"], "message": message}}


def _block_of(part: Part) -> Json:
    if part.kind == "call":
        return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": loads(part.text)}
    if part.kind == "thinking":
        return {"type": "thinking", "thinking": part.text, "signature": part.name}
    return {"type": "text", "text": part.text}


def _in_deltas(block: Json) -> tuple[Json, list[Json]]:
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": dumps(block["input"]).decode()}]
    keys = [key for key in ("text", "thinking", "signature") if key in block]
    return dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]
