"""Clients that leave their history with the provider."""

import gzip
import json

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.wire import dumps, loads
from proxy.server.service import Service
from proxy.simulation.agent import Refused
from proxy.simulation.memory import Memory
from proxy.simulation.provider import Say
from proxy.store import StoreError
from tests.remote_clients import Chain, InConversation, Linking, References, Thread
from tests.rig import READ, RULE, prose

RESPONSES, MESSAGES = PROTOCOLS["responses"], PROTOCOLS["messages"]
RECALL = "context_tree_query"
WINDOW = 12_000


every_kind = pytest.mark.parametrize("kind", [Chain, References, Thread])


def client(rig, kind, stream=True):
    agent = kind(rig.http, rig.url, MESSAGES if kind is Thread else RESPONSES, stream=stream, tools=[READ])
    agent.say(f"Rewrite the importer. {RULE}")
    return agent


def assert_logged_whole(rig, agent):
    (conversation,) = rig.store.conversations()
    tree = rig.tree()
    assert len(tree.path(conversation.tip)) == len(tree.messages), "it has branched"
    logged = [message.normal for message in tree.history(conversation.tip).messages]
    assert logged == [message.normal for message in agent.history[: len(logged)]]
    assert len(logged) >= agent.held - 3  # all but the last reply


async def recalls(rig, agent, results):
    call_id, text = next(iter(results.items()))
    assert text not in rig.view
    reply = await rig.ask(agent, Say("I will look.", [(RECALL, {"ids": [call_id]})]), Say("Found."))
    agent.say("Go on.")
    return text in rig.view and not reply.calls


@every_kind
async def test_it_goes_untouched_then_outlives_the_window_a_recall_and_a_restart(start, kind, stream):
    rig = await start(window=WINDOW, memory=Memory())
    agent = client(rig, kind, stream)
    results = await rig.work(agent, 3, thinking="Hm.")
    assert rig.provider.seen[-1].body == agent.sent
    await rig.work(agent, 11, thinking="Hm.")
    assert await recalls(rig, agent, results)
    await rig.work(agent, 1)
    await agent.fork().ask()
    before = rig.provider.answered[-1]
    await rig.restart()
    await agent.ask()
    assert RULE in rig.view and rig.provider.answered[-1].body == before.body
    assert_logged_whole(rig, agent)


@every_kind
async def test_replicas_take_turns(start, kind):
    rig = await start(window=WINDOW, memory=Memory())
    agent, results = client(rig, kind), {}
    async with Service(rig.config(), rig.clock) as second:
        for agent.url in [rig.url, second.url] * 7:
            results |= await rig.work(agent, 1)
        assert await recalls(rig, agent, results)
    assert_logged_whole(rig, agent)


@every_kind
async def test_forks_that_make_the_same_call_stay_apart_when_read_from_the_log(start, kind):
    rig = await start({"tools": "always"}, memory=Memory())  # so that every history is spelled out
    trunk = client(rig, kind)
    await rig.work(trunk, 2)
    forks = {"north": trunk.fork(), "south": trunk.fork()}
    for name, fork in forks.items():
        (call,) = (await rig.ask(fork, Say(calls=[("read", {"path": "same"})]))).calls
        fork.give(Result(call.call_id, f"From the {name} fork."))
        await rig.work(fork, 2)
    await rig.restart()
    for name, fork in forks.items():
        await fork.ask()
        assert [one for one in forks if f"the {one} fork" in rig.view] == [name]
    assert len(rig.store.conversations()) == 1


@every_kind
async def test_the_id_of_a_reply_that_the_proxy_wrote_works_too(start, kind):
    rig = await start({"commands": True}, memory=Memory())
    agent = client(rig, kind)
    await agent.ask()
    agent.say("/pruner status")
    await agent.ask()
    agent.say("Go on.")
    agent.headers, plain = {"content-encoding": "gzip"}, agent.body
    agent.body = lambda: gzip.compress(plain())
    assert (await agent.ask()).text == "Done." and len(rig.provider.seen) == 2
    assert RULE in rig.view and "content-encoding" not in rig.provider.seen[-1].headers


@pytest.mark.parametrize(("kind", "reply"), [(Chain, Say(thinking="Hm.", cut_off=True)), (Thread, Say())])
async def test_a_reply_that_could_not_be_sent_back_is_left_out_of_the_history(start, kind, reply):
    rig = await start({"tools": "always"}, memory=Memory())
    agent = client(rig, kind)
    for restarts in (False, True):
        await rig.ask(agent, reply)
        agent.say("Go on.")
        if restarts:
            await rig.restart()
        await rig.work(agent, 1)
    assert RULE in rig.view


async def test_a_streamed_reply_with_a_recall_in_it_can_start_a_chain(start):
    rig = await start(window=WINDOW, memory=Memory())
    agent = client(rig, Linking)
    assert await recalls(rig, agent, await rig.work(agent, 14))
    agent.__class__ = Chain
    await rig.work(agent, 2)
    assert_logged_whole(rig, agent)


