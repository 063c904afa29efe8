"""Throwaway servers on loopback: PostgreSQL, nginx, the proxy as a process, and an upstream that speaks raw bytes."""

import asyncio
import contextlib
import itertools
import multiprocessing
import os
import random
import resource
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp
import pytest

from proxy import cli

# A fork of a process that has done the imports starts in a few milliseconds.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "proxy.cli.serve_command", "genai_prices.data", "psycopg", "uvloop"])
_ports = iter(random.SystemRandom().sample(range(15_000, 32_000), 5000))


def free_port():
    """Return a port below those of outgoing connections, which could take it while its server restarts."""
    for port in _ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no free port")


def missing(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing; see .ci/setup/fleet.sh")


def program(name, *folders):
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]])) or missing(name)


async def answers(http, url, status=200, seconds=60):
    """Wait until a GET gets this status."""
    async with asyncio.timeout(seconds):
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                async with http.get(url) as response:
                    if response.status == status:
                        return
            await asyncio.sleep(0.02)


class Cluster:
    """PostgreSQL refuses to run as root, so root runs it as nobody."""

    PASSWORD = "pw-8Zq3-of-the-store"

    def __init__(self):
        self._programs = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).parent
        self.user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="tailfold-postgres-")), free_port()
        self._numbers = itertools.count()
        if self.user:
            os.chown(self.folder, 65534, 65534)
        (self.folder / "password").write_text(self.PASSWORD)
        (self.folder / "password").chmod(0o644)
        self._run(
            "initdb", "-Ddata", "-Utailfold", "-Ascram-sha-256", "--pwfile=password", "-EUTF8", "--no-locale", "-N"
        )
        self.start()

    def _run(self, name, *arguments):
        subprocess.run(
            [self._programs / name, *arguments], cwd=self.folder, stdout=subprocess.DEVNULL, check=True, **self.user
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-wDdata", "-t120", "-llog", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-wDdata", "-t120", "-m", mode)

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def url(self, name):
        return f"postgresql://tailfold:{self.PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        import psycopg

        name = f"log{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextlib.contextmanager
def nginx(folder, ports):
    """Balance in round robin, with the settings that docs/operations.md gives, and yield the URL."""
    port, page = free_port(), (Path(__file__).parents[1] / "docs" / "operations.md").read_text()
    documented = page.partition("```nginx\n")[2].partition("```")[0].replace("listen 8484", f"listen 127.0.0.1:{port}")
    for number, replica in enumerate(ports, 1):
        documented = documented.replace(f"10.0.0.{number}:8484", f"127.0.0.1:{replica}")
    assert "10.0.0." not in documented and f"listen 127.0.0.1:{port}" in documented
    spools = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {spools} {documented} }}"
    )
    with subprocess.Popen([program("nginx", "/usr/sbin"), "-p", folder, "-c", "nginx.conf", "-e", "log"]) as process:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _serve(arguments, log, environment, memory):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.environ.clear()
    os.environ.update(environment)
    if memory:
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    sys.argv = ["tailfold", "serve", *arguments]
    cli.main()


class Served:
    """`tailfold serve` in a process of its own, with at most `memory` bytes."""

    def __init__(self, http, folder, upstream, *flags, memory=0, **variables):
        self._http, self._memory, self._variables = http, memory, variables
        self.port = free_port()
        self.url, self._log = f"http://127.0.0.1:{self.port}", folder / f"log-{self.port}"
        self._flags = [f"--upstream={upstream}", f"--port={self.port}", f"--data-dir={folder / 'data'}", *flags]

    async def __aenter__(self):
        arguments = self._flags, self._log, {**os.environ, **self._variables}, self._memory
        self.process = FORKS.Process(target=_serve, args=arguments, daemon=True)
        self.process.start()
        try:
            await answers(self._http, f"{self.url}/_tailfold/ready")
        except TimeoutError:
            self.kill()
            pytest.fail(f"it did not start: {self.log}")
        return self

    async def __aexit__(self, *_):
        self.kill()
        assert not any(sign in self.log for sign in ("exchange_failed", "work_failed", "Traceback"))

    def kill(self):
        self.process.kill()
        self.process.join()

    @property
    def log(self):
        return self._log.read_text()


class RawUpstream:
    """Answers each request by `await script(request, writer)`, where a request is its head and its body as sent."""

    def __init__(self, script, tls=None):
        self.script, self._tls = script, tls
        self.requests, self._open = [], set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._converse, "127.0.0.1", 0, ssl=self._tls, limit=1 << 20)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    @property
    def idle(self):
        return not self._open

    async def _converse(self, reader, writer):
        self._open.add(task := asyncio.current_task())
        try:
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                self.requests.append((head, await _body(head, reader)))
                await self.script(self.requests[-1], writer)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.transport.abort()
        finally:
            self._open.discard(task)


async def _body(head, reader):
    fields = dict(line.split(b": ", 1) for line in head.lower().split(b"\r\n")[1:] if b": " in line)
    if b"transfer-encoding" not in fields:
        return await reader.readexactly(int(fields.get(b"content-length", 0)))
    chunks = []
    while chunk := (await reader.readexactly(int(await reader.readuntil(b"\r\n"), 16) + 2))[:-2]:
        chunks.append(chunk)
    return b"".join(chunks)


STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def response(body=b"{}", status=b"200 OK", *headers):
    return b"\r\n".join([b"HTTP/1.1 " + status, *headers, b"Content-Length: %d" % len(body), b"", body])


def replying(data):
    async def script(_, writer):
        writer.write(data)

    return script


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


async def send_raw(url, data):
    """Send bytes that no HTTP client would, and return the head of the answer."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    with contextlib.closing(writer):
        writer.write(data)
        return await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 30)
