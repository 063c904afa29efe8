import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web

from proxy.cli.opening import opened
from proxy.cli.serve_command import grace_seconds
from proxy.config import Config
from proxy.protocols import PROTOCOLS
from proxy.simulation.agent import Agent
from proxy.simulation.provider import Provider
from tests.cli.serving import FROM_CHECKOUT, ROOT, run, serve
from tests.rig import prose
from tests.servers import answers, free_port
from tests.upstream.mock import Mock


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


def agent_for(http, serving):
    agent = Agent(http, serving.url, PROTOCOLS["chat"])
    agent.say("Hello.")
    return agent


async def probes(http, serving, **headers):
    answers = [await http.get(f"{serving.url}/_tailfold/{name}", headers=headers) for name in ("health", "ready")]
    return [answer.status for answer in answers]


async def test_variables_alone_configure_it(provider, http, tmp_path):
    variables = {
        "TAILFOLD_UPSTREAM": provider.url,
        "TAILFOLD_PORT": "0",
        "TAILFOLD_DATA_DIR": str(tmp_path / "volume"),
        "TAILFOLD_MODELS": "{'sim*': {context_window: 3000}}",
        "TAILFOLD_COMPACTION__KEEP_RECENT_TOKENS": "100",
        "TAILFOLD_SERVICE_HOST": "10.0.0.7",  # as Kubernetes sets it for a Service named tailfold
    }
    async with serve(**variables) as serving:
        agent = agent_for(http, serving)
        for _ in range(5):
            agent.say(prose(2500))
            await agent.ask()
        assert "compaction=" in agent.last_headers["x-tailfold-edits"]
        assert await probes(http, serving, host="10.1.2.3:8484") == [200, 200]  # a kubelet names the pod's address
        port = serving.url.rpartition(":")[2]
        assert await run("health", TAILFOLD_PORT=port) == (0, "ok\n")
        serving.process.terminate()
        assert await serving.ended() == 0
    assert (tmp_path / "volume" / "tailfold.db").exists()


async def test_the_health_command_fails_unless_the_proxy_answers():
    async with Mock({}) as other:
        port = other.url.rpartition(":")[2]
        status, output = await run("health", "--port", port)
        assert (status, "another program" in output) == (1, True)
    status, output = await run("health", "--port", port)
    assert (status, "Connection refused" in output) == (1, True)


async def test_it_does_not_start_without_an_upstream():
    status, output = await run("serve", "--port", "0")
    assert status == 1
    assert output.startswith("tailfold: upstream: not set")


async def test_it_does_not_start_as_its_own_upstream():
    status, output = await run("serve", "--port", "18484", "--upstream", "http://localhost:18484/v1")
    assert (status, "localhost:18484 is this proxy itself" in output) == (1, True)


async def test_a_file_given_as_the_data_directory_is_named_as_the_cause(tmp_path):
    (file := tmp_path / "tailfold.db").touch()
    status, output = await run("serve", "--port", "0", "--upstream", "http://127.0.0.1:18484", "--data-dir", file)
    assert (status, f"{file} is not a directory" in output) == (1, True)


@asynccontextmanager
async def draining(http, folder):
    """Yield a proxy that got SIGTERM in the middle of a stream, the stream, and the event that lets it go on."""
    released = asyncio.Event()

    async def events():
        yield b'data: {"choices":[{"index":0,"delta":{"role":"assistant","content":"First half, "}}]}\n\n'
        await released.wait()
        yield b'data: {"choices":[{"index":0,"delta":{"content":"second half."},"finish_reason":"stop"}]}\n\n'
        yield b"data: [DONE]\n\n"

    async with (
        Mock({"/v1/chat/completions": lambda _: web.Response(body=events())}) as upstream,
        serve("--upstream", upstream.url, "--port", 0, "--data-dir", folder) as serving,
        http.post(f"{serving.url}/v1/chat/completions", data=agent_for(http, serving).body()) as response,
    ):
        await response.content.readuntil(b"First half")
        serving.process.terminate()
        assert (await serving.event("draining"))["requests"] == 1
        yield serving, response.content, released


async def test_sigterm_lets_a_stream_finish_and_be_logged(http, tmp_path):
    async with draining(http, tmp_path) as (serving, stream, released):
        assert await probes(http, serving) == [200, 503]
        released.set()
        rest = await stream.read()
        assert b"second half." in rest
        assert rest.endswith(b"[DONE]\n\n")
        assert await serving.ended() == 0
    with opened(Config(data_dir=str(tmp_path))) as store:
        entries = store.entries(store.conversations()[0].id)
    assert any(b"First half, second half." in entry.data for entry in entries)


