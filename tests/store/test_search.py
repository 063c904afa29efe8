import json
import re

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.simulation.provider import Say
from proxy.store.search import might_say
from tests.reports.large import write_conversation
from tests.reports.operating import Api

CHAT = PROTOCOLS["chat"]
TEXT = 'Größe ПРИВЕТ οδός 日本語 🙂 <a href="/x">&</a> C:\\temp\\new 100% a_b!\nnext\tline'
WANTED = [
    "GRÖßE",
    "привет",
    "ΟΔΌΣ",
    "本語",
    "🙂",
    '<A HREF="/x">&',
    "c:\\temp\\new",
    "\\",
    "0% A_B!",
    "!\nnext\tL",
    TEXT,
]
WRITERS = {
    "as it is": lambda value: json.dumps(value, ensure_ascii=False),
    "escaped": json.dumps,
    "in capitals": lambda value: re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda code: code[0].upper(), json.dumps(value)),
    "for html": lambda value: re.sub("[<>&]", lambda one: f"\\u{ord(one[0]):04x}", json.dumps(value)).replace(
        "/", "\\/"
    ),
}


@pytest.fixture
async def rig(start, place):
    return await start(place)


async def hits(rig, text, **more):
    return (await Api(rig).get("search", text=text, **more))["hits"]


async def test_text_is_found_in_any_case_however_the_client_wrote_it(rig):
    for name, write in WRITERS.items():
        call = {"id": "c", "type": "function", "function": {"name": "write", "arguments": write({"text": [TEXT]})}}
        messages = [
            {"role": "user", "content": f"{name}: {TEXT}"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "Written."},
        ]
        assert (await rig.agent(CHAT).post(write({"model": "m", "messages": messages}).encode()))[0] == 200
    for wanted in WANTED:
        found = await hits(rig, wanted)
        assert [hit["message"] for hit in found] == ["m1", "m0"] * len(WRITERS), wanted
        assert {hit["match"].upper() for hit in found} == {wanted.upper()}


async def test_wildcards_quotes_and_the_wire_format_match_nothing(rig):
    agent = rig.agent(CHAT)
    agent.history[:] = [CHAT.user("Hello.")]
    await rig.ask(agent, Say("axb and a long b"))
    for text in ("a_b", "a%b", "%", "_", "a.b", "' OR 1=1 --", "?", "\0", '"role"', "assistant"):
        assert await hits(rig, text) == []
    assert not list(might_say(rig.store, ["a%long"]))
    assert len(await hits(rig, "AXB")) == 1


async def test_each_message_is_found_once_and_can_be_opened(rig, protocol):
    agent = rig.agent(protocol)
    (call,) = (await rig.ask(agent, Say("A needle said.", [("read", {"path": "x"})]))).calls
    agent.give(Result(call.call_id, "A needle read. \ud83d"))
    await rig.ask(agent, Say("Well."))
    agent.say("A needle taken back.")
    await agent.ask()
    del agent.history[-2:]
    agent.say("Something else.")
    await rig.ask(agent, Say("A needle in the last answer."))
    found, api = await hits(rig, "needle"), Api(rig)
    assert [hit["after"][:6] for hit in found] == [" in th", " taken", " read.", " said."]
    for hit in found:
        sides = await api.get(f"{api.latest}/sides", message=hit["message"], limit=1)
        (message,) = sides["rows"][0]["log"] if sides["rows"] else sides["answer"]
        assert message["parts"][0]["text"] == hit["before"] + hit["match"] + hit["after"]


async def test_a_search_pages_through_the_log_and_can_keep_to_one_conversation(rig):
    first, _ = (write_conversation(rig.store, name, 120, 100) for name in ("one", "two"))
    assert len(await hits(rig, "src/file_", limit=1000)) == 240
    found = await Api(rig).get("search", text="src/file_", conversation=first[:8], limit=2)
    assert [(hit["conversation"], hit["message"]) for hit in found["hits"]] == [(first, "m239"), (first, "m237")]
    assert found["more"]
