import os
import time

import pytest

from proxy.protocols.message import Result, call_part
from proxy.protocols.usage import Usage
from proxy.simulation.agent import Agent
from tests.real_model.clients import INSTRUCTION, report, with_history
from tests.real_model.servers import MODEL, WINDOW, llama_server
from tests.rig import READ, until

pytestmark = pytest.mark.real
WEIGHTS = os.environ.get("TAILFOLD_TEST_WEIGHTS", "thin")  # `whole` takes minutes for each long conversation
NO_RESERVE = {"compaction": {"reserve_tokens": 0}}


def letters(count):
    """Flags that give the thin model's nonsense an end, and the headings that let it pass for a summary."""
    return "--grammar", rf'root ::= "## Goal\n" [a-z]{{4}} "\n## Next Steps\n" [a-z] [a-z ]{{{count - 5}}}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = letters(20) if WEIGHTS == "thin" else ()
    with llama_server(tmp_path_factory.mktemp("llama"), WEIGHTS, WINDOW, *flags) as url:
        yield url


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """A model that never ends a reply by itself."""
    with llama_server(tmp_path_factory.mktemp("llama"), "thin", WINDOW, "--ignore-eos") as url:
        yield url


async def tokens_in(chain, server, text):
    async with chain.http.post(f"{server}/tokenize", json={"content": text}) as answer:
        return len((await answer.json())["tokens"])


async def hold_five_windows(chain, server):
    answer = await chain.client.say(INSTRUCTION)
    tokens = answer.input + answer.output
    for number in range(100):
        answer = await chain.client.say(text := report(number, 24))
        assert answer.text
        assert text in chain.tap.asked[-1].body
        if (tokens := tokens + await tokens_in(chain, server, text) + answer.output) > 5 * WINDOW:
            break
    assert tokens > 5 * WINDOW
    assert INSTRUCTION in chain.tap.asked[-1].body
    assert sum(edit.kind == "compaction" for edit in chain.edits()) >= 4


async def test_an_sdk_holds_a_conversation_of_five_windows(connect, server, protocol, stream):
    chain = await connect(server, protocol.name, stream)
    await hold_five_windows(chain, server)
    assert {one.status for one in chain.tap.passed} == {200}
    assert chain.tap.summaries
    assert WEIGHTS != "thin" or all(edit.change.summary for edit in chain.edits() if edit.kind == "compaction")


async def test_a_hidden_window_is_learned_from_one_real_overflow(connect, server, protocol):
    chain = await connect(server, protocol.name, True, hides_window=True)
    await hold_five_windows(chain, server)
    assert [one.status for one in chain.tap.asked if one.status != 200] == [400]


async def test_the_whole_model_answers_from_a_compacted_history(connect, tmp_path):
    with llama_server(tmp_path, "whole") as server:
        chain = await connect(server, "chat", True)
        answer = await with_history(chain.client, 6).say("What is the capital of France?")
    assert "Paris" in answer.text
    assert [edit.kind for edit in chain.edits()] == ["compaction"]
    assert INSTRUCTION in chain.tap.asked[-1].body
    assert {one.status for one in chain.tap.passed} == {200}


@pytest.mark.parametrize(("mode", "kind"), [("auto", "fold"), ("every-turn", "prune")])
async def test_the_server_accepts_folds_stubs_and_served_tools(connect, server, protocol, mode, kind):
    """The model is too small to call a tool, so the calls are written into the history."""
    chain = await connect(server, protocol.name, True, pruning={"mode": mode})
    agent = Agent(chain.http, chain.service.url, protocol, MODEL, tools=[READ], fields=protocol.with_limit({}, 4))
    agent.say(INSTRUCTION)
    for number in range(22):
        asked = len(agent.history)
        await agent.ask()
        call = call_part(0, f"call_{number}", "read", {"path": f"reports/{number}.txt"})
        agent.history[asked:] = protocol.reply(protocol.compose(MODEL, [call], Usage(1), "calls", str(number))).messages
        agent.give(Result(call.call_id, report(number, 30)))
    assert {edit.kind for edit in chain.edits()} >= {kind, "compaction"}
    assert "context_tree_query" in chain.tap.asked[-1].body
    assert INSTRUCTION in chain.tap.asked[-1].body
    assert {one.status for one in chain.tap.passed} == {200}


