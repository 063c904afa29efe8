"""If the provider would answer the client's own bytes, the client gets an answer."""

import asyncio
import random

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.usage import Usage
from proxy.simulation.agent import Refused
from proxy.simulation.memory import Memory
from proxy.simulation.provider import Fail, Say
from tests.rig import RULE, prose
from tests.sdks import ask_with_sdk

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()
RECALL = Say(calls=[("context_tree_query", {"query": "river"})])
EVERY_TURN = {"pruning": {"mode": "every-turn"}}
INVALID = Fail(400, {"error": {"message": "Invalid request."}})


def refusing(objects):
    return lambda seen: "Invalid request." if objects(seen) else None


def added_tools(seen):
    return bool(seen.tools - {"read"})


def stubs(seen):
    return any(part.text.startswith("[") for message in seen.messages for part in message.of("result"))


def added_markers(seen):
    return sum(len(message.marks) for message in seen.messages) > 1


def our_calls(seen):
    return any(part.name != "read" for message in seen.messages for part in message.of("call"))


def a_record(seen):
    return not next(one for one in seen.messages if one.role == "user").text.startswith("Task")


def respelled(seen):
    """Such as a gateway that checks a signature of the body. Only the rig's agent knows how its own is spelled."""
    return seen.headers.get("x-length", str(len(seen.body))) != str(len(seen.body))


def nets(rig):
    return [label for (kind, *label), _ in rig.service.runtime.events.counts.items() if kind == "safety_net"]


async def test_refused_tools_are_withdrawn_once_and_what_was_pruned_comes_back(start, protocol, stream):
    rig = await start(EVERY_TURN, rules=[refusing(added_tools)])
    agent = rig.agent(protocol, stream)
    results = await rig.work(agent, 3, thinking="Hm.")
    refusals = rig.provider.refusals
    await rig.restart()
    await rig.work(agent, 2, thinking="So.")
    assert 0 < refusals == rig.provider.refusals and all(text in rig.view for text in results.values())


async def test_a_passing_fault_costs_the_conversation_nothing(start):
    rig = await start(EVERY_TURN)
    agent = rig.agent(MESSAGES)
    await rig.work(agent, 3)
    await rig.ask(agent, INVALID)
    assert added_tools(rig.provider.answered[-1]) and stubs(rig.provider.answered[-1])
    assert nets(rig) == [["the same again"]]


async def test_the_clients_own_fault_is_relayed_and_teaches_nothing(start, protocol, stream):
    rig = await start({"pruning": {"mode": "manual"}}, rules=[refusing(lambda seen: b"nonsense" in seen.body)])
    agent = rig.agent(protocol, stream)
    await rig.work(agent, 3)
    for text in ("/pruner now", "Go on."):
        await agent.ask()
        agent.say(text)
    await agent.ask()
    before, edits, agent.fields = rig.provider.answered[-1], len(rig.edits()), {"user": "nonsense"}
    agent.say("And on.")
    with pytest.raises(Refused, match="Invalid request"):
        await agent.ask()
    assert rig.provider.seen[-1].body == agent.body()
    agent.fields = {}
    await agent.ask()
    assert rig.provider.answered[-1].extends(before) and len(rig.edits()) == edits and not nets(rig)


async def test_where_only_its_own_bytes_pass_the_client_pays_for_finding_that_out_once(start, protocol):
    rig = await start(EVERY_TURN, rules=[refusing(respelled)])
    agent, paid = rig.agent(protocol), []
    for _ in range(5):
        agent.headers, before = {"x-length": str(len(agent.body()))}, rig.provider.refusals
        await rig.work(agent, 1)
        paid.append(rig.provider.refusals - before)
    assert sum(map(bool, paid)) == 1 and len(rig.edits("undo")) == 1


async def test_a_conversation_outlives_its_window_where_both_stubs_and_tools_are_refused(start, protocol):
    rules = [refusing(added_tools), refusing(stubs)]
    rig = await start(EVERY_TURN, window=8000, advertised=True, rules=rules)
    await rig.work(rig.agent(protocol), 16)
    assert RULE in rig.view and rig.provider.summaries <= 8


async def test_and_also_when_it_arrives_too_large_for_its_own_bytes(start, protocol):
    rig = await start({"pruning": {"mode": "agent-message"}}, window=8000, advertised=True)
    agent = rig.agent(protocol)
    await rig.elsewhere(agent, rig.work, 10)
    rig.provider.rules = [refusing(added_tools), refusing(stubs)]
    await rig.work(agent, 2)
    assert RULE in rig.view


