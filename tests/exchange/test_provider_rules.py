"""The rules of single providers that the proxy keeps by itself, and what goes with its own requests."""

import asyncio

import pytest
from aiohttp import web

from proxy.exchange import outlet
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result, Tool
from proxy.protocols.usage import Usage
from proxy.protocols.wire import loads
from proxy.simulation.agent import Refused
from proxy.simulation.filler import SUMMARY_LINE
from proxy.simulation.provider import Fail, Provider, Say
from proxy.simulation.quirks import QUIRKS
from tests.rig import READ, RULE, prose

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()
RECALL = Say(calls=[("context_tree_query", {"query": "river"})], thinking="Let me look.")
EVERY_TURN = {"pruning": {"mode": "every-turn"}}
APART = {"summarizer": {"model": "small"}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QkFE"}}


def turn(agent, role, *blocks):
    agent.history.append(agent.protocol.message({"role": role, "content": list(blocks)}))


def items(agent, *added):
    agent.history += map(agent.protocol.message, added)


def summaries(rig):
    return [seen for seen in rig.provider.seen if seen.purpose == "compaction"]


async def say_and_ask(agent, text):
    agent.say(text)
    return await agent.ask()


async def compact(rig, agent):
    await rig.talk(agent, 3)
    await agent.ask()
    await say_and_ask(agent, "/compact")
    await say_and_ask(agent, "Go on.")


def strict_tools(agent):
    agent.fields = {"tools": [{"type": "function", "function": {"name": "read", "parameters": {}, "strict": True}}]}


def many_tools(agent):
    agent.tools = [READ, *(Tool(f"t{number}", "", {}) for number in range(126))]


def a_citation(agent):
    agent.history.pop()
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": prose(3000)}}
    turn(agent, "user", document, {"type": "text", "text": RULE})
    turn(agent, "assistant", {"type": "text", "text": "It says so.", "citations": [{"document_index": 0}]})
    agent.say("Go on.")


def a_system_message(agent):
    turn(agent, "system", {"type": "text", "text": "Be brief."})


def a_tool_reference(agent):
    turn(agent, "assistant", {"type": "tool_use", "id": "s", "name": "read", "input": {}})
    found = [{"type": "tool_reference", "tool_name": "read"}]
    turn(agent, "user", {"type": "tool_result", "tool_use_id": "s", "content": found})


def a_loaded_tool(agent):
    read = RESPONSES.declaration(READ)
    agent.fields = {"tools": [{"type": "tool_search"}, {**read, "defer_loading": True}]}
    items(agent, {"type": "tool_search_call", "call_id": "s"})
    items(agent, {"type": "tool_search_output", "call_id": "s", "tools": [read]})


def mistral(agent):
    agent.model = "devstral-medium"


def as_it_is(agent):
    pass


OPENINGS = {
    "strict_tools": strict_tools,
    "128_tools": many_tools,
    "citations": a_citation,
    "system_place": a_system_message,
    "tool_reference": a_tool_reference,
    "tool_search": a_loaded_tool,
    "user_after_tool": mistral,
}


def with_channel(body):
    body["choices"][0]["message"]["channel"] = "analysis"


@pytest.mark.parametrize(("name", "wire"), [(name, wire) for name, (wires, _) in QUIRKS.items() for wire in wires])
async def test_a_known_rule_is_kept_through_edits_and_hidden_rounds_with_no_refusal(start, name, wire):
    rig = await start(window=12_000, advertised=True, quirks=[name])
    agent = rig.agent(PROTOCOLS[wire], stream=name != "channel")
    OPENINGS.get(name, as_it_is)(agent)
    await rig.work(agent, 9, thinking="Hm.")
    recall = Say(calls=RECALL.calls, thinking="So.", amend=with_channel if name == "channel" else None)
    await rig.ask(agent, recall, Say(prose(14_000), thinking="Ah."))
    agent.say("Go on.")
    (call,) = (await rig.ask(agent, Say(prose(14_000), [("read", {"path": "a"})], "And."))).calls
    agent.give(Result(call.call_id, prose(9000)))
    await rig.work(agent, 3, thinking="Hm.")
    await agent.ask()
    await say_and_ask(agent, "/compact")
    await say_and_ask(agent, "Go on.")
    assert rig.edits("hidden_round") and SUMMARY_LINE in rig.view and not rig.provider.invalid


async def test_mistral_gets_no_user_message_after_a_result_for_a_summary_or_a_recalled_image(start):
    rig = await start(
        {"pruning": {"mode": "agent-message"}}, window=12_000, advertised=True, quirks=["user_after_tool"]
    )
    agent = rig.agent(CHAT, model="mistral-large")
    await agent.ask()
    turn(agent, "user", PICTURE)
    for _ in range(8):
        (call,) = (await rig.ask(agent, Say(prose(5000), [("read", {"path": "a"})]))).calls
        agent.give(Result(call.call_id, "ok"))
    await rig.ask(agent, Say(calls=[("context_tree_query", {"ids": ["m2"]})]))
    assert summaries(rig) and "takes no attachments" in rig.view and not rig.provider.invalid


async def test_an_async_call_is_still_there_when_its_result_comes(start):
    rig = await start(window=8000, advertised=True)
    agent = rig.agent(RESPONSES)
    items(agent, {"type": "function_call", "call_id": "slow", "name": "read", "arguments": "{}", "async": True})
    agent.say("Meanwhile, read on.")
    await rig.work(agent, 8)
    await compact(rig, agent)
    agent.give(Result("slow", "The build is green."))
    await agent.ask()
    assert "The build is green." in rig.view and not rig.provider.invalid


async def test_the_call_of_a_running_result_is_still_there_when_it_is_answered_again(start):
    rig = await start(window=8000, advertised=True)
    agent = rig.agent(MESSAGES)
    turn(agent, "assistant", {"type": "tool_use", "id": "slow", "name": "read", "input": {}})
    turn(agent, "user", {"type": "tool_result", "tool_use_id": "slow", "content": "Begun.", "status": "running"})
    await rig.work(agent, 8)
    await compact(rig, agent)
    agent.give(Result("slow", "The build is green."))
    await agent.ask()
    assert "The build is green." in rig.view and not rig.provider.invalid


@pytest.mark.parametrize("settings", [{}, APART], ids=["in place", "apart"])
async def test_a_summary_goes_where_the_client_may_go_and_is_not_billed_as_its_turn(start, protocol, settings):
    routing = {"provider": {"zdr": True}, "inference_geo": "eu", "service_tier": "flex", "not_yet_known": 1}
    rig = await start(settings)
    await compact(rig, rig.agent(protocol, fields={**routing, "stop": ["\n"]}, headers={"x-initiator": "user"}))
    (asked,) = summaries(rig)
    assert asked.envelope.fields.items() >= routing.items() and "stop" not in asked.envelope.fields
    assert (asked.headers["x-initiator"], rig.provider.answered[-1].headers["x-initiator"]) == ("agent", "user")


async def test_another_protocol_gets_only_the_routing_fields_and_another_host_none(start):
    fields = {"provider": {"zdr": True}, "billing_policy": "plan", "service_tier": "flex"}
    async with Provider() as other:
        rig = await start(
            {
                "models": {"far": {"summarizer": {"base_url": other.url, "model": "small"}}},
                "summarizer": {"protocol": "chat", "model": "small"},
            }
        )
        for model in ("near", "far"):
            await compact(rig, rig.agent(MESSAGES, model=model, fields=fields))
    (near,), (far,) = summaries(rig), other.seen
    assert [seen.envelope.fields.keys() & fields for seen in (near, far)] == [{"provider", "billing_policy"}, set()]
    assert "sk-simulated" not in str(far.headers)


async def test_a_hidden_round_is_not_billed_as_another_turn(start):
    rig = await start(EVERY_TURN)
    agent = rig.agent(CHAT, headers={"x-initiator": "user"})
    await rig.work(agent, 2)
    await rig.ask(agent, RECALL)
    assert [seen.headers["x-initiator"] for seen in rig.provider.answered][-2:] == ["user", "agent"]


async def test_a_level_of_thinking_that_the_summarizer_refuses_is_left_out(start, protocol):
    def no_such_level(seen):
        return "Unsupported value: 'xhigh' is not supported with this model." if b"xhigh" in seen.body else None

    rig = await start({"summarizer": {"model": "small", "thinking": "xhigh"}}, rules=[no_such_level])
    await compact(rig, rig.agent(protocol))
    assert rig.provider.refusals == 1 and SUMMARY_LINE in rig.view


async def test_the_providers_headers_reach_the_client_after_silent_thinking(start, monkeypatch):
    class Thinker(Provider):
        async def _generate(self, request, seen, signature):
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "x-turn-state": "abc"})
            await response.prepare(request)
            first, *rest = RESPONSES.events(
                RESPONSES.compose("m", self._parts(Say("Hi."), 1, ""), Usage(90), "end", "1")
            )
            await response.write(first)
            await asyncio.sleep(0.7)
            await response.write(b"".join(rest))
            return response

    monkeypatch.setattr(outlet, "KEEPALIVE_SECONDS", 0.01)
    async with Thinker() as server:
        agent = (await start({"upstream": server.url})).agent(RESPONSES)
        status, data = await agent.post(agent.body())
    assert (status, agent.last_headers["x-turn-state"]) == (200, "abc") and data.startswith(b": keep-alive")


