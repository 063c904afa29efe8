"""Bounded, seeded fuzzing of what reads other people's bytes. Valid samples are damaged, so that it gets deep."""

import asyncio
import json
import os
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from proxy.config import Limits
from proxy.log.history import identify, setup_of, title_of
from proxy.protocols.errors import Sent, diagnose, error_in, message_in
from proxy.protocols.message import Result, call_part, text_part, thinking_part
from proxy.protocols.request import OverLimit, Unmanageable, history_start, parse, shared_messages
from proxy.protocols.splice import Splice
from proxy.protocols.sse import BrokenStream, Events, payload
from proxy.protocols.usage import Usage
from proxy.protocols.wire import dumps
from proxy.simulation.agent import Agent
from tests.rig import READ
from tests.servers import STREAM_HEAD, RawUpstream, chunked, response

DEPTH = int(os.environ.get("TAILFOLD_TEST_FUZZ_DEPTH", "1"))
WORDS = ["", "user", "assistant", "system", "developer", "tool", "text", "thinking", "tool_use", "tool_result", "image"]
WORDS += ["function_call", "function_call_output", "reasoning", "message", "error", "stop", "length", "max_tokens"]
WORDS += ["context_tree_query", "compact_context", "additional_tools", "/compact", "{}", "[", "\0", "\ud83d", '"\\']
KEYS = ["type", "role", "content", "text", "id", "name", "index", "tools", "tool_calls", "error", "usage", "messages"]
KEYS += ["input", "output", "cache_control", "thinking", "tool_choice", "stream_options", "n", "function", "response"]
SCALARS = st.sampled_from([None, True, False, 0, 1, -1, 10**30, 0.5, 1e308, *WORDS]) | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS,
    lambda one: st.lists(one, max_size=3) | st.dictionaries(st.sampled_from(KEYS), one, max_size=3),
    max_leaves=5,
)
PLACES = st.integers(0, 9999)
CHANGES = st.lists(
    st.tuples(PLACES, st.sampled_from(["set", "set", "drop", "repeat", *KEYS[:4]]) | st.sampled_from(KEYS), VALUES),
    max_size=3,
)
SPLICES = st.lists(
    st.tuples(PLACES, st.integers(0, 9), st.sampled_from([b"", *(bytes([one]) for one in b'"\\{}[],:\r\n\xff\0')])),
    max_size=2,
)
ERRORS = ["prompt is too long: ", "tokens", " > ", "maximum", "context", "max_tokens", " + ", "requested ", "at least "]
ERRORS += ["0", "200", "4096", "1,000,000", "128k", "9" * 30, " ", "(", ")", "signature", "images", "\u0663", "\ud83d"]
SENTENCES = st.lists(st.sampled_from(ERRORS), max_size=16).map("".join)


def examples(count):
    return settings(max_examples=count * DEPTH)


def changed(value, changes):
    """Return a copy of a JSON value in which a few places were set, dropped, repeated or given a key."""
    value = json.loads(dumps(value))
    for place, action, new in changes:
        if not (places := list(places_in(value))):
            break
        holder, key = places[place % len(places)]
        if action == "drop":
            del holder[key]
        elif action == "repeat" and isinstance(holder, list):
            holder.insert(key, holder[key])
        else:
            holder[action if action in KEYS and isinstance(holder, dict) else key] = json.loads(dumps(new))
    return value


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def spliced(data, splices):
    for place, length, new in splices:
        at = place % (len(data) + 1)
        data = data[:at] + new + data[at + length :]
    return data


def reply_of(protocol, number=0, tool="read"):
    parts = [
        thinking_part(0, "Hm.", "signed"),
        text_part(0, "Reading."),
        call_part(0, f"c{number}", tool, {"path": "a"}),
    ]
    return protocol.compose("m", parts, Usage(0, 0, 0, 9), "calls", str(number))


def request_of(protocol, size=10):
    agent = Agent(None, "", protocol, tools=[READ])
    agent.say("Fix it.")
    for number in range(3):
        agent.history += protocol.reply(reply_of(protocol, number)).messages
        agent.give(Result(f"c{number}", "some words " * size))
    return json.loads(agent.body())


def stream_of(protocol, body, changes):
    events = [payload(event) for event in protocol.events(body)]
    data = changed([json.loads(event) for event in events if event.startswith(b"{")], changes)
    return b"".join(
        b"data: %s\n\n" % event for event in [*map(dumps, data), *(one for one in events if one[:1] == b"[")]
    )


