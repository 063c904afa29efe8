import re
import sys
from pathlib import Path

import pytest

from proxy.config_checks import ConfigError
from proxy.protocols import PROTOCOLS
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Say
from tests.rig import until

CHAT = PROTOCOLS["chat"]
EXAMPLE = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/hooks.md").read_text(), re.DOTALL)[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def installed(source):
        (tmp_path / "decisions.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.chdir(tmp_path)

    yield installed
    sys.modules.pop("decisions", None)


@pytest.mark.parametrize("by_entry_point", [False, True])
async def test_the_example_in_the_docs_supplies_the_summary(start, install, tmp_path, by_entry_point):
    if by_entry_point:
        (tmp_path / "decisions-1.dist-info").mkdir()
        (tmp_path / "decisions-1.dist-info/METADATA").write_text("Name: decisions\nVersion: 1\n")
        (tmp_path / "decisions-1.dist-info/entry_points.txt").write_text("[tailfold.hooks]\ndecisions = decisions\n")
    install(EXAMPLE)
    rig = await start({} if by_entry_point else {"hooks": ["decisions"]}, window=9000)
    agent = rig.agent(CHAT)
    await rig.ask(agent, Say("DECISION: use a queue."))
    agent.say("Go on.")
    await rig.talk(agent, 16)
    assert "<summary>\nDECISION: use a queue.\n</summary>" in rig.view and not rig.provider.summaries
    await until(lambda: (tmp_path / "compactions.log").read_text().count("\n") == len(rig.edits("compaction")) > 1)


async def test_a_hook_can_cancel(start, install):
    install("async def before_compact(plan):\n    return False\n")
    rig = await start({"hooks": ["decisions"]}, window=9000)
    with pytest.raises(Refused, match="too long"):
        await rig.talk(rig.agent(CHAT), 10)
    assert not rig.edits()


@pytest.mark.parametrize("body", ["1 / 0", "raise SystemExit", "import time; time.sleep(60)"])
async def test_a_hook_that_fails_or_hangs_does_not_fail_the_request(start, install, logged, body):
    install(f"def before_compact(plan):\n    {body}\n\nafter_compact = before_compact\n")
    rig = await start({"hooks": ["decisions"], "limits": {"hook_seconds": 0.1}}, window=9000)
    await rig.talk(rig.agent(CHAT), 8)
    assert "simulated summary" in rig.view and "hook_failed" in logged.getvalue()


async def test_a_hook_that_cannot_be_loaded_is_a_config_error(start):
    rig = await start()
    with pytest.raises(ConfigError, match="hooks: cannot load no_such_module"):
        rig.service.configure(rig.config(hooks=["no_such_module"]))
