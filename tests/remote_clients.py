"""Simulated agents that leave their history with the provider, each in its own way."""

import copy

from proxy.protocols.wire import dumps, loads
from proxy.simulation.agent import Agent


class Linking(Agent):
    """Sends only what is new, with the id of the last reply."""

    previous, held = "", 0

    async def ask(self):
        reply = await super().ask()
        self.previous, self.held = self.told, len(self.history)
        return reply

    async def post(self, body, suffix=""):
        self.sent = body
        status, data = await super().post(body, suffix)
        if status == 200 and not suffix:  # in a stream, the id comes first
            opening = loads(data.partition(b"data: ")[2].partition(b"\n")[0] if self.stream else data)
            self.told = opening.get("response", opening.get("message", opening)).get("id")
        return status, data

    def fork(self):
        twin = copy.copy(self)
        twin.history = list(self.history)
        return twin


class Chain(Linking):
    def body(self):
        body = loads(super().body())
        link = {"previous_response_id": self.previous} if self.previous else {}
        return dumps({**body, **link, "input": body["input"][self.held :]})


class InConversation(Linking):
    def body(self):
        body = loads(super().body())
        return dumps({**body, "conversation": "conv_1", "input": body["input"][self.held :]})


class Thread(Linking):
    def body(self):
        body = loads(super().body())
        if not self.previous:
            return dumps({**body, "thread": {"type": "create"}})
        body = {key: value for key, value in body.items() if key not in ("system", "tools")}
        thread = {"type": "continue", "previous_message_id": self.previous}
        return dumps({**body, "thread": thread, "messages": body["messages"][self.held :]})


class References(Linking):
    def body(self):
        body = loads(super().body())
        items = [{"type": "item_reference", "id": item["id"]} if "id" in item else item for item in body["input"]]
        return dumps({**body, "input": items})
