"""A record that cannot be read is skipped: its conversation, and every command, goes on."""

import asyncio
import json
import subprocess

import pytest

from proxy.log.entries import _report_damage
from proxy.protocols import PROTOCOLS
from tests.cli.serving import FROM_CHECKOUT, ROOT

DAMAGE = [b'{"id": "cut sho', b'{"id": 7}', b"\xff\0", None]


async def damaged(start, place, kind, data, which):
    _report_damage.cache_clear()
    rig = await start(place, window=12_000)
    await rig.work(agent := rig.agent(PROTOCOLS["chat"]), 24)
    positions = [row[0] for row in rig.store.database.query("SELECT n FROM entries WHERE kind = ? ORDER BY n", (kind,))]
    assert len(positions) > 1
    rig.store.database.change("UPDATE entries SET data = ? WHERE n = ?", [(data, one) for one in positions[which]])
    await rig.restart()
    return rig, agent


@pytest.mark.parametrize(
    ("kind", "data", "which"),
    [
        ("edit", DAMAGE[0], slice(0, 1)),
        ("edit", DAMAGE[1], slice(-1, None)),
        ("reply", DAMAGE[2], slice(-1, None)),
        ("reply", DAMAGE[3], slice(-3, None)),
    ],
)
async def test_a_conversation_goes_on_past_a_damaged_record(start, place, logged, kind, data, which):
    rig, agent = await damaged(start, place, kind, data, which)
    await rig.work(agent, 3)
    (conversation,) = rig.store.conversations()
    assert conversation.totals.requests == 27
    assert not rig.service.runtime.events.counts["store_error", ""]
    warnings = [json.loads(line)["cause"] for line in logged.getvalue().splitlines() if "entry_damaged" in line]
    assert len(warnings) == len(set(warnings)) > 0


async def test_the_place_of_a_damaged_edit_can_be_edited_again(start, place):
    rig, agent = await damaged(start, place, "edit", DAMAGE[0], slice(None))
    ((anchor,),) = rig.store.database.query("SELECT parent FROM entries WHERE kind = 'edit' ORDER BY n LIMIT 1")
    del agent.history[rig.store.marks_at(anchor)[0].record.depth + 1 :]
    await agent.ask()
    assert not rig.service.runtime.events.counts["store_error", ""]
    assert [edit.anchor for edit in rig.store.edits(rig.store.conversations()[0].id).values()] == [anchor]


@pytest.mark.slow
async def test_every_command_reads_past_damaged_records_and_says_so_apart_from_its_output(start):
    rig, _ = await damaged(start, {}, "edit", DAMAGE[0], slice(0, 1))
    rig.store.database.query(
        "UPDATE entries SET data = NULL WHERE n = (SELECT MAX(n) FROM entries WHERE kind = 'reply')"
    )
    own = rig.store.conversations()[0].id
    exports = [["export", own, "--format", form] for form in ("pi", "markdown", "messages")]
    for arguments in (
        ["list"],
        ["stats"],
        ["stats", own],
        ["show", own],
        ["search", "river"],
        ["replay", own],
        *exports,
    ):
        command = [*FROM_CHECKOUT, *arguments, "--data-dir", rig.folder]
        done = await asyncio.to_thread(subprocess.run, command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0 and done.stdout and "damaged" not in done.stdout, (arguments, done.stderr)
    assert done.stderr.count("is damaged") == 2
