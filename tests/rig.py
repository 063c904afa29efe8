"""A proxy between a scripted agent and the simulated provider."""

import asyncio
import itertools
import random
import time

from proxy.config import overlay
from proxy.config_checks import from_values
from proxy.protocols.message import Result, Tool
from proxy.server.service import Service
from proxy.simulation.agent import Agent
from proxy.simulation.provider import Provider, Say

READ = Tool("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
RULE = "Leave vendor/legacy_codec.c alone, and keep the timeout at 45 seconds."
_WORDS = ["river", "stone", "cloud", "paper", "light", "green", "table", "north", "quiet", "seven", "glass", "field"]
_numbers = itertools.count(1)


def prose(size):
    """Text of about this many bytes that no other call returns."""
    number = next(_numbers)
    pick = random.Random(number).choices
    return "\n".join(f"{number}:{line} {' '.join(pick(_WORDS, k=9))}" for line in range(size // 60 + 1))


async def until(condition, seconds=10):
    """Wait for something that happens in the background."""
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


class Rig:
    def __init__(self, http, folder, settings, provider):
        self.http, self.folder, self.settings = http, folder, settings
        self.skew = 0.0  # seconds by which the proxy's and the provider's clocks are ahead
        self.provider = Provider(clock=self.clock, **provider)
        self.allow_invalid = False

    def clock(self):
        return time.time() + self.skew

    def config(self, **more):
        base = {"upstream": self.provider.url, "port": 0, "data_dir": str(self.folder), "command_settings": True}
        return from_values(overlay(overlay(base, self.settings), more))

    async def __aenter__(self):
        await self.provider.__aenter__()
        self.service = await Service(self.config(), self.clock).__aenter__()
        return self

    async def __aexit__(self, fault, *_):
        await self.service.__aexit__()
        await self.provider.__aexit__()
        assert fault or self.allow_invalid or not self.provider.invalid, self.provider.invalid

    @property
    def url(self):
        return self.service.url

    @property
    def store(self):
        return self.service.runtime.store.blocking

    @property
    def view(self):
        """The text of the last request that the model answered."""
        return self.provider.answered[-1].text

    def tree(self):
        """The log of the most recently active conversation."""
        return self.store.tree(self.store.conversations()[0])

    def edits(self, kind=None):
        return [edit for edit in self.tree().edits.values() if kind in (None, edit.kind)]

    async def restart(self):
        port = int(self.url.rpartition(":")[2])
        await self.service.__aexit__()
        self.service = await Service(self.config(port=port), self.clock).__aenter__()

    def agent(self, protocol, stream=True, tools=(READ,), **more):
        agent = Agent(self.http, self.url, protocol, stream=stream, tools=tools, **more)
        agent.say(f"Task {next(_numbers)}: rewrite the importer. {RULE}")
        return agent

    async def ask(self, agent, *replies):
        """Send the agent's history while the model has these replies to give."""
        self.provider.queue[:] = replies
        return await agent.ask()

    async def work(self, agent, steps, size=4000, thinking=""):
        """Take tool steps, and return each call's result by its id."""
        results = {}
        for _ in range(steps):
            path = f"src/file_{next(_numbers)}.py"
            (call,) = (await self.ask(agent, Say(f"Reading {path}.", [("read", {"path": path})], thinking))).calls
            results[call.call_id] = prose(size)
            agent.give(Result(call.call_id, results[call.call_id]))
        return results

    async def talk(self, agent, steps, size=4000):
        """Take steps that no prune can shrink."""
        for _ in range(steps):
            await self.ask(agent, Say(prose(size)))
            agent.say(f"Go on with part {next(_numbers)}.")

    async def fork_with_one_call(self, agent):
        """Make two branches in which the model makes the same call, and gets a different result."""
        await self.talk(agent, 1, 100)
        fork = list(agent.history)
        for result in ("One.", "Two."):
            agent.history = list(fork)
            (call,) = (await self.ask(agent, Say(calls=[("read", {"path": "a"})]))).calls
            agent.give(Result(call.call_id, result))
            await agent.ask()

    async def elsewhere(self, agent, grow, *arguments):
        """Grow a history with `work` or `talk` where the proxy cannot see it."""
        agent.url, window, self.provider.window = self.provider.url, self.provider.window, 1 << 30
        try:
            return await grow(agent, *arguments)
        finally:
            agent.url, self.provider.window = self.url, window
            self.provider.seen.clear()
