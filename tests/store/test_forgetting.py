"""`tailfold forget` and `retention`."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest
from typer import BadParameter

from proxy.cli.forget_command import command
from proxy.protocols import PROTOCOLS
from proxy.simulation.provider import Say
from proxy.store import StoreError
from tests.rig import prose, until
from tests.store.logs import assert_whole, files_hold

CHAT = PROTOCOLS["chat"]
SECRET = "the-merger-closes-on-friday"
DAY = 86_400


def forget(place, *ids, **flags):
    return asyncio.to_thread(command, list(ids), **place, **flags)


async def confide(rig, steps=12):
    """Get the secret into a title, messages, replies, a summary and a digest, and return the conversation's id."""
    agent = rig.agent(CHAT, system=f"Know that {SECRET}.")
    agent.history[0] = CHAT.user(f"Plan for this: {SECRET}.")
    rig.provider.summarize = lambda _: Say(f"## Goal\n{SECRET}\n## Next Steps\nGo on.")
    for _ in range(steps):
        await rig.ask(agent, Say(f"{SECRET} {os.urandom(2000).hex()}"))
        agent.say(f"Again: {SECRET}.")
    return agent, rig.store.conversations()[0].id


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir() if not file.name.endswith("-shm"))


async def test_forgetting_clears_the_files_of_a_running_proxy_and_frees_the_space(start, capsys):
    rig = await start(window=12_000)
    other = rig.agent(CHAT)
    await rig.talk(other, 2)
    _, secret = await confide(rig, 30)
    assert any(SECRET in edit.change.summary for edit in rig.edits("compaction"))
    assert list(rig.store.index.build())
    await rig.talk(other, 2)
    rig.store.database.query("VACUUM")
    rig.store.database.query("PRAGMA wal_checkpoint(TRUNCATE)")
    full = size_of(rig.folder)
    await rig.talk(other, 1)
    await forget({"data_dir": str(rig.folder)}, secret[:7])
    assert capsys.readouterr().out == "Forgot 1 conversation.\n"
    assert not files_hold(rig.folder, SECRET)
    assert size_of(rig.folder) < full - 100_000
    await rig.talk(other, 1)
    await rig.restart()
    assert not files_hold(rig.folder, SECRET)
    assert_whole(rig.store, other)


@pytest.mark.real
async def test_forgetting_clears_the_tables_of_postgresql(start, cluster):
    place = {"store": cluster.new_database()}
    rig = await start(place, window=12_000)
    _, secret = await confide(rig, 20)
    query = rig.store.database.query
    ((number,),) = query("SELECT oid FROM pg_database WHERE datname = current_database()")
    ((full,),) = query(size := "SELECT pg_total_relation_size('bodies')")
    query("ANALYZE")
    query("CHECKPOINT")
    assert files_hold(folder := cluster.folder / "data" / "base" / str(number), SECRET)
    await forget(place, secret)
    query("CHECKPOINT")
    assert not files_hold(folder, SECRET)
    assert query(size)[0][0] < full / 4


@pytest.mark.parametrize("steps", [1, 12])
async def test_a_forgotten_conversation_that_goes_on_is_logged_anew_with_no_hole(start, place, steps):
    rig = await start(place, window=12_000)
    agent, secret = await confide(rig, steps)
    await forget(place, secret)
    assert not rig.store.conversations()
    await rig.talk(agent, 2)
    (conversation,) = rig.store.conversations()
    assert SECRET in conversation.title
    assert len(rig.tree().path(conversation.tip)) == len(agent.history) - 2


async def test_forgetting_during_an_exchange_leaves_no_hole(start, place):
    rig = await start(place, window=12_000)
    agent, secret = await confide(rig)

    async def forgetting(_):
        await forget(place, secret)
        return Say("Done.")

    rig.provider.script = forgetting
    await agent.ask()
    tree = rig.tree()
    (reply,) = tree.replies.values()
    assert len(tree.path(reply.anchor)) == len(agent.history) - 1
    assert tree.edits_to(reply.edit) and any(tree.setup(reply.setup))


