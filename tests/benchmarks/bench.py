"""What the parts share: an upstream that costs next to nothing, a process to measure, and an agent's traffic."""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import cache
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result, call_part, text_part
from proxy.protocols.usage import Usage
from proxy.protocols.wire import dumps
from proxy.simulation.agent import Agent
from tests.rig import READ

WORD = b"tick"
SUMMARY = "## Goal\nTidy up the library.\n\n## Progress\n" + "- Another module has been read.\n" * 40
_serials = itertools.count()


class Upstream:
    """Answers without parsing. The header `x-events: COUNT SECONDS` asks for a stream whose events hold their time."""

    def __init__(self):
        self.calls = []  # served calls to make, one a request
        self.answer = None  # the parts of the next reply to a client, in place of a word
        self.window, self.summaries = 0, 0
        self.gate = asyncio.Event()
        self.gate.set()

    async def handle(self, request):
        protocol = next((one for one in PROTOCOLS.values() if request.path.endswith(one.path)), None)
        if protocol is None:
            return web.Response(status=404)
        size = 0
        while chunk := await request.content.readany():
            size += len(chunk)
        own = "x-tailfold-purpose" in request.headers
        if 0 < self.window < size // 3:
            error = protocol.error(400, f"prompt is too long: {size // 3} tokens > {self.window} maximum")
            return web.Response(status=400, body=dumps(error), content_type="application/json")
        self.summaries += own
        parts = [text_part(0, SUMMARY)] if own else self.answer or [text_part(0, "tick")]
        if self.calls and not own:
            parts = [call_part(0, f"r{next(_serials)}", *self.calls.pop())]
        body = protocol.compose("m", parts, Usage(size // 3, 0, 0, 4), "end", "1")
        if own or "x-events" not in request.headers:
            return web.Response(body=dumps(body), content_type="application/json")
        count, pause = request.headers["x-events"].split()
        events = protocol.events(body)
        at = next(index for index, event in enumerate(events) if WORD in event)
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        await stream.write(b"".join(events[: at + 1]))
        await self.gate.wait()
        for _ in range(int(count)):
            await stream.write(events[at].replace(WORD, b"at %f " % time.monotonic()))
            await asyncio.sleep(float(pause))
        await stream.write(b"".join(events[at + 1 :]))
        return stream


class Process:
    """The proxy, with default settings and its log on, or the bare relay."""

    def __init__(self, name, upstream, url, http, folder):
        self.name, self.upstream, self.upstream_url, self.http, self.folder = name, upstream, url, http, folder

    async def start(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        command = [Path(__file__).with_name("relay.py"), port, self.upstream_url]
        if self.name == "proxy":
            command = [
                "-m",
                "proxy.cli",
                "serve",
                "--port",
                port,
                "--upstream",
                self.upstream_url,
                "--data-dir",
                self.folder,
            ]
        began, self.url = time.perf_counter(), f"http://127.0.0.1:{port}"
        self.child = psutil.Popen([sys.executable, *map(str, command)], stderr=subprocess.DEVNULL)
        while self.child.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                self.start_up = time.perf_counter() - began
                return
            await asyncio.sleep(0.003)
        raise SystemExit(f"the {self.name} did not start")

    def stop(self):
        self.child.kill()
        self.child.wait()

    @property
    def cpu(self):
        """Seconds on a processor, over all threads. Linux only."""
        return time.clock_gettime((~self.child.pid << 3) | 2)

    @property
    def megabytes(self):
        return self.child.memory_info().rss / 1e6

    def agent(self, protocol, size=0, *, prunable=True, stream=False, piece=3000):
        """Return an agent whose history has about `size` bytes."""
        agent = Agent(self.http, self.url, protocol, tools=[READ], stream=stream)
        agent.say(f"Task {next(_serials)}: tidy up the library.")
        while size > 0:
            size -= grow(agent, prunable=prunable, piece=piece)
        return agent


@contextlib.asynccontextmanager
async def running(name):
    upstream = Upstream()
    runner = web.ServerRunner(
        web.Server(upstream.handle, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
    )
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        with tempfile.TemporaryDirectory() as folder:
            process = Process(name, upstream, f"http://127.0.0.1:{runner.addresses[0][1]}", http, Path(folder))
            await process.start()
            try:
                yield process
            finally:
                process.stop()
                await runner.cleanup()


@cache
def _source():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*/*.py"))
    return "".join(path.read_text(errors="ignore") for path in files if "test" not in path.parent.name)


def source(size):
    """Return so many characters of real source code, which no other call returns."""
    serial = next(_serials)
    start = serial * 2999 % (len(_source()) - size)
    return f"# {serial}\n{_source()[start : start + size]}"


def grow(agent, *, prunable=True, piece=3000):
    """Add one step of real source code, as a result or as what the model wrote, and return its bytes."""
    serial, protocol = next(_serials), agent.protocol
    text = source(piece)
    parts = [
        text_part(0, "On to the next." if prunable else text),
        call_part(0, f"c{serial}", "read", {"path": f"{serial}.py"}),
    ]
    added = protocol.reply(protocol.compose("m", parts, Usage(), "calls", str(serial))).messages
    added += protocol.results([Result(f"c{serial}", text if prunable else "ok")])
    agent.history += added
    return sum(len(message.raw) for message in added)


async def timed(agent, body=None):
    body, began = body or agent.body(), time.perf_counter()
    status, answer = await agent.post(body)
    assert status == 200, answer[:300]
    return time.perf_counter() - began
