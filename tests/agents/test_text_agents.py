"""Agents that work differently: aider has no tools and rewrites its history, and mini-swe-agent has one long turn."""

import itertools

import pytest

from proxy.simulation.provider import Provider, Say
from tests.agents.cast import AIDER
from tests.agents.desk import KEY, Desk
from tests.agents.task import FIRST, OPENING, PART_BYTES, RECALL, assert_unseen, moves
from tests.rig import RULE, prose

pytestmark = pytest.mark.real
WINDOW = 24_000
QUIET = {"OPENAI_API_KEY": KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


async def test_aider_talks_for_five_windows_without_a_summary_for_every_request(tmp_path):
    desk, turns = Desk(tmp_path), itertools.count()
    desk.environ |= QUIET
    (desk.project / "notes.txt").write_text("Nothing to see.\n")
    command = [*AIDER, "--model", "openai/simulated", "--max-chat-history-tokens", "1000000"]
    command += ["--edit-format", "diff", "notes.txt"]
    async with Provider(window=WINDOW, script=lambda _: Say(f"Answer {next(turns)}.\n{prose(7000)}")) as provider:
        desk.write(".aider.conf.yml", f"openai-api-base: {provider.url}/v1\n")
        first = await desk.run(*command, typed="\n".join([FIRST, *(f"Explain part {at}." for at in range(44)), ""]))
        assert (first.status, "Answer 44." in first.out) == (0, True), first
        resumed = "".join(f"Explain chapter {at}.\n" for at in range(15))
        second = await desk.run(*command, "--restore-chat-history", typed=resumed)
        assert (second.status, "Answer 59." in second.out) == (0, True), second
    assert not provider.invalid
    logged = desk.logged()
    assert [conversation.totals.requests for conversation, _ in logged] == [60]  # the second launch goes on with it
    assert logged[0][0].history_tokens > 5 * WINDOW
    for _, tree in logged:
        assert_unseen(tree)
    assert len(tree.path(logged[0][0].tip)) == len(tree.messages), "its history has branched"
    assert all(RULE in seen.text and "Nothing to see." in seen.text for seen in provider.answered)
    assert provider.summaries <= len(provider.answered) / 2


async def test_mini_swe_agent_finishes_five_windows_with_a_recall(tmp_path):
    desk, recalled = Desk(tmp_path), []

    def play():
        (desk.project / "opening.txt").write_text(f"{prose(3000)}\n{OPENING}\n{prose(3000)}")
        yield Say(calls=[("bash", {"command": "cat opening.txt"})])
        for number in range(38):
            (desk.project / f"part{number}.txt").write_text(prose(PART_BYTES))
            yield Say(prose(2700), [("bash", {"command": f"cat part{number}.txt"})])
        yield Say(calls=[(RECALL, {"query": "lighthouse"})])
        recalled.append(OPENING in provider.seen[-1].messages[-1].parts[0].text)
        yield Say(calls=[("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})])

    steps = play()
    async with Provider(window=WINDOW, script=lambda _: next(steps)) as provider:
        desk.environ |= QUIET | {"OPENAI_API_BASE": f"{provider.url}/v1"}
        desk.environ |= {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
        outcome = await desk.run("mini", "--model", "openai/simulated", "--yolo", "--exit-immediately", "--task", FIRST)
    assert outcome.status == 0, outcome.err
    assert recalled == [True] and not provider.invalid
    ((conversation, tree),) = desk.logged()
    assert conversation.history_tokens > 5 * WINDOW
    assert_unseen(tree)
    assert len(moves(provider.answered)) <= len({edit.anchor for edit in tree.edits.values()})
    assert all(RULE in seen.text for seen in provider.answered)