def no_such_image(seen):
    return "Could not process image" if b"QkFE" in seen.body else None


@pytest.mark.parametrize("mode", ["auto", "off"])
async def test_an_old_image_that_is_refused_does_not_end_the_conversation(start, stream, mode):
    rig = await start({"pruning": {"mode": mode}}, rules=[no_such_image])
    agent = rig.agent(CHAT, stream)
    await agent.ask()
    turn(agent, "user", PICTURE)
    with pytest.raises(Refused, match="image"):
        await agent.ask()
    turn(agent, "assistant", {"type": "text", "text": "That failed."})
    await say_and_ask(agent, "Never mind.")
    agent.say("Look again.")
    assert (await rig.ask(agent, Say(calls=[("context_tree_query", {"ids": ["m2"]})]))).text == "Done."
    assert RULE in rig.view


@pytest.mark.parametrize("compacts", [True, False])
async def test_a_body_that_is_too_large_gets_no_stub_when_pruning_is_off(start, compacts):
    def small_bodies(seen):
        return (
            Fail(413, {"error": "Request Entity Too Large"}) if len(seen.body) > 30_000 and not seen.purpose else None
        )

    rig = await start({"pruning": {"mode": "off"}, "compaction": {"enabled": compacts}}, rules=[small_bodies])
    agent = rig.agent(CHAT)
    await rig.work(agent, 2, 500 if not compacts else 14_000)
    await rig.work(agent, 1, 40_000 if not compacts else 5000)
    status, _ = await agent.post(agent.body())
    assert (status, [edit.kind for edit in rig.edits()]) == ((200, ["compaction"]) if compacts else (413, []))


async def test_a_header_chooses_the_mode_for_its_own_requests(start):
    rig = await start()
    for headers, pruned in (({"x-tailfold-pruning": "every-turn"}, True), ({}, False)):
        await rig.work(rig.agent(CHAT, headers=headers), 3)
        assert bool(rig.edits("prune")) == pruned and "x-tailfold-pruning" not in rig.provider.seen[-1].headers
    with pytest.raises(Refused, match="every-turn"):
        await rig.agent(CHAT, headers={"x-tailfold-pruning": "often"}).ask()


async def test_by_default_a_command_neither_changes_settings_nor_reads_costs(start):
    rig = await start({"command_settings": False})
    agent = rig.agent(CHAT)
    await agent.ask()
    for command in ("/pruner off", "/pruner model dear", "/pruner prune-on every-turn", "/pruner stats"):
        assert "command_settings: true" in (await say_and_ask(agent, command)).text
    assert "mode: auto" in (await say_and_ask(agent, "/pruner status")).text
    await say_and_ask(agent, "Go on.")
    assert not [one for one in loads(rig.provider.seen[-1].body)["messages"] if "/pruner" in str(one)]
