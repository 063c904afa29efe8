"""Clients get answers whatever becomes of the store, and the log is whole again afterwards."""

import asyncio
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp
import psutil
import pytest

from proxy.config_checks import from_values
from proxy.protocols import PROTOCOLS
from proxy.simulation.provider import Say
from proxy.store import StoreError, open_store
from tests.rig import RULE, prose, until
from tests.servers import Served, answers, free_port
from tests.store.logs import assert_whole, moves

CHAT = PROTOCOLS["chat"]
KILLS = 200


async def ride_out(rig, protocol, outage):
    """One conversation goes through the outage and needs edits in it; another starts in it and never returns."""
    agent, ready = rig.agent(protocol), f"{rig.url}/_tailfold/ready"
    await rig.talk(agent, 3)
    async with outage:
        await rig.talk(agent, 14)
        await answers(rig.http, ready, 503)
        await answers(rig.http, f"{rig.url}/_tailfold/health")
        requests, passerby = list(rig.provider.answered), rig.agent(protocol)
        await rig.talk(passerby, 2)
    await rig.talk(agent, 1)
    requests.append(rig.provider.answered[-1])
    await answers(rig.http, ready)
    await until(lambda: sorted(one.totals.requests for one in rig.store.conversations()) == [2, 18], 60)
    assert_whole(rig.store, agent)
    assert_whole(rig.store, passerby)
    edits = rig.store.tree(max(rig.store.conversations(), key=lambda one: one.messages)).edits.values()
    assert 0 < moves(requests) == len({edit.anchor for edit in edits})
    assert RULE in requests[-1].text


async def test_a_locked_database_stops_no_conversation(start, logged, monkeypatch):
    monkeypatch.setattr("proxy.store.async_store._PATIENCE", 0.3)
    rig = await start(window=12_000)

    @asynccontextmanager
    async def locked():
        with closing(sqlite3.connect(rig.folder / "tailfold.db", 30)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    await ride_out(rig, CHAT, locked())
    assert "store_down" in logged.getvalue() and "store_up" in logged.getvalue()


async def test_requests_that_open_alike_in_an_outage_each_keep_their_reply(start, monkeypatch):
    monkeypatch.setattr("proxy.store.async_store._PATIENCE", 0.05)
    rig = await start()
    await rig.agent(CHAT).ask()
    with closing(sqlite3.connect(rig.folder / "tailfold.db", 30)) as other:
        other.execute("BEGIN IMMEDIATE")
        for answer in ("One.", "Two.", "Three."):
            agent = rig.agent(CHAT)
            agent.history = [CHAT.user("Pick a number.")]
            await rig.ask(agent, Say(answer))
    await until(lambda: rig.store.sums()[1].requests == 4, 10)


@pytest.mark.real
async def test_a_full_disk_stops_no_conversation(start, protocol, tmp_path, logged):
    if "TAILFOLD_TEST_SMALL_DISK" not in os.environ:
        return run_on_a_small_disk(protocol, tmp_path)
    disk = Path(os.environ["TAILFOLD_TEST_SMALL_DISK"])

    @asynccontextmanager
    async def full():
        with suppress(OSError):
            (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).total))
        yield
        (disk / "ballast").unlink()

    await ride_out(await start({"data_dir": str(disk / "data")}, window=12_000), protocol, full())
    assert "disk is full" in logged.getvalue()


def run_on_a_small_disk(protocol, folder):
    """Run that test again in a mount namespace of its own, where the folder is a file system of 4 MB."""
    (disk := folder / "disk").mkdir()
    test = f"{__file__}::test_a_full_disk_stops_no_conversation[{protocol.name}]"
    script = 'mount -t tmpfs -o size=4m tmpfs "$TAILFOLD_TEST_SMALL_DISK" && exec "$@"'
    unshare = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]
    command = [*unshare, "sh", "-c", script, "sh", sys.executable, "-m", "pytest", "-qmreal", test]
    subprocess.run(command, env=os.environ | {"TAILFOLD_TEST_SMALL_DISK": str(disk)}, check=True, timeout=300)


