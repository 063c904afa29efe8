import copy
import json
import random
import subprocess

import pytest

from proxy.context.logged import view_at
from proxy.context.prices import Prices
from proxy.export.leaving import NO_RESULT, plain_request
from proxy.export.markdown import markdown
from proxy.export.pi import reading
from proxy.export.pi.exporting import session_lines
from proxy.export.pi.importing import imported
from proxy.export.pi.records import APIS
from proxy.log.tree import Tree
from proxy.protocols import PROTOCOLS
from proxy.protocols.wire import dumps
from proxy.simulation.replay_script import Script
from proxy.simulation.rules import check
from tests import exports
from tests.cli.serving import FROM_CHECKOUT, ROOT
from tests.exports import PIXEL, eventful, exported, lines_of, records_in, said, stored, tailfold, take_in


def text(words):
    return [{"type": "text", "text": words}]


def message(role, content, **more):
    return {"type": "message", "message": {"role": role, "content": content, **more}}


def session(api="anthropic-messages"):
    """A session with one of everything. The id of a record is its line."""

    def answer(content, stop="stop"):
        usage = {"input": 100, "output": 20, "cacheRead": 400, "cacheWrite": 0, "cost": {"total": 0.01}}
        return message("assistant", content, api=api, model="m", usage=usage, stopReason=stop)

    calls = [{"type": "toolCall", "id": f"c{n}", "name": "read", "arguments": {"path": f"{n}.py"}} for n in (1, 2)]
    records = [
        message("system", "", sections={"preamble": "Be kind."}, toolsAdded=[{"name": "read", "parameters": {}}]),
        message("user", "Fix the café's menu."),
        answer(text("Which menu?")),
        {"type": "thinking_level_change", "thinkingLevel": "high"},  # line 5
        message("user", [*text("This one."), {"type": "image", "mimeType": "image/png", "data": PIXEL}]),
        answer(calls, "toolUse"),
        message("toolResult", text("one"), toolCallId="c1", isError=False),
        message("toolResult", text("two"), toolCallId="c2", isError=True, details={"code": 2}),
        answer(text("Half a"), "aborted"),  # line 10
        {"type": "custom", "customType": "todo", "data": {"open": 3}},
        message("bashExecution", None, command="ls", output="menu.py"),
        message("custom", "Remember the tea.", customType="nudge"),
        {"type": "compaction", "summary": "Menus.", "firstKeptEntryId": "00000005", "tokensBefore": 900},
        {"type": "context_edit", "targetId": "00000008", "replacement": {"content": "short"}},  # line 15
        {"type": "label", "targetId": "00000003", "label": "start"},
        {"type": "session_info", "name": "Menu"},
        {"type": "model_change", "modelId": "m", "anything": [1]},
        answer(text("Fixed.")),
    ]
    header = {"type": "session", "version": 3, "id": "0198-a", "timestamp": "2026-03-01T10:00:00.000Z", "cwd": "/p"}
    return [header] + [
        record
        | {"id": f"{line:08x}", "parentId": f"{line - 1:08x}" if line > 2 else None}
        | {"timestamp": f"2026-03-01T10:00:{line:02}.000Z"}
        for line, record in enumerate(records, 2)
    ]


CLEAN = lines_of(session())
CONTEXT = [
    *["Menus.", "This", "one."],
    *[("c1", "read", {"path": "1.py"}), ("c2", "read", {"path": "2.py"}), ("c1", "short"), ("c2", "two")],
    *["$", "ls", "menu.py", "Remember", "the", "tea.", "Fixed."],
]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "log"


def view_in(folder):
    ((conversation, tree),) = stored(folder)
    body, protocol = json.loads(plain_request(conversation, tree)), tree.protocol
    messages = [protocol.message(item) for item in body[protocol.history_key]]
    check(protocol, protocol.envelope(body), messages)
    return said(messages)


def test_a_session_is_kept_whole_and_becomes_a_conversation_in_its_protocol(folder, protocol):
    records = session(APIS[protocol.name])
    result = take_in(folder, lines_of(records))
    ((conversation, tree),) = stored(folder)
    assert (result.stdout, result.stderr) == (f"{conversation.id}\n", "Imported 18 records.\n")
    assert records_in(exported(folder)) == records
    assert (conversation.protocol, conversation.title, conversation.model) == (protocol.name, "Menu", "m")
    assert (conversation.totals.requests, conversation.totals.input, conversation.totals.dollars) == (4, 2000, 0.04)
    assert view_in(folder) == CONTEXT
    assert b"Be kind." in exported(folder, form="messages")
    assert [tree.depths.get(label.parent) for label in tree.labels] == [0, None]