@pytest.mark.parametrize(
    ("kind", "nothing"), [(Chain, {"input": []}), (Chain, {"input": None}), (Thread, {"messages": []})]
)
async def test_a_request_may_continue_with_no_message_of_its_own(start, kind, nothing):
    rig = await start({"tools": "always"}, memory=Memory())
    agent = client(rig, kind)
    await agent.ask()
    assert (await agent.post(dumps(loads(agent.body()) | nothing)))[0] == 200
    assert [one.totals.requests for one in rig.store.conversations()] == [2]


@every_kind
async def test_an_id_opens_nothing_to_another_key_nor_once_its_conversation_is_forgotten(start, kind):
    rig = await start({"tools": "always"}, memory=Memory())
    agent = client(rig, kind)
    await rig.ask(agent, Say("The word is marzipan."))
    agent.say("Go on.")
    stranger = agent.fork()
    stranger.key = "sk-simulated-1111"
    await stranger.ask()
    assert b"marzipan" not in rig.provider.seen[-1].body
    rig.store.forget([one.id for one in rig.store.conversations()])
    assert not rig.store.database.query("SELECT name FROM facts WHERE name LIKE 'id:%'")
    await agent.ask()
    assert b"marzipan" not in rig.provider.seen[-1].body


@every_kind
async def test_it_goes_on_while_the_store_is_down_and_after_a_later_restart(start, kind, monkeypatch):
    async def down(*_, **__):
        store.fault = "down"
        raise StoreError("down")

    rig = await start(window=WINDOW, memory=Memory())
    agent, store = client(rig, kind), rig.service.runtime.store
    results = await rig.work(agent, 2)
    with monkeypatch.context() as patch:
        patch.setattr(store, "call", down)
        await rig.work(agent, 12)
    await rig.restart()
    assert await recalls(rig, agent, results)
    assert_logged_whole(rig, agent)


@pytest.mark.parametrize(
    ("kind", "cause"), [(Chain, "unseen_response"), (Thread, "unseen_thread"), (InConversation, "conversation")]
)
async def test_what_cannot_be_managed_is_relayed_logged_as_one_branch_and_told_once(start, logged, kind, cause):
    rig = await start({"tools": "always"}, memory=Memory())
    agent = client(rig, kind)
    await rig.elsewhere(agent, rig.work, 1)
    for _ in range(4):
        await rig.work(agent, 1)
        assert rig.provider.seen[-1].body == agent.sent
    (conversation,), tree = rig.store.conversations(), rig.tree()
    assert len(tree.path(conversation.tip)) == len(tree.messages) >= 7
    assert all(reply.why.startswith("not managed: ") for reply in tree.replies.values())
    assert rig.service.runtime.events.counts["unmanaged", cause] == 4
    assert logged.getvalue().count("not managed: ") == 1


async def test_a_thread_that_began_elsewhere_is_asked_for_its_history_when_it_overflows(start, stream):
    rig = await start(window=WINDOW, memory=Memory())
    agent = client(rig, Thread, stream)
    results = await rig.elsewhere(agent, rig.work, 1)
    with pytest.raises(Refused) as refused:
        await rig.work(agent, 14)
    assert json.loads(refused.value.body)["error"]["details"] == {"error_code": "thread_not_found"}
    agent.previous = ""  # as the SDK does
    await rig.work(agent, 2)
    assert await recalls(rig, agent, results)


async def test_a_chat_that_began_elsewhere_is_managed_from_its_first_overflow_and_keeps_its_start(start, stream):
    rig = await start(window=WINDOW, memory=Memory())
    agent = client(rig, Chain, stream)
    await rig.elsewhere(agent, rig.talk, 3)
    await rig.talk(agent, 16)
    await rig.restart()
    await rig.talk(agent, 4)
    assert RULE in rig.view and RULE.encode() not in rig.provider.answered[-1].body
    assert len(rig.store.conversations()) == 1 and rig.provider.overflows <= 4


async def test_references_that_the_log_never_saw_are_no_obstacle(start):
    rig = await start(window=WINDOW, memory=Memory())
    agent = client(rig, References)
    results = await rig.elsewhere(agent, rig.work, 3)
    await rig.work(agent, 1)
    assert rig.provider.seen[-1].body == agent.sent
    await rig.work(agent, 10)
    await rig.ask(agent, Say("So far, so good."))
    agent.say("Go on.")
    await rig.talk(agent, 14)
    assert await recalls(rig, agent, results)


async def test_references_cannot_be_spelled_out_past_the_limit_on_a_body(start):
    rig = await start({"limits": {"body_bytes": 100_000}}, memory=Memory())
    agent = client(rig, References)
    reply = await rig.ask(agent, Say(prose(20_000)))
    agent.history += reply.messages * 5
    agent.say("Go on.")
    status, error = await agent.post(agent.body())
    assert status == 413 and b"limits.body_bytes" in error


async def test_a_client_that_has_nothing_stored_leaves_no_ids(start):
    rig = await start()
    await rig.work(rig.agent(RESPONSES, fields={"store": False}), 2)
    await rig.work(rig.agent(MESSAGES), 2)
    assert not rig.store.database.query("SELECT name FROM facts WHERE name LIKE 'id:%'")
