"""Responses events."""

from proxy.protocols.sse import frame
from proxy.protocols.stream import COMMENT, Event, Step, Stream
from proxy.protocols.wire import Json

_ENDS = ("response.completed", "response.incomplete", "response.done")  # the last is OpenRouter's


class ResponsesStream(Stream):
    _sequence = -1
    _changed = False  # once an event is dropped, those after it are numbered anew

    def begin(self) -> None:
        super().begin()
        self._response: Json = {}
        self._items: dict[object, Json] = {}
        self._unfinished: dict[object, list[str]] = {}
        self._reasoning: list[Event] = []  # held back
        self._hid_a_call = False

    def read(self, data: Json) -> Step:
        kind = data.get("type") or "error"
        if kind == "response.output_text.delta":
            self._unfinished.setdefault(data.get("output_index"), []).append(data["delta"])
            return "content" if data["delta"] else "head"
        if kind in ("error", "response.failed"):
            return "error"
        if "response" in data:
            self._response = data["response"]
            self.complete = kind in _ENDS
            return "end" if self.complete else "head"
        if kind in ("response.output_item.added", "response.output_item.done") and data.get("item"):
            # llama.cpp leaves the index out.
            item, place = data["item"], data.get("output_index", data["item"].get("id"))
            self._items[place] = item
            if kind.endswith("done"):
                self._unfinished.pop(place, None)
            if item["type"] == "message":
                return "content" if any(part.get("text") for part in item.get("content") or ()) else "head"
            return "head" if item["type"] == "reasoning" else "content"
        return "content" if data.get("delta") else "head"

    def body(self) -> Json:
        items = dict(self._items)
        for place in self._unfinished.keys() & items.keys():
            text = {"type": "output_text", "text": "".join(self._unfinished[place]), "annotations": []}
            items[place] = {**items[place], "content": [text]}
        # The finished items come first: only they are sure to hold `encrypted_content`.
        final = self._response.get("output") or []
        return self._as_named({**self._response, "output": list(items.values()) if len(items) >= len(final) else final})

    def screen(self, event: Event) -> list[Event]:
        """Reasoning that only a hidden call follows would be refused in the client's history, so it is never finished.

        One that streams a summary is shown as it comes, and only its last event waits. Any other waits whole.
        """
        data = event[1] or {}
        kind, item = str(data.get("type")), data.get("item")
        item = item if isinstance(item, dict) else {}
        of_reasoning = kind.startswith("response.reasoning")
        if item.get("type") == "reasoning" or (self._reasoning and of_reasoning and not data.get("delta")):
            self._reasoning.append(event)
            return []
        if item.get("type") == "function_call" and str(item.get("name")) in self.hidden:
            self._hid_a_call = True
        elif item or of_reasoning or kind in (*_ENDS, "response.output_text.delta"):
            held, self._reasoning = self._reasoning, []
            return [event] if kind in _ENDS and self._hid_a_call else [*held, event]
        return [event]

    def adapt(self, data: Json) -> Json | None:
        changes: Json = {}
        if "response" in data:
            self._id = self._id or data["response"].get("id")
            if self.rounds and data["type"] not in (*_ENDS, "response.failed"):
                return None
            if self.rounds:
                changes["response"] = {**data["response"], "id": self._id}
        elif (index := data.get("output_index", data.get("item_id") or (data.get("item") or {}).get("id"))) is not None:
            item = data.get("item")
            place = self._place(index, item.get("name") if item and item["type"] == "function_call" else None)
            if place is None:
                self._changed = True
                return None
            if self.rounds or self._changed:
                changes["output_index"] = place
        if not (self.rounds or self._changed):
            if type(number := data.get("sequence_number")) is int:
                self._sequence = number
            return data
        self._sequence += 1
        return {**data, **changes, "sequence_number": self._sequence}

    def ended(self, data: Json, merged: Json | None) -> Json | None:
        if data.get("type") not in _ENDS:
            return data
        if merged:
            return {**data, "response": {**merged, "id": self._id}}
        self._sequence -= 1
        return None

    def keepalive(self, *, needs_events: bool) -> bytes:
        # The official SDK refuses any event before `response.created`.
        return frame({"type": "keepalive"}) if needs_events or self._id else COMMENT

    def failure(self, error: Json) -> Json:
        detail = error["error"]
        flat = {"code": detail.get("code") or detail.get("type"), "message": detail.get("message"), "param": None}
        return {"type": "error", "sequence_number": self._sequence + 1, **flat, "error": detail}
