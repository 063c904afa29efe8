import asyncio
import json

import pytest

from proxy.log.edits import ContextEdit, Edit
from proxy.log.entries import entry_of
from proxy.log.history import body_key
from proxy.protocols import PROTOCOLS
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from tests.rig import prose

CHAT = PROTOCOLS["chat"]


async def test_every_message_is_in_the_log_and_so_is_the_last_reply(start, protocol, stream):
    rig = await start(window=9000)
    agent = rig.agent(protocol, stream)
    await rig.elsewhere(agent, rig.work, 3, 4000, "Unseen.")
    await rig.work(agent, 10, thinking="Hm.")
    reply = await rig.ask(agent, Say("The end."))
    tree = rig.tree()
    last = list(tree.replies.values())[-1]
    logged = tree.history(last.anchor).messages + [tree.describe(entry) for entry in tree.outputs[last.id]]
    assert [[part.text for part in one.parts] for one in logged] == [
        [part.text for part in one.parts] for one in agent.history
    ]
    assert last.bills[-1].usage == reply.usage and agent.system in str(tree.setup(last.setup))


async def test_a_restart_and_a_new_config_give_the_same_view(start, protocol):
    rig = await start(window=12_000)
    agent = rig.agent(protocol)
    await rig.work(agent, 12, thinking="Hm.")
    await rig.talk(agent, 9)
    await agent.post(body := agent.body())
    rig.settings = {"compaction": {"keep_recent_tokens": 10}, "pruning": {"mode": "off"}}
    await rig.restart()
    await agent.post(body)
    assert rig.provider.seen[-1].body == rig.provider.seen[-2].body != body


async def test_a_rewind_is_a_branch_and_neither_branch_moves_the_other(start, protocol):
    rig = await start(window=12_000)
    agent = rig.agent(protocol)
    await rig.talk(agent, 3)
    fork = list(agent.history)
    await rig.ask(agent, Say("The secret is walnut."))
    agent.say("Go on.")
    await agent.ask()
    main, before = list(agent.history), rig.provider.answered[-1]
    agent.history = fork
    await rig.talk(agent, 12)
    assert rig.edits("compaction") and not any("walnut" in seen.text for seen in list(rig.provider.seen)[5:])
    agent.history = [*main, protocol.user("Back again.")]
    await agent.ask()
    assert rig.provider.answered[-1].extends(before) and len(rig.store.conversations()) == 1


@pytest.mark.parametrize("greetings", [("Hello!", "Hello!"), ("Hello!", "Hi!")])
async def test_conversations_that_start_alike_are_listed_apart(start, protocol, greetings):
    rig = await start()
    agents = [rig.agent(protocol), rig.agent(protocol)]
    for agent, greeting in zip(agents, greetings, strict=True):
        agent.history = [protocol.user("Hi.")]
        await rig.ask(agent, Say(greeting))
    for agent in agents * 2:
        agent.say(prose(100))
        await agent.ask()
    assert [one.totals.requests for one in rig.store.conversations()] == [3, 3]


async def test_the_retry_of_a_failed_first_request_is_the_same_conversation(start):
    rig = await start()
    await rig.agent(CHAT).ask()
    agent = rig.agent(CHAT)
    with pytest.raises(Refused):
        await rig.ask(agent, Fail(529, {"error": {"message": "Overloaded"}}))
    await rig.talk(agent, 2, 100)
    assert [one.totals.requests for one in rig.store.conversations()] == [3, 1]


@pytest.mark.parametrize("other", [{"key": "sk-another"}, {"headers": {"x-tailfold-scope": "tenant-2"}}])
async def test_another_credential_or_tenant_shares_no_summary(start, other):
    rig = await start(window=9000)
    agent = rig.agent(CHAT)
    await rig.talk(agent, 8)
    assert "simulated summary" in rig.view
    vars(agent).update(other)
    rig.provider.summarize = lambda _: Say("Its own.")
    await agent.ask()
    assert "simulated summary" not in rig.view and len(rig.store.conversations()) == 2


async def test_a_cookie_is_the_credential_of_a_client_that_has_no_other(start):
    rig = await start()
    agent = rig.agent(CHAT, stream=False)
    await rig.elsewhere(agent, rig.talk, 2)
    for cookie in ("login=one", "login=two", "login=one"):
        await rig.http.post(f"{rig.url}/v1/chat/completions", data=agent.body(), headers={"Cookie": cookie})
    assert [one.totals.requests for one in rig.store.conversations()] == [2, 1]


async def test_the_same_request_twice_at_once_makes_one_edit(start, protocol):
    rig = await start(window=14_000, advertised=True)
    agent = rig.agent(protocol)
    await rig.talk(agent, 2)
    await rig.elsewhere(agent, rig.talk, 7)
    summaries = rig.provider.summaries
    await asyncio.gather(*(agent.post(agent.body()) for _ in range(3)))
    assert len({seen.body for seen in rig.provider.seen if not seen.purpose}) == 1
    assert (len(rig.edits()), rig.provider.summaries - summaries) == (1, 1)


