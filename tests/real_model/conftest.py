from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp
import pytest

from proxy.config_checks import from_values
from proxy.server.service import Service
from tests.real_model.clients import CLIENTS, Client
from tests.real_model.servers import Tap


@dataclass
class Chain:
    """An SDK, the proxy, a tap and a real server, in that order."""

    client: Client
    service: Service
    tap: Tap
    http: aiohttp.ClientSession

    def edits(self):
        store = self.service.runtime.store.blocking
        (conversation,) = store.conversations()
        return sorted(store.edits(conversation.id).values(), key=lambda edit: edit.sequence)

    def count(self, event, label=""):
        return self.service.runtime.events.counts[event, label]


@pytest.fixture
async def connect(tmp_path):
    async with AsyncExitStack() as stack:
        connector, patient = aiohttp.TCPConnector(force_close=True), aiohttp.ClientTimeout(total=None)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector, timeout=patient))

        async def connected(server, protocol, stream, *, hides_window=False, **settings):
            tap = await stack.enter_async_context(Tap(http, server, hides_window))
            config = from_values({"upstream": tap.url, "port": 0, "data_dir": str(tmp_path / "data"), **settings})
            service = await stack.enter_async_context(Service(config))
            client = CLIENTS[protocol](service.url, stream)
            stack.push_async_callback(client.sdk.close)
            return Chain(client, service, tap, http)

        yield connected
