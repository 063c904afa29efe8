import asyncio

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result, Tool
from proxy.simulation.provider import Fail, Say
from tests.rig import READ
from tests.sdks import ask_with_sdk

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()
RECALL = "context_tree_query"
EAGER = {"pruning": {"mode": "every-turn"}}
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElY"}},
    "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UElY"}},
    "responses": {"type": "input_image", "image_url": "data:image/png;base64,UElY"},
}


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside"])
async def test_the_sdk_gets_one_valid_reply_and_the_round_is_put_back_later(start, protocol, stream, beside):
    rig = await start(window=14_000)
    agent = rig.agent(protocol, stream)
    (wanted, original), *_ = (await rig.work(agent, 13, thinking="Hm.")).items()
    assert original not in rig.view
    calls = [(RECALL, {"ids": [wanted]})] + [("read", {"path": "a"})] * beside
    rig.provider.queue[:] = [Say("One.", calls, "First."), Say("Two.", thinking="Second.")]
    reply = await ask_with_sdk(agent)
    last = rig.provider.answered[-1]
    assert (reply.text.replace("\n", ""), [one.name for one in reply.calls]) == (
        ("One.", ["read"]) if beside else ("One.Two.", [])
    )
    assert (reply.stop, reply.usage.input) == ("calls" if beside else "end", last.tokens)
    assert reply.usage.output == sum(bill.usage.output for bill in list(rig.tree().replies.values())[-1].bills)
    agent.give(Result(reply.calls[0].call_id, "ok")) if beside else agent.say("Thanks.")
    await rig.restart()
    await agent.ask()
    assert original in rig.view and "First." in rig.view and rig.provider.answered[-1].extends(last)


async def test_text_streams_live_before_a_hidden_round(start, protocol):
    release = asyncio.Event()

    async def second_round(_):
        await release.wait()
        return Say("Two.")

    rig = await start({"tools": "always"}, script=second_round, queue=[Say("One.", [(RECALL, {})])])
    agent = rig.agent(protocol)
    async with rig.http.post(f"{rig.url}/v1{protocol.path}", data=agent.body()) as response:
        await asyncio.wait_for(response.content.readuntil(b"One."), 10)
        release.set()
        assert b"Two." in await response.content.read()


async def test_after_three_hidden_rounds_the_model_must_answer(start, protocol, stream):
    rig = await start({"tools": "always"}, script=lambda _: Say("Again. ", [(RECALL, {"query": "x"})]))
    agent = rig.agent(protocol, stream)
    reply = await ask_with_sdk(agent)
    assert (reply.calls, reply.stop, reply.text.count("Again.")) == ([], "end", 4)
    assert ["none" in str(seen.envelope.fields.get("tool_choice")) for seen in rig.provider.seen] == [False] * 3 + [
        True
    ]
    agent.say("Go on.")
    assert (await rig.ask(agent, Say("Fine."))).text == "Fine."


@pytest.mark.parametrize("arguments", [{"ids": ["m999"]}, {"ids": [{}]}, {"offset": -1}, {"query": 5}])
async def test_bad_arguments_get_an_answer_that_the_model_can_act_on(start, arguments):
    rig = await start({"tools": "always"})
    assert (await rig.ask(rig.agent(MESSAGES), Say(calls=[(RECALL, arguments)]))).text == "Done."
    (result,) = rig.provider.answered[-1].messages[-1].parts
    assert result.failed and "m12" in result.text


async def test_a_failure_after_a_hidden_round_is_an_error_and_not_a_short_reply(start, protocol, stream):
    rig = await start(
        {"tools": "always"}, queue=[Say("One.", [(RECALL, {})]), Fail(429, {"error": {"message": "Slow"}})]
    )
    with pytest.raises(Exception, match=r"Slow|response\.completed"):
        await ask_with_sdk(rig.agent(protocol, stream))


async def test_what_was_just_recalled_is_not_pruned_again_at_once(start, protocol):
    rig = await start(EAGER)
    agent = rig.agent(protocol)
    (wanted, original), *_ = (await rig.work(agent, 3)).items()
    await rig.ask(agent, Say(calls=[(RECALL, {"ids": [wanted]})]))
    agent.say("Go on.")
    await rig.work(agent, 4)
    assert original in rig.view
    await rig.talk(agent, 10)
    assert original not in rig.view


async def test_recall_reaches_compacted_messages(start, protocol):
    rig = await start(window=9000)
    agent = rig.agent(protocol)
    await rig.ask(agent, Say("Remember: the spare key is under the blue pot."))
    agent.say("Go on.")
    await rig.talk(agent, 12)
    assert "blue pot" not in rig.view
    await rig.ask(agent, Say(calls=[(RECALL, {"query": "spare key"})]))
    assert "under the blue pot" in rig.view


async def test_an_old_image_is_pruned_and_can_be_recalled(start, protocol):
    rig = await start(EAGER)
    agent = rig.agent(protocol)
    agent.history = [protocol.message({"role": "user", "content": [IMAGES[protocol.name]]})]
    await rig.work(agent, 2)
    await rig.talk(agent, 2, 100)
    await rig.work(agent, 2)
    assert b"UElY" not in rig.provider.answered[-1].body
    await rig.ask(agent, Say(calls=[(RECALL, {"ids": ["m0"]})]))
    assert b"UElY" in rig.provider.answered[-1].body


@pytest.mark.parametrize(("settings", "tools"), [({"tools": "never"}, [READ]), ({}, [])])
async def test_no_tool_is_added_when_switched_off_or_when_the_client_has_none(start, protocol, settings, tools):
    rig = await start(settings, window=9000)
    await rig.talk(rig.agent(protocol, tools=tools), 10)
    assert rig.provider.answered[-1].tools == {tool.name for tool in tools} and RECALL not in rig.view


async def test_a_clients_tool_of_the_same_name_wins(start, protocol):
    rig = await start({"tools": "always"})
    agent = rig.agent(protocol, tools=[Tool(RECALL, "Mine.", {"type": "object"})])
    assert [call.name for call in (await rig.ask(agent, Say(calls=[(RECALL, {})]))).calls] == [RECALL]
    assert rig.provider.seen[-1].body.count(f'"name":"{RECALL}"'.encode()) == 1


@pytest.mark.parametrize("broken", ["", '{"ids": ["m1'])
async def test_a_served_call_whose_arguments_are_not_json_does_not_get_the_next_round_refused(start, stream, broken):
    rig = await start({"tools": "always"})
    agent = rig.agent(CHAT, stream)
    assert (await rig.ask(agent, Say(calls=[(RECALL, broken)]))).text == "Done."
    agent.say("Go on.")
    assert (await rig.ask(agent, Say("Fine."))).text == "Fine."


async def test_a_recall_that_overflows_an_unknown_window_is_shortened(start, protocol, stream):
    rig = await start(EAGER, window=6000)
    agent = rig.agent(protocol, stream)
    results = await rig.work(agent, 10, 3000)
    rounds = [Say(calls=[(RECALL, {"ids": ids})], thinking="Hm.") for ids in (["m0"], list(results))]
    assert (await rig.ask(agent, *rounds)).text == "Done."
    assert next(iter(results.values())) in rig.view and "Ask for less" in rig.view
    agent.say("Thanks.")
    assert (await agent.ask()).text == "Done."