async def test_a_summary_that_ends_after_its_conversation_was_forgotten_is_not_stored(start):
    rig = await start({"compaction": {"keep_recent_tokens": 3000}}, window=60_000, advertised=True)
    agent, done = rig.agent(CHAT), asyncio.Event()

    async def forgetting(_):
        await done.wait()
        await forget({"data_dir": str(rig.folder)}, older_than="0s")
        return Say(f"## Goal\n{SECRET}\n## Next Steps\nGo on.")

    rig.provider.summarize = forgetting
    await rig.talk(agent, 12, 12_000)
    done.set()
    await until(lambda: rig.service.runtime.events.counts["tokens", "compaction", "output"])
    await rig.restart()
    assert not files_hold(rig.folder, SECRET)


async def test_older_than_spares_the_recent_and_a_dry_run_spares_all(start, place, capsys):
    rig = await start(place)
    rig.skew = -31 * DAY
    _, old = await confide(rig, 1)
    rig.skew = -29 * DAY
    await rig.talk(recent := rig.agent(CHAT), 1)
    await forget(place, older_than="30d", dry_run=True)
    assert capsys.readouterr().out == f"{old}\nWould forget 1 conversation.\n"
    assert len(rig.store.conversations()) == 2
    await forget(place, older_than="30d")
    assert len(rig.store.conversations()) == 1
    assert_whole(rig.store, recent)


async def test_a_scope_selects_one_tenant_alone_or_with_an_age(start, place):
    rig = await start(place)
    for days, headers in [(40, {}), *[(age, {"x-tailfold-scope": name}) for age in (40, 0) for name in ("a", "ab")]]:
        rig.skew = -days * DAY
        await rig.agent(CHAT, headers=headers).ask()
    await forget(place, scope="ab", older_than="30d")
    assert sorted(one.tenant for one in rig.store.conversations()) == ["", "a", "a", "ab"]
    await forget(place, scope="a")
    with pytest.raises(BadParameter, match="empty"):
        await forget(place, scope="")
    assert sorted(one.tenant for one in rig.store.conversations()) == ["", "ab"]


async def test_one_unknown_id_stops_the_whole_command(start):
    rig = await start()
    _, secret = await confide(rig, 1)
    with pytest.raises(StoreError, match="tailfold list"):
        await forget({"data_dir": str(rig.folder)}, secret, "nothing")
    assert rig.store.conversations()


@pytest.mark.parametrize(("ids", "age"), [([], None), (["ab"], "1d"), ([], "30"), ([], "-1d"), ([], "")])
def test_an_unclear_choice_is_refused(ids, age):
    with pytest.raises(BadParameter):
        command(ids, age)


@pytest.mark.slow
async def test_a_run_that_could_not_clear_the_files_says_so_and_the_next_one_does_it(start):
    rig = await start()
    place, (_, secret) = {"data_dir": str(rig.folder)}, await confide(rig, 2)
    with closing(sqlite3.connect(rig.folder / "tailfold.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM entries").fetchall()
        with pytest.raises(StoreError, match=r"still in the files.*run the command again"):
            await forget(place, secret)
    with pytest.raises(StoreError, match="tailfold list"):
        await forget(place, secret)
    assert not files_hold(rig.folder, SECRET)


async def test_retention_forgets_only_idle_conversations(start, place, logged):
    rig = await start(place)
    rig.skew = -31 * DAY
    await confide(rig, 2)
    rig.skew = 0
    await rig.ask(recent := rig.agent(CHAT), Say(prose(500)))
    rig.settings["retention"] = "30d"
    await rig.restart()
    await until(lambda: '"retention"' in logged.getvalue() and not rig.store.facts.get("unreclaimed gently"), 60)
    assert len(rig.store.conversations()) == 1
    assert not files_hold(rig.folder, SECRET)
    assert_whole(rig.store, recent)