def read(protocol, body, earlier=None):
    start = history_start(protocol, body)
    with suppress(Unmanageable, OverLimit):
        request = parse(
            protocol, body, start, Limits(), earlier, shared_messages(body, start, earlier) if earlier and start else 0
        )
        history = identify("root", request.messages)
        setup = setup_of(request.envelope.setup, request.messages[: history.lead])
        return [json.loads(message.raw) for message in request.messages], history.ids, setup.id, title_of(history)


@pytest.mark.slow
@examples(700)
@given(changes=CHANGES, splices=st.just([]) | SPLICES)
def test_a_request_is_read_as_json_reads_it_or_left_alone(protocol, changes, splices):
    sample = dumps(request_of(protocol))
    body = spliced(dumps(changed(request_of(protocol), changes)), splices)
    earlier = parse(protocol, sample, history_start(protocol, sample), Limits())
    found = read(protocol, body)
    assert read(protocol, body, earlier) == found
    if found:
        assert found[0] == protocol.history(json.loads(body))


@examples(150)
@given(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"data: a", b":", b"\xff"])).map(b"".join), st.integers(1, 9))
def test_events_keep_every_byte_and_their_data_however_the_network_splits_them(data, size):
    def cut(chunks):
        events = Events(1 << 20)
        return [event for chunk in chunks for event in events.feed(chunk)] + events.end()

    split, whole = cut(data[at : at + size] for at in range(0, len(data), size)), cut([data])
    assert b"".join(split) == b"".join(whole) == data
    assert list(filter(None, map(payload, split))) == list(filter(None, map(payload, whole)))


@pytest.mark.slow
@examples(700)
@given(changes=CHANGES, splices=st.just([]) | SPLICES)
def test_a_stream_is_passed_on_byte_for_byte_or_called_broken(protocol, changes, splices):
    data = spliced(stream_of(protocol, reply_of(protocol), changes), splices)
    with suppress(BrokenStream):
        splice = Splice.of(protocol, data)
        if splice.error is None:
            splice.reply()
            assert splice.finish() == data


@pytest.mark.slow
@examples(1500)
@given(st.sampled_from([200, 400, 413, 429, 500]), SENTENCES, CHANGES, SPLICES, st.sampled_from([0, 1, 4096, 1 << 30]))
def test_any_error_body_gets_a_verdict(status, sentence, changes, splices, tokens):
    body = changed(
        {"error": {"message": sentence, "n_ctx": 4096, "metadata": {"raw": json.dumps([sentence])}}}, changes
    )
    refusal = diagnose(status, data := spliced(dumps(body), splices), Sent(tokens, tokens * 4, 4096))
    assert refusal.window >= 0 and refusal.prompt >= 0
    assert isinstance(message_in(data), str) and isinstance(error_in(body), bool)


@pytest.mark.slow
@pytest.mark.parametrize("damaged", ["request", "reply"])
async def test_no_request_and_no_reply_makes_the_proxy_fail(start, protocol, stream, damaged, logged):
    """The window is small, so that requests are pruned and compacted, and replies call served tools."""
    answers, loop = [], asyncio.get_running_loop()

    async def script(request, writer):
        own = not request[0].startswith(b"POST") or b"x-tailfold-purpose" in request[0].lower()
        writer.write(answers[-1] if own else answers.pop(0) if len(answers) > 1 else answers[0])

    def answer(body, changes):
        if stream:
            return STREAM_HEAD + chunked(stream_of(protocol, body, changes) + b": end\n\n") + chunked(b"")
        return response(dumps(changed(body, changes)))

    async def exchange(body, key):
        agent = rig.agent(protocol, key=key)
        assert (await asyncio.wait_for(agent.post(body), 60))[0] in (200, 400, 502)

    @examples(200)
    @example([(0, "type", []), (6, "type", None), (402, "set", [[None]])], 500, "context_tree_query")
    @given(CHANGES, st.sampled_from([10, 500, 2000]), st.sampled_from(["read", "context_tree_query"]))
    def fuzz(changes, size, tool):
        request = changed(request_of(protocol, size) | {"stream": stream}, changes * (damaged == "request"))
        done = protocol.compose("m", [text_part(0, "Done.")], Usage(), "end", "9")
        answers[:] = [answer(reply_of(protocol, 7, tool), changes * (damaged == "reply")), answer(done, [])]
        logged.seek(logged.truncate(0))
        upstream.requests.clear()
        asyncio.run_coroutine_threadsafe(exchange(dumps(request), os.urandom(8).hex()), loop).result()
        signs = ("exchange_failed", "work_failed", "store_down")
        assert not [line for line in logged.getvalue().splitlines() if any(sign in line for sign in signs)]

    async with RawUpstream(script) as upstream:
        rig = await start({"upstream": upstream.url, "models": {"*": {"context_window": 4000}}})
        await asyncio.to_thread(fuzz)
