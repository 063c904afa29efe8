import asyncio
import json
import os
import pty
import subprocess
import tempfile
from pathlib import Path

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from proxy.export.leaving import NO_RESULT
from proxy.log.edits import ContextEdit
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.portable import image_block, user_message
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from tests import exports
from tests.cli.serving import FROM_CHECKOUT, ROOT
from tests.exports import PIXEL, eventful, exported, pi_context, records_in, said, stored, tailfold, take_in
from tests.rig import Rig
from tests.servers import RawUpstream, replying, response

CHAT = PROTOCOLS["chat"]
HOSTILE = "```\n# Mine <script>x</script> [a](http://b.invalid)\n````\r~~~\n\x1b]0;t\x07 \x9b2J \u202e `` \ud83d"


def plain(folder, protocol):
    body = json.loads(exported(folder, form="messages"))
    return [protocol.message(item) for item in body[protocol.history_key]]


async def test_pi_gets_the_context_that_the_model_had_and_the_last_answer(start, protocol):
    rig = await start()
    agent = await eventful(rig, protocol)
    context = pi_context(records_in(exported(rig.folder)))
    assert context == said([*rig.provider.answered[-1].messages, agent.history[-1]])


async def test_folds_reach_every_format_and_come_back_from_an_import(start, protocol, tmp_path):
    rig = await start(window=12_000, advertised=True)
    agent = await exports.folded(rig, protocol)
    context, data = said([*rig.provider.answered[-1].messages, *agent.history[-1:]]), exported(rig.folder)
    assert pi_context(records_in(data)) == said(plain(rig.folder, protocol)) == context
    take_in(other := tmp_path / "other", data)
    assert said(plain(other, protocol)) == context
    assert [edit.change for edit in stored(other)[0][1].edits.values()] == [edit.change for edit in rig.edits()]
    text = exported(rig.folder, form="markdown").decode()
    assert text.count("> **Fold**") == len(rig.edits("fold")) and text.count("Not the eu-west region.") == 2


@pytest.mark.parametrize(("mode", "share"), [("auto", 0), ("auto", 0.7), ("every-turn", 0), ("every-turn", 0.5)])
async def test_what_an_undo_brings_back_is_back_in_every_format(start, tmp_path, mode, share):
    rig = await start({"pruning": {"mode": mode}, "models": {"*": {"context_window": 12_000}}})
    agent = rig.agent(CHAT)
    await rig.work(agent, 17)
    await rig.ask(agent, Say("All read."))
    before = rig.provider.answered[-1]
    exports.undo(rig, share)
    rig.service.configure(rig.config(pruning={"mode": "off"}, models={"*": {"context_window": 200_000}}))
    agent.say("Go on.")
    await agent.ask()
    assert not rig.provider.answered[-1].extends(before)
    take_in(other := tmp_path / "other", data := exported(rig.folder))
    context = said([*rig.provider.answered[-1].messages, agent.history[-1]])
    assert pi_context(records_in(data)) == said(plain(other, CHAT)) == context
    assert (context == said(agent.history)) == (not share)
    assert "later undone" in exported(rig.folder, form="markdown").decode()


async def test_the_file_has_the_originals_of_all_that_left_the_view(start, protocol):
    rig = await start()
    agent = await eventful(rig, protocol)
    messages = [record["message"] for record in records_in(exported(rig.folder)) if record["type"] == "message"]
    results = {one["toolCallId"]: one["content"][0]["text"] for one in messages if one["role"] == "toolResult"}
    originals = {part.call_id: part.text for message in agent.history for part in message.of("result")}
    assert results.items() >= originals.items()
    assert not all(text in rig.view for text in originals.values())


async def test_each_branch_keeps_its_last_answer_and_pi_goes_on_from_the_latest(start, protocol):
    rig = await start()
    agent = rig.agent(protocol)
    await rig.work(agent, 2)
    fork = len(agent.history)
    for answer in ("Left behind.", "Kept."):
        del agent.history[fork:]
        await rig.ask(agent, Say(answer))
    records = records_in(exported(rig.folder))
    (left,) = [record for record in records if "Left behind." in json.dumps(record)]
    assert pi_context(records, left["id"]) == [*said(agent.history[:fork]), "Left", "behind."]
    assert pi_context(records) == said(agent.history)


async def test_branches_that_make_the_same_call_each_pair_it_with_their_own_result(start, protocol):
    rig = await start()
    agent = rig.agent(protocol)
    await rig.fork_with_one_call(agent)
    assert pi_context(records_in(exported(rig.folder))) == said(agent.history)


