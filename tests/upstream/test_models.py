import time

import pytest

from proxy.log.entries import Window
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from proxy.upstream import models
from proxy.upstream.catalogue import Listing
from proxy.upstream.discovery import Server
from proxy.upstream.models import Model
from tests.rig import prose


def test_the_window_comes_from_config_then_overflow_then_server_then_catalogue():
    model = Model("scope", "name", Listing(window=4000))
    assert model.window(None) == Window(4000, "catalogue")
    model.server = Server(3000)
    assert model.window(None) == Window(3000, "server")
    model.learned, model.learned_until = Window(2000, "overflow"), time.monotonic() + 60
    assert model.window(None) == Window(2000, "overflow")
    assert model.window(5000) == Window(5000, "config")
    model.learned_until = 0
    assert model.window(None) == Window(3000, "server")


def test_a_setting_cannot_exceed_the_window_of_a_server_that_truncates():
    model = Model("scope", "name", Listing())
    model.server = Server(3000, truncates=True)
    assert model.window(5000) == Window(3000, "server", truncates=True)
    assert model.window(2000) == Window(2000, "config", truncates=True)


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
