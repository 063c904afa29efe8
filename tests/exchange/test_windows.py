"""What a provider's odd responses may teach about its window, and whom that binds."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from proxy.protocols import PROTOCOLS
from proxy.protocols.usage import Usage
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from tests.rig import prose

CHAT, MESSAGES, _ = PROTOCOLS.values()


def error(message, status=400):
    return Fail(status, {"error": {"message": message}})


NO_FIGURE = error("The prompt is too long.")


def scaled(factor):
    return lambda seen, usage: Usage(int(usage.input * factor), 0, 0, usage.output)


def attempts(rig):
    return [seen for seen in rig.provider.seen if not seen.purpose]


def is_whole(rig, agent):
    return all(message.text in rig.view for message in agent.history[:-2])


async def chatting(rig, turns, protocol=CHAT, size=4000, **more):
    agent = rig.agent(protocol, False, tools=(), **more)
    await rig.talk(agent, turns, size)
    return agent


def thinking_in_the_total(body):
    body["usage"]["total_tokens"] += 2040


ODD = {
    "another tokenizer": ([], scaled(0.7)),
    "a far lower count": ([], scaled(0.2)),
    "a doubled count": ([], scaled(2)),
    "an overflow with no figure": ([NO_FIGURE], None),
    "a fallback's window": ([error("prompt is too long: 5100 tokens > 4096 maximum")], None),
    "a fallback's output budget": ([error("input and max_tokens exceed the context limit: 5100 + 2048 > 6500")], None),
    "thinking that used the limit up": ([Say("It begins", cut_off=True, amend=thinking_in_the_total)], None),
    "an early length stop": ([Say("It begins", cut_off=True)], None),
    "an empty reply": ([Say()], None),
}


@pytest.mark.parametrize(("replies", "report"), ODD.values(), ids=ODD)
async def test_one_odd_response_costs_a_bystander_nothing_and_its_own_conversation_nothing_for_long(
    start, replies, report
):
    rig = await start(window=100_000, advertised=True)
    bystander, other = await chatting(rig, 3, size=20_000), await chatting(rig, 4)
    rig.provider.report = report
    await rig.ask(other, *replies)
    rig.provider.report = None
    other.say("Go on.")
    for agent in (bystander, other):
        await rig.talk(agent, 2, 100)
        assert is_whole(rig, agent)


@pytest.mark.parametrize(
    "failure",
    [
        error("Out of memory: 22 GB are needed and 17 GB are free. Try a smaller context size.", 500),
        error(str([{"msg": "Input should be 'text'", "input": "What does context_length_exceeded mean?"}])),
    ],
    ids=["out of memory", "it quotes the user"],
)
async def test_an_error_that_only_looks_like_an_overflow_is_relayed(start, failure):
    rig = await start()
    agent = await chatting(rig, 4)
    agent.say("What does context_length_exceeded mean?")
    with pytest.raises(Refused) as refused:
        await rig.ask(agent, failure)
    await rig.talk(agent, 1)
    assert refused.value.status == failure.status and not rig.edits()


async def test_a_request_that_warms_the_cache_gets_its_empty_answer(start):
    rig = await start()
    agent = rig.agent(MESSAGES, False, system=prose(30_000), fields={"max_tokens": 0})
    assert (await rig.ask(agent, Say(cut_off=True))).stop == "length" and len(attempts(rig)) == 1


async def test_a_complete_answer_is_not_withheld_for_usage_that_fits_no_window(start, protocol, stream):
    rig = await start(report=lambda seen, usage: replace(usage, input=600, cached=0, written=0))
    agent = rig.agent(protocol, stream)
    agent.say(prose(30_000))
    assert (await agent.ask()).text == "Done." and len(attempts(rig)) == 1


async def test_an_overflow_that_comes_as_an_empty_reply_is_found_out_at_the_second(start):
    rig = await start(script=lambda seen: Say() if seen.tokens > 6000 else Say(prose(3000)))
    agent, empty = rig.agent(CHAT, False, tools=()), 0
    for turn in range(14):
        if not (await agent.ask()).text:
            empty += 1
            agent.history.pop()
        agent.say(f"Part {turn}?")
    assert empty == 1


async def test_a_disproved_guess_is_undone_and_the_view_then_stays(start, protocol, stream):
    rig = await start()
    agent = rig.agent(protocol, stream)
    await rig.talk(agent, 6)
    await rig.ask(agent, NO_FIGURE)
    assert not is_whole(rig, agent)
    agent.say("Go on.")
    await rig.talk(agent, 4, 100)
    before = rig.provider.answered[-1]
    await rig.restart()
    await rig.talk(agent, 1, 100)
    assert is_whole(rig, agent) and rig.provider.answered[-1].extends(before)
    assert [edit.reason for edit in rig.edits("undo")] == ["guess disproved"]


async def test_a_guess_that_a_large_message_disproves_is_undone_too(start):
    rig = await start()
    agent = await chatting(rig, 6)
    await rig.ask(agent, NO_FIGURE)
    agent.say(prose(60_000))
    await rig.talk(agent, 2, 100)
    assert is_whole(rig, agent)


async def test_a_guess_is_tested_in_a_mode_that_edits_every_request(start):
    rig = await start({"pruning": {"mode": "every-turn"}})
    agent = rig.agent(CHAT)
    await rig.talk(agent, 6)
    await rig.ask(agent, NO_FIGURE)
    agent.say("Go on.")
    await rig.work(agent, 2, 600)
    await rig.work(agent, 2, 600)
    assert agent.history[1].text in rig.view and rig.edits("undo")


async def test_a_true_guess_is_tested_ever_more_rarely_and_leaves_no_trace(start, stream):
    rig = await start(window=8000, on_overflow="vague")
    agent = rig.agent(CHAT, stream)
    await rig.elsewhere(agent, rig.talk, 7)
    await rig.talk(agent, 3, 50)
    refusals = rig.provider.overflows
    await rig.talk(agent, 22, 50)
    answered = list(rig.provider.answered)[-20:]
    assert rig.provider.overflows - refusals == 2 and not rig.edits("undo")
    assert all(later.extends(earlier) for earlier, later in pairwise(answered))


async def test_three_conversations_confirm_a_window_for_the_next(start):
    rig, paid = await start(window=8000, on_overflow="vague"), []
    for _ in range(4):
        agent, before = rig.agent(CHAT, False), rig.provider.overflows
        await rig.elsewhere(agent, rig.talk, 7)
        await rig.talk(agent, 5, 50)
        paid.append(rig.provider.overflows - before)
    assert min(paid[:3]) >= 2 and paid[3] == 0


async def test_truncation_of_a_stream_with_no_usage_is_found_out_and_the_clients_bytes_stay_its_own(start):
    rig = await start(window=8000, on_overflow="truncate")
    agent, cut = rig.agent(CHAT, tools=(), fields={"stream_options": None}), 0
    for turn in range(14):
        body = agent.body()
        rig.provider.script = lambda seen: Say(prose(3000))
        status, data = await agent.post(body)
        assert status == 200 and b"prompt_tokens" not in data
        assert rig.edits() or attempts(rig)[-1].body == body
        cut += b"a part of the prompt" in data
        agent.history.append(CHAT.message({"role": "assistant", "content": prose(3000)}))
        agent.say(f"Part {turn}?")
    counts = [seen for seen in rig.provider.seen if seen.purpose == "count"]
    assert cut <= 3 and attempts(rig)[-1].tokens <= 8000 and all(seen.envelope.limit == 1 for seen in counts)
