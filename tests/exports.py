"""For tests of export and import: the commands, a conversation with every kind of edit, and pi's reading of a file."""

import gc
import json
from contextlib import closing

from typer import Typer
from typer.testing import CliRunner

from proxy.cli import export_command, import_command
from proxy.config import Config
from proxy.context.logged import current_view
from proxy.log.edits import Edit, Undo
from proxy.log.entries import Directive, Entry, entry_of, timed_id
from proxy.log.history import digest
from proxy.protocols.message import Result
from proxy.protocols.wire import dumps, json_object
from proxy.simulation.provider import Say
from proxy.store import StoreError, open_store
from tests.rig import prose

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
_app = Typer()
_app.command("export")(export_command.command)
_app.command("import")(import_command.command)


def tailfold(*arguments):
    """Run `export` or `import` in this process. A crash is raised."""
    try:
        result = CliRunner().invoke(_app, list(map(str, arguments)))
    finally:
        gc.enable()
    if not isinstance(result.exception, SystemExit | StoreError | None):
        raise result.exception
    return result


def exported(folder, conversation=None, form="pi"):
    result = tailfold("export", conversation or stored(folder)[0][0].id, "--data-dir", folder, "--format", form)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes


def take_in(folder, data):
    file = folder.with_suffix(".jsonl")
    file.write_bytes(data)
    return tailfold("import", file, "--data-dir", folder)


def stored(folder):
    """Return each conversation with its tree."""
    with closing(open_store(Config(data_dir=str(folder)))) as store:
        store.open()
        return [(one, store.tree(one)) for one in store.conversations()]


def records_in(data):
    return [json.loads(line) for line in data.splitlines()]


def lines_of(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def pi_context(records, leaf=None):
    """What pi shows a model from a record, by the rules of its docs, in the form of `said`."""
    by_id, path = {record["id"]: record for record in records[1:]}, []
    at = leaf or records[-1]["id"]
    while at:
        path.insert(0, by_id[at])
        at = by_id[at]["parentId"]
    if compactions := [record for record in path if record["type"] == "compaction"]:
        start = [record["id"] for record in path].index(compactions[-1]["firstKeptEntryId"])
        path = [compactions[-1], *(record for record in path[start:] if record["type"] != "compaction")]
    edits = {record["targetId"]: record["replacement"] for record in path if record["type"] == "context_edit"}
    found = []
    for record in path:
        message = record.get("message") or {"content": record.get("summary") or record.get("content") or []}
        if (edit := edits.get(record["id"], message)) is None or message.get("stopReason") in ("error", "aborted"):
            continue
        content = edit["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "toolCall":
                found.append((block["id"], block["name"], block["arguments"]))
            elif block["type"] == "text":
                found += [(message["toolCallId"], block["text"])] if "toolCallId" in message else block["text"].split()
    return found


def said(messages):
    """The words, calls and results of messages, however they are grouped."""
    found = []
    for part in (part for message in messages if message.role != "system" for part in message.parts):
        if part.kind == "call":
            found.append((part.call_id, part.name, json_object(part.text)))
        elif part.kind in ("result", "text"):
            found += [(part.call_id, part.text)] if part.call_id else part.text.split()
    return found


def direct(rig, change):
    conversation, now = rig.store.conversations()[0], rig.clock()
    directive = Directive(timed_id(now), now, conversation.tip, "edit", change=change)
    rig.store.annotate(conversation.id, Entry("directive", directive.id, conversation.id, now, dumps(directive)))


def undo(rig, share):
    """Take back the shrinks among the latest request's edits, from this share of them on, as the proxy may."""
    conversation, now = rig.store.conversations()[0], rig.clock()
    view = current_view(rig.tree(), conversation.tip)
    head, count = view.layout.head, len(view.layout.edits)
    place = digest(conversation.tip, head)[:16], conversation.tip, view.history.tip_depth, head, count
    edit = Edit(*place, now, "guess disproved", Undo(int(share * count)), drops_thinking=True)
    rig.store.annotate(conversation.id, entry_of(edit))


async def folded(rig, protocol):
    """Return an agent, before a provider with a window of 12,000, whose record has blocks that quote the user."""
    agent = rig.agent(protocol)
    await rig.work(agent, 5)
    agent.say("Not the eu-west region.")
    if joined := protocol.join(*agent.history[-2:]):  # in one message with the result
        agent.history[-2:] = [joined]
    await rig.work(agent, 12)
    await rig.ask(agent, Say("All read."))
    assert len(rig.edits("fold")) > 1 and "Not the eu-west region." in rig.view
    return agent


def label(store, conversation, parent, text):
    now = conversation.updated + 1
    entry = Entry("label", timed_id(now), parent, now, dumps(text))
    assert store.annotate(conversation.id, entry, title=text if parent == conversation.id else None)


async def in_parallel(rig, agent):
    calls = [("read", {"path": "a.py"}), ("read", {"path": "b.py", "note": prose(1500)})]
    reply = await rig.ask(agent, Say("Two at once.", calls, "Both are needed."))
    agent.give(*[Result(call.call_id, prose(2000), failed=bool(at)) for at, call in enumerate(reply.calls)])


async def command(rig, agent, text):
    await rig.ask(agent, Say("That part is done."))
    agent.say(text)
    await agent.ask()
    agent.say("Go on.")


async def recalling(rig, agent, *, beside=False):
    """The model recalls, before its answer or beside a call of the client's."""
    calls = [("context_tree_query", {"ids": ["m2"]}), *[("read", {"path": "c.py"})] * beside]
    reply = await rig.ask(agent, Say("Looking back. ", calls, "It was in the first file."), Say("I have it again."))
    if reply.calls:
        agent.give(*[Result(call.call_id, prose(1500)) for call in reply.calls])
    else:
        agent.say("Good, go on.")


async def eventful(rig, protocol):
    """Return an agent whose view holds a compaction, stubs, hidden rounds and whole results, after a final answer."""
    agent = rig.agent(protocol)
    await rig.work(agent, 6, thinking="One file at a time.")
    await command(rig, agent, "/compact")
    await in_parallel(rig, agent)
    await recalling(rig, agent)
    await rig.work(agent, 2)
    await command(rig, agent, "/pruner now")
    await recalling(rig, agent, beside=True)
    await rig.work(agent, 1)
    await rig.ask(agent, Say("The importer is rewritten."))
    assert {edit.kind for edit in rig.edits()} >= {"compaction", "prune", "hidden_round"}
    return agent
