"""Messages events."""

from proxy.protocols.sse import frame
from proxy.protocols.stream import Step, Stream
from proxy.protocols.wire import Json, count, json_object

_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesStream(Stream):
    _told: Json | None = None  # the usage in the one `message_start` that the client gets

    def begin(self) -> None:
        super().begin()
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def read(self, data: Json) -> Step:
        kind = data.get("type")
        if kind == "content_block_delta":
            index, said = data["index"], False
            block = self._blocks[index]
            for key, value in data["delta"].items():
                if key == "citation":
                    block["citations"] = [*(block.get("citations") or ()), value]
                elif key != "type" and value and isinstance(value, str):
                    self._pieces.setdefault((index, key), []).append(value)
                    said = True
            return "content" if said else "head"
        if kind == "content_block_start":
            block = self._blocks[data["index"]] = dict(data["content_block"])
            return "head" if block["type"] in ("text", "thinking") and not block.get(block["type"]) else "content"
        if kind == "message_start":
            self._message = dict(data["message"])
        elif kind == "message_delta":
            reported = {key: value for key, value in (data.get("usage") or {}).items() if value}
            self._message |= {**data["delta"], "usage": {**(self._message.get("usage") or {}), **reported}}
            return "end"
        elif kind == "message_stop":
            self.complete = True
            return "end"
        elif kind == "content_block_stop" and data.get("incomplete"):  # taken back; the next block may reuse its index
            self._blocks.pop(data["index"], None)
            self._pieces = {at: pieces for at, pieces in self._pieces.items() if at[0] != data["index"]}
        elif kind == "error" or data.get("error"):
            return "error"
        return "head"

    def body(self) -> Json:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, key), pieces in self._pieces.items():
            if key == "partial_json":
                blocks[index]["input"] = json_object("".join(pieces)) or {}
            else:
                blocks[index][key] = (blocks[index].get(key) or "") + "".join(pieces)
        content = [block for block in blocks.values() if block["type"] != "text" or block.get("text")]
        return self._as_named({**self._message, "content": content})

    def adapt(self, data: Json) -> Json | None:
        if data.get("type") == "message_start":
            self._id = self._id or data["message"].get("id")
            if self.rounds:
                return None
            self._told = data["message"].get("usage")
            return data
        if "index" not in data:
            return data
        block = data.get("content_block")
        place = self._place(data["index"], block.get("name") if block and block["type"] == "tool_use" else None)
        if self.hidden and data.get("incomplete"):
            self._shown -= self._places.pop(data["index"]) is not None
        if place is None:
            return None
        return data if place == data["index"] or not (self.hidden or self.rounds) else {**data, "index": place}

    def ended(self, data: Json, merged: Json | None) -> Json | None:
        if data.get("type") not in ("message_delta", "message_stop"):
            return data
        if merged and data["type"] == "message_delta":
            usage = _overriding(self._told or {}, merged["usage"]) if merged["usage"] else None
            return {**data, "delta": {**data["delta"], "stop_reason": merged["stop_reason"]}, "usage": usage}
        return data if merged else None

    def keepalive(self, *, needs_events: bool) -> bytes:
        return frame({"type": "ping"})

    def failure(self, error: Json) -> Json:
        return {**error, "type": "error"}


def _overriding(told: Json, usage: Json) -> Json:
    """Claude Code reads a count of 0 as "unchanged", and would add the first round's to the last round's input.

    So a count that has fallen to 0 borrows one token from the largest, which keeps the sum exact for every client.
    """
    fallen = [key for key in _INPUTS if count(told.get(key)) and not count(usage.get(key))]
    largest = max(_INPUTS, key=lambda key: count(usage.get(key)))
    if not fallen or count(usage.get(largest)) <= len(fallen):
        return usage
    return {**usage, **dict.fromkeys(fallen, 1), largest: usage[largest] - len(fallen)}
