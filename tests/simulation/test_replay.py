import sys
import types

import pytest

from proxy.config import from_values
from proxy.context.prices import Prices
from proxy.export.pi.importing import imported
from proxy.export.pi.reading import read_session
from proxy.log.tree import Tree
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.simulation import story
from proxy.simulation.agent import Agent
from proxy.simulation.provider import Provider, Say
from proxy.simulation.replay import replay, unproxied
from proxy.simulation.replay_script import Script
from tests.exports import eventful, exported

CHAT = PROTOCOLS["chat"]
WINDOW = 32_000


async def live(start, protocol, mode, *, window=WINDOW):
    """Play the same conversation, with a pause that outlasts the cache. Return its rig and its bill."""
    config = {"pruning": {"mode": mode}, "models": {"*": {"context_window": window}}}
    rig = await start(config, window=window, bytes_per_token=3.9)
    agent = Agent(rig.http, rig.url, protocol, tools=story.TOOLS, stream=False, key=f"sk-{mode}")
    calls = 0
    for number, step in zip(range(88), story.steps(), strict=False):
        rig.skew += 5000 if number == 60 else 10
        if step.said:
            agent.say(step.said)
        tool = {
            "agentic-auto": calls >= 10 and "context_prune",
            "on-context-tag": not step.reply.calls and "context_checkpoint",
        }
        served = [Say(calls=[(tool[mode], {})])] if tool.get(mode) else []
        calls = calls * (not served) + len(step.reply.calls)
        for call in (await rig.ask(agent, *served, step.reply)).calls:
            agent.give(Result(call.call_id, step.result))
        await rig.service.runtime.tasks.close(60)
    return rig, rig.provider.totals


async def played(tree, window=None, **settings):
    return await replay(Script(tree), from_values(settings), window, lambda: None)


def tree_in(data):
    result = imported(read_session(data), "abc", Prices().bill)
    return Tree(PROTOCOLS[result.conversation.protocol], result.entries)


def assert_close(outcome, bill):
    assert outcome.totals.units == pytest.approx(bill.units, rel=0.05)
    assert outcome.totals.input + outcome.totals.output == pytest.approx(bill.input + bill.output, rel=0.05)
    assert not outcome.refused


MODES = ["agent-message", "every-turn", "on-context-tag", "agentic-auto", "manual"]


@pytest.mark.parametrize("mode", ["auto", *(pytest.param(mode, marks=pytest.mark.slow) for mode in MODES)])
async def test_a_replay_is_within_5_percent_of_a_live_run_whichever_mode_was_logged(start, protocol, mode):
    rig, bill = await live(start, protocol, mode)
    own, data, kinds = rig.tree(), exported(rig.folder), {edit.kind for edit in rig.edits()}
    other, other_bill = await live(start, protocol, "off")
    assert kinds and other.edits("compaction")
    for tree in (own, other.tree(), tree_in(data)):
        outcome = await played(tree, pruning={"mode": mode})
        assert_close(outcome, bill)
        assert outcome.edits.keys() == kinds
    assert_close(await played(own, pruning={"mode": "off"}), other_bill)


async def test_the_figure_for_no_proxy_is_the_bill_of_a_run_with_no_edit(start, protocol):
    rig, bill = await live(start, protocol, "off", window=10**6)
    assert not rig.edits()
    assert unproxied(Script(rig.tree())).totals.units == pytest.approx(bill.units, rel=0.01)


async def test_commands_and_branches_are_played(start, protocol):
    rig = await start()
    agent = await eventful(rig, protocol)
    del agent.history[max(at for at, one in enumerate(agent.history) if one.role == "user") :]
    agent.say("Another way.")
    await rig.work(agent, 2)
    outcome = await played(rig.tree(), pruning={"mode": "manual"})
    assert outcome.totals.requests == rig.store.conversations()[0].totals.requests
    assert outcome.edits == {"compaction": 1, "prune": 1, "context_edit": 2}


async def test_requests_that_cannot_fit_are_counted(start):
    rig = await start()
    await rig.talk(rig.agent(CHAT), 8)
    outcome = await played(rig.tree(), 5000, compaction={"enabled": False})
    assert 0 < outcome.refused < 8 and outcome.largest <= 5000


async def test_no_configured_upstream_summarizer_hook_or_store_is_used(start, monkeypatch, tmp_path):
    rig = await start()
    await rig.talk(rig.agent(CHAT), 14)
    told = []
    monkeypatch.setitem(sys.modules, "spy", types.SimpleNamespace(before_compact=told.append))
    point = types.SimpleNamespace(value="spy")
    monkeypatch.setattr("proxy.summaries.hooks.entry_points", lambda group: [point])
    async with Provider() as outside:
        summarizer = {"model": "cheap", "base_url": outside.url}
        places = {"upstream": outside.url, "data_dir": str(tmp_path / "none")}
        outcome = await played(rig.tree(), 9000, summarizer=summarizer, hooks=["spy"], **places)
    assert outcome.edits["compaction"] and outcome.totals.summary_tokens
    assert not (outside.seen or told or (tmp_path / "none").exists())