@pytest.mark.real
@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_restart_of_postgresql_stops_no_conversation(start, cluster, mode, logged):
    @asynccontextmanager
    async def stopped():
        await asyncio.to_thread(cluster.stop, mode)
        try:
            yield
        finally:
            await asyncio.to_thread(cluster.start)

    await ride_out(await start({"store": cluster.new_database()}, window=12_000), CHAT, stopped())
    assert "store_down" in logged.getvalue() and cluster.PASSWORD not in logged.getvalue()


@pytest.mark.real
async def test_a_postgresql_that_hangs_stops_no_conversation(start, cluster):
    @asynccontextmanager
    async def frozen():
        server = psutil.Process(int((cluster.folder / "data" / "postmaster.pid").read_text().split()[0]))
        server.send_signal(signal.SIGSTOP)
        processes = [server, *server.children()]
        try:
            for process in processes:
                process.send_signal(signal.SIGSTOP)
            yield
        finally:
            for process in processes:
                process.send_signal(signal.SIGCONT)

    await ride_out(await start({"store": cluster.new_database()}, window=12_000), CHAT, frozen())


@pytest.mark.real
async def test_a_restart_of_postgresql_between_requests_goes_unnoticed(start, cluster):
    rig = await start({"store": cluster.new_database()})
    agent = rig.agent(CHAT)
    await rig.talk(agent, 2)
    cluster.stop()
    cluster.start()
    await rig.talk(agent, 1)
    assert not rig.service.runtime.events.counts["store_error", ""]
    assert_whole(rig.store, agent)


@pytest.mark.slow
async def test_kills_at_random_moments_lose_no_answered_exchange(start, tmp_path):
    rig = await start({"data_dir": str(tmp_path / "unused")}, window=6000, advertised=True)
    rig.provider.script = lambda _: Say(prose(1200))
    served, chance = Served(rig.http, tmp_path, rig.provider.url), random.Random(8)
    agents, running = [], True

    async def converse(protocol, stream):
        while running:
            agents.append(agent := rig.agent(protocol, stream))
            agent.url = served.url
            while len(agent.history) < 60:
                try:
                    await agent.ask()
                    agent.say("Go on.")
                except aiohttp.ClientError:
                    await asyncio.sleep(0.02)

    load = asyncio.gather(*(converse(one, stream) for one in PROTOCOLS.values() for stream in (True, False)))
    for _ in range(KILLS):
        async with served:
            answered = rig.provider.totals.requests
            await until(lambda before=answered: rig.provider.totals.requests > before or load.done(), 60)
            await asyncio.sleep(chance.uniform(0, 0.1))
    async with served:
        running = False
        await asyncio.wait_for(load, 120)
    with closing(open_store(from_values({"data_dir": str(tmp_path / "data")}))) as store:
        assert store.database.query("PRAGMA integrity_check") == [("ok",)]
        assert all(one.totals.edits for one in store.conversations() if one.messages > 50)
        for agent in agents:
            assert_whole(store, agent)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "tailfold.db").write_text(text := prose(9000))
    with pytest.raises(StoreError, match=r"tailfold\.db: file is not a database; restore a backup"):
        open_store(from_values({"data_dir": str(tmp_path)})).open()
    assert (tmp_path / "tailfold.db").read_text() == text


@pytest.mark.parametrize(
    "login", ["me:hunter2@", "me:hunter2@x@", "me:x@hunter2@", "me:hunter2/x@", "me:hunter2%zz@", "me:hunter2%ff@"]
)
def test_a_store_that_cannot_be_reached_is_reported_without_its_password(login):
    with pytest.raises(StoreError, match=r"Connection refused|percent-encode") as caught:
        open_store(from_values({"store": f"postgresql://{login}127.0.0.1:{free_port()}/log"})).open()
    assert "hunter2" not in str(caught.value)