@pytest.mark.parametrize("version", [1, 2])
def test_older_versions_come_out_as_version_3_with_the_same_context(folder, version):
    records = [record for record in session() if record["type"] not in ("context_edit", "label")]
    records[14]["parentId"], records[12]["message"]["role"] = records[13]["id"], "hookMessage"
    records[0]["version"] = version
    if version == 1:
        del records[0]["version"], records[13]["firstKeptEntryId"]
        records[13]["firstKeptEntryIndex"] = 4
        records[1:] = [{k: v for k, v in record.items() if k not in ("id", "parentId")} for record in records[1:]]
    assert "line" not in take_in(folder, lines_of(records)).stderr
    again = records_in(exported(folder))
    assert (again[0]["version"], again[12]["message"]["role"]) == (3, "custom")
    assert again[13]["firstKeptEntryId"] == again[4]["id"] == again[5]["parentId"]
    assert view_in(folder) == [("c1", "one") if one == ("c1", "short") else one for one in CONTEXT]
    assert "Nothing" in take_in(folder, lines_of(records)).stderr


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\n" + CLEAN.replace(b"\n", b" \n\t\n"),
        CLEAN[:-1],
        CLEAN.replace(b"00,", b"00.0,"),
        CLEAN.replace(b'}\n{"type": "message"', b'}{"type": "message"'),
        CLEAN.replace(b"\n", b"\0\0", 4),
        CLEAN.replace(b"\n", b"\r"),
    ],
    ids=["crlf", "bom", "blank lines", "no last newline", "numbers with a point", "shared lines", "zeros", "cr"],
)
def test_a_file_as_editors_save_it_gives_the_same_result(folder, data):
    assert take_in(folder, data).stderr == "Imported 18 records.\n"
    assert records_in(exported(folder)) == session()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: line[:40], "not valid JSON"),
        (lambda line: b"[1, 2]", "not a JSON object"),
        (lambda line: line.replace(b"tea", b"t\xe9a"), "not UTF-8"),
        (lambda line: line.replace(b'"Remember the tea."', b"7"), "$.message.content"),
        (lambda line: line.replace(b'"nudge"', b"[" * 300 + b"]" * 300), "200 levels"),
        (lambda line: line.replace(b'"nudge"', b"[" * 90_000), "200 levels"),
    ],
)
def test_a_damaged_record_is_named_by_its_line_and_the_rest_stays_one_path(folder, damage, cause):
    lines = CLEAN.splitlines()
    lines[12] = damage(lines[12])
    result = take_in(folder, b"\n".join(lines))
    first = result.stderr.splitlines()[0]
    assert result.exit_code == 0 and "line 13: " in first and cause in first
    assert view_in(folder) == [one for one in CONTEXT if one not in ("Remember", "the", "tea.")]
    kept = records_in(exported(folder))
    assert [record["parentId"] for record in kept[2:]] == [record["id"] for record in kept[1:-1]] and len(kept) == 18
    assert "Nothing" in take_in(folder, b"\n".join(lines)).stderr
    assert "tailfold forget" in str(take_in(folder, CLEAN).exception)


@pytest.mark.parametrize("kept", [1, 30, 75, -1])
def test_a_whole_record_after_a_torn_one_on_its_line_is_kept(folder, kept):
    lines = CLEAN.splitlines(keepends=True)
    lines[12] = lines[12].rstrip()[:kept]
    result = take_in(folder, b"".join(lines))
    assert "line 13: not valid JSON" in result.stderr and "Imported 17 records" in result.stderr
    assert view_in(folder) == [one for one in CONTEXT if one not in ("Remember", "the", "tea.")]


@pytest.mark.parametrize(("lost", "unanswered"), [({9}, ["c2"]), ({8, 9}, ["c1", "c2"]), ({7}, [])])
def test_a_session_that_lost_a_call_or_a_result_still_leaves_as_a_valid_request(folder, protocol, lost, unanswered):
    records = [one for line, one in enumerate(session(APIS[protocol.name])[:13], 1) if line not in lost]
    take_in(folder, lines_of(records))
    view = view_in(folder)
    assert [one[0] for one in view if one[1:] == (NO_RESULT,)] == unanswered
    assert ("two" in str(view)) == (9 not in lost)


def test_an_unknown_type_or_role_is_named_and_kept(folder):
    data = CLEAN.replace(b"model_change", b"mood_change").replace(b"bashExecution", b"Bash")
    role, kind, _ = take_in(folder, data).stderr.splitlines()
    assert "line 12: the role 'Bash'" in role and "line 18: the type 'mood_change'" in kind
    assert records_in(exported(folder)) == records_in(data)


def test_the_records_are_kept_when_the_header_is_damaged(folder):
    assert "line 1: " in take_in(folder, CLEAN[9:]).stderr
    assert records_in(exported(folder))[1:] == session()[1:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a session file"),
        (b'{"messages": []}', "not a session file"),
        (CLEAN.decode().encode("utf-16"), "UTF-8"),
        (CLEAN.replace(b'"version": 3', b'"version": 4'), "reads versions 1 to 3"),
    ],
    ids=["empty", "other JSON", "UTF-16", "newer"],
)
def test_another_kind_of_file_is_refused_with_the_cause_and_makes_no_log(folder, data, cause):
    result = take_in(folder, data)
    assert result.exit_code and cause in result.output and not folder.exists()