async def test_a_second_signal_stops_it_at_once(http, tmp_path):
    async with draining(http, tmp_path) as (serving, _, released):
        serving.process.send_signal(signal.SIGINT)
        assert await serving.ended() == 0
        assert not released.is_set()


@pytest.mark.parametrize(
    ("number", "settings", "seconds"),
    [
        (signal.SIGTERM, {"host": "0.0.0.0"}, 5),
        (signal.SIGTERM, {"host": "0.0.0.0", "shutdown_grace_seconds": 0}, 0),
        (signal.SIGTERM, {}, 0),
        (signal.SIGINT, {"shutdown_grace_seconds": 9}, 0),
    ],
)
def test_only_a_proxy_that_may_be_behind_a_balancer_lingers(number, settings, seconds):
    assert grace_seconds(number, Config(**settings)) == seconds


async def test_an_idle_replica_answers_through_its_grace_and_sighup_reloads(provider, http):
    async with serve("--upstream", provider.url, "--port", 0, TAILFOLD_SHUTDOWN_GRACE_SECONDS="300") as serving:
        serving.process.send_signal(signal.SIGHUP)
        await serving.event("config_reloaded")
        assert await probes(http, serving) == [200, 200]
        serving.process.terminate()
        await serving.event("draining")
        await asyncio.sleep(0.3)
        assert await probes(http, serving) == [200, 503]
        assert (await agent_for(http, serving).ask()).text
        serving.process.terminate()
        assert await serving.ended() == 0


async def test_a_closed_terminal_ends_it_in_good_order(provider):
    ours, its = os.openpty()
    code = f"import os, proxy.cli; os.login_tty(os.open({os.ttyname(its)!r}, os.O_RDWR)); proxy.cli.main()"
    flags = ("serve", "--upstream", provider.url, "--port", "0")
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, *flags, cwd=ROOT)
    try:
        assert b"listening" in await asyncio.to_thread(os.read, ours, 4096)
        os.close(its)
        os.close(ours)
        assert await asyncio.wait_for(process.wait(), 60) == 0
    finally:
        with suppress(ProcessLookupError):
            process.kill()


@pytest.mark.slow
async def test_a_log_that_nobody_reads_stops_no_request(provider, http):
    port, pipe = free_port(), asyncio.subprocess.PIPE
    flags = ("serve", "--upstream", provider.url, "--port", str(port))
    with subprocess.Popen([*FROM_CHECKOUT, *flags], cwd=ROOT, stderr=pipe) as process:
        try:
            await answers(http, url := f"http://127.0.0.1:{port}/_tailfold/health")
            for _ in range(1000):  # more than a pipe holds
                async with http.get(
                    url.replace("health", "metrics"), headers={"origin": "http://stranger.test"}
                ) as answer:
                    assert answer.status == 403
            process.terminate()
            assert await asyncio.to_thread(process.wait, 60) == 0
        finally:
            process.kill()


async def test_a_changed_file_applies_and_a_bad_one_does_not(provider, http, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(f"upstream: {provider.url}\n")
    async with serve("--config", file, "--port", 0) as serving, Provider() as second:
        agent = agent_for(http, serving)
        await agent.ask()
        file.write_bytes(f"\ufeffupstream: {second.url}\r\n".encode())
        await serving.event("config_reloaded")
        await agent_for(http, serving).ask()

        file.write_text(f"upstream: {provider.url}\npruning:\n  mode: sometimes\n")
        assert "line 3: pruning.mode" in (await serving.event("config_rejected"))["cause"]
        file.unlink()
        assert "cannot be read" in (await serving.event("config_rejected"))["cause"]
        await agent_for(http, serving).ask()
        assert (len(provider.answered), len(second.answered)) == (1, 2)

        file.write_text(f"upstream: {provider.url}\ndata_dir: {tmp_path}\n")
        assert (await serving.event("restart_needed"))["settings"] == "data_dir"
        await agent_for(http, serving).ask()
        assert len(provider.answered) == 2


async def test_a_config_maps_swapped_link_is_followed(provider, http, tmp_path):
    def publish(version, upstream):
        """As the kubelet does: write a new folder, then rename a link to it over the old link."""
        (tmp_path / version).mkdir()
        (tmp_path / version / "config.yaml").write_text(f"upstream: {upstream}\n")
        os.utime(tmp_path / version / "config.yaml", (0, 0))
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("..1", provider.url)
    (tmp_path / "config.yaml").symlink_to("..data/config.yaml")
    async with serve("--port", 0, TAILFOLD_CONFIG=str(tmp_path / "config.yaml")) as serving, Provider() as second:
        publish("..2", second.url)
        shutil.rmtree(tmp_path / "..1")
        await serving.event("config_reloaded")
        await agent_for(http, serving).ask()
        assert (len(provider.answered), len(second.answered)) == (0, 1)