async def test_copies_of_a_new_credentials_first_request_log_its_history_once(start):
    rig = await start({"pruning": {"mode": "every-turn"}}, event_seconds=0.02)
    agent = rig.agent(CHAT)
    await rig.elsewhere(agent, rig.work, 3)
    await asyncio.gather(*(agent.post(agent.body()) for _ in range(3)))
    assert rig.store.database.query("SELECT COUNT(*) FROM entries WHERE kind = 'message'") == [(7,)]


async def test_a_body_is_stored_once(start, protocol):
    rig = await start()
    for _ in range(2):
        await rig.talk(rig.agent(protocol, system="Boilerplate. " * 500), 3)
    bodies = [row[0] for row in rig.store.database.query("SELECT data FROM bodies")]
    assert sum(b"Boilerplate" in body for body in bodies) == 1
    assert sum(b"assistant" in body for body in bodies) == 6  # a reply and its echo share one


def test_replies_that_differ_only_in_what_is_not_read_share_no_body():
    def spoken(transcript):
        return CHAT.message({"role": "assistant", "content": None, "audio": {"data": "A" * 300, "text": transcript}})

    assert body_key("root", spoken("amber")) != body_key("root", spoken("olive"))
    respelled = json.dumps(dict(reversed(json.loads(spoken("amber").raw).items()))).encode()
    assert body_key("root", CHAT.describe(json.loads(respelled), respelled)) == body_key("root", spoken("amber"))


@pytest.mark.parametrize("greeting", ["Good morning.", "Good evening."])
async def test_a_session_id_and_a_greeting_do_not_join_two_keys(start, greeting):
    rig = await start()
    first, second = (rig.agent(CHAT, key=f"sk-{name}-0000", headers={"x-session-id": "1"}) for name in "ab")
    first.history, second.history = [CHAT.user("hi")], [CHAT.user("hi")]
    await rig.ask(first, Say("Good morning."))
    second.history.append(CHAT.message({"role": "assistant", "content": greeting}))
    for agent in (first, second):
        agent.say(prose(100))
        await agent.ask()
    assert [one.totals.requests for one in rig.store.conversations()] == [1, 2]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_refreshed_login_keeps_its_conversation_when_a_side_request_goes_first(start, restart):
    rig = await start()
    main, side = (rig.agent(CHAT, system=prose(6000), headers={"session-id": "one"}) for _ in range(2))
    side.system = main.system
    await rig.work(main, 4, 100)
    main.key = side.key = "sk-refreshed-1111"
    if restart:
        await rig.restart()
    await side.ask()
    await rig.work(main, 2, 100)
    assert [one.totals.requests for one in rig.store.conversations()] == [6, 1]


async def test_the_first_refusal_of_a_key_that_was_accepted_is_logged_and_no_later_one(start):
    rig = await start()
    await rig.agent(CHAT).ask()
    for _ in range(2):
        with pytest.raises(Refused):
            await rig.ask(rig.agent(CHAT), Fail(401, {"error": {"message": "Revoked"}}))
    assert len(rig.store.conversations()) == 2
    assert [reply.status for reply in rig.tree().replies.values()] == [401]


async def test_forks_that_make_the_same_call_each_keep_their_own_call_id(start):
    rig = await start()
    agent = rig.agent(CHAT)
    await rig.fork_with_one_call(agent)
    tree = rig.tree()
    for reply in list(tree.replies.values())[2::2]:
        asked, given = tree.history(reply.anchor, reply).messages[-2:]
        assert asked.parts[0].call_id == given.parts[0].call_id


async def test_a_conversation_that_joins_another_at_an_edit_brings_its_system_prompt(start):
    rig = await start()
    first, second = (rig.agent(CHAT, system=system) for system in ("Be brief.", "Be thorough."))
    for agent, answer in ((first, "Hello."), (second, "Good morning to you.")):
        agent.history = [CHAT.user("Hi.")]
        await rig.ask(agent, Say(answer))
    joined = rig.store.conversations()[0]
    edit = Edit("e1", joined.tip, 0, "", 0, rig.clock(), "operator", ContextEdit(note="Mind the tests."))
    rig.store.annotate(joined.id, entry_of(edit))
    first.say("Go on.")
    await first.ask()
    for tree in map(rig.store.tree, rig.store.conversations()):
        assert all(any(tree.setup(reply.setup)) for reply in tree.replies.values())


async def test_a_request_that_is_repeated_reads_only_a_few_of_its_replies(start):
    rig = await start()
    agent = rig.agent(CHAT)
    for number in range(20):
        agent.system = f"Label {number}."
        await agent.post(agent.body())
    newest = rig.store.conversations()[0]
    marks = rig.store.marks([newest.tip])
    assert len(marks) < len(rig.store.conversations()) == 20 and marks[0].conversation == newest.id
