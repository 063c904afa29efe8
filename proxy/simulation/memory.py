"""What a provider keeps between requests: OpenAI's responses, items and conversations, and Anthropic's threads.

It shares no code with the proxy's own handling of these, so that each is a check on the other.
"""

from proxy.protocols.wire import Json
from proxy.simulation.rules import Invalid

_SET_AT_CREATION = ("system", "tools")


class UnknownThread(Exception):
    """Anthropic's client answers this by sending its whole history."""


class Memory:
    def __init__(self) -> None:
        self.responses: dict[str, list[Json]] = {}  # by the id of a response or of a conversation
        self.items: dict[str, Json] = {}
        self.threads: dict[str, Json] = {}

    def resolved(self, body: Json) -> Json:
        """Return a request with all that the model will read."""
        if "messages" in body:
            return self._in_thread(body)
        given = body.get("input") or []
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        try:
            items = [self.items[item["id"]] if item.get("type") == "item_reference" else item for item in given]
            earlier = self.responses[body["previous_response_id"]] if body.get("previous_response_id") else []
        except KeyError as missing:
            raise Invalid(f"nothing is stored under the id {missing}") from None
        return {**body, "input": self.responses.get(body.get("conversation", ""), earlier) + items}

    def keep(self, resolved: Json, reply: Json) -> None:
        if resolved.get("thread"):
            turn = {"role": "assistant", "content": reply["content"]}
            setup = {key: resolved[key] for key in _SET_AT_CREATION if key in resolved}
            self.threads[reply["id"]] = {**setup, "messages": [*resolved["messages"], turn]}
        elif "input" in resolved and resolved.get("store") is not False:
            for name in filter(None, (reply["id"], resolved.get("conversation"))):
                self.responses[name] = resolved["input"] + reply["output"]
            self.items |= {item["id"]: item for item in reply["output"]}

    def _in_thread(self, body: Json) -> Json:
        if (body.get("thread") or {}).get("type") != "continue":
            return body
        if any(key in body for key in _SET_AT_CREATION):
            raise Invalid("a thread keeps the system prompt and the tools that it was created with")
        if not (thread := self.threads.get(body["thread"]["previous_message_id"])):
            raise UnknownThread
        earlier = [_unmarked(message) for message in thread["messages"]]
        return {**body, **thread, "messages": earlier + body["messages"]}


def _unmarked(message: Json) -> Json:
    if isinstance(message["content"], str):
        return message
    blocks = [{key: value for key, value in block.items() if key != "cache_control"} for block in message["content"]]
    return {**message, "content": blocks}