async def test_a_message_larger_than_the_window_gets_the_servers_own_error(connect, server, protocol, stream):
    chain = await connect(server, protocol.name, stream)
    with pytest.raises(Exception, match="exceeds the available context size") as refused:
        await chain.client.say(report(1, 200))
    assert refused.value.status_code == 400
    assert len(chain.tap.passed) == 1


async def reach_the_edge(chain):
    """Fill the window nearly, then ask for more output than is left."""
    await chain.client.say(INSTRUCTION, limit=4)
    for number in range(100):
        if (answer := await chain.client.say(report(number, 5), limit=4)).input > WINDOW - 250:
            break
    assert not chain.edits()
    wanted = WINDOW - answer.input + 100
    assert (await chain.client.say("Tell me everything.", limit=wanted)).output >= wanted
    assert chain.count("overflow", "length") == 1
    (edit,) = [edit for edit in chain.edits() if edit.kind == "compaction"]
    assert edit.reason == "length stop"
    assert not edit.change.summary  # it was cut off too
    assert INSTRUCTION in chain.tap.asked[-1].body
    assert (await chain.client.say("Thank you.")).text


async def test_a_reply_that_reaches_the_edge_of_the_window_gets_more_room(connect, endless, protocol, stream):
    await reach_the_edge(await connect(endless, protocol.name, stream, **NO_RESERVE))


@pytest.mark.parametrize(
    ("name", "settings"), [("chat", {}), ("responses", {"models": {"*": {"context_window": WINDOW}}})]
)
async def test_the_edge_is_noticed_without_the_servers_word_for_the_window(connect, endless, name, settings):
    """On Responses llama.cpp calls such a reply complete, so only a known window gives it away."""
    await reach_the_edge(await connect(endless, name, True, hides_window=True, **NO_RESERVE, **settings))


async def test_a_background_summary_gives_way_to_the_agent_and_finishes_while_it_is_idle(connect, tmp_path):
    """The grammar makes every reply 1,000 letters long: the agent's are cut short by its limit, a summary is not."""
    with llama_server(tmp_path, "thin", 32_768, *letters(1000)) as server:
        early = {"proactive": {"max_tokens": 16_000}, "keep_recent_tokens": 1000}
        chain = await connect(server, "chat", True, compaction=early)
        client, tap, server_log = chain.client, chain.tap, tmp_path / "server.log"
        await client.say(INSTRUCTION, limit=4)
        jobs = chain.service.runtime.background.jobs
        for number in range(11):
            await client.say(report(number, 150), limit=4)
            if not jobs.slot_is_idle(tap.url):
                break
        assert not jobs.slot_is_idle(tap.url), "no summary has begun"

        for number in range(3):
            await until(lambda: any(b"delta" in one.answer for one in tap.summaries[number:]), 300)  # noqa: B023
            started = time.monotonic()
            assert (await client.say(f"Question {number}?", limit=4)).input > 16_000
            print(f"The agent waited {time.monotonic() - started:.1f} s")
            assert tap.summaries[number].abandoned
            await until(lambda: server_log.read_text().count("cancel task") == number + 1)  # noqa: B023

        started = time.monotonic()
        await until(lambda: jobs.slot_is_idle(tap.url), 300)
        print(f"The summary took {time.monotonic() - started:.1f} s")
        # A client with no tools cannot recall, so the summary is used only once a request reaches the reserve.
        await client.say(report(99, 400), limit=4)
    (edit,) = chain.edits()
    assert edit.reason == "proactive"
    assert edit.change.summary
    assert INSTRUCTION in tap.asked[-1].body
