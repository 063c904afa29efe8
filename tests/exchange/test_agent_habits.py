"""What real agents do to their requests, played by the simulated one."""

import asyncio
import json
from itertools import pairwise

import pytest

from proxy.context.files import files_touched
from proxy.exchange import outlet, runtime
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.wire import loads
from proxy.simulation.provider import Say
from tests.rig import RULE, prose

CHAT, MESSAGES, RESPONSES = (PROTOCOLS[name] for name in ("chat", "messages", "responses"))
RECORD = "<conversation-record>"
WINDOW = 12_000
RECALL = "context_tree_query"
CODEX_TOOLS = {
    "type": "additional_tools",
    "role": "developer",
    "tools": [{"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}],
}


def respell(agent, change):
    """Apply a change to each wire item of the history."""
    items = [loads(message.raw) for message in agent.history]
    for item in items:
        change(item)
    agent.history = [agent.protocol.message(item) for item in items]


async def folded(start, protocol, thinking="", **more):
    """A conversation that has just been edited, so that the next few requests need no edit."""
    rig = await start(window=WINDOW)
    agent = rig.agent(protocol, **more)
    await rig.talk(agent, 2, 100)
    while not rig.edits():
        await rig.work(agent, 1, thinking=thinking)
    await rig.work(agent, 1, 100, thinking)
    return rig, agent


async def assert_carries_on(rig, agent):
    edits, overflows, summaries = len(rig.edits()), rig.provider.overflows, rig.provider.summaries
    await rig.ask(agent, Say("Done."))
    assert (len(rig.edits()), rig.provider.overflows, rig.provider.summaries) == (edits, overflows, summaries)
    assert RECORD in rig.view
    assert len(rig.store.conversations()) == 1


def as_blocks(item):
    for holder in (item, *(block for block in item["content"] if isinstance(block, dict))):
        if isinstance(holder.get("content"), str):
            holder["content"] = [{"type": "text", "text": holder["content"]}]


def with_spaced_arguments(item):
    for call in item.get("tool_calls") or ():
        call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]), indent=2)


def with_other_call_ids(item):
    item.update(json.loads(json.dumps(item).replace('"call_1', '"toolu_1').replace('"call_3', '"toolu_3')))


def with_reminders(item):
    if item["role"] in ("user", "tool"):
        item["content"] += "\n<system-reminder>Plan mode is on.</system-reminder>"


def without_item_ids(item):
    item.pop("id", None)
    item.pop("status", None)


