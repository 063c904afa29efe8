"""Each framework at its defaults, under `tailfold run`, before a provider that keeps responses, items and threads."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from proxy.simulation.memory import Memory
from proxy.simulation.provider import Provider, Say
from proxy.simulation.quirks import QUIRKS
from tests.agents.desk import KEY, Desk
from tests.agents.task import OPENING, RECALL, assert_unseen
from tests.installed import installed
from tests.rig import RULE, prose

pytestmark = pytest.mark.real
PROGRAMS = Path(__file__).with_name("programs")
WINDOW = 20_000
STEPS, PART_BYTES = 18, 19_000  # two of the frameworks stop after 20 steps
DONE = "All is done."


def calling(name):
    return Say("I will read on.", [("read", {"name": name})], f"Next is {name}.")


def coding(line):
    return Say(f"Thought: I will go on.\n<code>\n{line}\n</code>")


class Framework(NamedTuple):
    program: str
    habit: bytes  # what shows, in the second request, that the case is what it is meant to be
    read: Callable = calling
    finish: Say = Say(DONE)
    recalls: bool = True


FRAMEWORKS = {
    "langgraph": Framework("with_langgraph.py", b'"tool_calls"'),
    "pydantic-ai": Framework(
        "with_pydantic_ai.py", b'"tool_choice":"required"', finish=Say(calls=[("final_result", {"answer": DONE})])
    ),
    "vercel-ai": Framework("with_vercel_ai.mjs", b'"item_reference"'),
    "openai-chain": Framework("with_openai_chain.py", b'"previous_response_id"'),
    "tool-runner": Framework("with_tool_runner.py", b'"previous_message_id"'),
    "smolagents": Framework(
        "with_smolagents.py",
        b"Observation:",
        lambda name: coding(f"print(read({name!r}))"),
        coding(f"final_answer({DONE!r})"),
        recalls=False,  # it declares no tools, so there is none to put recall beside
    ),
}


def play(framework, project, provider):
    for number in range(STEPS):
        opening = OPENING * (number == 0)
        (project / f"part{number}.txt").write_text(f"{prose(PART_BYTES // 2)}\n{opening}\n{prose(PART_BYTES // 2)}")
        yield framework.read(f"part{number}.txt")
    if framework.recalls:
        first = next(part for message in provider.answered[1].messages for part in message.of("result"))
        yield Say(calls=[(RECALL, {"ids": [first.call_id]})])
    yield framework.finish


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
async def test_a_tool_loop_outlives_five_windows_and_recalls_its_first_result(tmp_path, framework):
    home, desk = installed("TAILFOLD_TEST_FRAMEWORKS", "frameworks.sh"), Desk(tmp_path)
    shutil.copy(PROGRAMS / framework.program, desk.project)
    (desk.project / "node_modules").symlink_to(home / "npm" / "node_modules")
    interpreter = home / ("node" if framework.program.endswith(".mjs") else "python/bin/python")
    quirks = QUIRKS.keys() - {"reasoning_content"}  # DeepSeek's, which the frameworks themselves break
    async with Provider(window=WINDOW, memory=Memory(), quirks=quirks) as provider:
        steps = play(framework, desk.project, provider)
        provider.script = lambda _: next(steps)
        desk.environ |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
        desk.environ |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
        outcome = await desk.run(str(interpreter), framework.program, f"Read the parts in order. {RULE}")
    assert (outcome.status, provider.invalid) == (0, []) and outcome.out.endswith(f"{DONE}\n"), outcome.err[-2000:]
    assert framework.habit in provider.answered[1].body
    assert all(RULE in seen.text for seen in provider.answered)
    if framework.recalls:
        before, after = provider.answered[-2], provider.answered[-1]
        assert RECALL in before.tools and OPENING not in before.text and OPENING in after.text
    ((conversation, tree),) = desk.logged()
    assert conversation.history_tokens > 5 * WINDOW
    assert len(tree.path(conversation.tip)) == len(tree.messages), "its history has branched"
    assert_unseen(tree)
    assert not desk.events("exchange_failed") and not desk.events("unmanaged")
