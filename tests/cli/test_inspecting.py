import asyncio
import os
import re
import subprocess
import sys
import unicodedata
import webbrowser
from contextlib import closing

import pytest
from hypothesis import given, strategies

from proxy.cli.terminal import one_line, safe
from proxy.config import Config
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.reports.listing import COLUMNS
from proxy.server.service import Service
from proxy.simulation.provider import Say
from proxy.store import open_store
from tests.reports.large import write_conversation
from tests.reports.operating import HOSTILE, Api, as_json, tailfold

CHAT = PROTOCOLS["chat"]


@pytest.fixture
def folder(tmp_path):
    """A log that no server has open."""
    with closing(open_store(Config(data_dir=str(tmp_path)))) as store:
        store.open()
        for number in range(40):
            write_conversation(store, f"n{number}", 1 if number else 30, 300)
    return tmp_path


def test_list_gives_a_screenful_to_people_and_everything_to_programs(folder):
    everything = as_json(folder, "list")
    assert len({one["id"] for one in everything}) == 40
    lines = tailfold(folder, "list").splitlines()
    assert [line.split()[0] for line in lines[1:-1]] == [one["id"] for one in everything[:30]]
    assert "--limit 0" in lines[-1]


@pytest.mark.parametrize(
    ("column", "key"),
    [("saved", "saved_units"), ("cost", "cost_units"), ("share", "saved_share"), ("history", "history_tokens")],
)
def test_list_sorts_by_a_figure_from_the_largest_or_the_smallest(folder, column, key):
    falling, rising = (
        [one[key] for one in as_json(folder, "list", "--sort", column, *more)] for more in ([], ["--reverse"])
    )
    assert falling == sorted(falling, reverse=True) == rising[::-1]
    assert falling[0] != falling[-1]


