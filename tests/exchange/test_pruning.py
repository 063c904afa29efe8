import asyncio
import itertools

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.simulation.provider import Fail, Say
from tests.rig import prose, until

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()


def mode(name, **more):
    return {"pruning": {"mode": name, **more}}


def shown(rig, results):
    return [text in rig.view for text in results.values()]


async def search(rig, agent, size):
    """Take a step that touches no file, after which `auto` has no reason to wait."""
    (call,) = (await rig.ask(agent, Say("Searching.", [("grep", {"pattern": prose(0)})]))).calls
    found = prose(size)
    agent.give(Result(call.call_id, found))
    return {call.call_id: found}


async def test_every_turn_prunes_what_the_model_has_answered(start, protocol):
    rig = await start(mode("every-turn"))
    agent = rig.agent(protocol)
    results = await rig.work(agent, 3, 600, "Hm.")
    await agent.ask()
    assert shown(rig, results) == [False, False, True]


async def test_agent_message_prunes_when_a_turn_has_ended(start, protocol):
    rig = await start(mode("agent-message"))
    agent = rig.agent(protocol)
    results = await rig.work(agent, 3, 600)
    agent.fields = protocol.with_limit({}, 2)
    await rig.ask(agent, Say("I was cut o", cut_off=True))
    agent.say("Go on.")
    await agent.ask()
    assert all(shown(rig, results))
    agent.say("Next.")
    await agent.ask()
    assert not any(shown(rig, results))


@pytest.mark.parametrize(
    ("name", "tool"), [("on-context-tag", "context_checkpoint"), ("agentic-auto", "context_prune")]
)
async def test_the_model_drives_two_modes_with_a_tool_that_it_has_from_the_start(start, protocol, stream, name, tool):
    rig = await start(mode(name))
    agent = rig.agent(protocol, stream)
    results = await rig.work(agent, 3, 600, "Hm.")
    assert rig.provider.answered[0].tools == {"read", "context_tree_query", "compact_context", tool} and not rig.edits()
    reply = await rig.ask(agent, Say(calls=[(tool, {})], thinking="Tidy up."), Say("Tidied.", thinking="So."))
    assert (reply.text, reply.calls, shown(rig, results)) == ("Tidied.", [], [False] * 3)
    agent.say("Next.")
    await agent.ask()
    assert rig.provider.answered[-1].extends(rig.provider.answered[-2])


@pytest.mark.parametrize("name", ["manual", False])
async def test_manual_and_off_never_prune_by_themselves(start, name):
    rig = await start(mode(name), window=20_000)
    await rig.work(rig.agent(CHAT), 40)
    assert {edit.kind for edit in rig.edits()} == {"compaction"}


async def test_the_mode_is_switched_on_a_running_proxy(start):
    rig = await start(mode("manual"))
    agent = rig.agent(CHAT)
    results = await rig.work(agent, 3, 600)
    rig.service.configure(rig.config(**mode("every-turn")))
    await agent.ask()
    assert shown(rig, results) == [False, False, True]


async def test_auto_cuts_the_bill_moves_the_view_rarely_and_spares_what_is_recent(start, protocol):
    bills = {}
    for name in ("off", "auto"):
        rig = await start(mode(name))
        agent, results = rig.agent(protocol), {}
        for _ in range(45):
            results |= await search(rig, agent, 9000)
            assert all(text in rig.view for text in list(results.values())[-4:-1])
        bills[name] = rig.provider.totals.units
    moves = sum(not later.extends(earlier) for earlier, later in itertools.pairwise(rig.provider.answered))
    assert moves == len(rig.edits()) <= 5 and rig.edits()[0].tokens_before > 16_000
    assert bills["auto"] < 0.8 * bills["off"]


async def test_auto_folds_at_once_when_the_cache_has_expired_anyway(start):
    rig = await start()
    agent = rig.agent(MESSAGES, model="claude-sonnet-4-5")
    await rig.work(agent, 26)
    rig.skew += 200
    await rig.work(agent, 1)
    assert not rig.edits()
    rig.skew += 400
    await rig.work(agent, 1)
    assert [edit.reason for edit in rig.edits()] == ["cache expired"]


