"""Chat Completions chunks."""

from collections.abc import Sequence
from typing import Any

from proxy.protocols.stream import COMMENT, Step, Stream
from proxy.protocols.wire import Json

_GROWING = frozenset({"content", "reasoning_content", "reasoning", "refusal", "arguments", "input", "text"})

SIGNED = ("reasoning_details", "thinking_blocks")  # OpenRouter's, LiteLLM's
_BLOCK_TEXTS = ("text", "summary", "thinking")


def call_name(call: Json) -> Any:
    return (call.get("function") or call.get("custom") or {}).get("name")


class _Pieces(list[Any]):
    """A string that is still arriving."""


def joined(pieces: Sequence[Any]) -> str | list[Json]:
    """Join strings into one. Where there are blocks among them, as in Mistral's content, make whole blocks."""
    try:
        return "".join(pieces)
    except TypeError:
        return _whole_blocks([{"type": "text", "text": one} if isinstance(one, str) else one for one in pieces if one])


def _whole_blocks(fragments: Sequence[Json]) -> list[Json]:
    """Put each block together again: a signature holds only for the whole of its text."""
    blocks: list[Json] = []
    for fragment in fragments:
        last = blocks[-1] if blocks else {}
        grows = any(key in last for key in _BLOCK_TEXTS) and not last.get("signature")
        if not (grows and all(last.get(key) == fragment.get(key) for key in ("type", "index"))):
            blocks.append(last := {})
        for key, value in fragment.items():
            if key in _BLOCK_TEXTS and isinstance(value, str | list):
                last[key] = last.get(key) or _Pieces()
                last[key] += [value] if isinstance(value, str) else value
            elif not last.get(key):
                last[key] = value
    return [{key: joined(one) if isinstance(one, _Pieces) else one for key, one in block.items()} for block in blocks]


def _absorb(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if value is None:
            continue
        known = whole.get(key)
        if isinstance(value, str) and key in _GROWING:
            if isinstance(known, _Pieces):
                known.append(value)
            else:
                whole[key] = _Pieces([*known, value] if isinstance(known, list) else [value])
        elif isinstance(value, dict):
            _absorb(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            whole.setdefault(key, []).extend(value)
        elif not known:
            whole[key] = value


def _finished(whole: Json) -> Json:
    return {
        key: joined(value) if isinstance(value, _Pieces) else _finished(value) if isinstance(value, dict) else value
        for key, value in whole.items()
        if key != "index"
    }


def _whole_call(pieces: Json) -> Json:
    call = {"type": "function", **_finished(pieces)}
    if (function := call.get("function")) and not function.get("arguments"):
        function["arguments"] = "{}"  # servers parse the arguments that they are sent back
    return call


class _Calls:
    """Tells a round's calls apart. Gemini leaves the index out, or gives every call the same one."""

    def __init__(self) -> None:
        self._latest: dict[object, object] = {}

    def identify(self, call: Json) -> object:
        index = call.get("index")
        if call.get("id") and (call_name(call) or index not in self._latest):
            self._latest[index] = (index, call["id"])
        return self._latest.get(index, index)


class ChatStream(Stream):
    def begin(self) -> None:
        super().begin()
        self._first: Json = {}
        self._message: Json = {}
        self._calls: dict[object, Json] = {}
        self._reading, self._adapting = _Calls(), _Calls()
        self._finish: object = None
        self._usage: object = None

    def read(self, data: Json) -> Step:
        if data.get("error") or data.get("object") == "error":
            return "error"
        if not self._first and data.get("id"):
            self._first = data
        step: Step = "head"
        self._usage = data.get("usage") or self._usage
        for choice in data.get("choices") or ():
            delta = choice.get("delta") or {}
            if step == "head" and (delta.get("content") or any(delta[key] for key in delta if key != "role")):
                step = "content"
            finish = choice.get("finish_reason")
            if not choice.get("index"):
                self._finish = finish or self._finish
                if "tool_calls" in delta:
                    for call in delta["tool_calls"] or ():
                        _absorb(self._calls.setdefault(self._reading.identify(call), {}), call)
                    delta = {**delta, "tool_calls": None}
                _absorb(self._message, delta)
            if finish:
                self.complete, step = True, "error" if finish == "error" else "end"
        return "end" if step == "head" and self.complete else step

    def done(self) -> None:
        self.complete = True

    def body(self) -> Json:
        message = _finished(self._message)
        for key in ("content", *SIGNED):
            if type(self._message.get(key)) is list:
                message[key] = _whole_blocks(message[key])
        if self._calls:
            message["tool_calls"] = [_whole_call(call) for call in self._calls.values()]
        head = {key: self._first.get(key) for key in ("id", "created", "model")}
        choice = {"index": 0, "message": message, "finish_reason": self._finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": self._usage}

    def adapt(self, data: Json) -> Json | None:
        choices = data.get("choices")
        if not choices:
            return None if self.hides_usage and data.get("usage") else data
        self._id = self._id or data.get("id")
        delta = changed = choices[0].get("delta") or {}
        if self.rounds:
            changed = {key: value for key, value in delta.items() if key != "role"}
        if self.hidden and (calls := delta.get("tool_calls")):
            places = [self._place(self._adapting.identify(call), call_name(call)) for call in calls]
            if self.rounds or None in self._places.values():
                changed = {key: value for key, value in changed.items() if key != "tool_calls"}
                if shown := [{**call, "index": at} for call, at in zip(calls, places, strict=True) if at is not None]:
                    changed["tool_calls"] = shown
        if changed is delta:
            return data
        if not any(changed.values()) and not choices[0].get("finish_reason") and not data.get("usage"):
            return None
        return {**data, "id": self._id, "choices": [{**choices[0], "delta": changed}]}

    def ended(self, data: Json, merged: Json | None) -> Json | None:
        finish = merged["choices"][0].get("finish_reason") if merged else None
        choices = [{**one, "finish_reason": one.get("finish_reason") and finish} for one in data.get("choices") or ()]
        if not merged and not any(any((choice.get("delta") or {}).values()) for choice in choices):
            return None
        usage = {"usage": merged.get("usage") if merged else None} if data.get("usage") else {}
        return {**data, "id": self._id, "choices": choices, **usage}

    def keepalive(self, *, needs_events: bool) -> bytes:
        return COMMENT

    def failure(self, error: Json) -> Json:
        return error
