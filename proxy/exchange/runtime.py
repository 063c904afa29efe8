"""What outlives a request: the store, the upstream connections, the caches and the background work."""

import asyncio
import time
from collections.abc import Callable

from proxy.config import Config
from proxy.events import Events
from proxy.exchange.outlet import Outlet
from proxy.journal.credentials import Credentials
from proxy.journal.intake import Intakes
from proxy.journal.journal import Journal
from proxy.journal.upkeep import keep_store, sweep
from proxy.store import Store
from proxy.store.async_store import AsyncStore
from proxy.summaries.background import Background
from proxy.summaries.desk import Desk
from proxy.summaries.hooks import Hooks
from proxy.summaries.jobs import Jobs
from proxy.summaries.leases import Leases
from proxy.tasks import Tasks
from proxy.upstream.http import Client
from proxy.upstream.models import Models

_TICK = 0.5  # seconds


class Runtime:
    def __init__(self, config: Config, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.config, self.clock = config, clock
        hooks = Hooks(config.hooks, config.limits.hook_seconds)
        self.events, self.tasks = Events(), Tasks()
        self.store = AsyncStore(store, self.events)
        self.client = Client()
        self.intakes = Intakes()
        self.credentials = Credentials(self.store)
        self.journal = Journal(self.store, self.credentials)
        self.models = Models(self.store, self.client, self.tasks)
        desk = Desk(self.client, self.models, self.credentials, self.journal, self.events, clock)
        self.background = Background(desk, Jobs(self.tasks, Leases(self.store), self.credentials), self.store, hooks)
        self.outlets: set[Outlet] = set()
        self._loops = [
            asyncio.create_task(self._watch_outlets()),
            asyncio.create_task(keep_store(self.store, self.journal)),
            asyncio.create_task(sweep(self.store, lambda: self.config.retention, clock)),
        ]

    def configure(self, config: Config) -> None:
        if (config.hooks, config.limits.hook_seconds) != (self.config.hooks, self.config.limits.hook_seconds):
            self.background.hooks = Hooks(config.hooks, config.limits.hook_seconds)
        self.config = config

    async def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        await self.tasks.close(1.0)
        await self.journal.catch_up()
        await self.client.close()
        self.store.close()

    async def _watch_outlets(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            now, silence = time.monotonic(), self.config.limits.silence_seconds
            for outlet in self.outlets:
                if outlet.tick(now, silence):
                    self.tasks.spawn(outlet.keep_alive())