async def test_labels_and_the_name_are_exported(start):
    rig = await start()
    await rig.talk(rig.agent(CHAT), 2, 100)
    (conversation,) = rig.store.conversations()
    exports.label(rig.store, conversation, rig.tree().path(conversation.tip)[1], "first answer")
    exports.label(rig.store, conversation, conversation.id, "Importer")
    *records, mark, name = records_in(exported(rig.folder))
    first = next(record for record in records if record.get("message", {}).get("role") == "assistant")
    assert (mark["type"], mark["targetId"], mark["label"]) == ("label", first["id"], "first answer")
    assert (name["type"], name["name"]) == ("session_info", "Importer")


async def test_attachments_and_what_pi_has_no_form_for_survive_an_import(start, protocol, tmp_path):
    rig = await start()
    agent = rig.agent(protocol)
    await rig.ask(agent, Say("Show me."))
    agent.history.append(user_message(protocol, ["This.", image_block(protocol, "image/png", PIXEL)]))
    await rig.ask(agent, Say("And?"))
    agent.history.append(
        user_message(protocol, ["That.", {"type": protocol.media_types[-1], "at": "x"}, {"type": "new"}])
    )
    await rig.ask(agent, Say("I see."))
    data = exported(rig.folder)
    blocks = [block for record in records_in(data) for block in record.get("message", {}).get("content", ())]
    assert {"type": "image", "mimeType": "image/png", "data": PIXEL} in blocks
    take_in(tmp_path / "other", data)
    here, there = ([one.normal for one in plain(folder, protocol)] for folder in (rig.folder, tmp_path / "other"))
    assert here == there


async def test_the_plain_view_goes_on_at_the_provider_when_the_history_no_longer_fits(start, protocol):
    rig = await start(window=9000, advertised=True)
    agent = rig.agent(protocol)
    await rig.work(agent, 16, thinking="Next file.")
    await rig.ask(agent, Say("All read."))
    agent.url = rig.provider.url
    agent.say("Go on.")
    assert rig.provider.tokens_in(sum(message.weight for message in agent.history)) > 2 * rig.provider.window
    body = json.loads(exported(rig.folder, form="messages"))
    body[protocol.history_key].append(json.loads(agent.history[-1].raw))
    status, _ = await agent.post(json.dumps(body).encode())
    seen = rig.provider.answered[-1]
    assert (status, seen.tools) == (200, {"read"})
    assert seen.text.endswith("All read.\nGo on.") and agent.system in seen.body.decode()


async def test_a_call_that_has_no_result_yet_is_closed_so_that_the_provider_takes_the_request(start, protocol):
    rig = await start()
    agent = rig.agent(protocol)
    await exports.in_parallel(rig, agent)
    agent.url = rig.provider.url
    body = json.loads(exported(rig.folder, form="messages"))
    assert (await agent.post(json.dumps(body).encode()))[0] == 200
    body[protocol.history_key].append(json.loads(protocol.user("Go on.").raw))
    assert (await agent.post(json.dumps(body).encode()))[0] == 200
    assert "Two at once." in rig.view and rig.view.count(NO_RESULT) == 2


@pytest.mark.parametrize(
    "call",
    [{"type": "custom_tool_call", "name": "patch", "input": "*** Begin"}, {"type": "computer_call", "action": {}}],
)
async def test_an_answer_whose_call_takes_a_result_of_its_own_kind_is_left_out(start, call):
    body = {"id": "r", "status": "completed", "output": [call | {"call_id": "c"}]}
    async with RawUpstream(replying(response(json.dumps(body).encode()))) as upstream:
        rig = await start({"upstream": upstream.url})
        agent = rig.agent(PROTOCOLS["responses"], stream=False)
        assert (await agent.post(agent.body()))[0] == 200
    assert [message.role for message in plain(rig.folder, agent.protocol)] == ["user"]


async def test_no_format_holds_a_credential(start):
    rig = await start()
    agent = rig.agent(PROTOCOLS["responses"], key="sk-secret-1", headers={"session-id": "secret-2"})
    server = {"type": "mcp", "server_label": "docs", "server_url": "https://docs.invalid/?key=secret-3"}
    agent.fields = {"tools": [server | {"authorization": "secret-4", "headers": {"x-key": "secret-5"}}]}
    assert (await agent.post(agent.body(), "?key=secret-6"))[0] == 200
    everything = b"".join(exported(rig.folder, form=form) for form in ("pi", "markdown", "messages"))
    assert b"docs" in everything and b"secret" not in everything


async def hostile(start):
    rig = await start()
    agent = rig.agent(CHAT, stream=False, model=f"m{HOSTILE}", system=HOSTILE)
    agent.history[:] = [CHAT.user(HOSTILE)]
    (call,) = (await rig.ask(agent, Say(HOSTILE, [(HOSTILE, {"path": HOSTILE})], HOSTILE))).calls
    agent.give(Result(call.call_id, HOSTILE))
    await rig.ask(agent, Say(HOSTILE))
    return rig


