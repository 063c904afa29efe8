"""Reading a request's body within the stated limits."""

import asyncio
import json
import sys
import zlib
from collections.abc import Iterator

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from proxy.config import Limits
from proxy.protocols.request import OverLimit, Unmanageable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SLICE, _PIECE = 64 << 10, 256 << 10  # bytes that a decoder takes, and gives, at a time
_PIECES_PER_TURN = 4  # each takes about a millisecond, and other streams have to flow
_MOST_FRAMES = 8192  # empty ones cost time, and never reach the limit on bytes
_STALL = 60.0  # seconds; an upload that has stopped must not keep its bytes in flight


class Crowded(Exception):
    """Too many bytes are in flight for now."""


class InFlight:
    """Counts the bytes of the bodies that are being held."""

    def __init__(self) -> None:
        self.total = 0


class Body:
    def __init__(self, in_flight: InFlight, limits: Limits) -> None:
        self._in_flight, self._limits, self._held = in_flight, limits, 0

    async def read(self, request: web.BaseRequest) -> bytes:
        self._check(request.content_length or 0)
        chunks, size, content = [], 0, request.content
        while chunk := content.read_nowait() or await _awaited(content):
            chunks.append(chunk)
            size += len(chunk)
            self._check(size)
            self._hold(len(chunk))
            if content.at_eof():
                break
        return b"".join(chunks)

    async def decoded(self, data: bytes, encoding: str) -> bytes:
        encoding = encoding.strip().lower()
        if encoding in ("", "identity"):
            return data
        if encoding not in ("gzip", "x-gzip", "deflate", "zstd"):
            raise Unmanageable("unknown encoding")
        chunks, size = [], 0
        try:
            for chunk in _inflated(data, encoding):
                chunks.append(chunk)
                size += len(chunk)
                self._check(size)
                self._hold(len(chunk))
                if len(chunks) % _PIECES_PER_TURN == 0:
                    await asyncio.sleep(0)
        except (zlib.error, zstd.ZstdError) as fault:
            raise Unmanageable("not in the encoding that it names") from fault
        return b"".join(chunks)

    def reserve(self, size: int) -> None:
        """Count a body that is about to be built from this one."""
        self._check(size)
        self._hold(size)

    def release(self) -> None:
        self._in_flight.total -= self._held
        self._held = 0

    def _check(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise OverLimit(f"the body is larger than {self._limits.body_bytes:,} bytes (limits.body_bytes)")

    def _hold(self, size: int) -> None:
        self._held += size
        self._in_flight.total += size
        if self._in_flight.total > max(self._limits.in_flight_bytes, self._held):  # alone, it would wait in vain
            raise Crowded(f"more than {self._limits.in_flight_bytes:,} bytes are in flight (limits.in_flight_bytes)")


async def read_small(content: StreamReader) -> bytes:
    """Read a body that is known to be too small to count against the limits."""
    chunks = []
    while chunk := await _awaited(content):
        chunks.append(chunk)
    return b"".join(chunks)


async def _awaited(content: StreamReader) -> bytes:
    try:
        async with asyncio.timeout(_STALL):
            return await content.readany()
    except (TimeoutError, web.RequestPayloadError, HttpProcessingError):
        error = {"type": "timeout_error", "message": "tailfold: the request's body stopped arriving; send it again"}
        text = json.dumps({"type": "error", "error": error})
        raise web.HTTPRequestTimeout(text=text, content_type="application/json") from None


def _inflated(data: bytes, encoding: str) -> Iterator[bytes]:
    """Yield the content in bounded pieces. The input is fed in slices, since a decoder copies what it leaves over."""
    at = 0
    for _ in range(_MOST_FRAMES):
        reader = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(zlib.MAX_WBITS | 32)
        piece = b""
        while not reader.eof:
            given = getattr(reader, "unconsumed_tail", b"")
            if not given and len(piece) < _PIECE:
                given = data[at : at + _SLICE]
                at += len(given)
                if not given:
                    raise Unmanageable("cut off")
            yield (piece := reader.decompress(given, _PIECE))
        at -= len(reader.unused_data)
        if at == len(data):
            return
    raise Unmanageable("too many frames")
