"""The client's side of an exchange: one whole response or one stream, kept alive while the client waits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

KEEPALIVE_SECONDS = 15.0
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Outlet:
    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self.response: web.StreamResponse | None = None
        self.open = False  # a stream has begun, and its status is spent
        self.headers: Mapping[str, str] = _STREAM_HEADERS  # to open a stream with: the provider's, once it has sent any
        self.keepalive: Callable[[], bytes] | None = None  # set while the client waits for a stream
        self.deadline: asyncio.Timeout | None = None  # set while the proxy waits for the upstream
        self.chunks = 0  # from the upstream
        self._writes = 0
        self._counted = 0, 0
        self._heard_at = self._wrote_at = time.monotonic()

    @property
    def gone(self) -> bool:
        transport = self._request.transport
        return transport is None or transport.is_closing()

    def whole(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.keepalive = None
        self.response = web.Response(status=status, headers=headers, body=body)

    async def begin(self, headers: Mapping[str, str] | None = None, status: int = 200) -> None:
        if not self.open:
            self.open = True
            self.response = web.StreamResponse(status=status, headers=self.headers if headers is None else headers)
            await self.response.prepare(self._request)

    def write(self, data: bytes) -> Awaitable[None]:
        """Wait while the client is slow, which in turn stops the reading from the upstream."""
        assert self.response is not None
        self._writes += 1
        return self.response.write(data)

    async def end(self, data: bytes) -> None:
        assert self.response is not None
        self.keepalive = None
        await self.response.write_eof(data)

    def tick(self, now: float, silence: float) -> bool:
        """Give up on a silent upstream, and return whether a keep-alive is due. One clock serves every exchange."""
        if self.chunks != self._counted[0] or not self.deadline:
            self._heard_at = now
        if self._writes != self._counted[1]:
            self._wrote_at = now
        self._counted = self.chunks, self._writes
        if self.deadline and now - self._heard_at > silence and not self.deadline.expired():
            self.deadline.reschedule(0)
        if due := self.keepalive is not None and now - self._wrote_at >= KEEPALIVE_SECONDS:
            self._wrote_at = now
        return due

    async def keep_alive(self) -> None:
        if self.keepalive:
            data = self.keepalive()
            try:
                await self.begin()
                await self.write(data)
            except ConnectionError:  # the exchange is being cancelled
                self.keepalive = None
