"""Past a stated limit comes a refusal in the client's protocol; just under it, an answer."""

import asyncio
import gzip
import json
from contextlib import AsyncExitStack, closing

import pytest
from yarl import URL

from proxy.config import Limits
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import text_part
from proxy.protocols.usage import Usage
from proxy.protocols.wire import dumps
from proxy.server.bodies import zstd
from tests.rig import until
from tests.servers import STREAM_HEAD, RawUpstream, Served, chunked, response, send_raw

CHAT, DEFAULT, MIB = PROTOCOLS["chat"], Limits(), 1 << 20
SMALL = Limits(body_bytes=600_000, messages=50, json_values=3000, nesting=20, event_bytes=50_000)
USER = b'{"role":"user","content":"Hello."}'
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


def request(protocol, messages=USER, extra=b"0"):
    return b'{"model":"m","%s":[%s],"x":%s}' % (protocol.history_key.encode(), messages, extra)


def sized(protocol, size):
    return request(protocol, USER.replace(b".", b"." * (size - len(request(protocol)) + 1)))


# By limit: a request that measures exactly so much.
SHAPES = {
    "body_bytes": sized,
    "messages": lambda protocol, count: request(protocol, b",".join([USER] * count)),
    "json_values": lambda protocol, count: request(protocol, extra=b"[%s]" % b",".join([b"0"] * (count - 7))),
    "nesting": lambda protocol, depth: request(protocol, extra=b"[" * (depth - 1) + b"]" * (depth - 1)),
}


async def answering(request, writer):
    protocol = next((one for one in PROTOCOLS.values() if one.path.encode() in request[0]), CHAT)
    writer.write(response(dumps(protocol.compose("m", [text_part(0, "Hi.")], Usage(), "end", "1"))))


async def post(http, url, protocol, body, encoding="identity", seconds=60):
    async def pieces():  # with no length up front, so that the proxy has to count
        for at in range(0, len(body), MIB):
            yield body[at : at + MIB]

    headers = {"Content-Encoding": encoding}
    async with (
        asyncio.timeout(seconds),
        http.post(f"{url}/v1{protocol.path}", data=pieces(), headers=headers) as answer,
    ):
        return answer.status, await answer.read()


def assert_refused(protocol, answer, limit, status=413):
    message = json.loads(answer[1])["error"]["message"]
    assert (answer[0], json.loads(answer[1])) == (status, protocol.error(status, message))
    assert f"limits.{limit}" in message


@pytest.mark.parametrize("limit", SHAPES)
async def test_a_limit_is_exact(start, protocol, limit):
    async with RawUpstream(answering) as upstream:
        rig = await start({"upstream": upstream.url, "limits": {limit: (most := getattr(SMALL, limit))}})
        assert_refused(protocol, await post(rig.http, rig.url, protocol, SHAPES[limit](protocol, most + 1)), limit)
        assert not upstream.requests
        assert (await post(rig.http, rig.url, protocol, SHAPES[limit](protocol, most)))[0] == 200
        assert rig.store.conversations()


@pytest.mark.parametrize("packer", [gzip, zstd], ids=["gzip", "zstd"])
async def test_a_body_is_measured_after_decompression(start, packer):
    rig, name = await start({"limits": {"body_bytes": SMALL.body_bytes}}), packer.__name__[-4:]
    over, under = (packer.compress(sized(CHAT, SMALL.body_bytes + more)) for more in (1, 0))
    assert_refused(CHAT, await post(rig.http, rig.url, CHAT, over, name), "body_bytes")
    assert (await post(rig.http, rig.url, CHAT, under, name))[0] == 200


async def test_a_declared_length_is_refused_before_the_body_comes(start):
    assert (await send_raw((await start()).url, HEAD % (DEFAULT.body_bytes + 1))).startswith(b"HTTP/1.1 413")


async def test_too_many_bytes_in_flight_ask_for_a_retry_that_then_works(start, protocol):
    rig = await start({"limits": {"in_flight_bytes": 100_000}})
    agent, in_flight = rig.agent(protocol, system="Be brief. " * 11_000), rig.service._front.in_flight
    with closing((await asyncio.open_connection("127.0.0.1", URL(rig.url).port))[1]) as slow:
        slow.write(HEAD % 90_000 + b" " * 80_000)
        await until(lambda: in_flight.total == 80_000)
        assert_refused(protocol, await agent.post(agent.body()), "in_flight_bytes", 503)
        assert agent.last_headers["retry-after"] == "1"
    await until(lambda: in_flight.total == 0)
    assert (await agent.ask()).text  # alone, it may be larger than the limit


