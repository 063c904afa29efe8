"""The HTTP client: no total timeout, no redirect followed, no cookie kept, no header added."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from urllib.request import getproxies, proxy_bypass
from weakref import WeakSet

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.upstream.target import Upstream

CONNECTION_FAULTS = (aiohttp.ClientError, OSError)
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "content-length"}
)
NOT_SENT = _HOP_BY_HOP | {"host", "expect", "x-tailfold", "x-tailfold-scope", "x-tailfold-pruning"}
NOT_RETURNED = _HOP_BY_HOP
_READABLE = frozenset({"gzip", "deflate", "zstd", "identity"})

_STALE_WITHIN = 1.0  # seconds; a connection that breaks later than this was alive when the request went out
_WATCH_EVERY = 0.5
_BAD_PROXY = "the proxy in the environment is not an http:// or https:// URL; set HTTPS_PROXY or NO_PROXY"
_opened: ContextVar[list[bool]] = ContextVar("opened")  # gains an item if the request under way opens a connection


class BadEnvironment(OSError):
    """A variable names a CA or a proxy that cannot be used."""


def end_to_end(headers: Mapping[str, str], dropped: frozenset[str]) -> CIMultiDict[str]:
    if (connection := headers.get("connection", "").lower()) not in ("", "keep-alive", "close"):
        dropped = dropped | {name.strip() for name in connection.split(",")}
    return CIMultiDict([pair for pair in headers.items() if pair[0].lower() not in dropped])


def readable_encodings(accepted: str) -> str:
    """Narrow an Accept-Encoding header to what the proxy can read."""
    return ",".join([one for one in accepted.split(",") if one.partition(";")[0].strip() in _READABLE]) or "identity"


def described(fault: BaseException) -> str:
    """Name a connection's fault without its URL, whose query may hold a key."""
    if isinstance(fault, BadEnvironment):
        return str(fault)
    if isinstance(fault, aiohttp.ClientConnectorCertificateError):
        return f"its certificate was not accepted ({fault.certificate_error}); set SSL_CERT_FILE to trust another CA"
    if isinstance(fault, aiohttp.ClientConnectorError):
        reason = fault.os_error
        cause = os.strerror(reason.errno) if isinstance(reason, ConnectionError) and reason.errno else reason.strerror
        through = "the HTTP proxy " * isinstance(fault, aiohttp.ClientProxyConnectionError)
        return f"cannot connect to {through}{fault.host}:{fault.port}: {cause or type(reason).__name__}"
    if isinstance(fault, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy answered {fault.status}"
    if isinstance(fault, aiohttp.InvalidURL):  # the upstream's own has been checked
        return _BAD_PROXY
    if isinstance(fault, aiohttp.ConnectionTimeoutError):
        return "connecting timed out"
    if isinstance(fault, aiohttp.ClientResponseError):
        return "its answer was not valid HTTP"
    return f"the connection broke ({type(fault).__name__})"


@cache
def trusted() -> ssl.SSLContext:
    """The system's authorities, and those that the agent would have been told to trust."""
    context = ssl.create_default_context()
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"):
        if os.path.isfile(path := os.environ.get(name, "")):
            try:
                context.load_verify_locations(path)
            except OSError:
                raise BadEnvironment(f"{name} names a file with no readable certificate; fix or unset it") from None
    return context


class Client:
    def __init__(self) -> None:
        self._proxies: dict[str, str | None] = {}
        # Idle connections are kept for less than the 5 s of uvicorn and llama.cpp.
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=4, socket_factory=_socket))
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._answers: WeakSet[aiohttp.ClientResponse] = WeakSet()
        self._watching = asyncio.create_task(self._watch())

    def proxy_for(self, upstream: Upstream) -> str | None:
        """Return the HTTP proxy that the environment names for this upstream. Loopback needs none."""
        if upstream.origin not in self._proxies:
            url = URL(upstream.origin)
            direct = url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(f"{url.host}:{url.port}")
            named = None if direct else getproxies().get(url.scheme) or getproxies().get("all")
            self._proxies[upstream.origin] = named and (named if "://" in named else f"http://{named}")
        return self._proxies[upstream.origin]

    async def send(
        self, upstream: Upstream, method: str, url: URL, headers: CIMultiDict[str], body: object, *, decode: bool = True
    ) -> aiohttp.ClientResponse:
        """A server may close an idle connection just as a request is sent on it; that one goes again on a new one."""
        if upstream.authorization:
            headers.setdefault("Authorization", upstream.authorization)
        if (proxy := self.proxy_for(upstream)) and not proxy.startswith(("http://", "https://")):
            raise BadEnvironment(_BAD_PROXY)
        session = self._fresh if isinstance(body, aiohttp.StreamReader) else self._pooled  # a stream cannot go twice
        opened: list[bool] = []
        _opened.set(opened)
        started = time.monotonic()
        while True:
            try:
                answer = await session.request(
                    method,
                    url,
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                    auto_decompress=decode,
                    proxy=proxy,
                    ssl=trusted() if url.scheme == "https" else True,
                )
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError) as fault:
                reused = session is self._pooled and not opened and not isinstance(fault, aiohttp.ClientConnectorError)
                if not reused or time.monotonic() - started > _STALE_WITHIN:
                    raise
                session = self._fresh
            else:
                if answer.connection:
                    self._answers.add(answer)
                return answer

    async def _watch(self) -> None:
        """On a malformed chunk aiohttp drops the connection, but leaves the body's reader waiting for ever."""
        while True:
            await asyncio.sleep(_WATCH_EVERY)
            for answer in self._answers:
                protocol = answer.connection.protocol if answer.connection else None
                if protocol is not None and protocol.transport is None and not answer.content.is_eof():
                    answer.content.set_exception(aiohttp.ClientPayloadError())

    async def close(self) -> None:
        self._watching.cancel()
        await self._pooled.close()
        await self._fresh.close()


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        max_field_size=1 << 16,
    )


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    _opened.get().append(True)
    return socket.socket(*address[:3])
