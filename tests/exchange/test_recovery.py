import asyncio
import json

import pytest

from proxy.exchange import outlet
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.usage import Usage
from proxy.simulation.agent import Refused
from proxy.simulation.filler import SUMMARY_LINE
from proxy.simulation.provider import Fail, Provider, Say, filler_summary
from tests.rig import RULE, prose, until
from tests.sdks import ask_with_sdk

CHAT, MESSAGES, _ = PROTOCOLS.values()


def refusal(message, status=400):
    return Fail(status, {"error": {"message": message}})


def attempts(rig):
    return [seen for seen in rig.provider.seen if not seen.purpose]


@pytest.mark.parametrize("on_overflow", ["error", "vague"])
async def test_first_contact_at_many_windows_is_answered_and_each_retry_is_smaller(start, protocol, on_overflow):
    rig = await start(window=6000, on_overflow=on_overflow)
    agent = rig.agent(protocol)
    await rig.elsewhere(agent, rig.talk, 60)
    assert (await agent.ask()).text == "Done."
    sizes = [seen.tokens for seen in attempts(rig)]
    assert sizes == sorted(set(sizes), reverse=True) and len(sizes) <= (2 if on_overflow == "error" else 6)
    assert RULE in rig.view


async def test_an_overflow_in_a_200_body_is_recovered(start, protocol, stream):
    rig = await start()
    agent = rig.agent(protocol, stream)
    await rig.work(agent, 12)
    assert (await rig.ask(agent, refusal("The conversation is too long.", 200), Say("Fine."))).text == "Fine."
    assert attempts(rig)[-1].tokens < attempts(rig)[-2].tokens


@pytest.mark.parametrize(("steps", "shrunk"), [(8, False), (15, True)])
async def test_the_output_limit_is_lowered_if_useful_room_is_left_and_else_the_view_shrinks(
    start, protocol, steps, shrunk
):
    def budgeted(seen):
        text = f"input and max_tokens exceed the context limit: {seen.tokens} + {seen.envelope.limit} > 21000"
        return refusal(text) if seen.tokens + seen.envelope.limit > 21_000 else Say("Fine.")

    rig = await start(script=budgeted)
    agent = rig.agent(protocol, fields=protocol.with_limit({}, 20_000))
    await rig.elsewhere(agent, rig.work, steps)
    assert (await agent.ask()).text == "Fine."
    assert (len(attempts(rig)), bool(rig.edits())) == (2, shrunk)


async def test_a_limit_on_images_drops_the_old_ones(start):
    rig = await start(
        script=lambda seen: refusal("too many images") if seen.body.count(b"image/png") > 2 else Say("Seen.")
    )
    agent = rig.agent(MESSAGES)
    for number in range(5):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": f"AAA{number}"}}
        agent.history.append(MESSAGES.message({"role": "user", "content": [image]}))
        assert (await agent.ask()).text == "Seen."
        assert f"AAA{number}".encode() in rig.provider.answered[-1].body


async def test_manual_thinking_stays_until_it_is_refused_and_later_thinking_stays(start):
    rig = await start({"pruning": {"mode": "manual"}})
    rig.allow_invalid = True
    agent = rig.agent(MESSAGES, fields={"thinking": {"type": "enabled", "budget_tokens": 1024}})
    await rig.work(agent, 3, thinking="Early.")
    await agent.ask()
    agent.say("/pruner now")
    await agent.ask()
    agent.say("Go on.")
    await rig.work(agent, 3, thinking="Late.")
    assert len(rig.provider.invalid) == 1 and "Early." not in rig.view and rig.view.count("Late.") == 2


async def test_a_signature_refused_on_an_untouched_view_is_the_clients_affair(start):
    rig = await start()
    agent = rig.agent(MESSAGES)
    await rig.work(agent, 1, thinking="Hm.")
    with pytest.raises(Refused, match="signature"):
        await rig.ask(agent, refusal("Invalid `signature` in `thinking` block"))


