"""An upstream that misbehaves: the client gets its protocol's error, and nothing is left behind."""

import asyncio
import gc
import gzip
import json
import tracemalloc
from contextlib import closing

import anthropic
import openai
import psutil
import pytest
from yarl import URL

from proxy.protocols.message import text_part
from proxy.protocols.usage import Usage
from proxy.protocols.wire import dumps
from proxy.simulation.agent import Refused
from tests.rig import until
from tests.servers import STREAM_HEAD, RawUpstream, chunked, replying, reset, response

LIMITS = {"limits": {"event_bytes": 100_000, "body_bytes": 1_000_000}}
END = chunked(b"")


@pytest.fixture(autouse=True)
def quick_clocks(monkeypatch):
    monkeypatch.setattr("proxy.exchange.runtime._TICK", 0.02)
    monkeypatch.setattr("proxy.upstream.http._WATCH_EVERY", 0.02)


def reply_of(protocol, text="Some words."):
    return protocol.compose("simulated", [text_part(0, text)], Usage(40, 0, 0, 3), "end", "1")


def spoken(protocol, text="Some words."):
    """Return a stream's events up to its first text, and the rest."""
    events = protocol.events(reply_of(protocol, text))
    at = next(at for at, event in enumerate(events, 1) if text[:4].encode() in event)
    return events[:at], events[at:]


def faults(protocol):
    """By name: what the upstream sends where it should have gone on, and what it then does to the connection."""
    rest, close = b"".join(spoken(protocol)[1]), asyncio.StreamWriter.close
    return {
        "reset": (b"", reset),
        "closed": (b"", close),
        "ended early": (END, close),
        "ended inside an event": (chunked(rest[:30]) + END, close),
        "not JSON": (chunked(b'data: {"a":\n\n' + rest) + END, close),
        "not text": (chunked(b"data: \xff\xfe\n\n" + rest) + END, close),
        "misshapen": (chunked(b'data: {"type":"content_block_delta","choices":7,"response":7}\n\n') + END, close),
        "bad chunk": (b"zz\r\n", None),
        "endless event": (chunked(b"data: " + b"x" * 200_000), None),
    }


def failing(protocol, sent, ending, *, late):
    async def script(_, writer):
        writer.write(STREAM_HEAD + b"".join(map(chunked, spoken(protocol)[0] if late else [])))
        await asyncio.sleep(0.005)
        writer.write(sent)
        if ending:
            ending(writer)

    return script


async def refusal(rig, protocol, stream=True):
    """Return the status and the error that the client gets."""
    with pytest.raises(Refused) as caught:
        await asyncio.wait_for(rig.agent(protocol, stream).ask(), 10)
    return caught.value.status, json.loads(caught.value.body)["error"]["message"]


@pytest.mark.parametrize("late", [False, True], ids=["before content", "after content"])
async def test_a_broken_stream_ends_in_the_protocols_error(start, protocol, late):
    async with RawUpstream(None) as upstream:
        rig = await start({"upstream": upstream.url, **LIMITS})
        for name, fault in faults(protocol).items():
            upstream.script = failing(protocol, *fault, late=late)
            status, message = await refusal(rig, protocol)
            assert status in ((200, 502) if late else (502,)), name
            assert message.startswith(f"tailfold got no answer from {upstream.url}: "), name
        await until(lambda: upstream.idle)


@pytest.mark.slow
async def test_the_official_sdks_raise_on_a_broken_stream(start, protocol):
    async def ask(url):
        messages = [{"role": "user", "content": "Hello."}]
        if protocol.name == "messages":
            client = anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0)
            call = client.messages.create(model="m", max_tokens=9, messages=messages, stream=True)
        else:
            client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0)
            call = (
                client.chat.completions.create(model="m", messages=messages, stream=True)
                if protocol.name == "chat"
                else client.responses.create(model="m", input=messages, stream=True)
            )
        async with client:
            return [event async for event in await call]

    async with RawUpstream(None) as upstream:
        rig = await start({"upstream": upstream.url, **LIMITS})
        for fault in faults(protocol).values():
            upstream.script = failing(protocol, *fault, late=True)
            with pytest.raises((openai.APIError, anthropic.APIError), match="tailfold got no answer"):
                await ask(rig.url)


