"""OpenAI's Responses."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from proxy.protocols.markers import has_marker, markers_in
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
from proxy.protocols.own_fields import GENERATION_KEYS
from proxy.protocols.protocol import Envelope, Protocol, added_output
from proxy.protocols.responses_stream import ResponsesStream
from proxy.protocols.sse import frame
from proxy.protocols.tool_specs import calls_for, strict_schema
from proxy.protocols.usage import Usage, read_responses_usage, write_responses_usage
from proxy.protocols.wire import Json, loads

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant"}
_ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output", "apply_patch_call_output")
# From another Codex agent, or from the provider's clock. There can be any number, so they may be folded.
_NOTICES = ("agent_message", "current_time_reminder", "reasoning_deadline")
_UPDATE = "configuration_update"
_REMOTE = ("previous_response_id", "conversation", "background")
_CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "shell", "apply_patch", "computer", "tool_search")


class Responses(Protocol):
    name = "responses"
    path = "/responses"
    viewed_paths = ("/responses/input_tokens", "/responses/compact")
    history_key = "input"
    limit_keys = ("max_output_tokens",)
    setup_keys = ("instructions", "tools")
    text_types = ("input_text", "output_text", "text")
    media_types = ("input_image", "input_file", "input_audio")
    most_tools = 128
    least_limit = 16
    generation_keys = GENERATION_KEYS.union(
        _REMOTE, ("text", "reasoning", "include", "store", "truncation", "max_tool_calls", "prompt")
    )
    _joins_text = False

    def describe(self, item: Json, raw: bytes) -> Message:
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if kind == "message":
            content = item.get("content")
            marks = markers_in(content) if has_marker(raw) else ()
            return message_of(raw, _ROLES.get(item["role"], "system"), self._content_parts(content), marks)
        if kind in _ARGUMENTS:
            call = call_part(0, item["call_id"], item["name"], item.get(_ARGUMENTS[kind]))
            return message_of(raw, "assistant", [replace(call, lingers=True) if item.get("async") else call])
        if kind in _OUTPUTS:
            text, media, fixed = self._output(item.get("output"))
            failed = item.get("status") == "failed"
            result = result_part(0, item.get("call_id") or "", text, media, failed=failed, fixed=fixed)
            return message_of(raw, "tool", [result], markers_in(item.get("output")) if has_marker(raw) else ())
        if kind == "shell_call_output":
            text = "\n".join(text for run in item["output"] for key in ("stdout", "stderr") if (text := run.get(key)))
            failed = any(run["outcome"].get("exit_code") != 0 for run in item["output"])
            return message_of(raw, "tool", [result_part(0, item["call_id"], text, failed=failed)])
        if kind == "reasoning":
            text = "\n".join(block.get("text") or "" for block in item.get("content") or item.get("summary") or ())
            return message_of(raw, "assistant", [thinking_part(0, text, item.get("encrypted_content") or "")])
        if kind == "additional_tools":
            return message_of(raw, "system", [tools_part(0, item)])
        if kind == "compaction_trigger":
            return message_of(raw, "system", [])
        if kind == "item_reference":
            # Most likely the model's own text, reasoning or call, which must stay or go with the rest of its step.
            return message_of(raw, "assistant", [other_part(0, {"type": kind, "of": item["id"]})])
        if kind in _NOTICES:
            return message_of(raw, "system", [replace(other_part(0, item), fixed=False)])
        if kind == "mcp_approval_request":
            return message_of(raw, "assistant", [other_part(0, item, item.get("id") or "")])
        role: Role = "system"
        if kind.endswith(("_call", "_request")) or kind == "program":
            role = "assistant"
        elif kind.endswith(("_output", "_response")):
            role = "tool"
        part = other_part(0, item, item.get("call_id") or "")
        return message_of(raw, role, [replace(part, lingers=True) if kind == "tool_search_output" else part])

    def _replace(self, item: Json, slot: int, text: str) -> None:
        kind = item.get("type")
        if kind in _ARGUMENTS:
            item[_ARGUMENTS[kind]] = text
        elif kind in _OUTPUTS:
            item["output"] = text
        elif kind == "shell_call_output":  # each command keeps its outcome
            runs = enumerate(item["output"])
            item["output"] = [{**run, "stdout": "" if at else text, "stderr": ""} for at, run in runs]
        else:
            self._replace_content(item, slot, text)

    def without_thinking(self, message: Message) -> Message | None:
        if message.of("thinking"):
            return None
        item = loads(message.raw)
        if message.role != "assistant" or message.of("other") or not item.pop("id", None):
            return message
        return self.message(item)  # an item with an id would need its reasoning item

    def user(self, text: str) -> Message:
        return self.message({"type": "message", "role": "user", "content": self._blocks(text)})

    def results(self, results: Sequence[Result]) -> list[Message]:
        return [
            self.message(
                {
                    "type": "function_call_output",
                    "call_id": result.call_id,
                    "output": [*self._blocks(result.text), *result.media] if result.media else result.text,
                }
            )
            for result in results
        ]

    def envelope(self, fields: Json) -> Envelope:
        tools = fields.get("tools") or []
        formatted = _is_formatted(fields)
        return self._envelope(
            fields,
            constrained=formatted or _forces_call(fields),
            calls=calls_for(fields.get("tool_choice")),
            formatted=formatted,
            hosted=any(not (tool.get("type") or "function").startswith(_CLIENT_TOOLS) for tool in tools),
            remote=next((str(fields[key]) for key in _REMOTE if fields.get(key)), ""),
            elastic=fields.get("truncation") == "auto"
            or bool(fields.get("context_management"))
            or any(tool.get("defer_loading") or tool.get("type") == "tool_search" for tool in tools),
        )

    def in_effect(self, envelope: Envelope, messages: Sequence[Message]) -> Envelope:
        """A `configuration_update` item can set an output format, or replace the tools, and with them the proxy's."""
        updates = [one for one in messages if one.role == "system" and one.parts and one.parts[0].name == _UPDATE]
        for update in (loads(one.raw) for one in updates):
            if isinstance(update.get("text"), dict):
                formatted = _is_formatted(update)
                envelope = replace(
                    envelope, formatted=formatted, constrained=formatted or _forces_call(envelope.fields)
                )
            replaces_tools = isinstance(update.get("tools"), dict) and update["tools"].get("replace") is not None
            if replaces_tools:
                envelope = replace(envelope, calls="closed")
        return envelope

    def history(self, fields: Json) -> Any:
        items = fields["input"]
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    def refers_away(self, message: Message) -> bool:
        return bool(message.parts) and message.parts[0].kind == "other" and message.parts[0].name == "item_reference"

    def declaration(self, tool: Tool) -> Json:
        spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", **spec, "strict": False}

    def _strict(self, declaration: Json) -> Json:
        return {**declaration, "parameters": strict_schema(declaration["parameters"]), "strict": True}

    def standalone(self, model: str, system: str, text: str, thinking: str | None, like: Json) -> Json:
        effort: Json = {"reasoning": {"effort": "none" if thinking == "off" else thinking}} if thinking else {}
        if context := (like.get("reasoning") or {}).get("context"):  # the ChatGPT backend's lite mode demands both
            effort = {"reasoning": {**effort.get("reasoning", {}), "context": context}, "parallel_tool_calls": False}
        asked = [loads(self.user(text).raw)]
        return {"model": model, "instructions": system, "input": asked, "store": False, "stream": True, **effort}

    def reply(self, body: Json) -> Reply:
        messages = [self.message(item) for item in body["output"]]
        used = read_responses_usage(body)
        kinds = [part.kind for message in messages for part in message.parts if part.call_id]
        owed = "call" in kinds or (kinds and Reply(body, messages, used, "calls").awaits(()))
        stop: Stop = "calls" if owed else "end"
        if (status := body.get("status")) == "incomplete":
            stop = "refusal" if (body.get("incomplete_details") or {}).get("reason") == "content_filter" else "length"
        elif status in ("failed", "cancelled"):
            stop = "error"
        return Reply(body, messages, used, stop)

    def merge(self, bodies: Sequence[Json], hidden: Collection[str]) -> Json:
        output = [item for body in bodies for item in _shown(body["output"], hidden)]
        return {**bodies[-1], "output": output, "usage": added_output(bodies, "output_tokens", "total_tokens")}

    def compose(self, model: str, parts: Sequence[Part], usage: Usage, stop: Stop, serial: str) -> Json:
        return {
            "id": f"resp_{serial}",
            "object": "response",
            "created_at": 0,
            "model": model,
            "status": "incomplete" if stop == "length" else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if stop == "length" else None,
            "output": [_item_of(part, f"{serial}_{index}") for index, part in enumerate(parts)],
            "usage": write_responses_usage(usage),
        }

    def events(self, body: Json) -> list[bytes]:
        opening: Json = {**body, "status": "in_progress", "output": [], "usage": None}
        steps: list[tuple[str, Json]] = [("created", {"response": opening})]
        for index, item in enumerate(body["output"]):
            steps += [(kind, {"output_index": index, **data}) for kind, data in _item_events(item)]
        steps.append((body.get("status") or "completed", {"response": body}))
        return [
            frame({"type": f"response.{kind}", "sequence_number": number, **data})
            for number, (kind, data) in enumerate(steps)
        ]

    def stream(self) -> ResponsesStream:
        return ResponsesStream()