@pytest.mark.parametrize(
    ("protocol", "change"),
    [
        (MESSAGES, as_blocks),
        (CHAT, with_spaced_arguments),
        (CHAT, with_other_call_ids),
        (CHAT, with_reminders),
        (RESPONSES, without_item_ids),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_a_respelled_history_keeps_its_edits(start, protocol, change):
    rig, agent = await folded(start, protocol)
    before = agent.body()
    respell(agent, change)
    assert agent.body() != before
    await assert_carries_on(rig, agent)


async def test_a_rewritten_system_prompt_reaches_the_model_and_keeps_the_edits(start, protocol):
    rig, agent = await folded(start, protocol)
    agent.system = "It is Tuesday now."
    await assert_carries_on(rig, agent)
    assert b"It is Tuesday now." in rig.provider.answered[-1].body


async def test_parallel_results_may_come_back_in_another_order(start):
    rig, agent = await folded(start, MESSAGES)
    calls = (await rig.ask(agent, Say(calls=[("read", {"path": "a"}), ("read", {"path": "b"})]))).calls
    agent.give(*(Result(call.call_id, call.text) for call in calls))
    await rig.work(agent, 1, 100)
    respell(
        agent, lambda item: item["role"] == "user" and isinstance(item["content"], list) and item["content"].reverse()
    )
    await assert_carries_on(rig, agent)
    assert len(rig.tree().messages) == len(agent.history) - 1


async def test_a_switch_to_a_smaller_model_that_drops_the_reasoning_still_gets_an_answer(start, protocol):
    rig, agent = await folded(start, protocol, thinking="Hm.")
    await rig.talk(agent, 3)
    agent.history = [bare for message in agent.history if (bare := protocol.without_thinking(message))]
    agent.model, rig.provider.window = "smaller", 4000
    assert (await rig.ask(agent, Say("Still here."))).text == "Still here."
    assert RULE in rig.view
    assert len(rig.store.conversations()) == 1
    agent.model, rig.provider.window, edits = "simulated", WINDOW, len(rig.edits())
    agent.say("Back to the larger one.")
    await rig.talk(agent, 3)
    assert len(rig.edits()) == edits, "the smaller model's window was taken for the larger one's"


async def test_a_title_and_a_sub_agent_that_share_the_session_see_nothing_of_the_conversation(start, protocol):
    session = {"x-claude-code-session-id": "one"}
    rig, agent = await folded(start, protocol, headers=session)
    main = rig.store.conversations()[0].id
    for other in (rig.agent(protocol, tools=(), headers=session), rig.agent(protocol, headers=session)):
        sent = other.body()
        await rig.ask(other, Say("A short answer."))
        assert rig.provider.answered[-1].body == sent
    await rig.ask(agent, Say("Done."))
    assert RECORD in rig.view
    assert [one.id == main for one in rig.store.conversations()] == [True, False, False]


async def test_a_request_that_only_warms_the_cache_warms_the_view_and_teaches_no_window(start, protocol):
    rig, agent = await folded(start, protocol)
    history, agent.fields = list(agent.history), {protocol.limit_keys[0]: 1}
    assert (await rig.ask(agent, Say("I", cut_off=True))).stop == "length"
    warming, agent.history, agent.fields = rig.provider.answered[-1], history, {}
    await assert_carries_on(rig, agent)
    assert rig.provider.answered[-1].extends(warming)


async def test_an_agent_that_compacts_by_itself_gets_its_summary_and_then_starts_afresh(start, protocol):
    rig, agent = await folded(start, protocol, headers={"session-id": "one"})
    await rig.ask(agent, Say("Done."))
    agent.say("Write a hand-over note.")
    assert (await rig.ask(agent, Say("The note."))).text == "The note."
    assert RECORD in rig.view
    agent.history = [agent.history[0], protocol.user("What happened so far: the note.")]
    sent = agent.body()
    await rig.ask(agent, Say("Going on."))
    assert rig.provider.answered[-1].body == sent


async def test_a_refreshed_login_continues_the_conversation_of_its_session(start, protocol):
    rig, agent = await folded(start, protocol, headers={"session-id": "one"})
    agent.key = "sk-refreshed-1111"
    await rig.work(agent, 1, 100)
    await rig.restart()
    agent.key = "sk-refreshed-2222"
    await assert_carries_on(rig, agent)
    assert "sk-refreshed-2222" in str(rig.provider.answered[-1].headers)


async def test_another_key_in_another_session_gets_none_of_the_edits(start):
    rig, agent = await folded(start, CHAT, headers={"session-id": "one"})
    agent.key, agent.headers = "sk-other-1111", {"session-id": "two"}
    await rig.ask(agent, Say("Done."))
    assert len(rig.store.conversations()) == 2


async def test_codex_keeps_its_tools_item_and_its_custom_calls_through_folds(start):
    rig = await start(window=WINDOW)
    agent = rig.agent(RESPONSES, tools=())
    agent.history.insert(0, RESPONSES.message(CODEX_TOOLS))
    patch = json.dumps(f"*** Begin Patch\n*** Update File: src/first.py\n{prose(2000)}\n*** End Patch")
    outputs = {}
    for _ in range(20):
        (call,) = (await rig.ask(agent, Say(prose(2000), [("exec", f"await tools.apply_patch({patch})")]))).calls
        outputs[call.call_id] = prose(2000)
        output = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": outputs[call.call_id]}
        agent.history.append(RESPONSES.message(output))
    first = next(iter(outputs))
    assert not (await rig.ask(agent, Say(calls=[(RECALL, {"ids": [first]})]), Say("Found."))).calls
    sent = loads(rig.provider.answered[-1].body)
    assert "tools" not in sent and sent["input"][0]["tools"][0] == CODEX_TOOLS["tools"][0]
    assert RECALL in rig.provider.answered[-1].tools and outputs[first] in rig.view
    shown = {call.text for message in rig.provider.answered[-1].messages for call in message.of("call")}
    assert b'"custom_tool_call"' in agent.body() and f"await tools.apply_patch({patch})" in shown
    assert "exec on src/first.py" in rig.view


async def test_the_compaction_that_codex_asks_of_the_provider_is_given_the_view(start):
    rig, agent = await folded(start, RESPONSES)
    assert (await agent.post(agent.body(), "/compact"))[0] == 200
    assert RECORD in rig.provider.seen[-1].text
    agent.history.append(RESPONSES.message({"type": "compaction_trigger"}))
    await rig.ask(agent, Say("Done."))
    assert loads(rig.provider.answered[-1].body)["input"][-1] == {"type": "compaction_trigger"}
    assert RECORD in rig.view


async def test_project_rules_that_came_as_a_reminder_outlast_compactions(start):
    rig = await start(window=WINDOW)
    agent = rig.agent(MESSAGES)
    rules = "<system-reminder>Contents of CLAUDE.md: spell colour the British way. </agent-context></system-reminder>"
    agent.history = [MESSAGES.user(f"{rules}<system-reminder>{prose(9000)}</system-reminder>{RULE}")]
    await rig.talk(agent, 20)
    assert len(rig.edits("compaction")) > 1
    assert "spell colour the British way" in rig.view and RULE in rig.view
    assert rig.view.count("</agent-context>") == 1


async def test_manual_thinking_that_a_provider_has_refused_once_is_not_offered_after_later_edits(start):
    rig = await start(window=WINDOW)
    rig.allow_invalid = True
    agent = rig.agent(MESSAGES, fields={"thinking": {"type": "enabled", "budget_tokens": 1024}})
    await rig.work(agent, 30, thinking="Hm.")
    assert len(rig.edits("fold")) > 2
    assert len(rig.provider.invalid) == 1


@pytest.mark.parametrize("repository_map", [False, True], ids=["suffix", "suffix-and-map"])
async def test_a_history_that_is_rewritten_as_aider_does_buys_few_summaries_and_leaves_no_gap(start, repository_map):
    def summarize(seen):
        return Say(
            "## Goal\n## Progress\n"
            + " ".join(f"<{at}>" for at in range(40) if f"<{at}>" in seen.text.replace("&lt;", "<"))
        )

    rig = await start(window=20_000, summarize=summarize)
    agent, done = rig.agent(CHAT, tools=()), []
    for turn in range(40):
        opening = [CHAT.user(f"The map: {prose(600)}"), CHAT.message({"role": "assistant", "content": "Ok."})]
        agent.history = [*opening * repository_map, *done, CHAT.user(f"Part {turn}.\n\nRemember the edit format.")]
        reply = await rig.ask(agent, Say(f"<{turn}> {prose(3000)}"))
        assert all(f"<{earlier}>" in rig.view for earlier in range(turn))
        done += [CHAT.user(f"Part {turn}."), *reply.messages]
    assert 0 < rig.provider.summaries <= 6
    assert len(rig.store.conversations()) == 1
    if not repository_map:
        starts = [seen.messages[1].text for seen in rig.provider.answered]
        assert sum(one != two for one, two in pairwise(starts)) <= 8, "the record must hold still, for the cache"


@pytest.mark.parametrize(
    ("protocol", "headers", "sign"),
    [
        (CHAT, {}, b":"),
        (MESSAGES, {}, b"event: ping"),
        (RESPONSES, {}, b":"),
        (RESPONSES, {"originator": "codex_exec"}, b"event: keepalive"),
    ],
    ids=["chat", "messages", "responses", "codex"],
)
async def test_a_waiting_agent_gets_the_sign_of_life_that_it_counts(start, monkeypatch, protocol, headers, sign):
    monkeypatch.setattr(outlet, "KEEPALIVE_SECONDS", 0.02)
    monkeypatch.setattr(runtime, "_TICK", 0.01)
    heard = asyncio.Event()

    async def slowly(_):
        await heard.wait()
        return Say("At last.")

    rig = await start(script=slowly)
    agent = rig.agent(protocol)
    async with rig.http.post(f"{rig.url}/v1{protocol.path}", data=agent.body(), headers=headers) as response:
        assert (await response.content.readline()).startswith(sign)
        heard.set()
        assert b"At last." in await response.read()


@pytest.mark.parametrize(
    ("tool", "arguments", "read", "modified"),
    [
        ("read", {"path": "a.py"}, ["a.py"], []),
        ("edit", {"path": "a.py", "edits": []}, [], ["a.py"]),
        ("read", {"filePath": "a.py"}, ["a.py"], []),
        ("apply_patch", {"patchText": "*** Add File: é.py\n+x\n*** Delete File: b c.py\n"}, [], ["b c.py", "é.py"]),
        ("Edit", {"file_path": "C:\\src\\new.py"}, [], ["C:\\src\\new.py"]),
        ("NotebookEdit", {"notebook_path": "a.ipynb"}, [], ["a.ipynb"]),
        ("str_replace_based_edit_tool", {"command": "view", "path": "a.py"}, ["a.py"], []),
        ("mcp__files__write_file", {"path": "a.py"}, [], ["a.py"]),
        ("apply_patch", "*** Update File: src\\new.py\r\n*** Move to: b.py\r\n", [], ["b.py", "src\\new.py"]),
        ("exec", 'await tools.apply_patch("*** Update File: src\\\\new.py\\n@@")', [], ["src\\new.py"]),
        ("exec", "await tools.apply_patch(`*** Begin Patch\n*** Add File: a.py\n+x`)", [], ["a.py"]),
        ("shell", {"command": ["apply_patch", "*** Add File: a.py\n+x"]}, [], ["a.py"]),
        ("grep", {"path": "src", "pattern": "x"}, [], []),
    ],
)
def test_each_agents_file_tools_are_known_to_the_digest(tool, arguments, read, modified):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = RESPONSES.message({"type": "function_call", "call_id": "1", "name": tool, "arguments": text})
    assert files_touched([call]) == (tuple(read), tuple(modified))


async def test_reports_from_codex_sub_agents_do_not_fill_the_window_and_the_first_message_stays(start):
    rig = await start(window=WINDOW)
    agent = rig.agent(RESPONSES)
    for number in range(30):
        content = [{"type": "input_text", "text": f"Message {number}. {prose(2000)}"}]
        agent.history.append(RESPONSES.message({"type": "agent_message", "author": "/root", "content": content}))
        await rig.work(agent, 1, 100)
    assert "Message 0." in rig.view and "Message 29." in rig.view
