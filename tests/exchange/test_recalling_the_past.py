"""Recall reaches what the log has of a conversation, and its request no longer holds."""

import re
from functools import partial

from proxy.simulation.provider import Say
from tests.journal import habits
from tests.rig import prose

RECALL = "context_tree_query"


async def recalled(rig, agent, **arguments):
    await rig.ask(agent, Say(calls=[(RECALL, arguments)]), Say("Found."))
    agent.say("Go on.")
    return rig.provider.answered[-1].messages[-1].parts[0].text


async def test_recall_reaches_the_history_before_an_agents_own_compaction(start, protocol):
    rig = await start(window=12_000, advertised=True)
    agent = rig.agent(protocol)
    call, result = next(iter((await rig.work(agent, 12)).items()))
    agent.say("Summarize the conversation.")
    await rig.ask(agent, Say(summary := prose(400)))
    agent.history = [protocol.user(f"What happened so far:\n{summary}")]
    await rig.work(agent, 1, 100)
    await rig.restart()
    assert result in await recalled(rig, agent, ids=[call])
    ref = re.search(r"\[(h1\.m\d+): ", await recalled(rig, agent, query=result[:40]))[1]
    assert result in await recalled(rig, agent, ids=[ref])
    assert result in await recalled(rig, agent, ids=[ref.removeprefix("h1.")])


async def test_recall_reaches_a_folded_step_that_has_slid_out(start, protocol):
    rig = await start(window=12_000, advertised=True)
    habits.Client(agent := rig.agent(protocol), partial(habits.sliding_after_the_task, steps=10))
    call, result = next(iter((await rig.work(agent, 20)).items()))
    assert result in await recalled(rig, agent, ids=[call])