@pytest.mark.parametrize("column", COLUMNS)
def test_the_column_that_list_sorts_by_is_shown_however_narrow_the_terminal(folder, column, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    header, first = tailfold(folder, "list", "--sort", column).splitlines()[:2]
    assert {"COST", "SAVED", column.upper()} <= set(header.split())
    assert " tok " in first


def test_list_names_the_columns_when_given_another(folder):
    with pytest.raises(SystemExit, match=r"no column 'price'.*cost, saved"):
        tailfold(folder, "list", "--sort", "price")


async def test_list_and_search_keep_to_a_scope_and_amounts_are_money_where_the_price_is_known(start):
    rig = await start()
    for scope in ("acme", "globex", ""):
        await rig.agent(CHAT, model="gpt-4o", headers={"x-tailfold-scope": scope}).ask()
    for scope in ("acme", ""):
        (own,) = as_json(rig.folder, "list", "--scope", scope)
        (hit,) = as_json(rig.folder, "search", "importer", "--scope", scope)["hits"]
        assert (own["scope"], hit["conversation"]) == (scope, own["id"])
    assert re.search(r"acme .* \$0\.\d{4} ", tailfold(rig.folder, "list"))


async def test_what_search_prints_opens_the_message_that_it_found(start):
    rig = await start()
    agent = rig.agent(CHAT)
    agent.history.append(CHAT.message({"role": "developer", "content": "A needle, closing the request."}))
    await rig.ask(agent, Say("A needle, in the answer."))
    agent.history[1:] = [CHAT.user("A needle, taken back.")]
    await agent.ask()
    found = re.findall(r"^(\w+ --.*?)  .*\n  (.*)", tailfold(rig.folder, "search", "needle", "A"), re.MULTILINE)
    agent.history[1:] = [CHAT.user("Something else.")]
    await agent.ask()
    assert len(found) == 3
    for arguments, text in found:
        assert text in tailfold(rig.folder, "show", *arguments.split())


def test_show_gives_any_request_and_any_message_in_full(folder):
    (own,) = [one["id"] for one in as_json(folder, "list", "--filter", "task N0:")]
    assert re.search("m2 +tool +whole", tailfold(folder, "show", own[:8].upper(), "--request", 2))
    assert "[pruned m58: read ok]" in tailfold(folder, "show", own)
    (row,) = as_json(folder, "show", own, "--message", "m2")["rows"]
    shown = tailfold(folder, "show", own, "--message", "m2")
    assert all(line in shown for line in row["log"][0]["parts"][0]["text"].splitlines())
    assert "In the view: pruned" in shown


@pytest.mark.parametrize("command", ["show", "stats", "compact", "prune"])
def test_an_id_that_names_nothing_or_too_much_is_refused(folder, command):
    firsts = [one["id"][0] for one in as_json(folder, "list")]
    for start, complaint in (
        ("zz", "no conversation"),
        ("", "no conversation"),
        (max(firsts, key=firsts.count), "several"),
    ):
        with pytest.raises(SystemExit, match=f"{complaint}.*tailfold list"):
            tailfold(folder, command, start)


def test_a_mistyped_directory_is_not_taken_for_an_empty_log(tmp_path):
    with pytest.raises(SystemExit, match="there is no log in"):
        tailfold(tmp_path / "typo", "list")
    assert not (tmp_path / "typo").exists()


async def test_an_empty_log_is_reported_as_such(start):
    rig = await start()
    assert as_json(rig.folder, "list") == []
    assert tailfold(rig.folder, "stats") == "0 conversations: 0 requests, 0 edits\n"
    assert tailfold(rig.folder, "search", "x") == "No message holds that text.\n"


@pytest.mark.parametrize(("command", "kind"), [(["prune"], "prune"), (["compact", "the", "codec"], "compaction")])
async def test_what_is_asked_while_the_server_is_down_is_done_once_it_is_up(start, command, kind):
    rig = await start()
    agent = rig.agent(CHAT)
    await rig.work(agent, 6)
    own = rig.store.conversations()[0].id
    await rig.service.__aexit__()
    assert "Queued" in tailfold(rig.folder, command[0], own, *command[1:])
    assert f"queued  {' '.join(command)}" in tailfold(rig.folder, "show", own)
    rig.service = await Service(rig.config()).__aenter__()
    agent.url = rig.url
    await rig.work(agent, 2)
    assert [edit.kind for edit in rig.edits()] == [kind]
    assert f"done  {' '.join(command)}" in tailfold(rig.folder, "show", own)


async def test_markup_and_escapes_from_a_conversation_stay_text(start, monkeypatch):
    rig = await start()
    rig.allow_invalid = True
    agent = rig.agent(CHAT, model=HOSTILE[95:])
    agent.history[:] = [CHAT.user(HOSTILE[60:])]
    (call,) = (await rig.ask(agent, Say(HOSTILE, [(HOSTILE[90:], {"path": HOSTILE})]))).calls
    agent.give(Result(call.call_id, HOSTILE))
    await rig.ask(agent, Say(HOSTILE))
    own = rig.store.conversations()[0].id
    tailfold(rig.folder, "compact", own, HOSTILE)
    monkeypatch.setenv("COLUMNS", "400")
    for command in (["list"], ["show", own], ["show", own, "--message", "m1"], ["search", "[red]"]):
        shown = tailfold(rig.folder, *command)
        assert "[red]rich[/red] \\x1b[2J\\x1b]0;title\\x07\\x9b31m" in shown
        for text in (shown, tailfold(rig.folder, *command, "--json")):
            assert not {unicodedata.category(one) for one in text.replace("\n", "")} & {"Cc", "Cf", "Cs"}
    assert as_json(rig.folder, "show", own, "--message", "m2")["rows"][0]["log"][0]["parts"][0]["text"] == HOSTILE


@given(strategies.text(strategies.characters(max_codepoint=0xE000)))
def test_no_text_keeps_a_control_character(text):
    assert not {unicodedata.category(one) for one in safe(text) if one not in "\n\t"} & {"Cc", "Cs", "Zl", "Zp"}
    assert not {"\n", "\t"} & set(one_line(text))


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_traceback(folder, flags):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "proxy.cli", "list", "--data-dir", folder, *flags]
    with open(writer, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE).stderr == b""


async def test_dashboard_opens_a_link_that_signs_in_without_holding_the_token(start, monkeypatch):
    rig, opened = await start(), []
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr(webbrowser, "open", opened.append)
    printed = await asyncio.to_thread(tailfold, rig.folder, "dashboard", "--port", rig.url.rpartition(":")[2])
    api = Api(rig)
    for link in (*opened, printed.split()[-1]):
        address, ticket = link.split("?ticket=")
        assert (address, api.token in link) == (f"{rig.url}/_tailfold/#/", False)
        assert (await api.call("POST", "session", headers={"Authorization": f"Bearer {ticket}"}))[0] == 200
    assert len(opened) == 1


async def test_dashboard_names_what_stands_in_its_way(start, tmp_path):
    rig = await start()
    (tmp_path / "admin-token").write_text("another")

    def complaint(folder, url):
        with pytest.raises(SystemExit) as ending:
            tailfold(folder, "dashboard", "--no-open", "--url", url)
        return ending.value.code

    assert "another admin token" in await asyncio.to_thread(complaint, tmp_path, rig.url)
    assert "give the server's --data-dir" in complaint(tmp_path / "typo", rig.url)
    assert "does not seem to be tailfold" in await asyncio.to_thread(complaint, tmp_path, rig.provider.url)
    await rig.provider.__aexit__()
    assert "start `tailfold serve`" in complaint(tmp_path, rig.provider.url)