def test_a_missing_file_and_one_over_the_limit_are_refused(folder, monkeypatch):
    assert "cannot be read" in tailfold("import", folder / "none", "--data-dir", folder).output
    monkeypatch.setattr(reading, "MOST_BYTES", len(CLEAN) - 1)
    assert "over the limit" in take_in(folder, CLEAN).output


def test_a_file_from_standard_input_is_imported(folder):
    subprocess.run([*FROM_CHECKOUT, "import", "-", "--data-dir", folder], input=CLEAN, cwd=ROOT, check=True)
    assert view_in(folder) == CONTEXT


@pytest.mark.parametrize("first", [4, 7, 8, 14, 19])
def test_importing_again_adds_only_what_the_session_has_gained(folder, tmp_path, first):
    take_in(folder, lines_of(session()[:first]))
    for target in (folder, folder, tmp_path / "once"):
        take_in(target, CLEAN)
    ((grown, tree),), ((once, whole),) = stored(folder), stored(tmp_path / "once")
    assert (grown.totals, grown.title, grown.tip) == (once.totals, once.title, once.tip)
    assert (tree.replies, tree.edits) == (whole.replies, whole.edits)
    assert records_in(exported(folder)) == session()


async def test_an_export_adds_nothing_to_its_own_log_until_pi_has_gone_on_with_it(start):
    rig = await start()
    agent = rig.agent(PROTOCOLS["chat"])
    await rig.talk(agent, 2, 100)
    records = records_in(exported(rig.folder))
    await rig.talk(agent, 1, 100)
    before = rig.store.conversations()
    assert "Nothing" in take_in(rig.folder, lines_of(records)).stderr
    assert rig.store.conversations() == before
    records.append(message("user", "From pi.") | {"id": "new", "parentId": records[-1]["id"]})
    (own,) = {take_in(rig.folder, lines_of(records)).stdout.strip() for _ in range(2)}
    assert [one for one in rig.store.conversations() if one.id != own] == before
    assert records_in(exported(rig.folder, own)) == records


async def test_a_label_given_after_an_import_is_exported(start):
    rig = await start()
    take_in(rig.folder, CLEAN)
    (conversation,) = rig.store.conversations()
    exports.label(rig.store, conversation, rig.tree().path(conversation.tip)[1], "asked")
    *records, mark = records_in(exported(rig.folder))
    assert records == session() and (mark["targetId"], mark["parentId"]) == ("00000004", records[-1]["id"])


ODD = [
    None,
    True,
    -1,
    2**70,
    1e308,
    "",
    "\0\ud800",
    "00000003",
    "prune",
    "assistant",
    "tools",
    [],
    {},
    [[]],
    [{}],
    [None],
]


def mutated(records, pick):
    """Change a few values anywhere, and sometimes the bytes too."""
    records = list(records)
    for _ in range(pick.randint(1, 6)):
        at = pick.randrange(len(records))
        holder = records[at] = copy.deepcopy(records[at])
        while True:
            key = pick.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], dict | list) and holder[key] and pick.random() < 0.85):
                break
            holder = holder[key]
        if pick.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(pick.choice([*ODD, pick.choice(records).get("id")]))
    if pick.random() < 0.2:
        records.insert(pick.randrange(len(records)), records.pop(pick.randrange(len(records))))
    data = bytearray(b"\n".join(map(dumps, records)))
    for _ in range(pick.choice([0, 0, 3])):
        at = pick.randrange(len(data))
        data[at : at + pick.randrange(40)] = pick.randbytes(pick.randrange(3))
    return bytes(data)


@pytest.mark.parametrize("rounds", [40, pytest.param(1500, marks=pytest.mark.slow)])
async def test_no_mutated_file_crashes_an_import_or_what_reads_it_afterwards(start, protocol, folder, rounds):
    samples, pick, usable = [session(APIS[protocol.name])], random.Random(7), 0
    await eventful(rig := await start(), protocol)
    samples.append(records_in(exported(rig.folder)))
    await exports.folded(rig := await start(window=12_000, advertised=True), protocol)
    exports.undo(rig, 0.7)
    samples.append(records_in(exported(rig.folder)))
    for number in range(rounds):
        data = mutated(samples[number % 3], pick)
        try:
            result = imported(reading.read_session(data), "abc", Prices().bill)
        except reading.Unreadable:
            continue
        conversation, tree = result.conversation, Tree(PROTOCOLS[result.conversation.protocol], result.entries)
        assert json.loads(plain_request(conversation, tree)) and list(markdown(conversation, tree))
        assert all(view_at(tree, reply).items for reply in list(tree.replies.values())[-2:])
        assert Script(tree).bytes_per_token
        again = reading.read_session(b"\n".join(session_lines(conversation, tree)))
        assert all("is kept" in one.cause for one in imported(again, "abc", Prices().bill).problems)
        usable += 1
        if number % 15 == 0:
            assert take_in(folder.with_name(f"log{number}"), data).exit_code == 0
    assert usable > rounds * 0.8
