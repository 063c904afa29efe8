"""Several proxies on one store, with no sticky routing."""

import asyncio
import copy
import itertools
from collections import Counter
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.server.service import Service
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Say, filler_summary
from tests.rig import RULE, prose, until
from tests.servers import Served, answers, nginx
from tests.store.logs import assert_whole, moves

CHAT = PROTOCOLS["chat"]


@pytest.fixture
async def fleet(start, place):
    """`await fleet(settings, **provider)` gives a rig, and the addresses of three replicas."""
    async with AsyncExitStack() as stack:

        async def started(settings=None, **provider):
            rig = await start(place | (settings or {}), **provider)
            others = [await stack.enter_async_context(Service(rig.config())) for _ in range(2)]
            return rig, [rig.url, *(other.url for other in others)]

        yield started


async def in_turns(urls, agent, grow, steps):
    for agent.url in itertools.islice(itertools.cycle(urls), steps):
        await grow(agent, 1)


async def slowly(seen):
    await asyncio.sleep(0.3)
    return filler_summary(seen)


async def test_replicas_in_round_robin_move_the_view_only_at_edits(fleet, protocol):
    rig, urls = await fleet(window=12_000, advertised=True)
    agent = rig.agent(protocol)
    await in_turns(urls, agent, rig.work, 15)
    await in_turns(urls, agent, rig.talk, 15)
    assert RULE in rig.view
    assert {edit.kind for edit in rig.edits()} == {"fold", "compaction"}
    assert moves(list(rig.provider.answered)) == len({edit.anchor for edit in rig.edits()})
    assert rig.provider.summaries == len(rig.edits("compaction"))
    assert len(rig.store.conversations()) == 1
    assert_whole(rig.store, agent)


async def test_a_window_that_one_replica_learned_spares_the_others_the_overflow(fleet):
    rig, urls = await fleet(window=12_000)
    for url in urls:
        agent = rig.agent(CHAT)
        agent.url = url
        await rig.talk(agent, 12)
    assert rig.provider.overflows == 1


async def test_one_request_sent_to_every_replica_buys_one_summary_and_gets_one_view(fleet):
    rig, urls = await fleet(window=12_000, advertised=True, summarize=slowly)
    agent = rig.agent(CHAT)
    await rig.talk(agent, 1)
    await rig.elsewhere(agent, rig.talk, 11)
    twins = [copy.copy(agent) for _ in urls]
    for twin, url in zip(twins, urls, strict=True):
        twin.url, twin.history = url, list(agent.history)
    await asyncio.gather(*(twin.ask() for twin in twins))
    assert len({seen.body for seen in list(rig.provider.answered)[-3:]}) == 1
    assert len(rig.edits("compaction")) == 1
    asked = Counter(seen.body for seen in rig.provider.seen if seen.purpose)
    assert set(asked.values()) == {1}


async def test_a_background_summary_is_bought_by_one_replica_and_used_by_any(fleet):
    rig, urls = await fleet({"compaction": {"keep_recent_tokens": 3000}}, window=60_000, advertised=True)
    rig.provider.summarize = slowly
    agent = rig.agent(CHAT)
    await in_turns(urls, agent, lambda *given: rig.talk(*given, 12_000), 12)
    await until(lambda: rig.tree().bills)
    async with asyncio.timeout(60):
        while not rig.edits():
            await asyncio.sleep(0.1)
            await in_turns(urls[::-1], agent, lambda *given: rig.talk(*given, 0), 3)
    assert [edit.reason for edit in rig.edits()] == ["proactive"]
    assert rig.provider.summaries == 1