async def test_a_whole_reply_that_is_cut_off_or_endless_is_a_502(start, protocol):
    body = dumps(reply_of(protocol))
    answers = [
        response(body)[:-9],
        STREAM_HEAD + chunked(body),
        response(b"not gzip", b"200 OK", b"Content-Encoding: gzip"),
        response(gzip.compress(b" " * 9_000_000 + body), b"200 OK", b"Content-Encoding: gzip"),
        b"SSH-2.0-Not a web server\r\n\r\n",
    ]

    async def script(_, writer):
        writer.write(answers.pop())
        writer.close()

    async with RawUpstream(script) as upstream:
        rig = await start({"upstream": upstream.url, **LIMITS})
        while answers:
            assert (await refusal(rig, protocol, stream=False))[0] == 502


@pytest.mark.parametrize("moment", ["head", "content", "more content"])
async def test_a_silent_upstream_is_given_up_on(start, protocol, moment):
    script = replying(b"") if moment == "head" else failing(protocol, b"", None, late=moment == "more content")
    async with RawUpstream(script) as upstream:
        rig = await start({"upstream": upstream.url, "limits": {"silence_seconds": 0.25}})
        status, message = await refusal(rig, protocol)
        assert status in (200, 504) and "limits.silence_seconds" in message
        await until(lambda: upstream.idle)


async def test_a_slow_client_slows_the_upstream_and_still_gets_everything(start, protocol):
    head, rest = spoken(protocol, "word " * 10_000)
    written, stalled = 0, asyncio.Event()

    async def script(request, writer):
        nonlocal written
        writer.write(STREAM_HEAD + b"".join(map(chunked, head)))
        while not stalled.is_set() and written < 2000:
            written += 1
            writer.write(chunked(head[-1]))
            try:
                await asyncio.wait_for(writer.drain(), 0.3)
            except TimeoutError:
                stalled.set()
        writer.write(b"".join(map(chunked, rest)) + END)

    async with RawUpstream(script) as upstream:
        rig = await start({"upstream": upstream.url})
        async with rig.http.post(f"{rig.url}/v1{protocol.path}", data=rig.agent(protocol).body()) as answer:
            await asyncio.wait_for(stalled.wait(), 30)
            assert await answer.read() == b"".join([*head, *[head[-1]] * written, *rest])


@pytest.mark.slow
async def test_hundreds_of_faults_leak_no_task_socket_or_memory(start, protocol, logged):
    async with RawUpstream(None) as upstream:
        rig = await start({"upstream": upstream.url, **LIMITS})
        agent = rig.agent(protocol, headers={"Connection": "close"})
        request = b"POST /v1%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"

        async def suffer(rounds):
            for late in [False, True] * rounds:
                for fault in faults(protocol).values():
                    upstream.script = failing(protocol, *fault, late=late)
                    with pytest.raises(Refused):
                        await agent.ask()
                upstream.script = failing(protocol, b"", None, late=late)
                with closing((await asyncio.open_connection("127.0.0.1", URL(rig.url).port))[1]) as leaving:
                    leaving.write(request % (protocol.path.encode(), len(body := agent.body()), body))
                    await asyncio.sleep(0.02)
            await until(lambda: upstream.idle and not rig.service.runtime.outlets)
            await asyncio.sleep(0.3)
            upstream.requests.clear()
            assert "_failed" not in logged.getvalue()
            logged.seek(logged.truncate(0))
            gc.collect()
            return len(asyncio.all_tasks()), len(psutil.Process().net_connections()), tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        try:
            (tasks, sockets, memory), after = await suffer(3), await suffer(20)
        finally:
            tracemalloc.stop()
    assert after[:2] == (tasks, sockets)
    assert after[2] - memory < 200_000
    assert rig.service._front.in_flight.total == 0
