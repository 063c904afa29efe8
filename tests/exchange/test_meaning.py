"""However a conversation is shrunk, what the model is sent still means what the conversation meant."""

import re

import pytest

from proxy.protocols.message import Result
from proxy.protocols.portable import user_message
from proxy.simulation.provider import Say
from tests.rig import RULE, prose
from tests.situations import CHAT, MESSAGES, image, reminder

WINDOW, RECALL = 16_000, "context_tree_query"
WAYS = {"fold": "auto", "prune": "every-turn", "compaction": "off"}  # the mode that makes each kind of edit


async def step(rig, agent, name, arguments, result, **more):
    (call,) = (await rig.ask(agent, Say(calls=[(name, arguments)]))).calls
    agent.give(Result(call.call_id, result, **more))
    return call


async def outgrow(rig, agent):
    """Read more than a window of files, and return each view that the model answered meanwhile."""
    since = len(rig.provider.answered)
    await rig.work(agent, 8, rig.provider.window // 2)
    await agent.ask()
    return [seen for seen in list(rig.provider.answered)[since:] if not seen.purpose]


def users_words(view):
    return "\n".join(re.findall(r"(?s)<user-(?:message|answer) ref=.*?</user-(?:message|answer)>", view))


@pytest.mark.parametrize("kind", WAYS)
async def test_instructions_stay_in_every_view_however_they_arrived(start, protocol, kind):
    pruning = {"mode": WAYS[kind], "protect_paths": ["docs/*.md"], "protect_tools": ["memo_*"]}
    rig = await start({"pruning": pruning, "origins": {"user_tools": ["page_owner"]}}, window=2 * WINDOW)
    agent, wanted = rig.agent(protocol), {}

    def words(name):
        wanted[name] = f"{name}: " + " ".join(prose(520).split())
        return wanted[name]

    await step(rig, agent, "request_user_input", {"question": "Which port?"}, words("an answer"))
    await step(rig, agent, "page_owner", {}, words("an answer through a configured tool"))
    await step(rig, agent, "bash", {"command": "rm -r out"}, f"User rejected this call. {words('a reason')}")
    await step(rig, agent, "bash", {"command": "make"}, f"{prose(900)}\n{reminder(words('typed in mid-turn'))}")
    await step(rig, agent, "load_skill", {"name": "release"}, words("a skill"))
    await step(rig, agent, "bash", {"command": "ls; cat ci/SKILL.md"}, words("a skill among other output"))
    await step(rig, agent, "ExitPlanMode", {"plan": words("a plan")}, "User has approved your plan.")
    await step(rig, agent, "ExitPlanMode", {"plan": "Start again."}, "The plan was turned down.")
    await step(rig, agent, "update_plan", {"plan": [words("a to-do list")]}, "Plan updated")
    await step(rig, agent, "TaskCreate", {"description": words("a task")}, "Task #1 created successfully")
    await step(rig, agent, "read", {"path": "/repo/docs/design.md"}, words("a protected file"))
    await step(rig, agent, "memo_read", {}, words("a protected tool"))
    if protocol is not MESSAGES:
        agent.history.append(protocol.message({"role": "developer", "content": words("a developer's message")}))
    for seen in await outgrow(rig, agent):
        assert not [name for name, text in wanted.items() if text not in seen.text] and RULE in seen.text
    assert rig.edits(kind) and "a skill" not in users_words(rig.view)


@pytest.mark.parametrize("kind", WAYS)
async def test_the_image_of_the_current_request_stays(start, protocol, kind):
    rig = await start({"pruning": {"mode": WAYS[kind]}}, window=WINDOW)
    agent = rig.agent(protocol)
    agent.history = [user_message(protocol, ["Make the page look like this.", image(protocol, "Q")])]
    assert all(b"QAAAQAAA" in seen.body for seen in await outgrow(rig, agent)) and rig.edits(kind)


async def test_a_long_opening_stays_whole_and_a_changed_rule_in_it_replaces_the_old_one(start):
    rig = await start(window=2 * WINDOW)
    agent, handbook = rig.agent(MESSAGES), prose(20_000)
    agent.history = [MESSAGES.user(f"{reminder('Deploy freely.')}\n{handbook}")]
    assert all(handbook in seen.text for seen in await outgrow(rig, agent))
    agent.history[0] = MESSAGES.user(f"{reminder('Never deploy.')}\n{handbook}")
    agent.say("Go on.")
    await agent.ask()
    assert rig.edits() and "Never deploy." in rig.view and "Deploy freely." not in rig.view


async def test_failed_edits_are_never_called_a_success_and_no_call_is_ever_altered(start, protocol):
    rig = await start(window=WINDOW)
    agent, made = rig.agent(protocol), set()
    for number in range(14):
        arguments = {"path": f"src/page_{number}.py", "old": prose(5000), "new": "pass"}
        made.add((await step(rig, agent, "edit", arguments, "That passage is not in the file.")).key)
    for seen in rig.provider.answered:
        assert {call.key for message in seen.messages for call in message.of("call")} <= made
    lines = re.findall(r"(?m)^m\d+: you used edit on src/page.*", rig.view)
    assert lines and not re.search(r"(?i)\bok\b|succe|exit 0", "\n".join(lines))


@pytest.mark.parametrize(
    ("call", "output", "settings"),
    [
        ("<run_command><line>probe</line></run_command>", "", {}),
        ("```sh\nprobe\n```", "<returncode>0</returncode>\n", {}),
        ("PROBE", "=> ", {"origins": {"output_patterns": ["=> "]}}),
    ],
    ids=["xml", "fenced", "configured"],
)
async def test_the_output_of_text_tools_neither_crowds_out_the_user_nor_passes_for_them(start, call, output, settings):
    rig = await start(settings, window=WINDOW // 2)
    agent, instruction = rig.agent(CHAT, tools=()), "Go on, and never restart the gateway."
    for number in range(20):
        if number == 2:
            await rig.ask(agent, Say("Shall I go on?"))
            agent.say(instruction)
        await rig.ask(agent, Say(f"{prose(1200)}\n{call}"))
        agent.say(f"{output}reading {prose(300)}")
    assert instruction in users_words(rig.view) and "reading" not in users_words(rig.view)


async def test_a_text_tools_output_that_cannot_fit_is_cut(start):
    rig = await start({"models": {"*": {"context_window": WINDOW}}}, window=WINDOW)
    agent = rig.agent(CHAT, tools=())
    await rig.ask(agent, Say("Action: dump\nAction Input: all"))
    agent.say(f"Observation: {prose(90_000)}")
    await agent.ask()
    assert "[cut m2: " in rig.view and RULE in rig.view


async def test_two_large_files_can_be_in_view_at_once_after_long_work(start):
    rig = await start(window=4 * WINDOW)
    agent = rig.agent(CHAT)
    await outgrow(rig, agent)
    agent.say("Compare the two drafts.")
    drafts = await rig.work(agent, 2, 30_000)
    await agent.ask()
    assert rig.edits() and all(text in rig.view for text in drafts.values())


@pytest.mark.parametrize("reply", ["Let me read the next file.", "I'm sorry, I can't help with that."])
async def test_a_reply_that_is_no_summary_does_not_replace_one(start, reply):
    replies = ["## Goal\nImport.\n## Key Decisions\nDates are in UTC."]
    rig = await start({"pruning": {"mode": "off"}}, window=WINDOW, summarize=lambda _: Say(replies[-1]))
    agent = rig.agent(CHAT)
    await outgrow(rig, agent)
    replies.append(reply)
    agent.say("Go on.")
    summaries = rig.provider.summaries
    assert all("Dates are in UTC." in seen.text for seen in await outgrow(rig, agent))
    assert rig.provider.summaries > summaries and reply not in rig.view


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "read"}}], ids=["any", "one"])
async def test_with_a_forced_tool_nothing_leaves_by_choice_unless_it_can_be_recalled(start, choice):
    rig = await start({"pruning": {"mode": "every-turn"}})
    results = await rig.work(rig.agent(CHAT, fields={"tool_choice": choice}), 4)
    can_recall = choice == "required"
    assert (RECALL in rig.provider.answered[-1].tools) is can_recall
    assert (next(iter(results.values())) not in rig.view) is can_recall


async def test_recalled_pages_give_way_to_a_new_result(start):
    rig = await start(window=WINDOW)
    agent = rig.agent(CHAT)
    old = list(await rig.work(agent, 6, 14_000))
    await rig.work(agent, 1, 60)
    recalls = [Say(calls=[(RECALL, {"ids": [call_id]})]) for call_id in old[:3]]
    (call,) = (await rig.ask(agent, *recalls, Say(calls=[("read", {"path": "last.py"})]))).calls
    newest = prose(22_000)
    agent.give(Result(call.call_id, newest))
    await agent.ask()
    assert rig.edits("hidden_round") and newest in rig.view


@pytest.mark.parametrize("marks", [True, False])
async def test_a_client_that_sends_no_cache_markers_gets_them(start, monkeypatch, marks):
    rig = await start({"cache_markers": marks})
    agent = rig.agent(MESSAGES)
    body = agent.body
    monkeypatch.setattr(agent, "body", lambda: re.sub(rb',"cache_control":\{[^}]*\}', b"", body()))
    await rig.work(agent, 7, 9000)
    cached = [reply.bills[0].usage.cached for reply in rig.tree().replies.values()]
    assert (max(cached) > 10_000) is marks and (b"cache_control" in rig.provider.answered[-1].body) is marks