async def test_a_refused_hidden_round_is_not_seen_by_the_client(start, protocol, stream):
    rig = await start(EVERY_TURN, rules=[refusing(our_calls)])
    agent = rig.agent(protocol, stream)
    await rig.work(agent, 2)
    rig.provider.queue[:] = [RECALL, Say("Found.")]
    reply = await ask_with_sdk(agent)
    assert (reply.text, reply.calls) == ("Found.", []) and not rig.edits("hidden_round")
    agent.say("Go on.")
    await rig.work(agent, 1)


async def test_a_call_of_a_withdrawn_tool_is_answered_and_does_not_reach_the_client(start, protocol, stream):
    rig = await start(EVERY_TURN, rules=[refusing(added_tools)])
    agent = rig.agent(protocol, stream)
    await rig.work(agent, 3)
    reply = await rig.ask(agent, RECALL, Say("Found."))
    assert (reply.text, reply.calls) == ("Found.", [])


@pytest.mark.parametrize("objects", [added_tools, stubs])
async def test_a_client_that_leaves_its_history_with_the_provider_chains_on_through_a_trial(start, stream, objects):
    rig = await start(EVERY_TURN, rules=[refusing(objects)], memory=Memory())
    agent, results = rig.agent(RESPONSES, stream), []
    for step in range(5):
        reply = await rig.ask(agent, Say(calls=[("read", {"path": str(step)})]))
        results.append(prose(2000))
        agent.fields, agent.history = {"previous_response_id": reply.body["id"]}, []
        agent.give(Result(reply.calls[0].call_id, results[-1]))
    assert rig.provider.refusals and all(text in rig.view for text in (RULE, *results[:-1]))


async def test_two_copies_of_a_request_can_be_on_trial_at_once(start, protocol):
    rig = await start(EVERY_TURN, rules=[refusing(stubs)])
    agent = rig.agent(protocol)
    results = await rig.work(agent, 2)
    answers = await asyncio.gather(*[agent.post(agent.body()) for _ in range(3)])
    await rig.work(agent, 2)
    assert [status for status, _ in answers] == [200] * 3 and all(text in rig.view for text in results.values())


@pytest.mark.parametrize("advertised", [True, False])
async def test_a_request_that_fits_only_without_our_tools_is_answered_and_they_come_back(start, protocol, advertised):
    rig = await start({"tools": "always"}, window=6000, advertised=advertised)
    agent = rig.agent(protocol)
    agent.say(prose(20_000)[:18_500])
    assert (await agent.ask()).text == "Done." and not added_tools(rig.provider.answered[-1])
    agent.say("Go on.")
    await agent.ask()
    assert added_tools(rig.provider.answered[-1])


RULES = [added_tools, stubs, added_markers, our_calls, a_record]
FACTORS = [0, 0.05, 0.5, 0.75, 1.4, 2, 40]


@pytest.mark.parametrize("seed", range(4))
async def test_every_request_is_answered_whatever_else_the_provider_refuses_or_reports(start, protocol, stream, seed):
    chance = random.Random(f"{seed}{protocol.name}{stream}")

    def odd_usage(seen, usage):
        if seen.headers.get("x-who") == "bystander" or chance.random() < 0.6:
            return usage
        return Usage(int(usage.input * chance.choice(FACTORS)), 0, 0, usage.output)

    mode = chance.choice(["every-turn", "agent-message", "agentic-auto"])
    rules = [refusing(rule) for rule in chance.sample(RULES, chance.randint(1, 3))]
    rig = await start(window=200_000, advertised=chance.random() < 0.5, rules=rules, report=odd_usage)
    rig.allow_invalid = True  # thinking that was signed over an edited view is refused in the client's own bytes
    bystander = rig.agent(protocol, stream, headers={"x-who": "bystander"})
    agent = rig.agent(protocol, stream, headers={"x-tailfold-pruning": mode})
    await rig.work(bystander, 2, chance.choice([500, 12_000]))
    for _ in range(12):
        thinking = chance.choice(["", "Hm."])
        step = Say("Reading.", [("read", {"path": prose(1)})], thinking)
        last = chance.choice([step, step, Say(prose(3000), thinking=thinking)])
        recalls = [chance.random() < 0.25]
        rig.provider.script = lambda seen, last=last, recalls=recalls: (
            RECALL if added_tools(seen) and recalls and recalls.pop() else last
        )
        reply = await agent.ask()
        assert reply.text == last.text and len(reply.calls) == len(last.calls)
        if reply.calls:
            agent.give(Result(reply.calls[0].call_id, prose(chance.choice([800, 6000]))))
        else:
            agent.say(chance.choice(["Go on.", prose(2000)]))
    for _ in range(2):
        body = bystander.body()
        await rig.work(bystander, 1)
        assert rig.provider.answered[-1].body == body
    assert all("signature" in objection for objection in rig.provider.invalid)
