"""The simulated provider judges the proxy, so each of its rules is shown to refuse, and to accept."""

import json

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.usage import Usage
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from proxy.simulation.quirks import QUIRKS, objections

USER, MODEL, SYSTEM = ({"role": role, "content": "Words."} for role in ("user", "assistant", "system"))
TOOL = {"role": "tool", "tool_call_id": "1", "content": "Done."}
CALLING = {"role": "assistant", "tool_calls": [{"id": "1"}]}
DOCUMENT = {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "document"}]}]}
CITING = {"role": "assistant", "content": [{"type": "text", "citations": [{"document_index": 0}]}]}
REFERRING = {"role": "user", "content": [{"type": "tool_reference", "tool_name": "rare"}]}
SEARCH = [{"type": "tool_search_call"}, {"type": "tool_search_output", "tools": [{"name": "rare"}]}]
RARE, DEFERRED = {"type": "function_call", "name": "rare"}, [{"name": "rare", "defer_loading": True}]
STRICT = {"function": {"strict": True}}


def said(*messages, tools=()):
    return {"messages": messages, "input": messages, "tools": tools}


def ids(*names):
    return said(*({"id": name} for name in names))


CASES = [
    ("strict_tools", said(tools=[STRICT, STRICT]), said(tools=[STRICT, {"function": {}}])),
    ("128_tools", said(tools=[{}] * 128), said(tools=[{}] * 129)),
    ("citations", said(DOCUMENT, CITING), said(USER, CITING)),
    ("system_place", said(USER, SYSTEM, SYSTEM, MODEL, USER, SYSTEM), said(USER, SYSTEM, USER)),
    ("system_place", said(USER, MODEL, {**SYSTEM, "content": []}), said(USER, MODEL, SYSTEM)),
    ("tool_reference", said(REFERRING, tools=DEFERRED), said(REFERRING)),
    ("reasoning_ids", ids("rs_1_0", "fc_1_1r"), ids("rs_1_0", "rs_2_0", "fc_2_1r")),
    ("reasoning_ids", ids("", "fc_1_0"), ids("fc_1_1r")),
    ("tool_search", said(*SEARCH, RARE, tools=DEFERRED), said(RARE, tools=DEFERRED)),
    ("tool_search", said(*SEARCH), said(SEARCH[1])),
    ("channel", said(USER, MODEL), said(USER, {**MODEL, "channel": "analysis"})),
    ("user_after_tool", said(TOOL, MODEL, USER), said(TOOL, USER)),
    ("late_system", said(SYSTEM, USER), said(USER, SYSTEM)),
    ("reasoning_content", said({**CALLING, "reasoning_content": "Hm."}), said(CALLING)),
]


def test_each_quirk_refuses_what_breaks_it_and_nothing_else():
    assert {name for name, _, _ in CASES} == set(QUIRKS)
    for name, good, bad in CASES:
        found = [list(objections([name], QUIRKS[name][0][0], json.dumps(body).encode())) for body in (good, bad)]
        assert not found[0] and found[1], name


async def direct(start, protocol, **provider):
    rig = await start(**provider)
    agent = rig.agent(PROTOCOLS[protocol])
    agent.url, rig.allow_invalid = rig.provider.url, True
    return rig, agent


async def test_an_item_is_tied_to_the_reasoning_that_came_before_it(start):
    rig, agent = await direct(start, "responses", quirks=QUIRKS)
    await rig.work(agent, 2, thinking="Hm.")
    del agent.history[1]
    with pytest.raises(Refused, match="required reasoning item"):
        await agent.ask()


@pytest.mark.parametrize("protocol", ["responses", "messages"])
async def test_a_call_that_is_left_open_is_answered_later_but_only_while_it_is_in_the_history(start, protocol):
    rig, agent = await direct(start, protocol)
    in_background = (lambda body: body["output"][0].update({"async": True})) if protocol == "responses" else None
    (call,) = (await rig.ask(agent, Say(calls=[("read", {})], amend=in_background))).calls
    if protocol == "messages":
        running = {"type": "tool_result", "tool_use_id": call.call_id, "status": "running"}
        agent.history.append(agent.protocol.message({"role": "user", "content": [running]}))
    opened = len(agent.history)
    await rig.work(agent, 2)
    agent.give(Result(call.call_id, "Built."))
    assert (await agent.ask()).text == "Done."
    del agent.history[1:opened]
    with pytest.raises(Refused, match="does not follow its call"):
        await agent.ask()


async def test_rules_and_usage_can_be_made_up(start):
    rules = [lambda seen: "No." if "veto" in seen.text else None, lambda seen: "tea" in seen.text and Fail(418, {})]
    rig, agent = await direct(start, "chat", rules=rules, report=lambda _, usage: Usage(7, output=usage.output))
    assert (await agent.ask()).usage.input == 7 < rig.provider.totals.input
    for words, status in (("tea", 418), ("veto", 400)):
        agent.say(words)
        assert (await agent.post(agent.body()))[0] == status
    assert (rig.provider.refusals, rig.provider.invalid) == (2, [])
