import asyncio
import itertools

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Provider, Say
from tests.rig import RULE, prose, until

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()
EARLY = {"compaction": {"proactive": {"max_tokens": 16_000}, "keep_recent_tokens": 2000}, "pruning": {"mode": "off"}}


def numbered():
    numbers = itertools.count(1)
    return lambda _: Say(f"## Goal\nSummary number {next(numbers)}.\n## Next Steps")


def own(provider):
    return [seen for seen in provider.seen if seen.purpose]


class Held:
    """A summarizer that answers when it is told to."""

    def __init__(self):
        self.release = asyncio.Event()

    async def __call__(self, _):
        await self.release.wait()
        return Say("## Goal\nThe held summary.\n## Next Steps")


async def test_the_conversations_own_model_is_asked_in_place_and_reads_from_the_cache(start, protocol):
    rig = await start(window=14_000, advertised=True, alternating=True)
    agent = rig.agent(protocol, fields={"stop": ["END"]})
    await rig.talk(agent, 10)
    (asked,) = own(rig.provider)
    ((_, bill),) = rig.tree().bills
    assert asked.purpose == "compaction" and "stop" not in asked.envelope.fields and asked.tools == {"read"}
    assert "## Constraints & Preferences" in asked.messages[-1].text
    assert bill.usage.cached > 0.85 * bill.usage.input


async def test_each_summary_updates_the_one_before_and_file_lists_add_up(start, protocol):
    rig = await start({"pruning": {"mode": "off"}}, window=9000, advertised=True, summarize=numbered())
    agent = rig.agent(protocol)
    await rig.work(agent, 16)
    first, *_, last = (edit.change for edit in rig.edits("compaction"))
    assert "Summary number 1." in own(rig.provider)[1].text and "Summary number 1." not in rig.view
    assert "## Current Turn" in own(rig.provider)[0].text
    assert set(first.read) < set(last.read) and first.read[-1] in rig.view


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "json_object"}}, {"tool_choice": "required"}, {"n": 2}]
)
async def test_a_constrained_request_gets_a_standalone_summary_and_recall_where_its_replies_can_be_spliced(
    start, fields
):
    rig = await start(window=9000, advertised=True)
    await rig.talk(rig.agent(CHAT, fields=fields), 8)
    asked = own(rig.provider)[0]
    assert "<transcript>" in asked.text and not fields.keys() & asked.envelope.fields.keys()
    assert ("context_tree_query" in rig.provider.answered[-1].tools) == ("n" not in fields)
    assert "simulated summary" in rig.view


async def test_a_long_transcript_goes_in_a_bounded_number_of_chunks_that_fit(start, protocol):
    rig = await start(window=6000, advertised=True, summarize=numbered())
    agent = rig.agent(protocol)
    await rig.elsewhere(agent, rig.talk, 80)
    await agent.ask()
    asked = own(rig.provider)
    assert 1 < len(asked) <= 6 and all(seen.tokens <= 6000 for seen in asked)
    assert RULE in asked[0].text and "Summary number 1." in asked[1].text and f"number {len(asked)}." in rig.view
    assert agent.key in str(asked[0].headers)


