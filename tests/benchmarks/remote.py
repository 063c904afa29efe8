"""Clients that leave their history with the provider, beside one that resends it."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import aiohttp

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.simulation.memory import Memory
from proxy.simulation.provider import Provider, Say
from tests.benchmarks.bench import Process
from tests.remote_clients import Chain, Linking, References, Thread
from tests.rig import READ, prose

KINDS = {
    "whole history": (Linking, "responses"),
    "previous_response_id": (Chain, "responses"),
    "item_reference": (References, "responses"),
    "thread": (Thread, "messages"),
}
MARKS, SAMPLE, WINDOW, RESULT_BYTES = (100, 1000), 50, 100_000, 3000


async def remote():
    """A tool loop with 3 KB results in a window of 100,000. CPU is the mean of the last 50 requests."""
    print(f"{'client':22}{'requests':>9}{'CPU ms':>8}{'store / content':>17}{'summaries':>11}")
    for name, (kind, protocol) in KINDS.items():
        async with aiohttp.ClientSession() as http, Provider(WINDOW, True, memory=Memory()) as provider:
            with tempfile.TemporaryDirectory() as folder:
                process = Process("proxy", None, provider.url, http, Path(folder))
                await process.start()
                try:
                    await _loop(name, kind(http, process.url, PROTOCOLS[protocol], tools=[READ]), provider, process)
                finally:
                    process.stop()


async def _loop(name, agent, provider, process):
    agent.say("Tidy up the library.")
    spent = [process.cpu]
    for step in range(1, MARKS[-1] + 1):
        provider.queue.append(Say("On to the next.", [("read", {"path": f"{step}.py"})]))
        (call,) = (await agent.ask()).calls
        agent.give(Result(call.call_id, prose(RESULT_BYTES)))
        spent.append(process.cpu)
        for held in (provider.memory.responses, provider.memory.threads):  # the provider's memory is not measured
            for old in held.keys() - {agent.previous}:
                del held[old]
        if step in MARKS:
            cpu = (spent[-1] - spent[-1 - SAMPLE]) / SAMPLE * 1000
            ratio = _stored(process.folder) / sum(len(message.raw) for message in agent.history)
            print(f"{name:22}{step:9,}{cpu:8.2f}{ratio:17.2f}{provider.summaries:11}")


def _stored(folder):
    with closing(sqlite3.connect(folder / "tailfold.db")) as database:
        pages, free, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size
