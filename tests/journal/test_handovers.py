"""After an agent's own compaction, the history before it is at hand, for that conversation and for no other."""

import pytest

from proxy.journal.journal import Journal
from proxy.protocols import PROTOCOLS
from proxy.simulation.provider import Say
from tests.rig import prose

CHAT = PROTOCOLS["chat"]
SESSION = {"session-id": "one"}
CLAUDE = "This session is being continued from a previous conversation that ran out of context.\nSummary:\n"
PI = "The conversation history before this point was compacted into the following summary:\n"


@pytest.fixture
def earlier(monkeypatch):
    """Return the results that the histories before the latest request hold, one set for each."""
    found, find = [], Journal.find

    async def watched(journal, *given):
        found.append((journal, await find(journal, *given)))
        return found[-1][1]

    async def results():
        journal, place = found[-1]
        views = await journal.earlier(place)
        return [{part.text for one in view.history.messages for part in one.of("result")} for view in views]

    monkeypatch.setattr(Journal, "find", watched)
    return results


async def summarized(rig, agent, steps=8, ask="Summarize the conversation."):
    """Work, and ask for a summary. Return the results and the summary."""
    results, summary = await rig.work(agent, steps), prose(400)
    await rig.ask(agent, Say("Done."))
    agent.say(ask)
    await rig.ask(agent, Say(f"<analysis>{prose(300)}</analysis>\n<summary>\n{summary}\n</summary>"))
    return set(list(results.values())[:-1]), summary  # an agent may keep the last step


OPENINGS = {
    "the summary alone": ({}, lambda old, summary: [CHAT.user(f"What happened: {summary}")]),
    "the task, then the summary": (SESSION, lambda old, summary: [old[0], CHAT.user(summary)]),
    "the summary as an answer": ({}, lambda old, summary: [CHAT.user("So far?"), old[-1], CHAT.user("Go on.")]),
    "a preamble in the session": (SESSION, lambda old, summary: [CHAT.user(CLAUDE + prose(400))]),
    "a preamble and the last steps": ({}, lambda old, summary: [CHAT.user(PI + prose(400)), *old[-7:-3]]),
}


@pytest.mark.parametrize("kind", OPENINGS)
async def test_a_new_history_reaches_each_one_before_it(start, earlier, kind):
    (headers, opening), before = OPENINGS[kind], []
    rig = await start(window=9000, advertised=True)
    agent = rig.agent(CHAT, headers=headers)
    for steps in (8, 2):  # the second history is never shrunk, but its summary rests on the first
        results, summary = await summarized(rig, agent, steps)
        before.insert(0, results)
        agent.history = opening(agent.history, summary)
        await rig.work(agent, 2, 100)
        await rig.restart()
    await rig.work(agent, 1, 100)
    found = await earlier()
    assert len(found) == 2 and all(results <= held for results, held in zip(before, found, strict=True))
    rig.store.forget([one.id for one in rig.store.conversations()])
    assert await earlier() == []


@pytest.mark.parametrize(
    ("headers", "other", "ask", "opening"),
    [
        (SESSION, {}, "Summarize.", lambda summary: "Write a summary of the file a.py."),
        (SESSION, {"key": "sk-other-1111"}, "Summarize.", lambda summary: CLAUDE + summary),
        (SESSION, {"headers": {"session-id": "two"}}, "Summarize.", lambda summary: CLAUDE + summary),
        ({}, {}, "Summarize.", lambda summary: CLAUDE + prose(400)),
        ({}, {}, "Write a poem.", lambda summary: f"A friend sent me this: {summary}"),
    ],
    ids=["a sub-agent", "another key", "another session", "another summary", "a pasted answer"],
)
async def test_no_other_history_reaches_it(start, earlier, headers, other, ask, opening):
    rig = await start(window=9000, advertised=True)
    agent = rig.agent(CHAT, headers=headers)
    _, summary = await summarized(rig, agent, ask=ask)
    vars(agent).update(other, history=[CHAT.user(opening(summary))])
    sent = agent.body()
    await agent.ask()
    assert await earlier() == [] and rig.provider.answered[-1].body == sent


async def test_a_conversation_that_was_never_shrunk_stays_untouched_after_its_own_compaction(start, earlier):
    rig = await start()
    agent = rig.agent(CHAT, headers=SESSION)
    _, summary = await summarized(rig, agent, 2)
    agent.history = [CHAT.user(CLAUDE + summary)]
    sent = agent.body()
    await agent.ask()
    assert await earlier() == [] and rig.provider.answered[-1].body == sent


async def test_a_fork_with_its_first_message_edited_does_not_reach_the_original(start, earlier):
    rig = await start(window=9000, advertised=True)
    agent = rig.agent(CHAT, headers=SESSION)
    await rig.talk(agent, 10)
    agent.history[0] = CHAT.user("The task, without the password.")
    await agent.ask()
    assert await earlier() == []