@pytest.mark.parametrize("advertised", [True, False])
async def test_silent_truncation_is_found_out_by_the_usage(start, protocol, advertised):
    rig = await start(window=6000, on_overflow="truncate", advertised=advertised)
    agent = rig.agent(protocol, stream=protocol is MESSAGES)  # only Messages reports usage before the first word
    await rig.elsewhere(agent, rig.talk, 30)
    assert (await agent.ask()).text == "Done."


async def test_truncation_that_creeps_in_is_found_out_too(start):
    rig = await start(window=6000, on_overflow="truncate")
    agent = rig.agent(CHAT, stream=False)
    await rig.talk(agent, 120, 300)
    assert rig.provider.overflows <= 20 and rig.provider.seen[-1].tokens <= 6000


async def test_half_a_question_is_not_answered_even_when_the_window_is_unknown(start, protocol):
    rig = await start(window=6000, on_overflow="truncate")
    agent = rig.agent(protocol, stream=False)
    agent.say(prose(80_000))
    with pytest.raises(Refused, match="in silence"):
        await agent.ask()


@pytest.mark.parametrize("on_overflow", ["truncate", "accept"])
async def test_half_a_question_gets_an_error_that_names_the_cause(start, protocol, stream, on_overflow):
    rig = await start(window=6000, on_overflow=on_overflow, advertised=True)
    agent = rig.agent(protocol, stream)
    agent.say(prose(80_000))
    with pytest.raises(Refused, match="context window of 6,000") as refused:
        await agent.ask()
    assert refused.value.status == 400 and not rig.provider.summaries


async def test_text_that_takes_few_tokens_is_no_sign_of_truncation(start):
    rig = await start(bytes_per_token=30)
    agent = rig.agent(CHAT, stream=False)
    agent.say(("=" * 79 + "\n") * 500)
    assert (await agent.ask()).text == "Done." and not rig.edits()


async def test_low_usage_is_innocent_when_the_client_asked_the_provider_to_edit(start):
    rig = await start(window=6000, on_overflow="truncate")
    agent = rig.agent(MESSAGES, fields={"context_management": {"edits": [{"type": "clear_tool_uses"}]}})
    await rig.elsewhere(agent, rig.talk, 12)
    await agent.ask()
    assert len(attempts(rig)) == 1 and not rig.edits()


@pytest.mark.parametrize("on_overflow", ["error", "vague"])
async def test_a_result_larger_than_the_window_is_cut_and_the_rest_can_be_recalled(start, protocol, on_overflow):
    rig = await start(window=8000, on_overflow=on_overflow)
    agent = rig.agent(protocol)
    await rig.work(agent, 2, 500)
    ((call_id, text),) = (await rig.work(agent, 1, 200_000)).items()
    await rig.ask(agent, Say(calls=[("context_tree_query", {"ids": [call_id], "offset": 100_000})]))
    assert all(piece in rig.view for piece in (text[:200], text[-200:], text[100_000:101_000], RULE))


async def test_a_new_result_that_fits_is_shown_whole_even_in_the_reserve(start, protocol):
    rig = await start(window=12_000, advertised=True)
    agent = rig.agent(protocol)
    await rig.talk(agent, 5)
    (text,) = (await rig.work(agent, 1, 30_000)).values()
    await agent.ask()
    assert text in rig.view and RULE in rig.view and not rig.provider.overflows


async def test_a_call_larger_than_the_window_does_not_end_the_conversation(start, protocol):
    rig = await start(window=6000)
    agent = rig.agent(protocol)
    (call,) = (await rig.ask(agent, Say(calls=[("read", {"path": prose(60_000)})]))).calls
    agent.give(Result(call.call_id, "ok"))
    await rig.work(agent, 2, 300)
    assert RULE in rig.view


async def test_a_length_stop_at_the_window_is_continued_in_the_same_reply(start, protocol, stream):
    rig = await start({"compaction": {"reserve_tokens": 0}}, window=12_000, advertised=True)
    agent = rig.agent(protocol, stream)
    await rig.talk(agent, 8)
    begun = prose(int((12_000 - rig.provider.answered[-1].tokens - 1400) * 3.2))
    rig.provider.queue[:] = [Say(begun, thinking="Hm.", cut_off=True), Say(" The end.", thinking="So.")]
    reply = await ask_with_sdk(agent)
    assert (reply.text.replace("\n The", " The"), reply.stop) == ((begun if stream else "") + " The end.", "end")
    assert (begun in rig.view) == stream and len(rig.edits("compaction")) == 1
    before = rig.provider.answered[-1]
    agent.say("Thanks.")
    await agent.ask()
    assert rig.provider.answered[-1].extends(before)


