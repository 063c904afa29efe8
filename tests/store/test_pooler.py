"""PostgreSQL behind PgBouncer in transaction mode, where one client's transactions run on different connections."""

import asyncio
import socket
import subprocess
from contextlib import suppress

import pytest

from proxy.protocols import PROTOCOLS
from proxy.store.search import might_say
from tests.rig import until
from tests.servers import free_port, program
from tests.store.logs import assert_whole

pytestmark = pytest.mark.real


@pytest.fixture
async def pooled(cluster):
    port, url, folder = free_port(), cluster.new_database(), cluster.folder
    (folder / "users").write_text(f'"tailfold" "{cluster.PASSWORD}"\n')
    (folder / "pooler.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n"
        "auth_type = scram-sha-256\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    for name in ("users", "pooler.ini"):
        (folder / name).chmod(0o644)

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(
        [program("pgbouncer", "/usr/sbin"), "-q", "pooler.ini"], cwd=folder, **cluster.user
    ) as pooler:
        try:
            await until(listens)
            yield url.replace(f":{cluster.port}/", f":{port}/")
        finally:
            pooler.kill()


async def test_replicas_log_search_and_forget_through_a_pooler(start, pooled):
    rigs = [await start({"store": pooled}, window=12_000) for _ in range(2)]
    agents = [(rig, rig.agent(protocol)) for rig in rigs for protocol in PROTOCOLS.values()]

    async def talk(rig, agent):
        for _ in range(12):
            agent.say("More. " * 800)
            await agent.ask()

    await asyncio.gather(*[talk(*pair) for pair in agents])
    store = rigs[0].store
    assert not any(rig.service.runtime.events.counts["store_error", ""] for rig in rigs)
    assert all(one.totals.edits for one in store.conversations())
    for _, agent in agents:
        assert_whole(store, agent)
    assert list(store.index.build())
    store.forget([store.conversations()[0].id])
    store.reclaim()
    assert len(list(might_say(store, ["legacy_codec", "Task"]))) == len(agents) - 1
