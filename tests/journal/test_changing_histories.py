"""Clients that do more than append: one conversation, one branch, and work that follows what is new."""

from functools import partial
from itertools import cycle
from types import SimpleNamespace

import pytest

from proxy.protocols import PROTOCOLS, request
from proxy.reports.skeleton import Skeleton
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from proxy.store import StoreError
from proxy.store.database import Database
from tests.journal import habits
from tests.journal.habits import Client, texts
from tests.rig import prose

CHAT, MESSAGES, RESPONSES = (PROTOCOLS[name] for name in ("chat", "messages", "responses"))
HABITS = [
    (CHAT, partial(habits.sliding, turns=4), "talk"),
    (RESPONSES, partial(habits.sliding_after_the_task, steps=3), "work"),
    (MESSAGES, habits.time_in_the_first_message, "work"),
    (CHAT, habits.counter_in_the_first_message, "talk"),
    (RESPONSES, habits.retrieved_text, "talk"),
    (MESSAGES, habits.retrieved_text, "work"),
    (CHAT, habits.status_message, "work"),
    (MESSAGES, habits.old_results_elided, "work"),
    (RESPONSES, habits.all_at_once, "work"),
]


def summary(goal):
    return f"## Goal\n{goal}\n## Next Steps\nGo on."


def assert_one_path_with_all_that_was_sent(rig, client):
    (conversation,) = rig.store.conversations()
    tree = rig.tree()
    assert len(tree.path(conversation.tip)) == len(tree.messages), "its history has branched"
    assert rig.store.database.query("SELECT COUNT(*) FROM entries WHERE kind = 'message'") == [(len(tree.messages),)]
    logged = [tree.history(reply.anchor, reply) for reply in tree.replies.values()]
    assert [texts(one.messages[one.lead :]) for one in logged] == [texts(sent) for sent in client.sent]


@pytest.mark.parametrize(("protocol", "habit", "steps"), HABITS)
async def test_a_habit_is_one_path_across_replicas_and_restarts(start, protocol, habit, steps):
    rig, other = await start(), await start()
    other.settings = {"upstream": rig.provider.url, "data_dir": str(rig.folder)}
    await other.restart()
    client = Client(agent := rig.agent(protocol), habit)
    more = {"thinking": "Hm."} if steps == "work" and protocol is RESPONSES else {}
    for number, agent.url in zip(range(14), cycle([rig.url, rig.url, other.url, rig.url, other.url])):
        await getattr(rig, steps)(agent, 1, 600, **more)
        assert texts(rig.provider.answered[-1].messages)[-len(client.sent[-1]) :] == texts(client.sent[-1])
        if number == 8:
            await rig.restart()
    assert_one_path_with_all_that_was_sent(rig, client)


@pytest.mark.parametrize(
    ("protocol", "habit"),
    [
        (CHAT, habits.sliding),
        (MESSAGES, habits.sliding_after_the_task),
        (RESPONSES, habits.time_in_the_first_message),
        (MESSAGES, habits.retrieved_text),
        (CHAT, habits.status_message),
    ],
)
async def test_a_habit_past_the_window_buys_few_summaries(start, protocol, habit):
    rig = await start(window=12_000, advertised=True)
    client = Client(agent := rig.agent(protocol), habit)
    for _ in range(28):
        await rig.talk(agent, 1, 3600)
        assert client.sent[-1][-1].text in rig.view
    assert 0 < rig.provider.summaries <= 7
    assert_one_path_with_all_that_was_sent(rig, client)


@pytest.mark.parametrize(
    "habit", [habits.retrieved_text, habits.time_in_the_first_message, partial(habits.sliding, turns=6)]
)
async def test_a_model_that_always_says_the_same_is_followed_too(start, habit):
    rig = await start()
    client = Client(agent := rig.agent(CHAT), habit)
    for _ in range(14):
        await rig.ask(agent, Say("Noted."))
        agent.say(prose(100))
    assert_one_path_with_all_that_was_sent(rig, client)


async def test_a_failed_request_and_its_retry_stay_on_the_path(start):
    rig = await start()
    client = Client(agent := rig.agent(CHAT), habits.time_in_the_first_message)
    await rig.talk(agent, 3, 300)
    with pytest.raises(Refused):
        await rig.ask(agent, Fail(529, {"error": {"message": "Overloaded"}}))
    await rig.talk(agent, 3, 300)
    assert_one_path_with_all_that_was_sent(rig, client)