async def test_a_length_stop_is_continued_only_once(start):
    rig = await start()
    agent = rig.agent(CHAT)
    await rig.talk(agent, 12)
    reply = await rig.ask(agent, *[Say("More. ", cut_off=True)] * 3)
    assert (reply.text, reply.stop) == ("More. More. ", "length")


async def test_a_length_stop_inside_a_call_is_relayed_and_the_next_request_has_room(start):
    rig = await start()
    agent = rig.agent(CHAT)
    await rig.talk(agent, 10)
    reply = await rig.ask(agent, Say("Writing.", [("read", {"path": "a"})], cut_off=True))
    full = rig.provider.answered[-1].tokens
    agent.give(Result(reply.calls[0].call_id, "Your call was cut off."))
    await agent.ask()
    assert reply.stop == "length" and rig.provider.answered[-1].tokens < full * 0.75


async def test_a_reply_that_used_up_its_limit_is_relayed(start, protocol, stream):
    rig = await start()
    agent = rig.agent(protocol, stream)
    await rig.talk(agent, 10)
    agent.fields = protocol.with_limit({}, 100)
    assert (await rig.ask(agent, Say("word " * 64, cut_off=True))).stop == "length" and not rig.edits()


async def test_a_waiting_stream_is_kept_alive_and_a_late_error_is_an_event(start, protocol, monkeypatch):
    async def slow(seen):
        await asyncio.sleep(0.7)
        return refusal("Slow down", 429) if "again" in seen.text else Say("Late.")

    monkeypatch.setattr(outlet, "KEEPALIVE_SECONDS", 0.01)
    rig = await start(script=slow)
    first, second = rig.agent(protocol), rig.agent(protocol)
    second.say("Once again.")
    reply, (status, data) = await asyncio.gather(ask_with_sdk(first), second.post(second.body()))
    assert (reply.text, status) == ("Late.", 200)
    assert data.startswith((b": keep-alive", b"event: ping"))
    assert json.loads(data.rpartition(b"data:")[2])["error"]["message"] == "Slow down"


async def test_a_summary_outlives_a_client_that_hangs_up(start, protocol):
    release = asyncio.Event()

    async def held(seen):
        await release.wait()
        return filler_summary(seen)

    rig = await start(window=8000, advertised=True, summarize=held)
    agent = rig.agent(protocol)
    await rig.elsewhere(agent, rig.talk, 6)
    asking = asyncio.create_task(agent.ask())
    await until(lambda: rig.provider.summaries)
    asking.cancel()
    await until(lambda: not rig.service.runtime.outlets)
    release.set()
    await agent.ask()
    assert rig.provider.summaries == 1 and "simulated summary" in rig.view


async def test_usage_that_leaves_cached_tokens_out_is_no_sign_of_truncation(start):
    class Uncached(Provider):
        def _bill(self, seen, output_weight):
            usage = super()._bill(seen, output_weight)
            return Usage(usage.input - usage.cached, 0, 0, usage.output)

    async with Uncached() as gateway:
        rig, system = await start({"upstream": gateway.url}), prose(20_000)
        for _ in range(2):  # the second conversation finds its system prompt cached
            agent = rig.agent(CHAT, stream=False, system=system)
            for _ in range(6):
                agent.say(prose(2000))
                assert (await agent.ask()).text == "Done."
    assert len(gateway.seen) == 12 and not rig.edits()


async def test_a_stated_window_is_dropped_when_the_provider_takes_more(start):
    rig = await start(window=6000)
    agent = rig.agent(CHAT, stream=False)
    await rig.talk(agent, 8)
    rig.provider.window = 100_000
    agent.say(prose(40_000))
    assert (await agent.ask()).text == "Done."
    edits = len(rig.edits())
    agent.say("Go on.")
    await rig.restart()
    await rig.talk(agent, 3)
    assert len(rig.edits()) == edits


