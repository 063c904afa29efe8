from types import SimpleNamespace

import pytest
from aiohttp import web

from proxy.config import Policy
from proxy.protocols import PROTOCOLS
from proxy.summaries.summarizer import Summaries
from proxy.summaries.writer import NoSummary, Writer
from proxy.upstream.target import Upstream
from tests.upstream.mock import Mock


def said(text):
    return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


async def summary(answer, **headers):
    async def charge(*_):
        pass

    async with Mock({"/v1": answer}) as mock:
        writer = Writer(PROTOCOLS["chat"], Upstream(mock.url), f"{mock.url}/v1", headers, "m", None, {})
        return await Summaries(SimpleNamespace(proxy_for=lambda _: None), "prune", Policy(), charge).ask(writer, "Text")


@pytest.mark.parametrize("where", ["stream_options", "body"])
async def test_a_server_that_refuses_the_usage_option_is_asked_without_it(where):
    async def strict(request):
        if "stream_options" in await request.json():
            return web.json_response({"detail": [{"loc": [where], "msg": "Not allowed"}]}, status=422)
        return said("Goal")

    assert await summary(strict) == "Goal"


@pytest.mark.parametrize("thinking", ["<think>Hm</think>", "Hm.\n</think>\n\n", "<thought>Hm</thought>"])
async def test_thinking_in_the_text_is_no_part_of_the_summary(thinking):
    assert await summary(said(f"{thinking}Strip the `</think>` tag")) == "Strip the `</think>` tag"


async def test_only_encodings_that_the_sdk_reads_are_accepted():
    answer = await summary(lambda request: said(request.headers["accept-encoding"]), **{"accept-encoding": "rare"})
    assert "rare" not in answer


async def test_an_error_body_that_breaks_off_is_a_failed_summary():
    async def broken(request):
        await request.read()
        request.transport.write(b"HTTP/1.1 500 Oops\r\ncontent-length: 99\r\n\r\n{")
        request.transport.close()
        return 500

    with pytest.raises(NoSummary, match="connect"):
        await summary(broken)
