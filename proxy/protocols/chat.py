"""OpenAI's Chat Completions, as its many implementations speak it."""

import re
from collections.abc import Collection, Sequence

from proxy.protocols.chat_stream import SIGNED, ChatStream, call_name, joined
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
)
from proxy.protocols.own_fields import GENERATION_KEYS, summary_limit
from proxy.protocols.protocol import Envelope, Protocol, added_output
from proxy.protocols.tool_specs import calls_for, strict_schema
from proxy.protocols.usage import Usage, read_chat_usage, write_chat_usage
from proxy.protocols.wire import Json, count, dumps, loads

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_STOPS: dict[object, Stop] = {
    "length": "length",
    "model_length": "length",  # Mistral
    "model_context_window_exceeded": "length",  # z.ai
    "content_filter": "refusal",
    "error": "error",
    "abort": "error",  # vLLM, SGLang
    "insufficient_system_resource": "error",  # DeepSeek
}
_GUIDES = frozenset(
    {"grammar", "json_schema", "structured_outputs", "regex", "ebnf"}
    | {f"guided_{kind}" for kind in ("json", "regex", "choice", "grammar")}
)
_FINISHES = {"length": "length", "calls": "tool_calls"}
_REPLY_ONLY = ("channel", "annotations")  # Groq and Mistral refuse them in a request
_MISTRALS = re.compile(r"(mi[sx]|code|dev|magi|mini|pix|vox)s?tral", re.IGNORECASE)
_WHOLE = -1  # the slot of a part that is the whole content; calls count down from there
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Chat(Protocol):
    name = "chat"
    path = "/chat/completions"
    limit_keys = ("max_tokens", "max_completion_tokens")
    setup_keys = ("tools", "functions")
    media_types = ("image_url", "input_audio", "file", "video_url")
    most_tools = 128
    generation_keys = GENERATION_KEYS.union(
        _GUIDES,
        ("response_format", "function_call", "reasoning_effort", "reasoning", "thinking", "verbosity", "modalities"),
        ("audio", "logit_bias", "logprobs", "frequency_penalty", "presence_penalty", "web_search_options", "plugins"),
        ("continue_final_message", "add_generation_prompt"),
    )

    def describe(self, item: Json, raw: bytes) -> Message:
        role, marks = item["role"], markers_in([item]) if has_marker(raw) else ()
        if role in ("tool", "function"):
            text, media, fixed = self._output(item.get("content"))
            result = result_part(_WHOLE, item.get("tool_call_id") or "", text, media, fixed=fixed)
            return message_of(raw, "tool", [result], marks)
        if role not in _ROLES:
            return message_of(raw, "system", [other_part(_WHOLE, item)])
        parts = self._content_parts(item.get("content"))
        if role == "assistant":
            thinking = item.get("reasoning_content") or item.get("reasoning")
            if isinstance(thinking, str):
                parts.insert(0, thinking_part(_WHOLE, thinking))
            for index, call in enumerate(item.get("tool_calls") or ()):
                spec = call.get("function") or call["custom"]
                arguments = spec.get("arguments", spec.get("input"))
                parts.append(call_part(_WHOLE - 1 - index, call.get("id") or "", spec["name"], arguments))
            if old := item.get("function_call"):
                parts.append(call_part(_WHOLE, "", old["name"], old.get("arguments"), fixed=True))
        return message_of(raw, _ROLES[role], parts, marks)

    def _replace(self, item: Json, slot: int, text: str) -> None:
        if slot >= 0:
            self._replace_content(item, slot, text)
        elif slot == _WHOLE:
            item["content"] = text
        elif function := (call := item["tool_calls"][_WHOLE - 1 - slot]).get("function"):
            function["arguments"] = loads(text) if isinstance(function.get("arguments"), dict) else text
        else:
            call["custom"]["input"] = text

    def without_thinking(self, message: Message) -> Message | None:
        # `reasoning_content` is not signed, and DeepSeek and Kimi need it back.
        if not any(key.encode() in message.raw for key in ("thought_signature", *SIGNED)):
            return message
        item = {key: value for key, value in loads(message.raw).items() if key not in SIGNED}
        for call in item.get("tool_calls") or ():
            if call.get("extra_content"):
                call["extra_content"] = _UNSIGNED
        return self.message(item)

    def results(self, results: Sequence[Result]) -> list[Message]:
        items: list[Json] = [{"role": "tool", "tool_call_id": r.call_id, "content": r.text} for r in results]
        if media := [block for result in results for block in result.media]:  # a tool message holds only text
            caption = {"type": "text", "text": "Attachments of the tool result above:"}
            items.append({"role": "user", "content": [caption, *media]})
        return [self.message(item) for item in items]

    def envelope(self, fields: Json) -> Envelope:
        formatted = (fields.get("response_format") or {}).get("type", "text") != "text"
        guided = any(fields[key] for key in _GUIDES.intersection(fields))
        choice = fields.get("tool_choice")
        unspliceable = count(fields.get("n")) > 1 or guided or fields.get("functions")
        return self._envelope(
            fields,
            constrained=bool(unspliceable) or formatted or choice not in (None, "auto", "none"),
            calls="unspliceable" if unspliceable else calls_for(choice),
            formatted=formatted,
            marks=markers_in([{"cache_control": fields.get("cache_control")}]) + markers_in(fields.get("tools")),
            hosted="web_search_options" in fields
            or any(tool.get("type") not in (None, "function", "custom") for tool in fields.get("tools") or ()),
            elastic=any(fields.get(key) for key in ("transforms", "truncate_prompt_tokens", "context_management")),
        )

    def declaration(self, tool: Tool) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": function}

    def _strict(self, declaration: Json) -> Json:
        function = declaration["function"]
        return {
            **declaration,
            "function": {**function, "parameters": strict_schema(function["parameters"]), "strict": True},
        }

    def resendable(self, message: Message) -> Message:
        item = loads(message.raw)
        if item.keys().isdisjoint(_REPLY_ONLY):
            return message
        return self.message({key: value for key, value in item.items() if key not in _REPLY_ONLY})

    def takes_user_after_result(self, model: str) -> bool:
        return not _MISTRALS.search(model)

    def with_usage(self, fields: Json) -> Json:
        options = fields.get("stream_options") or {}
        if not fields.get("stream") or not isinstance(options, dict) or options.get("include_usage"):
            return fields
        return {**fields, "stream_options": {**options, "include_usage": True}}

    def standalone(self, model: str, system: str, text: str, thinking: str | None, like: Json) -> Json:
        messages = [{"role": "user", "content": f"{system}\n\n{text}"}]  # some templates have no system role
        limit = {key: summary_limit(model, like, key) for key in self.limit_keys if like.get(key)}
        effort = {"reasoning_effort": "none" if thinking == "off" else thinking} if thinking else {}
        return {"model": model, "messages": messages, "stream": True, **limit, **effort}

    def reply(self, body: Json) -> Reply:
        choice = body["choices"][0]
        item = {key: value for key, value in choice["message"].items() if value not in (None, [])}
        message = self.message({"role": "assistant", "content": None, **item})
        stop = _STOPS.get(choice.get("finish_reason")) or ("calls" if message.of("call") else "end")
        return Reply(body, [message], read_chat_usage(body), stop)

    def merge(self, bodies: Sequence[Json], hidden: Collection[str]) -> Json:
        rounds = [body["choices"][0]["message"] for body in bodies]
        choice, message = dict(bodies[-1]["choices"][0]), dict(rounds[-1])
        for key in ("content", "reasoning_content", "reasoning"):
            texts = [one[key] for one in rounds if one.get(key)]
            if texts and all(isinstance(text, str | list) for text in texts):
                message[key] = joined([one for text in texts for one in ([text] if isinstance(text, str) else text)])
        if calls := [call for call in message.pop("tool_calls", None) or () if call_name(call) not in hidden]:
            message["tool_calls"] = calls
        elif choice.get("finish_reason") == "tool_calls":
            choice["finish_reason"] = "stop"
        usage = added_output(bodies, "completion_tokens", "total_tokens")
        return {**bodies[-1], "choices": [{**choice, "message": message}], **({"usage": usage} if usage else {})}

    def compose(self, model: str, parts: Sequence[Part], usage: Usage, stop: Stop, serial: str) -> Json:
        message: Json = {"role": "assistant", "content": None}
        keys = {"text": "content", "thinking": "reasoning_content"}
        message |= {keys[part.kind]: part.text for part in parts if part.kind in keys}
        if calls := [part for part in parts if part.kind == "call"]:
            message["tool_calls"] = [
                {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
                for call in calls
            ]
        return {
            "id": f"chatcmpl-{serial}",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": _FINISHES.get(stop, "stop")}],
            "usage": write_chat_usage(usage),
        }

    def events(self, body: Json) -> list[bytes]:
        choice = body["choices"][0]
        head = {key: body.get(key) for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        said = {key: value for key, value in choice["message"].items() if value and key not in ("role", "tool_calls")}
        calls = [{"index": index, **call} for index, call in enumerate(choice["message"].get("tool_calls") or ())]
        deltas = [
            {"role": "assistant", "content": ""},
            *([said] if said else []),
            *({"tool_calls": [c]} for c in calls),
        ]
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice.get("finish_reason")}]})
        chunks += [{"choices": [], "usage": body["usage"]}] if body.get("usage") else []
        return [*(b"data: %s\n\n" % dumps(head | chunk) for chunk in chunks), b"data: [DONE]\n\n"]

    def stream(self) -> ChatStream:
        return ChatStream()
