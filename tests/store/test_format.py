"""A store that an earlier version wrote still opens, and its conversations go on with the same views.

A dump is never edited. For a new format, add one: `TAILFOLD_TEST_WRITE_DUMP=1 pytest tests/store/test_format.py`.
"""

import json
import os
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from proxy.context.logged import current_view
from proxy.context.record import block_text
from proxy.protocols import PROTOCOLS
from proxy.simulation.provider import Say
from proxy.store import Store, StoreError
from proxy.store.schema import FORMAT, steps
from proxy.store.sqlite import SQLite

HERE = Path(__file__).parent
DUMPS = sorted(HERE.glob("format-*.sql"))
KINDS = {"prune", "compaction", "context_edit", "hidden_round"}


@pytest.fixture
def begin(start, monkeypatch):
    """An upstream's name is part of a conversation's identity, so the provider is the HTTP proxy for a fixed one."""

    async def begun(place=None):
        settings = {"upstream": "http://provider.test", **(place or {})}
        rig = await start(settings, summarize=lambda _: Say("## Goal\nA new importer.\n## Next Steps\nGo on."))
        monkeypatch.setenv("http_proxy", rig.provider.url)
        monkeypatch.setenv("no_proxy", "")
        return rig

    return begun


def unmarked(item):
    return {key: value for key, value in item.items() if key != "cache_control"}


async def write_dump(rig):
    for protocol in PROTOCOLS.values():
        agent = rig.agent(protocol)
        await rig.work(agent, 2, 1200)
        for words in ("/pruner now", "/compact", "What was in the first file?"):
            await rig.ask(agent, Say("Caf\u00e9."))
            agent.say(words)
            if words.startswith("/"):
                await agent.ask()
                agent.say("Go on.")
        rig.provider.window = 4000  # which takes a fold
        await rig.work(agent, 7, 1800)
        rig.provider.window = 200_000
        await rig.ask(agent, Say("", [("context_tree_query", {"query": "importer"})]), Say("Prose."))
    with closing(sqlite3.connect(rig.folder / "tailfold.db")) as database:
        lines = [line for line in database.iterdump() if not line.startswith('INSERT INTO "facts"')]

    def readable(blob):
        return "CAST('{}' AS BLOB)".format(bytes.fromhex(blob[1]).decode().replace("'", "''"))

    with (HERE / f"format-{FORMAT}.sql").open("x", encoding="utf-8") as file:
        file.write(re.sub(r"X'([0-9A-F]*)'", readable, "\n".join([*lines, ""])))


async def test_the_current_format_has_a_dump(begin):
    if os.environ.get("TAILFOLD_TEST_WRITE_DUMP"):
        await write_dump(await begin())
    assert (HERE / f"format-{FORMAT}.sql").exists()


def restore(database, dump):
    """Make a store as the version that wrote the dump would have made it, with the dump's rows."""
    with closing(sqlite3.connect(":memory:")) as source:
        source.executescript(dump.read_text("utf-8"))
        meta = dict(source.execute("SELECT name, value FROM meta"))
        database.query("CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
        for statement in steps(database, 0, int(meta["format"])):
            database.query(statement)
        for table in ("meta", "bodies", "entries", "conversations"):
            rows = source.execute(f"SELECT * FROM {table} ORDER BY rowid")
            names = [column[0] for column in rows.description if column[0] != "n"]
            rows = source.execute(f"SELECT {', '.join(names)} FROM {table} ORDER BY rowid").fetchall()
            database.change(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})", rows)


def test_the_first_steps_still_make_the_tables_of_the_first_format(tmp_path):
    made = {statement + ";" for statement in steps(SQLite(tmp_path), 0, 1)}
    dumped = {line for line in DUMPS[0].read_text("utf-8").splitlines() if line.startswith("CREATE")}
    assert made == {line for line in dumped if "TABLE meta" not in line}


def test_all_who_open_an_earlier_store_at_once_find_it_whole(connect):
    earlier = connect()
    restore(earlier.database, DUMPS[0])
    names = [row[0] for row in earlier.database.query("SELECT id FROM conversations")]
    before = [earlier.entries(name) for name in names]
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(Store.open, [connect() for _ in range(4)]))) == 1
    store = connect()
    assert [store.entries(name) for name in names] == before
    assert [(one.totals.requests, one.totals.recalls) for one in store.conversations(tenant="")] == [(8, 0)] * 3


def test_a_migration_that_fails_leaves_the_earlier_format(connect):
    database = connect().database
    restore(database, DUMPS[0])
    database.query("ALTER TABLE conversations ADD COLUMN repeats BIGINT")
    with pytest.raises(StoreError, match="repeats"):
        connect().open()
    database.query("ALTER TABLE conversations DROP COLUMN repeats")
    assert connect().open()


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
async def test_a_conversation_of_an_earlier_store_goes_on_with_its_edits(begin, place, connect, protocol, dump):
    restore(connect().database, dump)
    rig = await begin(place)
    (conversation,) = [one for one in rig.store.conversations() if one.protocol == protocol.name]
    tree, agent = rig.store.tree(conversation), rig.agent(protocol)
    assert {edit.kind for edit in tree.edits.values()} >= KINDS
    logged = [*tree.history(conversation.tip).messages, *map(tree.describe, tree.outputs[max(tree.replies)])]
    agent.history = [protocol.message(json.loads(one.raw, object_hook=unmarked)) for one in logged]
    agent.say("And then?")
    await agent.ask()
    view = current_view(tree, conversation.tip)
    record = block_text(view.history, view.layout, view.layout.blocks[-1])
    assert "A new importer." in rig.view
    assert record in rig.view and '"query":"importer"' in rig.view.replace(" ", "") and "/compact" not in rig.view
    assert rig.store.conversation(conversation.id).totals.requests == conversation.totals.requests + 1
    assert not rig.provider.summaries