async def test_a_record_written_for_a_larger_window_is_written_anew(start, protocol):
    rig = await start(window=40_000)
    agent = rig.agent(protocol)
    for _ in range(30):
        await agent.ask()
        agent.say(prose(1400))
    await agent.ask()
    agent.say("/compact")
    await agent.ask()
    agent.say("Go on.")
    rig.provider.window, rig.provider.on_overflow = 1500, "vague"
    assert (await agent.ask()).text == "Done." and RULE in rig.view


async def test_a_new_image_over_the_byte_limit_gives_way_and_the_history_stays(start):
    rig = await start(
        script=lambda seen: refusal("Request Entity Too Large", 413) if len(seen.body) > 400_000 else Say("Seen.")
    )
    agent = rig.agent(MESSAGES)
    await rig.talk(agent, 12)
    (call,) = (await rig.ask(agent, Say(calls=[("read", {"path": "a.png"})]))).calls
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 900_000}}
    agent.give(Result(call.call_id, "A picture.", media=(image,)))
    assert (await agent.ask()).text == "Seen."
    assert "1 attachments did not fit" in rig.view and not rig.edits("compaction")


@pytest.mark.parametrize("on_overflow", ["error", "vague"])
async def test_a_message_that_all_but_fills_the_window_is_answered_and_the_summary_comes_back(
    start, protocol, on_overflow
):
    rig = await start(window=20_000, on_overflow=on_overflow)
    agent = rig.agent(protocol)
    await rig.talk(agent, 16)
    await agent.ask()
    agent.say(text := prose(80_000)[:61_200])
    assert (await agent.ask()).text == "Done." and text in rig.view
    assert RULE in rig.view
    agent.say("Go on.")
    await rig.talk(agent, 2)
    assert SUMMARY_LINE in rig.view


@pytest.mark.parametrize("mode", ["auto", "every-turn"])
async def test_a_result_that_all_but_fills_the_window_is_shown_whole_and_the_summary_comes_back(start, protocol, mode):
    rig = await start({"pruning": {"mode": mode}}, window=20_000, advertised=True)
    agent = rig.agent(protocol)
    await rig.talk(agent, 16)
    (call,) = (await rig.ask(agent, Say(calls=[("read", {"path": "a"})]))).calls
    agent.give(Result(call.call_id, text := prose(80_000)[:59_500]))
    await rig.work(agent, 1)
    assert text in rig.view and RULE in rig.view and SUMMARY_LINE not in rig.view
    await agent.ask()
    assert SUMMARY_LINE in rig.view


async def test_a_length_stop_with_no_output_is_an_overflow_that_a_new_result_can_cause(start, protocol, stream):
    class Choking(Provider):
        async def _scripted(self, seen):
            return Say(cut_off=True) if seen.tokens > 8000 else await super()._scripted(seen)

        def _bill(self, seen, output_weight):
            return Usage(8000) if seen.tokens > 8000 else super()._bill(seen, output_weight)

    async with Choking() as server:
        rig = await start({"upstream": server.url})
        agent = rig.agent(protocol, stream)
        await agent.ask()
        agent.say("Read it.")
        server.queue[:] = [Say(calls=[("read", {"path": "a"})])]
        (call,) = (await agent.ask()).calls
        agent.give(Result(call.call_id, prose(32_000)))
        assert (await agent.ask()).text == "Done."


@pytest.mark.parametrize("seen_before", [True, False])
async def test_a_request_just_over_a_silent_servers_window_is_not_answered_in_part(start, protocol, seen_before):
    server = {"window": 8000, "advertised": True, "on_overflow": "accept", "bytes_per_token": 2 if seen_before else 3}
    rig = await start({"compaction": {"reserve_tokens": 0}}, **server)
    agent = rig.agent(protocol)
    if seen_before:
        await rig.talk(agent, 2)
        await agent.ask()
        agent.say(prose(8200))
    else:
        await rig.elsewhere(agent, rig.talk, 6)
    assert (await agent.ask()).text == "Done."
