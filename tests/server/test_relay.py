"""The transport: what is passed on as it is, and how the upstream is reached."""

import asyncio
import gzip
import json
import os
import ssl
import zlib
from contextlib import AsyncExitStack, closing

import aiohttp
import pytest
import trustme
from yarl import URL

from proxy.protocols import PROTOCOLS
from proxy.server.bodies import zstd
from proxy.upstream.http import trusted
from proxy.upstream.target import Upstream
from tests.rig import prose, until
from tests.servers import STREAM_HEAD, RawUpstream, chunked, free_port, replying, reset, response, send_raw

CHAT = PROTOCOLS["chat"]
REPLY = json.dumps(
    {"choices": [{"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}]}
).encode()
PACKERS = {
    "gzip": gzip.compress,
    "GZip": lambda data: gzip.compress(data[:99]) + gzip.compress(b"") + gzip.compress(data[99:]),
    "deflate": zlib.compress,
    "zstd": zstd.compress,
    "ZSTD": lambda data: zstd.compress(data[: 256 << 10]) + zstd.compress(data[256 << 10 :]),
    "Identity": bytes,
}


@pytest.fixture
async def before(start):
    """`await before(script)` gives a rig, and the raw upstream that its proxy stands before."""
    async with AsyncExitStack() as stack:

        async def started(script, tls=None, url=None):
            upstream = await stack.enter_async_context(RawUpstream(script, tls))
            return await start({"upstream": (url or upstream.url).format(port=upstream.port)}), upstream

        yield started


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith(("_proxy", "_ca_bundle", "_ca_certs"))]:
        monkeypatch.delenv(name)
    trusted.cache_clear()
    yield monkeypatch
    trusted.cache_clear()


@pytest.fixture
def authority(tmp_path):
    """The file of a private CA, and a server's TLS context under it."""
    issuer, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    issuer.issue_cert("127.0.0.1", "provider.test").configure_cert(context)
    issuer.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem"), context


async def chat(rig):
    agent = rig.agent(CHAT, stream=False)
    return await agent.post(agent.body())


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
async def test_another_route_is_passed_on_byte_for_byte(before, method):
    headers = b"X-Request-Id: 7", b"Set-Cookie: a=1", b"Set-Cookie: b=2", b"Connection: x-hop", b"X-Hop: 1"
    rig, upstream = await before(replying(response(b"\0\xff", b"418 Teapot", *headers)))
    target, given = "/v1/files/a%2Fb%20c?q=%7e+1&q=&%E2%82%AC", {"Authorization": "Bearer k", "X-Custom": "caf\u00e9"}
    for _ in range(2):
        bare = ("User-Agent", "Accept", "Accept-Encoding", "Content-Type")
        url = URL(rig.url + target, encoded=True)
        async with rig.http.request(method, url, data=b"\xfe{", headers=given, skip_auto_headers=bare) as answer:
            assert (answer.status, await answer.read(), answer.headers["x-request-id"]) == (418, b"\0\xff", "7")
            assert answer.headers.getall("set-cookie") == ["a=1", "b=2"] and "x-hop" not in answer.headers
    head, body = upstream.requests[-1]
    assert head.decode().split("\r\n")[:-2] == [
        f"{method} {target} HTTP/1.1",
        f"Host: 127.0.0.1:{upstream.port}",
        *(f"{name}: {value}" for name, value in given.items()),
        "Content-Length: 2",
    ]
    assert body == b"\xfe{"


@pytest.mark.parametrize("sized", [True, False], ids=["sized", "chunked"])
async def test_an_upload_arrives_whole(before, sized):
    rig, upstream = await before(replying(response()))
    piece = os.urandom(100_000)

    async def pieces():
        for _ in range(30):
            yield piece

    headers = {"Content-Length": "3000000"} if sized else {}
    async with rig.http.post(f"{rig.url}/v1/files", data=pieces(), headers=headers, expect100=True) as answer:
        assert answer.status == 200
    ((head, body),) = upstream.requests
    assert body == piece * 30
    assert (b"Content-Length: 3000000" in head) == sized and b"Expect" not in head


async def test_a_compressed_answer_on_another_route_stays_compressed(before):
    rig, upstream = await before(replying(response(b"not even brotli", b"200 OK", b"Content-Encoding: br")))
    async with rig.http.get(f"{rig.url}/v1/models", headers={"Accept-Encoding": "br"}, auto_decompress=False) as answer:
        assert (await answer.read(), answer.headers["content-encoding"]) == (b"not even brotli", "br")
    assert b"Accept-Encoding: br\r\n" in upstream.requests[0][0]


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
async def test_a_compressed_reply_is_read_and_logged(before, encoding):
    rig, _ = await before(
        replying(response(PACKERS[encoding](REPLY), b"200 OK", f"Content-Encoding: {encoding}".encode()))
    )
    assert await chat(rig) == (200, REPLY)
    assert [reply.stop for reply in rig.tree().replies.values()] == ["end"]


@pytest.mark.parametrize(
    ("method", "head"),
    [("HEAD", b"200 OK\r\nContent-Length: 12"), ("DELETE", b"204 No Content"), ("GET", b"304 Not Modified")],
)
async def test_an_answer_with_no_body_leaves_the_connection_usable(before, method, head):
    rig, _ = await before(replying(b"HTTP/1.1 %s\r\n\r\n" % head))
    for _ in range(2):
        async with rig.http.request(method, f"{rig.url}/v1/files/1") as answer:
            assert (answer.status, await answer.read()) == (int(head[:3]), b"")
            assert answer.headers.get("content-length") == ("12" if method == "HEAD" else None)


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("size", [200, 1_500_000])
async def test_a_compressed_request_is_managed_and_passed_on_as_it_came(before, encoding, size):
    rig, upstream = await before(replying(response(REPLY)))
    agent = rig.agent(CHAT, stream=False, headers={"Content-Encoding": encoding})
    agent.say(text := os.urandom(size // 4).hex() + " " * (size // 2))
    assert await agent.post(wire := PACKERS[encoding](agent.body())) == (200, REPLY)
    assert upstream.requests[-1][1] == wire
    assert text.encode() in list(rig.tree().messages.values())[-1].data


async def test_an_edited_view_of_a_compressed_request_is_sent_plain(start, protocol):
    rig = await start(window=12_000, advertised=True)
    agent = rig.agent(protocol)
    await rig.elsewhere(agent, rig.work, 20)
    agent.headers["Content-Encoding"] = "zstd"
    assert (await agent.post(zstd.compress(agent.body())))[0] == 200
    assert rig.edits() and "content-encoding" not in rig.provider.answered[-1].headers


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        *[(body, "identity") for body in (b"", b"\xff\xfe", b"[]", b'{"messages":[', b'{"messages":[]}')],
        *[(body, "identity") for body in (b'{"messages":[1],"input":[1]}', b'{"messages":{},"input":7}')],
        (b"whatever", "br"),
        (b"whatever", "zstd"),
        (gzip.compress(prose(5000).encode(), mtime=0)[:-20], "gzip"),
        (gzip.compress(b"{}", mtime=0) + b"junk", "gzip"),
    ],
    ids=range(11),
)
async def test_a_body_that_cannot_be_managed_is_left_for_the_provider_to_judge(before, protocol, body, encoding):
    rig, upstream = await before(replying(response(b"its own words", b"422 No")))
    assert await rig.agent(protocol, headers={"Content-Encoding": encoding}).post(body) == (422, b"its own words")
    assert [sent for _, sent in upstream.requests] == [body]
    assert not rig.store.conversations()


@pytest.mark.parametrize("rest", [b"", b"not a size\r\n"], ids=["stalled", "malformed"])
async def test_an_upload_that_gets_nowhere_is_given_up_on(before, rest, monkeypatch):
    monkeypatch.setattr("proxy.server.bodies._STALL", 0.2)
    rig, upstream = await before(replying(response()))
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    with closing(writer):
        writer.write(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n")
        await asyncio.sleep(0.05)
        writer.write(rest)
        assert (await asyncio.wait_for(reader.readline(), 30))[9:12] == b"408"
    assert (upstream.requests, rig.service._front.in_flight.total) == ([], 0)


async def test_a_small_upload_to_a_relayed_route_that_stalls_is_given_up_on(before, monkeypatch):
    monkeypatch.setattr("proxy.server.bodies._STALL", 0.2)
    rig, upstream = await before(replying(response()))
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    with closing(writer):
        writer.write(b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert (await asyncio.wait_for(reader.readline(), 10))[9:12] == b"408"
    assert upstream.requests == []


async def test_a_bug_of_the_proxys_leaves_the_request_to_the_provider(start, protocol, stream, logged, monkeypatch):
    async def buggy(editor):
        raise KeyError(editor.situation.history.at(0).words)

    monkeypatch.setattr("proxy.exchange.editor.Editor.prepare", buggy)
    rig = await start()
    sent = (agent := rig.agent(protocol, stream)).body()
    assert (await agent.ask()).text == "Done." and rig.provider.answered[-1].body == sent
    assert "exchange_failed" in logged.getvalue() and "importer" not in logged.getvalue()
    logged.truncate(0)


async def test_a_header_that_is_not_utf8_fails_no_request(before):
    rig, _ = await before(replying(response(REPLY, b"200 OK", b"X-Name: caf\xe9")))
    body = rig.agent(CHAT, stream=False).body()
    for path in (b"/v1/chat/completions", b"/v1/files"):
        head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nX-Api-Key: caf\xe9\r\nContent-Length: %d\r\n\r\n"
        assert (await send_raw(rig.url, head % (path, len(body)) + body)).startswith(b"HTTP/1.1 200")


async def test_a_websocket_upgrade_gets_426(before):
    rig, upstream = await before(replying(response()))
    with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
        await rig.http.ws_connect(f"{rig.url}/v1/responses")
    assert (caught.value.status, upstream.requests) == (426, [])


@pytest.mark.parametrize("mode", ["on", "off"], ids=["managed", "relayed"])
async def test_an_upstream_that_is_down_is_named_in_the_clients_protocol(start, protocol, mode):
    rig = await start({"upstream": f"http://127.0.0.1:{(port := free_port())}"})
    agent = rig.agent(protocol, headers={"x-tailfold": mode})
    status, body = await agent.post(agent.body())
    message = json.loads(body)["error"]["message"]
    assert (status, json.loads(body)) == (502, protocol.error(502, message))
    assert f"cannot connect to 127.0.0.1:{port}: Connection refused" in message


@pytest.mark.parametrize("mode", ["on", "off"], ids=["managed", "relayed"])
@pytest.mark.parametrize("sent", [b"", STREAM_HEAD + chunked(b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n')])
async def test_a_client_that_hangs_up_ends_the_upstream_call(before, mode, sent):
    rig, upstream = await before(replying(sent))
    asking = asyncio.create_task(rig.agent(CHAT, headers={"x-tailfold": mode}).ask())
    await until(lambda: upstream.requests and (not sent or any(one.open for one in rig.service.runtime.outlets)))
    asking.cancel()
    await until(lambda: upstream.idle and not rig.service.runtime.outlets)


async def test_a_relayed_answer_that_breaks_off_breaks_off_for_the_client(before):
    async def script(_, writer):
        writer.write(STREAM_HEAD + chunked(b"half"))
        writer.close()

    rig, _ = await before(script)
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await rig.http.get(f"{rig.url}/v1/files/1/content")).read()


@pytest.mark.parametrize("ending", [reset, asyncio.StreamWriter.close], ids=["reset", "closed"])
@pytest.mark.parametrize(("mode", "size"), [("on", 10), ("off", 10), ("off", 400_000)])
async def test_a_stale_connection_to_the_upstream_fails_no_request(before, ending, mode, size, monkeypatch):
    monkeypatch.setattr("proxy.upstream.http._STALE_WITHIN", 60)
    used = set()

    async def script(_, writer):
        ending(writer) if writer in used else writer.write(response(REPLY))
        used.add(writer)

    rig, _ = await before(script)
    for _ in range(4):
        agent = rig.agent(CHAT, stream=False, headers={"x-tailfold": mode}, system=prose(size))
        assert await agent.post(agent.body()) == (200, REPLY)


async def test_a_request_that_breaks_a_new_connection_is_not_sent_again(before):
    async def script(_, writer):
        reset(writer)

    rig, upstream = await before(script)
    assert (await chat(rig))[0] == 502
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
async def test_a_private_authority_is_trusted_once_a_variable_names_it(before, environment, authority, variable):
    rig, upstream = await before(replying(response(REPLY)), authority[1], "https://127.0.0.1:{port}")
    status, body = await chat(rig)
    assert (status, upstream.requests) == (502, []) and b"SSL_CERT_FILE" in body
    environment.setenv(variable, authority[0])
    trusted.cache_clear()
    assert await chat(rig) == (200, REPLY)


async def test_a_bundle_with_no_certificate_is_named(before, environment, authority):
    environment.setenv("REQUESTS_CA_BUNDLE", __file__)
    rig, _ = await before(replying(response(REPLY)), authority[1], "https://127.0.0.1:{port}")
    assert b"REQUESTS_CA_BUNDLE names a file with no readable certificate" in (await chat(rig))[1]


async def test_https_proxy_tunnels_and_never_sees_the_key(start, environment, authority):
    async def tunnel(request, writer):
        if not request[0].startswith(b"CONNECT"):
            return writer.write(response(REPLY))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(authority[1])  # it plays the provider at the far end too

    async with RawUpstream(tunnel) as gate:
        environment.setenv("HTTPS_PROXY", f"me:secret@127.0.0.1:{gate.port}")
        environment.setenv("SSL_CERT_FILE", authority[0])
        assert await chat(await start({"upstream": "https://provider.test"})) == (200, REPLY)
    (outer, _), (inner, _) = gate.requests
    assert outer.startswith(b"CONNECT provider.test:443") and b"Basic bWU6c2VjcmV0" in outer and b"sk-" not in outer
    assert b"Bearer sk-" in inner and b"bWU6c2VjcmV0" not in inner


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ("http://me:secret@127.0.0.1:{port}", b"the HTTP proxy answered 407"),
        ("http://me:secret@127.0.0.1:{closed}", b"cannot connect to the HTTP proxy"),
        ("socks5://me:secret@127.0.0.1:{port}", b"set HTTPS_PROXY or NO_PROXY"),
        ("http://me:secret@127.0.0.1:port", b"set HTTPS_PROXY or NO_PROXY"),
    ],
)
async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(start, environment, named, cause):
    async with RawUpstream(replying(response(b"", b"407 No"))) as gate:
        environment.setenv("HTTPS_PROXY", named.format(port=gate.port, closed=free_port()))
        status, body = await chat(await start({"upstream": "https://provider.test"}))
    assert status == 502 and cause in body and b"secret" not in body


async def test_all_proxy_serves_every_host_that_no_proxy_leaves_in(start, environment):
    environment.setenv("ALL_PROXY", "gate.test:3128")
    environment.setenv("NO_PROXY", ".inside.test")
    chosen = (await start()).service.runtime.client.proxy_for
    assert chosen(Upstream("https://provider.test")) == "http://gate.test:3128"
    assert chosen(Upstream("https://llm.inside.test:8443")) is None


async def test_loopback_needs_no_proxy(start, environment):
    environment.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    assert (await chat(await start()))[0] == 200
