import pytest

from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from proxy.upstream import models
from tests.rig import prose


async def test_a_stated_window_spares_the_first_overflow(start, protocol):
    rig = await start(window=8000, advertised=True)
    await rig.talk(rig.agent(protocol), 10)
    assert rig.edits("compaction")
    assert rig.provider.overflows == 0


async def test_a_learned_window_outlives_a_restart(start, protocol):
    rig = await start(window=8000)
    await rig.talk(rig.agent(protocol), 10)
    await rig.restart()
    await rig.talk(rig.agent(protocol), 10)
    assert rig.provider.overflows == 1


async def test_a_server_started_anew_with_a_larger_window_is_believed(start, protocol, monkeypatch):
    monkeypatch.setattr(models, "_SERVER_LIFE", 0)
    rig = await start(window=8000, advertised=True)
    agent = rig.agent(protocol)
    agent.say(prose(30_000))
    with pytest.raises(Refused, match="too long"):
        await agent.ask()
    rig.provider.window = 80_000
    await rig.talk(rig.agent(protocol), 12)
    assert not rig.edits()


async def test_a_guessed_window_costs_other_conversations_nothing(start, protocol):
    rig = await start()
    bystander, other = rig.agent(protocol), rig.agent(protocol)
    await rig.talk(bystander, 20)
    await rig.talk(other, 6)
    await rig.ask(other, Fail(400, {"error": {"message": "The prompt is too long."}}), Say("Fine."))
    await rig.talk(bystander, 2)
    assert not rig.edits()
