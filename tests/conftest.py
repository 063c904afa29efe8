import contextlib
import io
import itertools
import os
import signal

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from proxy.cli.process import start_logging
from proxy.protocols import PROTOCOLS
from tests.rig import Rig

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

MARKED_TIMEOUT_SECONDS = 900  # a real agent's long task takes minutes on two busy cores
MOST_WORKERS = 4  # each takes seconds to start


def pytest_configure():
    """`nohup` and a shell's `&` start us with signals ignored. Children would inherit that, and a test that signals
    one would wait for ever. A handler that does nothing protects this process as well, and is not inherited."""
    for name in ("SIGHUP", "SIGINT", "SIGQUIT"):
        if hasattr(signal, name) and signal.getsignal(signal.Signals[name]) == signal.SIG_IGN:
            signal.signal(signal.Signals[name], lambda *_: None)


def pytest_xdist_auto_num_workers(config):
    """Only the whole quick suite runs in parallel. Marked tests need the machine to themselves."""
    whole = config.args_source != pytest.Config.ArgsSource.ARGS and config.option.markexpr == "not real and not slow"
    return min(os.cpu_count() or 1, MOST_WORKERS) if whole else 0


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real") or item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(MARKED_TIMEOUT_SECONDS))


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test reads or writes the user's own config, data or cache, or depends on the terminal's width."""
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    for name in ("TAILFOLD_CONFIG", "TAILFOLD_ADMIN_TOKEN", "TIKTOKEN_CACHE_DIR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def logged():
    """The proxy's log. A fault that the proxy caught and worked around still fails the test."""
    stream = io.StringIO()
    start_logging("debug", stream)
    yield stream
    print(stream.getvalue()[-20_000:])  # shown when a test fails
    faults = [line for line in stream.getvalue().splitlines() if "exchange_failed" in line or "work_failed" in line]
    assert not faults


@pytest.fixture(autouse=True)
def same_prose(monkeypatch):
    """A test's made-up text does not depend on the tests that ran before it."""
    monkeypatch.setattr("tests.rig._numbers", itertools.count(1000))


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return PROTOCOLS[request.param]


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture
async def start(tmp_path):
    """`await start(settings, **provider)` gives a Rig: a proxy before a simulated provider, on real sockets."""
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))

        async def started(config=None, **provider):
            return await stack.enter_async_context(Rig(http, tmp_path / "data", config or {}, provider))

        yield started
