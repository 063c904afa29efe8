"""One request to the upstream, read into a reply or an error."""

import asyncio
from collections.abc import Awaitable, Callable

import aiohttp
from multidict import CIMultiDict

from proxy.exchange.outlet import Outlet
from proxy.protocols.errors import error_in
from proxy.protocols.message import Reply
from proxy.protocols.splice import Splice
from proxy.protocols.sse import BrokenStream
from proxy.protocols.wire import MISSHAPEN, loads
from proxy.upstream.caller import Caller
from proxy.upstream.http import CONNECTION_FAULTS, NOT_RETURNED, Client, described, end_to_end

_NOT_RETURNED = NOT_RETURNED | {"content-encoding"}  # the body has been decoded


class UpstreamFault(Exception):
    """The upstream gave no answer that can be passed on."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status

    @classmethod
    def of(cls, fault: BaseException, outlet: Outlet) -> "UpstreamFault":
        if outlet.deadline and outlet.deadline.expired():
            return cls(504, "it has been silent for longer than limits.silence_seconds")
        return cls(502, described(fault))


class Attempt:
    def __init__(self, caller: Caller, outlet: Outlet, splice: Splice | None, notice: str, most: int) -> None:
        self._caller, self._outlet, self._splice, self._notice = caller, outlet, splice, notice
        self._most = most  # bytes of an answer that is not streamed
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.body: bytes | None = None  # when it came whole
        self.error: bytes | None = None
        self.reply: Reply | None = None

    async def run(
        self, client: Client, headers: CIMultiDict[str], body: bytes, wanted: Callable[[Reply], Awaitable[bool]]
    ) -> None:
        """Send the request. A stream goes to the client from its first content on, if its head is `wanted`."""
        caller, outlet = self._caller, self._outlet
        try:
            async with asyncio.timeout(None) as outlet.deadline:
                async with await client.send(caller.upstream, "POST", caller.url, headers, body) as answer:
                    self.status, self.headers = answer.status, end_to_end(answer.headers, _NOT_RETURNED)
                    if self._notice:
                        self.headers["x-tailfold-edits"] = self._notice
                    await self._read(answer.content, wanted)
        except CONNECTION_FAULTS as fault:
            if outlet.gone:
                raise
            raise UpstreamFault.of(fault, outlet) from None
        except BrokenStream as fault:
            raise UpstreamFault(502, f"its stream is broken: {fault}") from None
        finally:
            outlet.deadline = None

    async def _read(self, content: aiohttp.StreamReader, wanted: Callable[[Reply], Awaitable[bool]]) -> None:
        splice, start = self._splice, b""
        if splice and self.status == 200:  # content types cannot be trusted
            while not start.strip() and (chunk := await content.readany()):
                start += chunk
                self._heard(len(start))
            if start.lstrip()[:1] not in (b"{", b"[", b"<"):
                return await self._pump(splice, start, content, wanted)
        chunks, size = [start], len(start)
        while not content.at_eof() and (chunk := await content.readany()):
            chunks.append(chunk)
            self._heard(size := size + len(chunk))
        self.body = b"".join(chunks)
        try:
            parsed = loads(self.body) if self.status == 200 else None
            if parsed is None or error_in(parsed):
                self.error = self.body
            else:
                self.reply = self._caller.protocol.reply(parsed)
        except MISSHAPEN:
            self.error = self.body
        if splice and self.reply and (self._outlet.open or splice.stream.rounds):  # it ignored `stream`
            self.body = None
            await self._pump(splice, b"".join(self._caller.protocol.events(self.reply.body)), content, wanted)

    def _heard(self, size: int) -> None:
        self._outlet.chunks += 1
        if size > self._most:
            raise UpstreamFault(502, f"its answer is larger than {self._most:,} bytes (limits.body_bytes)")

    async def _pump(
        self, splice: Splice, chunk: bytes, content: aiohttp.StreamReader, wanted: Callable[[Reply], Awaitable[bool]]
    ) -> None:
        outlet = self._outlet
        outlet.headers = self.headers  # for a keep-alive, which may have to open the stream before any content comes
        while True:
            outlet.chunks += 1
            sent = splice.feed(chunk)
            if splice.speaking and not splice.released:
                if not await wanted(head := splice.reply()):
                    self.reply = head
                    return
                if not splice.stream.hidden:  # nothing more will be withheld, and the bytes are the provider's
                    outlet.keepalive = None
                await outlet.begin(self.headers)
                sent = splice.release()
            if sent:
                await outlet.write(sent)
            if not chunk or splice.over:
                break
            try:
                chunk = await content.readany()
            except aiohttp.ClientPayloadError:
                if not splice.stream.complete:
                    raise
                chunk = b""
        splice.check()
        self.error = splice.error
        self.reply = splice.reply() if splice.error is None else None
