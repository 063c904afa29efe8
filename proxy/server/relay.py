"""Passing a request on as it is, and its answer back."""

import asyncio

from aiohttp import web
from multidict import CIMultiDict

from proxy.exchange.attempt import UpstreamFault
from proxy.exchange.outlet import Outlet
from proxy.server.bodies import read_small
from proxy.server.routes import Route
from proxy.upstream.http import CONNECTION_FAULTS, NOT_RETURNED, NOT_SENT, Client, end_to_end

_SMALL = 256 << 10  # bytes; a body up to this size is read first, so that it can go on a kept connection


async def relay(
    client: Client,
    request: web.BaseRequest,
    route: Route,
    outlet: Outlet,
    body: bytes | None = None,
    headers: CIMultiDict[str] | None = None,
) -> None:
    """Stream both ways. `body` is given when it has been read already."""
    headers = headers or end_to_end(request.headers, NOT_SENT)
    if body is None and (length := request.content_length) is not None:
        headers["Content-Length"] = str(length)
        body = await read_small(request.content) if length <= _SMALL else None
    data = body if body is not None else request.content if request.can_read_body else None
    url = route.upstream.url(route.path, request.raw_path.partition("?")[2])
    try:
        async with (
            asyncio.timeout(None) as outlet.deadline,
            await client.send(route.upstream, request.method, url, headers, data, decode=False) as answer,
        ):
            returned = end_to_end(answer.headers, NOT_RETURNED - {"content-length"})
            if "text/html" in request.headers.get("accept", "") or "sec-fetch-dest" in request.headers:
                # A browser asks: the upstream's page would share an origin with the dashboard's session.
                returned.add("Content-Security-Policy", "sandbox")
            await outlet.begin(returned, answer.status)
            async for chunk in answer.content.iter_any():
                outlet.chunks += 1
                await outlet.write(chunk)
    except CONNECTION_FAULTS as fault:
        if not outlet.open:
            raise UpstreamFault.of(fault, outlet) from None
        if request.transport:  # breaking off is the only way left to say that the answer is not whole
            request.transport.close()
    finally:
        outlet.deadline = None
