"""The real pi, with a scratch home and only loopback."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from proxy.export.pi.records import APIS
from proxy.protocols import PROTOCOLS
from proxy.simulation.provider import Say
from tests.agents.conftest import loopback_only  # noqa: F401
from tests.cli.serving import run
from tests.exports import eventful, exported, folded, records_in, said, stored, take_in, undo
from tests.rig import prose

pytestmark = pytest.mark.real


class Pi:
    def __init__(self, home):
        self.home, self.program = home, shutil.which("pi")
        if not self.program:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("pi is not on PATH: source .ci/setup/agents.sh")
        (home / ".pi/agent").mkdir(parents=True)

    def configure(self, url, protocol, window=200_000, **settings):
        base = url if protocol.name == "messages" else f"{url}/v1"
        model = {"id": "simulated", "contextWindow": window, "maxTokens": 2000}
        provider = {"baseUrl": base, "api": APIS[protocol.name], "apiKey": "sk-made-up", "models": [model]}
        (self.home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"local": provider}}))
        (self.home / ".pi/agent/settings.json").write_text(json.dumps(settings))

    async def ask(self, session, prompt):
        variables = {"HOME": str(self.home), "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        variables["PATH"] = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
        command = [self.program, "--session", str(session), "--model", "local/simulated", "-p", prompt]
        process = await asyncio.create_subprocess_exec(*command, env=variables, cwd=self.home, **streams)
        try:
            output, _ = await asyncio.wait_for(process.communicate(), 180)
        finally:
            if process.returncode is None:
                process.kill()
        assert process.returncode == 0
        return output.decode()


@pytest.fixture
def pi(tmp_path):
    return Pi(tmp_path / "home")


def within(part, whole):
    """Whether all of `part` is in `whole`, in order: pi adds its own words around a summary."""
    rest = iter(whole)
    return all(one in rest for one in part)


@pytest.mark.parametrize(
    ("logged_in", "spoken"),
    [*((name, name) for name in PROTOCOLS), ("responses", "messages"), ("messages", "chat")],
)
async def test_pi_continues_an_export_with_the_compacted_and_pruned_context(start, pi, tmp_path, logged_in, spoken):
    rig = await start()
    agent = await eventful(rig, PROTOCOLS[logged_in])
    view = said([*rig.provider.answered[-1].messages, agent.history[-1]])
    gone = [part.text for one in agent.history for part in one.of("result") if part.text not in rig.view]
    (session := tmp_path / "session.jsonl").write_bytes(exported(rig.folder))

    pi.configure(rig.provider.url, PROTOCOLS[spoken])
    rig.provider.queue[:] = [Say("Carried on in pi.")]
    assert "Carried on in pi." in await pi.ask(session, "What is left?")

    seen = rig.provider.answered[-1]
    context = said(seen.messages)
    assert within([*view, "What", "is", "left?"], context) and len(context) < len(view) + 30
    assert "<conversation-record>" in seen.text and "[pruned " in seen.text and "/pruner" not in seen.text
    assert len(gone) > 3 and not any(text in seen.text for text in gone)
    assert "line" not in take_in(tmp_path / "other", session.read_bytes()).stderr
    assert records_in(exported(tmp_path / "other")) == records_in(session.read_bytes())
    assert b"Carried on in pi." in exported(tmp_path / "other", form="messages")


@pytest.mark.parametrize("undone_from", [None, 0.7, 0])
async def test_pi_continues_with_the_record_or_with_what_an_undo_brought_back(start, pi, tmp_path, undone_from):
    rig, protocol = await start(window=12_000, advertised=True), PROTOCOLS["chat"]
    agent = await folded(rig, protocol)
    if undone_from is not None:
        undo(rig, undone_from)
    rig.provider.window = 200_000
    rig.service.configure(rig.config(pruning={"mode": "off"}, models={"*": {"context_window": 200_000}}))
    agent.say("Go on.")
    await agent.ask()
    view = said([*rig.provider.answered[-1].messages, agent.history[-1]])
    (session := tmp_path / "session.jsonl").write_bytes(exported(rig.folder))
    pi.configure(rig.provider.url, protocol)
    await pi.ask(session, "What is left?")
    context = said(rig.provider.answered[-1].messages)
    assert within([*view, "What", "is", "left?"], context) and len(context) < len(view) + 30


async def test_a_session_that_pi_wrote_and_compacted_imports_whole_and_replays(start, pi, protocol, tmp_path):
    provider = (await start()).provider
    pi.configure(provider.url, protocol, 16_000, compaction={"reserveTokens": 5000, "keepRecentTokens": 2500})
    for number in range(10):
        (pi.home / f"{number}.txt").write_text(prose(5000))
    steps = [Say("Reading.", [("read", {"path": f"{number + n}.txt"}) for n in (0, 1)]) for number in range(0, 10, 2)]
    steps += [Say("All read."), Say("Nothing is left.")]
    provider.script = lambda seen: steps.pop(0) if seen.tools else Say("## Goal\nRead ten files.")
    session, folder = tmp_path / "session.jsonl", tmp_path / "other"
    await pi.ask(session, "Read the ten files.")
    await pi.ask(session, "What is left?")

    written = records_in(session.read_bytes())
    assert take_in(folder, session.read_bytes()).stderr == f"Imported {len(written) - 1} records.\n"
    assert records_in(exported(folder)) == written
    ((conversation, tree),) = stored(folder)
    assert (conversation.protocol, conversation.title) == (protocol.name, "Read the ten files.")
    assert len(tree.replies) == 7 and "compaction" in {edit.kind for edit in tree.edits.values()}
    body = json.loads(exported(folder, form="messages"))
    ours = said([protocol.message(item) for item in body[protocol.history_key]])
    theirs = [*said(provider.answered[-1].messages), "Nothing", "is", "left."]
    assert within(ours, theirs) and len(theirs) < len(ours) + 30
    status, output = await run("replay", session, "--mode", "every-turn", "--json")
    assert status == 0 and json.loads(output)["runs"][1]["edits"]["prune"] > 1
