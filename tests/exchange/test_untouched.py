import json

import pytest

from proxy.protocols import PROTOCOLS
from proxy.simulation.provider import Fail, Say
from tests.histories import answer
from tests.rig import prose

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()


async def test_until_the_first_edit_both_sides_get_the_others_bytes(start, protocol, stream):
    rig = await start()
    agent = rig.agent(protocol, stream, headers={"x-extra": "kept", "x-tailfold-scope": "tenant"})
    await rig.work(agent, 2, 300)
    body = json.dumps(json.loads(agent.body()), indent=3).encode()
    _, proxied = await agent.post(body, "?beta=true&a=%26")
    seen = rig.provider.seen[-1]
    assert (seen.body, seen.path.partition("?")[2], seen.headers["x-extra"]) == (body, "beta=true&a=%26", "kept")
    assert "x-tailfold-scope" not in seen.headers and "x-tailfold-edits" not in agent.last_headers
    assert b"Done." in proxied


async def test_odd_values_and_unknown_items_survive_an_edit(start, protocol):
    rig = await start(window=12_000)
    agent = rig.agent(protocol, fields={"x_seed": 10**30 + 1})
    await rig.work(agent, 12)
    odd = {"role": "user", "content": "half an emoji \ud83d, \x00, <|endoftext|>", "x_unknown": [10**25]}
    await rig.ask(agent, Say("Yes."))
    agent.history += [protocol.message(odd), *answer(protocol, "So.").messages, protocol.user("Go on.")]
    await agent.ask()
    sent = json.loads(rig.provider.seen[-1].body)
    assert sent["x_seed"] == 10**30 + 1 and odd in sent[protocol.history_key]
    assert "fold=" in agent.last_headers["x-tailfold-edits"]


@pytest.mark.parametrize("status", [401, 429, 500])
async def test_other_errors_are_relayed_and_not_retried(start, protocol, stream, status):
    rig = await start()
    agent, body = rig.agent(protocol, stream), {"error": {"message": "Slow down", "x": 1}}
    rig.provider.queue.append(Fail(status, body))
    assert await agent.post(agent.body()) == (status, json.dumps(body).encode())
    assert len(rig.provider.seen) == 1


async def test_the_off_header_relays_one_request_untouched(start):
    rig = await start({"pruning": {"mode": "every-turn"}})
    agent = rig.agent(CHAT)
    await rig.work(agent, 4)
    agent.headers["x-tailfold"] = "off"
    await agent.post(body := agent.body())
    assert rig.provider.seen[-1].body == body and "x-tailfold" not in rig.provider.seen[-1].headers


async def test_observing_changes_nothing_and_says_what_would_be_done(start, protocol, logged):
    rig = await start({"observe_only": True, "tools": "always"}, window=30_000)
    agent = rig.agent(protocol)
    await rig.work(agent, 21)
    agent.say(prose(20_000))
    status, _ = await agent.post(body := agent.body())
    assert (status, rig.provider.seen[-1].body, rig.provider.overflows, rig.edits()) == (400, body, 1, [])
    assert "would_edit" in logged.getvalue() and len(rig.tree().replies) == 22


@pytest.mark.parametrize(("protocol", "route"), [(MESSAGES, "/count_tokens"), (RESPONSES, "/input_tokens")])
async def test_counting_routes_count_the_view(start, protocol, route):
    rig = await start(window=12_000)
    agent = rig.agent(protocol)
    await rig.work(agent, 30)
    requests = rig.store.conversations()[0].totals.requests
    _, counted = await agent.post(agent.body(), route)
    assert json.loads(counted)["input_tokens"] < 13_000
    assert rig.store.conversations()[0].totals.requests == requests


async def test_usage_that_the_client_did_not_ask_for_is_not_passed_on(start):
    rig = await start({"pruning": {"mode": "every-turn"}})
    agent = rig.agent(CHAT, fields={"stream_options": None})
    await rig.work(agent, 3)
    assert rig.provider.seen[-1].envelope.fields["stream_options"] == {"include_usage": True}
    assert (await agent.ask()).usage.input == 0
    assert next(reversed(rig.tree().replies.values())).bills[0].reported


async def test_a_server_that_refuses_the_usage_option_is_asked_without_it(start):
    refusal = Fail(422, {"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]})
    rig = await start({"pruning": {"mode": "every-turn"}})
    agent = rig.agent(CHAT, fields={"stream_options": None})
    await rig.work(agent, 3)
    assert (await rig.ask(agent, refusal, Say("Fine."))).text == "Fine."
    assert rig.provider.seen[-1].envelope.fields["stream_options"] is None


async def test_the_log_holds_no_message_text_and_no_key(start, protocol, logged):
    rig = await start(window=8000)
    agent = rig.agent(protocol)
    await rig.work(agent, 10)
    await rig.talk(agent, 10)
    assert "compaction_end" in logged.getvalue()
    assert not any(word in logged.getvalue() for word in (agent.key, "importer", "river", "src/file"))
