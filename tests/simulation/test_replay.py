import sys
import types

import pytest

from proxy.config_checks import from_values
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
from tests.exports import eventful, exported, lines_of
from tests.journal import habits
from tests.rig import prose

CHAT = PROTOCOLS["chat"]
WINDOW = 32_000


async def live(start, protocol, mode, *, window=WINDOW, **more):
    """Play the same conversation, with a pause that outlasts the cache. Return its rig and its bill."""
    config = {"pruning": {"mode": mode}, "models": {"*": {"context_window": window}}}
    rig = await start(config, window=window, bytes_per_token=3.9)
    agent = Agent(rig.http, rig.url, protocol, tools=story.TOOLS, stream=False, key=f"sk-{mode}", **more)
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


def played(tree, window=None, **settings):
    return replay(Script(tree), from_values(settings), window, lambda: None)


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
        outcome = played(tree, pruning={"mode": mode})
        assert_close(outcome, bill)
        assert outcome.edits.keys() == kinds
    assert_close(played(own, pruning={"mode": "off"}), other_bill)


@pytest.mark.parametrize(("name", "model"), [("responses", "gpt-5.6-sol"), ("chat", "claude-sonnet-5-5")])
async def test_the_markers_that_the_proxy_adds_are_played(start, name, model):
    rig, bill = await live(start, PROTOCOLS[name], "auto", model=model)
    totals = played(rig.tree()).totals
    assert (totals.cached, totals.written) == pytest.approx((bill.cached, bill.written), rel=0.05)


async def test_the_figure_for_no_proxy_is_the_bill_of_a_run_with_no_edit(start, protocol):
    rig, bill = await live(start, protocol, "off", window=10**6)
    assert not rig.edits()
    assert unproxied(Script(rig.tree())).totals.units == pytest.approx(bill.units, rel=0.01)


@pytest.mark.parametrize("habit", [habits.retrieved_text, habits.sliding, habits.time_in_the_first_message])
async def test_a_client_that_does_more_than_append_is_played_as_it_was(start, habit):
    rig = await start(window=9000, advertised=True)
    agent = rig.agent(CHAT, False, tools=())
    client = habits.Client(agent, habit)
    for _ in range(24):
        await rig.talk(agent, 1, 3000)
        await rig.service.runtime.tasks.close(60)
    sent = rig.provider.tokens_in(sum(message.weight for history in client.sent for message in history))
    assert unproxied(Script(rig.tree())).totals.input == pytest.approx(sent, rel=0.01)
    assert_close(played(rig.tree()), rig.provider.totals)


async def test_commands_and_branches_are_played(start, protocol):
    rig = await start()
    agent = await eventful(rig, protocol)
    del agent.history[max(at for at, one in enumerate(agent.history) if one.role == "user") :]
    agent.say("Another way.")
    await rig.work(agent, 2)
    outcome = played(rig.tree(), pruning={"mode": "manual"})
    assert outcome.totals.requests == rig.store.conversations()[0].totals.requests
    assert outcome.edits == {"compaction": 1, "prune": 1, "context_edit": 2}


async def test_requests_that_cannot_fit_are_counted(start):
    rig = await start()
    await rig.talk(rig.agent(CHAT), 8)
    outcome = played(rig.tree(), 5000, compaction={"enabled": False})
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
        outcome = played(rig.tree(), 9000, summarizer=summarizer, hooks=["spy"], **places)
    assert outcome.edits["compaction"] and outcome.totals.summary_tokens
    assert not (outside.seen or told or (tmp_path / "none").exists())


def pi_session(steps, setup_tokens=3000):
    """A session as pi writes it, with no system prompt and no tools. A step is a call and its result."""
    said, weight = [{"role": "user", "content": "Tidy the importer."}], 0
    for number, (name, arguments, result) in enumerate([*steps, ("", {}, "")]):
        call = {"type": "toolCall", "id": f"c{number}", "name": name, "arguments": arguments}
        content = [call] if name else [{"type": "text", "text": "Done."}]
        usage = {"input": setup_tokens + weight // 4, "output": 20, "cacheRead": 0, "cacheWrite": 0}
        said.append(
            {"role": "assistant", "content": content, "api": "openai-completions", "model": "m", "usage": usage}
        )
        if name:
            said.append(
                {"role": "toolResult", "toolCallId": f"c{number}", "content": [{"type": "text", "text": result}]}
            )
        weight += len(result) + 60
    records = [
        {"type": "message", "id": f"r{at}", "parentId": f"r{at - 1}" if at else None, "message": one}
        for at, one in enumerate(said)
    ]
    return tree_in(lines_of([{"type": "session", "version": 3, "id": "a"}, *records]))


def reads(count):
    return [("read", {"path": f"file_{number}.py"}, prose(4000)) for number in range(count)]


@pytest.mark.parametrize(("mode", "prunes"), [("agentic-auto", 2), ("on-context-tag", 1)])
def test_the_model_drives_its_modes_in_a_session_that_declares_no_tools(mode, prunes):
    assert played(pi_session(reads(24)), pruning={"mode": mode}).edits["prune"] == prunes


def test_a_setup_that_the_session_lacks_is_made_up_from_its_usage():
    tree = pi_session(reads(12), 20_000)
    logged = sum(reply.view_tokens for reply in tree.replies.values())
    assert unproxied(Script(tree)).totals.input == pytest.approx(logged, rel=0.01)


EDITS = {
    "pi": lambda line: ("edit", {"path": "file_0.py", "edits": [{"oldText": line, "newText": "new"}]}),
    "Claude Code": lambda line: ("Edit", {"file_path": "file_0.py", "old_string": line, "new_string": "new"}),
    "a patch": lambda line: (
        "apply_patch",
        {"patchText": f"*** Begin Patch\n*** Update File: file_0.py\n-{line}\n+new"},
    ),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_whose_lines_have_left_the_view_is_billed_a_read(edit):
    steps = reads(6)
    old, recent = (step[2].splitlines()[3] for step in (steps[0], steps[-1]))
    tree = pi_session([*steps, (*edit(recent), "Done."), (*edit(old), "Done."), (*edit("never seen at all"), "No.")])
    kept, pruned = (played(tree, pruning={"mode": mode}) for mode in ("off", "every-turn"))
    assert [(one.file_edits, one.rereads, one.totals.requests) for one in (kept, pruned)] == [(3, 0, 10), (3, 1, 11)]
