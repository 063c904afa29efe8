"""The estimate for no proxy, against a real tokenizer's count of the same requests sent straight."""

import argparse
import inspect
import json

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result, call_part, text_part
from proxy.protocols.portable import answer_of
from proxy.simulation.agent import Agent
from tests.real_model.clients import INSTRUCTION, report
from tests.real_model.servers import MODEL, llama_server
from tests.rig import READ

pytestmark = pytest.mark.real
CHAT = PROTOCOLS["chat"]
STEPS = 36
SOURCE = inspect.getsource(argparse)


def result_of(number):
    """Source code, prose and figures in turn: they differ much in tokens a byte."""
    if number % 6 == 5:
        return json.dumps([{"id": row * 7919, "ok": row % 3 == 0} for row in range(number, number + 20)])
    return report(number, 24) if number % 6 == 2 else SOURCE[4000 + number * 2000 :][:2000]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama"), "thin", 32_768) as url:
        yield url


async def counted(http, server, body):
    async with http.post(f"{server}/apply-template", data=body) as answer:
        prompt = (await answer.json())["prompt"]
    async with http.post(f"{server}/tokenize", json={"content": prompt, "add_special": True}) as answer:
        return len((await answer.json())["tokens"])


@pytest.mark.parametrize(("mode", "within"), [("auto", 0.03), ("agent-message", 0.03), ("every-turn", 0.05)])
async def test_the_estimate_is_close_to_the_same_requests_sent_straight(connect, server, mode, within):
    """With an edit at every request, no count shows how much the history grew, so all of that is estimated."""
    chain = await connect(server, "chat", False, pruning={"mode": mode}, models={"*": {"context_window": 8000}})
    agent = Agent(chain.http, chain.service.url, CHAT, MODEL, tools=[READ], stream=False, fields={"max_tokens": 2})
    agent.say(INSTRUCTION)
    straight = []
    for number in range(STEPS):
        straight.append(await counted(chain.http, server, agent.body()))
        asked = len(agent.history)
        await agent.ask()
        if number % 9 == 8:
            agent.history[asked:] = answer_of(CHAT, [text_part(0, "That part is read.")], str(number))
            agent.say("Go on with the next.")
        else:  # the model is too small to call a tool, so the call is written into the history
            call = call_part(0, f"call_{number}", "read", {"path": f"parts/{number}.txt"})
            agent.history[asked:] = answer_of(CHAT, [call], str(number))
            agent.give(Result(call.call_id, result_of(number)))
    store = chain.service.runtime.store.blocking
    estimated = [reply.history_tokens for reply in store.tree(store.conversations()[0]).replies.values()]
    print(f"\nIn {mode}, the estimate is {sum(estimated) / sum(straight):.1%} of the count.")
    assert len(chain.edits()) >= 2 and estimated[0] == straight[0]
    assert sum(estimated) == pytest.approx(sum(straight), rel=within)