def _is_formatted(holder: Json) -> bool:
    form = (holder.get("text") or {}).get("format")
    return isinstance(form, dict) and form.get("type", "text") != "text"


def _forces_call(fields: Json) -> bool:
    return fields.get("tool_choice") not in (None, "auto", "none")


def _shown(items: Sequence[Json], hidden: Collection[str]) -> list[Json]:
    """Leave out hidden calls, and reasoning that then has no item after it: the provider would refuse it later."""
    shown = [item for item in items if item.get("type") != "function_call" or item["name"] not in hidden]
    while len(shown) < len(items) and shown and shown[-1].get("type") == "reasoning":
        shown.pop()
    return shown


def _item_of(part: Part, serial: str) -> Json:
    if part.kind == "call":
        call = {"call_id": part.call_id, "name": part.name, "arguments": part.text}
        return {"type": "function_call", "id": f"fc_{serial}", "status": "completed", **call}
    if part.kind == "thinking":
        summary = [{"type": "summary_text", "text": part.text}]
        return {"type": "reasoning", "id": f"rs_{serial}", "summary": summary, "encrypted_content": part.name}
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return {"type": "message", "id": f"msg_{serial}", "role": "assistant", "status": "completed", "content": content}


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    empty: dict[object, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
    at = {"item_id": item.get("id")}
    yield "output_item.added", {"item": item | empty.get(item["type"], {})}
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {**at, "delta": item["arguments"]}
        yield "function_call_arguments.done", {**at, "arguments": item["arguments"]}
    for at["content_index"], part in enumerate(item["content"] if item["type"] == "message" else ()):
        yield "content_part.added", {**at, "part": {**part, "text": ""}}
        if "text" in part:
            yield "output_text.delta", {**at, "delta": part["text"], "logprobs": []}
            yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**at, "part": part}
    yield "output_item.done", {"item": item}