@pytest.mark.parametrize("speaks", PROTOCOLS)
@pytest.mark.parametrize("key", ["sk-own", None])
async def test_a_summarizer_elsewhere_gets_its_own_key_and_never_the_clients(start, monkeypatch, speaks, key):
    for name in ("CHEAP_KEY", "OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "sk-own" if name == "CHEAP_KEY" else "sk-stray")
    async with Provider(summarize=numbered()) as cheap:
        settings = {"model": "cheap", "base_url": cheap.url, "protocol": speaks, "api_key_env": key and "CHEAP_KEY"}
        rig = await start({"summarizer": settings | {"thinking": "low"}}, window=9000, advertised=True)
        agent = rig.agent(CHAT)
        await rig.talk(agent, 8)
    asked, headers = cheap.seen[0], str(cheap.seen[0].headers)
    assert (asked.protocol.name, asked.envelope.model, rig.provider.summaries) == (speaks, "cheap", 0)
    assert ("sk-own" in headers, agent.key in headers, "sk-stray" in headers) == (bool(key), False, False)
    assert b'"low"' in asked.body and "Summary number" in rig.view


async def never(_):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "summarize",
    [
        lambda _: Fail(500, {"error": "Broken"}),
        lambda _: Say(" "),
        lambda _: Say("Discard this.", cut_off=True),
        lambda _: Say("Discard this.", [("read", {})]),
        never,
        lambda _: Say("Discard this: I cannot help with that."),
    ],
    ids=["fails", "empty", "cut off", "calls", "silent", "refuses"],
)
async def test_without_a_usable_summary_the_digest_is_enough_and_the_summarizer_gets_a_rest(start, summarize):
    rig = await start({"summarizer": {"timeout": 0.3}}, window=9000, advertised=True, summarize=summarize)
    await rig.talk(rig.agent(CHAT), 25)
    assert RULE in rig.view and "Discard" not in rig.view
    assert len(rig.edits("compaction")) > 3 and rig.provider.summaries <= 2


async def test_a_background_summary_holds_up_no_request_and_leaves_no_gap(start, protocol):
    rig = await start(EARLY, summarize=(held := Held()))
    agent = rig.agent(protocol)
    results = await rig.work(agent, 18)  # one long turn
    assert rig.provider.summaries == 1 and not rig.edits()
    held.release.set()
    await until(lambda: rig.tree().bills)
    await agent.ask()
    (edit,) = rig.edits()
    summarized = own(rig.provider)[0].text
    assert edit.reason == "proactive" and "The held summary." in rig.view
    assert all(text in summarized or text in rig.view for text in results.values())


async def test_a_summary_whose_branch_was_abandoned_is_not_used(start):
    rig = await start(EARLY, summarize=(held := Held()))
    agent = rig.agent(CHAT)
    await rig.talk(agent, 11)
    fork = list(agent.history)
    await rig.talk(agent, 4)
    held.release.set()
    await until(lambda: rig.tree().bills)
    agent.history = fork
    rig.provider.summarize = never
    await rig.talk(agent, 5)
    assert "held summary" not in rig.view


async def test_a_finished_summary_survives_a_restart(start):
    rig = await start(EARLY)
    agent = rig.agent(CHAT)
    while not rig.provider.summaries:
        await rig.talk(agent, 1)
        await asyncio.sleep(0.02)
    await rig.restart()
    await agent.ask()
    assert rig.provider.summaries == 1 and "simulated summary" in rig.view


async def test_a_single_large_request_buys_no_background_summary(start):
    rig = await start(EARLY)
    agent = rig.agent(CHAT)
    await rig.elsewhere(agent, rig.talk, 20)
    await agent.ask()
    await asyncio.sleep(0.1)
    assert not rig.provider.summaries


async def test_the_model_asks_for_a_compaction_which_comes_when_its_turn_ends(start, protocol, stream):
    rig = await start({"tools": "always"}, summarize=numbered())
    agent = rig.agent(protocol, stream)
    await rig.talk(agent, 6)
    rig.provider.script = lambda _: Say(calls=[("read", {"path": "a"})])
    reply = await rig.ask(agent, Say(calls=[("compact_context", {"instructions": "Keep the retry logic."})]))
    agent.give(Result(reply.calls[0].call_id, "ok"))
    await rig.ask(agent, Say("Finished."))
    assert not rig.edits("compaction")
    await until(lambda: rig.tree().bills)
    agent.say("Next.")
    await rig.talk(agent, 3)
    assert [edit.reason for edit in rig.edits("compaction")] == ["model"]
    assert "<focus>\nKeep the retry logic." in own(rig.provider)[0].text and "Summary number 1." in rig.view


async def test_with_compaction_off_the_overflow_is_relayed_and_the_command_still_works(start):
    rig = await start({"compaction": {"enabled": False}}, window=9000)
    agent = rig.agent(CHAT)
    with pytest.raises(Refused, match="too long"):
        await rig.talk(agent, 12)
    agent.history[-1] = CHAT.user("/compact")
    assert (await agent.ask()).text.startswith("Compacted")
    agent.say("Go on.")
    assert (await agent.ask()).text