@pytest.mark.parametrize(
    ("protocol", "model"),
    [(MESSAGES, "simulated"), (RESPONSES, "gpt-5.6"), (CHAT, "gpt-5.6")],
    ids=["messages", "responses", "chat"],
)
async def test_each_fold_reads_the_record_before_it_from_the_cache(start, protocol, model):
    rig = await start()
    agent = rig.agent(protocol, model=model)
    for _ in range(26):
        await search(rig, agent, 20_000)
    cached = [reply.bills[0].usage.cached for reply in rig.tree().replies.values() if reply.why == "fold"]
    assert len(cached) > 2 and cached == sorted(set(cached))


async def test_each_prune_reads_all_before_it_from_the_cache_with_one_marker_free(start):
    rig = await start(mode("agent-message"))
    marked = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in ("One.", "Two.")]
    agent = rig.agent(MESSAGES, fields={"system": marked})
    for _ in range(4):
        await rig.work(agent, 12)
        await agent.ask()
        agent.say("Next.")
    await agent.ask()
    cached = [reply.bills[0].usage.cached for reply in rig.tree().replies.values() if reply.why == "prune"]
    assert len(cached) == 4 and cached == sorted(set(cached))


async def test_protected_tools_and_error_flags_stay(start):
    rig = await start(mode("every-turn", protect_tools=["todo*"]))
    agent, kept, lost = rig.agent(MESSAGES), prose(900), prose(900)
    todo, read = (await rig.ask(agent, Say(calls=[("todo_list", {}), ("read", {})]))).calls
    agent.give(Result(todo.call_id, kept), Result(read.call_id, lost, failed=True))
    await rig.work(agent, 2, 100)
    parts = rig.provider.answered[-1].messages[2].parts
    assert (parts[0].text, parts[1].failed, "read failed" in parts[1].text) == (kept, True, True)


@pytest.mark.parametrize(("batching", "summaries"), [("turn", 3), ("agent-message", 1)])
async def test_a_cheap_model_summarizes_each_batch(start, batching, summaries):
    settings = mode("agent-message", batching=batching, max_chars_per_result=1000) | {"summarizer": {"model": "cheap"}}
    rig = await start(settings, summarize=lambda _: Say("It defines [the] reader."))
    agent = rig.agent(CHAT)
    await rig.work(agent, 3)
    await agent.ask()
    await until(lambda: len(rig.tree().bills) == summaries)
    agent.say("Next.")
    await agent.ask()
    asked = [seen for seen in rig.provider.seen if seen.purpose]
    assert {(seen.purpose, seen.envelope.model) for seen in asked} == {("prune", "cheap")}
    assert rig.view.count("It defines (the) reader.") == len(asked) == summaries and rig.view.count("[pruned") == 3
    assert sum(len(seen.text) for seen in asked) < 3 * 1000 + summaries * 1000


@pytest.mark.parametrize(
    "summarize",
    [lambda _: Fail(500, {}), lambda _: Say("Larger. " * 900), lambda _: asyncio.sleep(60)],
    ids=["fails", "larger", "late"],
)
async def test_a_summary_that_is_no_use_gives_way_to_an_extract(start, summarize):
    rig = await start(mode("every-turn", summaries="model"), summarize=summarize)
    agent = rig.agent(CHAT)
    results = await rig.work(agent, 1)
    await rig.ask(agent, Say("So."))
    await until(lambda: rig.provider.summaries)
    agent.say("Next.")
    await agent.ask()
    assert shown(rig, results) == [False] and "[pruned m2: read, " in rig.view and "Larger" not in rig.view


async def test_a_prefill_is_no_answer_to_the_results_before_it(start):
    rig = await start({"pruning": {"mode": "every-turn"}})
    agent = rig.agent(MESSAGES)
    old, new = (await rig.work(agent, 2)).values()
    await agent.post(agent.body())
    agent.history.append(MESSAGES.message({"role": "assistant", "content": "In short,"}))
    await agent.ask()
    assert new in rig.view and old not in rig.view