@pytest.fixture
async def capped(start, tmp_path):
    """`await capped(megabytes)` gives a client, a proxy with that much memory, and its upstream."""
    async with AsyncExitStack() as stack:

        async def started(megabytes):
            http = (await start({"data_dir": str(tmp_path / "unused")})).http
            upstream = await stack.enter_async_context(RawUpstream(answering))
            served = Served(http, tmp_path, upstream.url, memory=megabytes * MIB)
            return http, await stack.enter_async_context(served), upstream

        yield started


def attacks():
    zeros = bytes(16 * MIB)
    yield "body_bytes", gzip.compress(zeros) * 1024, "gzip"  # 16 GB
    yield "body_bytes", zstd.compress(zeros * 4) * 4096, "zstd"  # 256 GB
    yield "body_bytes", sized(CHAT, DEFAULT.body_bytes + 1), "identity"
    yield "nesting", SHAPES["nesting"](CHAT, DEFAULT.nesting + 1), "identity"
    yield "nesting", SHAPES["nesting"](CHAT, 2_000_000), "identity"
    yield "nesting", b"[" * 2_000_000, "identity"
    yield "messages", SHAPES["messages"](CHAT, DEFAULT.messages + 1), "identity"
    yield "messages", request(CHAT, b",".join([b"{}"] * 2_400_000)), "identity"
    yield "json_values", SHAPES["json_values"](CHAT, DEFAULT.json_values + 1), "identity"
    yield "json_values", zstd.compress(request(CHAT, extra=b"[%s0]" % (b"[]," * 80_000_000))), "zstd"


@pytest.mark.slow
async def test_the_default_limits_refuse_within_a_cap_on_memory_and_time(capped):
    http, served, upstream = await capped(900)
    for limit, body, encoding in attacks():
        assert_refused(CHAT, await post(http, served.url, CHAT, body, encoding), limit)
    assert not upstream.requests
    assert (await post(http, served.url, CHAT, gzip.compress(b"") * 500_000, "gzip"))[0] == 200
    assert (await post(http, served.url, CHAT, request(CHAT)))[0] == 200


@pytest.mark.slow
@pytest.mark.parametrize("limit", SHAPES)
async def test_a_request_at_a_default_limit_is_answered_and_logged(capped, limit, tmp_path):
    http, served, upstream = await capped(3000)
    body = SHAPES[limit](CHAT, getattr(DEFAULT, limit))
    assert (await post(http, served.url, CHAT, body, seconds=240))[0] == 200
    assert upstream.requests[-1][1] == body
    assert "store_down" not in served.log and "unmanaged" not in served.log


@pytest.mark.slow
async def test_the_default_for_bytes_in_flight_holds_within_a_cap_on_memory(capped):
    http, served, _ = await capped(1500)
    async with AsyncExitStack() as stack:
        for _ in range(5):
            _, writer = await asyncio.open_connection("127.0.0.1", served.port)
            stack.enter_context(closing(writer))
            writer.write(HEAD % DEFAULT.body_bytes)
            for _ in range(200):
                writer.write(bytes(MIB))
                await writer.drain()
        assert (await post(http, served.url, CHAT, request(CHAT)))[0] == 200
        assert_refused(CHAT, await post(http, served.url, CHAT, sized(CHAT, 100 * MIB)), "in_flight_bytes", 503)


@pytest.mark.slow
@pytest.mark.parametrize(("more", "status"), [(-1000, 200), (1000, 502)])
async def test_the_default_for_one_event_holds_within_a_cap_on_memory(capped, more, status):
    http, served, upstream = await capped(1200)
    event = b'data: {"choices":[{"delta":{"content":"%s"},"finish_reason":"stop"}]}\n\n'
    stream = event % (b"x" * (DEFAULT.event_bytes + more)) + b"data: [DONE]\n\n"

    async def script(_, writer):
        writer.write(STREAM_HEAD + chunked(stream) + chunked(b""))

    upstream.script = script
    answer = await post(http, served.url, CHAT, request(CHAT, extra=b'0,"stream":true'))
    assert answer[0] == status
    assert answer[1] == stream if status == 200 else b"larger than the limit" in answer[1]
