"""Real agents against a provider with the cache rules of Anthropic or GPT-5.6: what they read, and what they pay."""

import re
from itertools import pairwise, takewhile

import pytest

from proxy.simulation.provider import Provider, Say
from proxy.simulation.rules import blocks
from proxy.upstream.catalogue import look_up
from tests.agents.cast import ClaudeCode, Codex, Pi
from tests.agents.desk import Desk
from tests.agents.task import FIRST
from tests.reports.operating import as_json
from tests.rig import prose

pytestmark = pytest.mark.real
CLAUDE, GPT = "claude-sonnet-5-5", "gpt-6.1-sol"
STEPS, PART_BYTES = 64, 7000  # which stays below the size at which each agent compacts by itself
WINDOW = 64_000


class PiWith(Pi):
    def __init__(self, api, model):
        super().__init__(api)
        self.model = model

    def set_up(self, desk, url):
        super().set_up(desk, url)
        ((path, text),) = desk.written.items()
        desk.write(path, text.replace('"simulated"', f'"{self.model}"'))

    def command(self, said):
        return super().command(said, model=self.model)


class ClaudeCodeWith(ClaudeCode):
    model = CLAUDE

    def __init__(self, **environ):
        self.environ = environ

    def set_up(self, desk, url):
        super().set_up(desk, url)
        desk.environ |= {"ANTHROPIC_MODEL": self.model, **self.environ}


class CodexWith(Codex):
    model = GPT

    def command(self, said):
        return [*super().command(said), "--model", self.model]


AGENTS = {
    "claude-code": ClaudeCodeWith(),
    "claude-code-one-hour": ClaudeCodeWith(ENABLE_PROMPT_CACHING_1H="1"),
    "pi-messages": PiWith("anthropic-messages", CLAUDE),
    "pi-responses": PiWith("openai-responses", GPT),
    "codex": CodexWith(),
}


async def work(folder, agent, *, proxied):
    """Return the desk, the provider's bill, and each of the agent's requests with its usage."""
    folder.mkdir()
    desk, billed = Desk(folder), []
    for number in range(STEPS):
        (desk.project / f"part{number}.txt").write_text(prose(PART_BYTES))
    steps = (Say(prose(200), [agent.shell(f"cat part{number}.txt")]) for number in range(STEPS))

    def report(seen, usage):
        if seen.tools and not seen.purpose:
            billed.append((seen, usage))
        return usage

    def script(seen):
        return next(steps, Say("All is done.")) if seen.tools else Say("A title")

    room = {"window": WINDOW, "advertised": True} if proxied else {}
    prices = look_up(agent.model, "").prices
    async with Provider(model=agent.model, prices=prices, script=script, report=report, **room) as provider:
        agent.set_up(desk, provider.url)
        outcome = await desk.run(*agent.command(FIRST), proxied=proxied)
    assert (outcome.status, "All is done." in outcome.out) == (0, True), (outcome, provider.invalid)
    assert not proxied or re.search(r"\d+ folds, .* 0 recalls, 0 repeated calls;", outcome.err), outcome.err
    return desk, provider, billed


def unchanged_weight(earlier, later):
    old, new = (blocks(seen.envelope, seen.messages) for seen in (earlier, later))
    return sum(one[1] for one, _ in takewhile(lambda pair: pair[0][0] == pair[1][0], zip(old, new, strict=False)))


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
async def test_an_edit_keeps_the_cached_prefix_and_stats_agree_with_both_bills(tmp_path, agent):
    desk, provider, billed = await work(tmp_path / "proxied", agent, proxied=True)
    _, direct, _ = await work(tmp_path / "direct", agent, proxied=False)
    after_edits = [
        (usage.cached, provider.tokens_in(unchanged_weight(earlier, later)))
        for (earlier, _), (later, usage) in pairwise(billed)
        if not later.extends(earlier)
    ]
    money = as_json(desk.data, "stats")["savings"]["dollars"]
    print(f"\nRead, of unchanged: {after_edits}\n{money}; bills: {provider.totals.dollars}, {direct.totals.dollars}")
    assert money["actual"] == pytest.approx(provider.totals.dollars, rel=0.02)
    assert money["without_proxy"] == pytest.approx(direct.totals.dollars, rel=0.03)
    assert len(after_edits) >= 3
    assert all(read >= 0.95 * unchanged for read, unchanged in after_edits[1:]), after_edits
    wrote_for_an_hour = any(usage.written_long for _, usage in billed)
    assert wrote_for_an_hour == (agent is AGENTS["claude-code-one-hour"])
