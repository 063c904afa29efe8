import pytest

from proxy.simulation.provider import Provider
from tests.agents.cast import AgentsSdk, ClaudeCode, Codex, Opencode, Pi
from tests.agents.desk import Desk
from tests.agents.task import FIRST, SECOND, Task, assert_unseen, moves
from tests.rig import RULE

pytestmark = pytest.mark.real
HOUSE_RULE = "Spell colour the British way in every comment."
AGENTS = {
    "pi-chat": Pi("openai-completions"),
    "pi-messages": Pi("anthropic-messages"),
    "pi-responses": Pi("openai-responses"),
    "codex": Codex(),
    "claude-code": ClaudeCode(),
    "openai-agents": AgentsSdk(),
    "opencode": Opencode(),
}


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
async def test_an_agent_finishes_five_windows_with_a_recall_and_a_resumed_turn(tmp_path, agent):
    desk = Desk(tmp_path)
    async with Provider(window=agent.window) as provider:
        task = Task(agent, desk, provider)
        agent.set_up(desk, provider.url)
        (desk.project / agent.rules_file).write_text(HOUSE_RULE)
        first = await desk.run(*agent.command(FIRST))
        assert (first.status, "The first turn is done." in first.out) == (0, True), (first, provider.invalid)
        second = await desk.run(*agent.command(SECOND, resumed=True))
        assert (second.status, "All is done." in second.out) == (0, True), (second, provider.invalid)
    (conversation, tree), *beside = desk.logged()
    edits = [edit for edit in tree.edits.values() if edit.kind != "hidden_round"]
    assert len(provider.invalid) <= agent.refusals, provider.invalid
    assert task.recalled == [True, True]
    assert conversation.history_tokens > 5 * agent.window
    assert [one.totals.requests for one, _ in beside] == [1] * sum(not seen.tools for seen in provider.answered)
    assert len(tree.path(conversation.tip)) == len(tree.messages), "its history has branched"
    assert_unseen(tree)
    assert 0 < len(moves(task.requests)) <= len({edit.anchor for edit in edits})
    assert provider.summaries <= len(task.requests) / 4
    assert all(RULE in seen.text for seen in task.requests) and SECOND in task.requests[-1].text
    assert all(HOUSE_RULE in seen.body.decode() for seen in task.requests)
    touched = ["given.txt"] * bool(agent.read) + ["notes.txt"] * bool(agent.write)
    assert all(name in task.requests[-1].text for name in touched)
    assert not desk.events("exchange_failed") and not desk.events("summary_failed")
    assert all(path.read_text().endswith(text) for path, text in desk.written.items())


async def test_codex_fails_the_same_task_without_the_proxy(tmp_path):
    desk, agent = Desk(tmp_path), Codex()
    async with Provider(window=agent.window) as provider:
        task = Task(agent, desk, provider)
        agent.set_up(desk, provider.url)
        outcome = await desk.run(*agent.command(FIRST), proxied=False)
    assert outcome.status != 0 and "prompt is too long" in outcome.err
    assert provider.overflows and not provider.invalid
    assert 3 < len(task.requests) < task.parts / 2