async def test_a_configured_window_applies_to_the_models_that_match(start):
    rig = await start({"models": {"small-*": {"context_window": 9000}}})
    for model in ("small-1", "large-1"):
        await rig.talk(rig.agent(CHAT, model=model), 10)
        assert (rig.provider.answered[-1].tokens < 9000) == (model == "small-1")


@pytest.mark.parametrize(("switched_on", "session"), [(True, "s1"), (True, None), (False, "s1")])
async def test_a_rewind_carries_a_branch_summary_only_when_switched_on_and_in_a_session(
    start, protocol, switched_on, session
):
    rig = await start({"compaction": {"branch_summaries": switched_on}}, summarize=numbered())
    agent = rig.agent(protocol, headers={"x-session-id": session} if session else {})
    await agent.ask()
    fork = list(agent.history)
    agent.say("Try the regex approach.")
    await rig.work(agent, 3, 300, "Hm.")
    agent.history = [*fork, protocol.user("Try a parser instead.")]
    await rig.work(agent, 1, 300, "Hm.")
    if wanted := bool(switched_on and session):
        await until(lambda: rig.tree().bills)
        assert own(rig.provider)[0].purpose == "branch" and "regex approach" in own(rig.provider)[0].text
    await rig.work(agent, 2, 300, "Hm.")
    assert (rig.view.count("Summary number 1."), rig.provider.summaries) == (wanted, wanted)
    assert ("<files-read>" in rig.view) == wanted and len(rig.store.conversations()) == 1


async def test_copies_of_a_first_request_buy_one_summary(start):
    async def slow(_):
        await asyncio.sleep(0.3)
        return Say("## Goal\nOne summary.\n## Next Steps")

    rig = await start(window=8000, advertised=True, summarize=slow)
    agent = rig.agent(CHAT)
    await rig.elsewhere(agent, rig.talk, 6)
    answers = await asyncio.gather(*[agent.post(agent.body()) for _ in range(3)])
    assert [status for status, _ in answers] == [200] * 3 and rig.provider.summaries == 1


async def test_no_summary_is_bought_to_fold_a_request_that_the_record_must_quote(start):
    rig = await start(window=10_000, advertised=True)
    agent = rig.agent(CHAT)
    await agent.ask()
    agent.say(prose(24_000))
    await rig.work(agent, 3, 300)
    await agent.ask()
    assert not rig.provider.summaries


async def test_the_agent_does_not_wait_for_a_summary_while_its_output_limit_fits(start):
    async def never(_):
        await asyncio.Event().wait()

    rig = await start(window=60_000, advertised=True, summarize=never)
    agent = rig.agent(CHAT)
    async with asyncio.timeout(60):
        while not rig.provider.answered or rig.provider.answered[-1].tokens < 54_000:
            await rig.talk(agent, 1)
    assert not rig.edits()


async def test_a_side_request_does_not_use_up_the_background_summary(start):
    rig = await start(EARLY, summarize=numbered())
    agent = rig.agent(CHAT)
    while not rig.provider.summaries:
        await rig.talk(agent, 1)
    side = rig.agent(CHAT)
    side.history = [*agent.history[:-1], CHAT.user("Suggest a title.")]
    async with asyncio.timeout(10):
        while "Summary number 1." not in rig.view:
            await side.post(side.body())
    await agent.ask()
    assert "Summary number 1." in rig.view and "Suggest a title." not in rig.view and rig.provider.summaries == 1


async def test_a_request_that_leaves_no_room_for_a_reply_is_compacted_even_for_a_small_gain(start):
    rig = await start(window=10_000, advertised=True)
    agent = rig.agent(CHAT)
    await rig.talk(agent, 2, 3500)
    await agent.ask()
    agent.say(prose(30_000)[: int((9900 - rig.provider.answered[-1].tokens) * 3.2)])
    await agent.ask()
    assert rig.provider.answered[-1].tokens < 9400 and RULE in rig.view