async def test_a_lease_that_is_no_longer_renewed_passes_to_another_replica(fleet, monkeypatch):
    monkeypatch.setattr("proxy.summaries.leases._LEASE", 0.2)
    monkeypatch.setattr("proxy.summaries.leases._RENEWAL", 600)
    rig, urls = await fleet(summarize=lambda _: asyncio.Event().wait())
    await rig.talk(agent := rig.agent(CHAT), 6)
    agent.say("/compact")
    stuck = asyncio.create_task(agent.ask())
    await until(lambda: rig.provider.summaries)
    stuck.cancel()
    rig.provider.summarize, agent.url = filler_summary, urls[1]
    await asyncio.wait_for(agent.ask(), 60)
    assert rig.edits("compaction")[0].change.summary


async def test_the_summary_of_a_batch_of_results_is_bought_once(fleet):
    rig, urls = await fleet({"pruning": {"mode": "manual", "summaries": "model"}})
    agent = rig.agent(CHAT)
    await in_turns(urls, agent, rig.work, 6)
    await until(lambda: len(rig.tree().bills) >= 4, 60)
    await asyncio.sleep(0.2)
    assert set(Counter(seen.body for seen in rig.provider.seen if seen.purpose).values()) == {1}


@pytest.mark.slow
async def test_processes_that_start_at_once_on_an_empty_store_share_it(start, place, tmp_path, connect):
    rig = await start({"data_dir": str(tmp_path / "unused")}, window=12_000)
    flags = [f"--store={place['store']}"] * bool(place["store"])
    async with AsyncExitStack() as stack:
        served = [Served(rig.http, tmp_path, rig.provider.url, *flags) for _ in range(6)]
        await asyncio.gather(*map(stack.enter_async_context, served))
        agents = [rig.agent(protocol) for protocol in [*PROTOCOLS.values()] * 2]
        rig.provider.script = lambda _: Say(prose(4000))

        async def converse(agent):
            for one in served * 3:
                agent.url = one.url
                await agent.ask()
                agent.say("Go on.")

        await asyncio.gather(*map(converse, agents))
    assert len(connect().conversations()) == len(agents)
    for agent in agents:
        assert_whole(connect(), agent)


@pytest.mark.real
async def test_three_replicas_behind_nginx_finish_every_conversation_when_one_is_killed(start, cluster, tmp_path):
    url, numbers = cluster.new_database(), itertools.count()
    rig = await start({"store": url}, window=12_000, event_seconds=0.002)
    rig.provider.script = lambda _: Say(prose(1500), [("read", {"path": f"file_{next(numbers)}.py"})])
    rig.provider.answered = []
    agents = [rig.agent(protocol, stream) for protocol in PROTOCOLS.values() for stream in (True, False)]

    async def converse(agent):
        for _ in range(30):
            (call,) = (await ask_with_retries(agent)).calls
            agent.give(Result(call.call_id, prose(2500)))

    async with AsyncExitStack() as stack:
        replicas = [
            await stack.enter_async_context(Served(rig.http, tmp_path, rig.provider.url, f"--store={url}"))
            for _ in range(3)
        ]
        front = stack.enter_context(nginx(tmp_path, [replica.port for replica in replicas]))
        await answers(rig.http, f"{front}/_tailfold/ready")
        for number, agent in enumerate(agents):
            agent.url, agent.headers = front, {"x-agent": str(number)}
        conversing = asyncio.gather(*map(converse, agents))
        await until(lambda: len(rig.provider.answered) > 70 or conversing.done(), 120)
        replicas[0].kill()
        await conversing
    trees = {one.title: rig.store.tree(one) for one in rig.store.conversations()}
    assert len(rig.store.conversations()) == len(agents)
    for agent in agents:
        requests = [seen for seen in rig.provider.answered if seen.headers["x-agent"] == agent.headers["x-agent"]]
        assert 0 < moves(requests) <= len(trees[agent.history[0].words].edits)
        assert RULE in requests[-1].text
        assert_whole(rig.store, agent)


async def ask_with_retries(agent):
    """As an agent's SDK does, for the one request that dies with its replica."""
    for _ in range(2):
        with suppress(aiohttp.ClientError, Refused):
            return await agent.ask()
    return await agent.ask()