async def test_text_stays_text_in_markdown(start):
    text = exported((await hostile(start)).folder, form="markdown").decode()
    tokens = [one for token in MarkdownIt().parse(text) for one in (token, *(token.children or ()))]
    loud = [token for token in tokens if any(word in token.content for word in ("Mine", "script", "invalid"))]
    assert {token.type for token in loud} == {"fence", "inline", "code_inline"}
    assert not {"html_block", "html_inline", "link_open"} & {token.type for token in tokens}
    assert not set(text) & set("\x1b\x07\x9b\r\u202e")


async def test_markdown_has_the_originals_the_edits_and_the_last_answer(start, protocol):
    rig = await start()
    agent = await eventful(rig, protocol)
    text = exported(rig.folder, form="markdown").decode()
    assert all(part.text in text for message in agent.history for part in message.of("result"))
    wanted = (agent.system, "> **Compaction**", "Call of `context_tree_query`", "> **Prune**", "importer is rewritten")
    assert sorted(wanted, key=text.index) == list(wanted)


async def test_json_on_a_terminal_is_ascii_and_the_same_value(start):
    rig = await hostile(start)
    screen, line = pty.openpty()
    command = [*FROM_CHECKOUT, "export", rig.store.conversations()[0].id, "--data-dir", rig.folder]
    with subprocess.Popen(command, stdout=line, cwd=ROOT), open(screen, "rb") as reader:
        os.close(line)
        shown = [reader.readline() for _ in exported(rig.folder).splitlines()]
    assert all(one.isascii() and one.strip().decode().isprintable() for one in shown)
    assert records_in(b"".join(shown)) == records_in(exported(rig.folder))


async def test_an_unknown_id_is_an_error_that_names_the_next_step(start):
    rig = await start()
    result = tailfold("export", "abc", "--data-dir", rig.folder)
    assert result.exit_code and "tailfold list" in str(result.exception) and not result.stdout


async def take(rig, agent, step):
    match step:
        case "work":
            await rig.work(agent, 3, 4000, "Hm.")
        case "talk":
            await rig.talk(agent, 1, 2500)
        case "parallel":
            await exports.in_parallel(rig, agent)
        case "recall" | "recall beside":
            await exports.recalling(rig, agent, beside=step != "recall")
        case "error":
            with pytest.raises(Refused):
                await rig.ask(agent, Fail(429, {"error": {"message": "Slow down."}}))
        case "retry":
            size = len(agent.history)
            await rig.ask(agent, Say("Not this one."))
            del agent.history[size:]
        case "rewind":
            asked = [at for at, message in enumerate(agent.history) if message.role == "user" and at]
            del agent.history[asked[len(asked) // 2] :]
            agent.say("Try it another way.")
        case "replace" | "hide":
            exports.direct(rig, ContextEdit(1, "Said better." if step == "replace" else None))
        case "undo":
            exports.undo(rig, 0.4)
        case "note":
            exports.direct(rig, ContextEdit(note="The build server is down."))
        case "prompt":
            agent.system += " Be brief."
            agent.history[:] = filter(None, map(agent.protocol.without_thinking, agent.history))
        case _:
            await exports.command(rig, agent, step)


STEPS = ["work", "talk", "parallel", "recall", "recall beside", "error", "retry", "rewind", "replace", "hide", "note"]


@settings(max_examples=20)
@given(
    st.sampled_from(list(PROTOCOLS.values())),
    st.sampled_from(["auto", "every-turn", "off"]),
    st.lists(st.sampled_from([*STEPS, "prompt", "undo", "/compact", "/pruner now"]), min_size=4, max_size=12),
)
def test_any_conversation_keeps_its_context_through_export_import_and_export(protocol, mode, steps):
    async def converse(folder):
        config = {"pruning": {"mode": mode}, "tools": "always", "models": {"*": {"context_window": 9000}}}
        async with aiohttp.ClientSession() as http, Rig(http, folder, config, {}) as rig:
            agent = rig.agent(protocol, stream=False)
            await rig.talk(agent, 2, 200)
            for step in steps:
                await take(rig, agent, step)
            reply = await rig.ask(agent, Say("The end."))
            return said([*rig.provider.answered[-1].messages, *reply.messages])

    with tempfile.TemporaryDirectory() as scratch:
        here, there = Path(scratch, "here"), Path(scratch, "there")
        context = asyncio.run(converse(here))
        data = exported(here)
        assert pi_context(records_in(data)) == context
        assert "line" not in take_in(there, data).stderr
        assert exported(there) == data
        assert said(plain(there, protocol)) == said(plain(here, protocol)) == context
        (first, tree), ((second, copy),) = stored(here)[0], stored(there)
        assert second.totals.units == pytest.approx(first.totals.units)
        assert (second.id, second.title, second.messages) == (first.id, first.title, first.messages)
        assert sorted(one.kind for one in copy.edits.values()) == sorted(one.kind for one in tree.edits.values())
        assert [reply.status for reply in copy.replies.values()] == [reply.status for reply in tree.replies.values()]