async def test_what_slid_out_while_the_store_was_down_is_logged_afterwards(start, monkeypatch):
    def down(*_, **__):
        raise StoreError("down")

    rig = await start()
    client = Client(agent := rig.agent(CHAT), partial(habits.sliding, turns=3))
    await rig.talk(agent, 2, 300)
    with monkeypatch.context() as patch:
        patch.setattr(Database, "query", down)
        patch.setattr(Database, "atomically", down)
        await rig.talk(agent, 6, 300)
    await rig.talk(agent, 1, 300)
    assert_one_path_with_all_that_was_sent(rig, client)


async def test_a_sliding_history_that_is_forgotten_starts_again_without_its_summary(start):
    rig = await start(window=9000, advertised=True, summarize=lambda _: Say(summary("walnut")))
    Client(agent := rig.agent(CHAT), habits.sliding)
    await rig.talk(agent, 14, 3000)
    assert "walnut" in rig.view
    rig.store.forget([rig.store.conversations()[0].id])
    rig.provider.summarize = lambda _: Say(summary("hazel"))
    await rig.talk(agent, 2, 100)
    assert "walnut" not in rig.view and len(rig.store.conversations()) == 1


async def test_a_rewind_in_a_sliding_history_is_a_branch_that_sees_nothing_of_the_other(start):
    def summarize(seen):
        return Say(summary("The walnut.") if "walnut" in seen.text else summary("None."))

    rig = await start(window=9000, advertised=True, summarize=summarize)
    Client(agent := rig.agent(CHAT), habits.sliding)
    await rig.talk(agent, 14, 3000)
    fork = list(agent.history)
    await rig.ask(agent, Say(f"The secret is walnut. {prose(3000)}"))
    agent.say("Go on.")
    await rig.talk(agent, 8, 3000)
    assert "The walnut." in rig.view
    agent.history = fork
    for _ in range(8):
        await rig.talk(agent, 1, 3000)
        assert "walnut" not in rig.view
    assert len(rig.store.conversations()) == 1


async def test_a_refreshed_login_continues_a_sliding_history(start):
    rig = await start()
    client = Client(agent := rig.agent(CHAT, headers={"session-id": "one"}), partial(habits.sliding, turns=3))
    for agent.key in ("sk-first-1111", "sk-second-2222"):
        await rig.talk(agent, 5, 300)
    assert_one_path_with_all_that_was_sent(rig, client)


@pytest.mark.parametrize("habit", [habits.sliding, habits.time_in_the_first_message, habits.status_message, None])
async def test_only_what_is_new_is_parsed(start, protocol, monkeypatch, habit):
    rig = await start()
    Client(agent := rig.agent(protocol), habit or habits.appending)
    await rig.talk(agent, 14, 300)
    parsed, read = [], request._message
    with monkeypatch.context() as patch:
        patch.setattr(request, "_message", lambda *given: parsed.append(1) or read(*given))
        agent.system += "" if habit else habits.clock(1)
        await rig.service.runtime.intakes.read(caller_for(rig, agent), agent.body(), rig.config().limits)
    assert 0 < len(parsed) <= 5


def caller_for(rig, agent):
    (owner,) = {intake.root for intake in rig.service.runtime.intakes._recent.values()}
    return SimpleNamespace(protocol=agent.protocol, root=owner, session="")


async def test_a_long_text_with_the_time_in_it_is_not_stored_again(start, protocol):
    rig = await start()
    client = Client(agent := rig.agent(protocol), habits.time_in_the_first_message)
    agent.history, rules = [protocol.user(prose(20_000))], prose(20_000)
    sizes = []
    for number in range(20):
        agent.system = f"{rules[:9000]}{habits.clock(number)}{rules[9000:]}"
        await rig.talk(agent, 1, 100)
        sizes += rig.store.database.query("SELECT SUM(LENGTH(data)) FROM bodies")[0]
    assert sizes[-1] - sizes[-9] < 20_000
    assert_one_path_with_all_that_was_sent(rig, client)
    (conversation,) = rig.store.conversations()
    for tree in (rig.tree(), Skeleton(rig.store, conversation)):
        reply = tree.replies[max(tree.replies)]
        assert repr(agent.system)[1:-1] in repr(tree.setup(reply.setup))
        assert tree.history(reply.anchor, reply).at(0).text == client.sent[-1][0].text
