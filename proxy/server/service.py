"""A running proxy: its socket, its reloading, and its orderly end."""

import asyncio
import errno
import socket
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from aiohttp import web
from msgspec.structs import replace

from proxy.config import Config
from proxy.config_checks import ConfigError
from proxy.events import log
from proxy.exchange.runtime import Runtime
from proxy.server import guard
from proxy.server.front import Front, refuse
from proxy.server.own import PREFIX, Own
from proxy.server.routes import Routes, protocol_for
from proxy.store import open_store
from proxy.tasks import report

_NEED_RESTART = ("host", "port", "data_dir", "store")
_DRAIN_SECONDS = 600.0  # as long as the providers' SDKs wait for a reply
_DRAIN_POLL_SECONDS = 0.05


class Service:
    """Use as `async with Service(config) as service`; `service.url` is then the proxy's address."""

    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        _check_upstreams(config)
        self._config, self._clock = config, clock
        self.draining = False
        self.url = ""

    async def __aenter__(self) -> "Service":
        config = self._config
        self.runtime = Runtime(config, open_store(config), self._clock)
        self._front, self._own = Front(self.runtime), Own(self.runtime, lambda: self.draining)
        # aiohttp's own logs would quote request lines, whose queries may hold keys.
        server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, auto_decompress=False, max_field_size=1 << 16
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=1.0)
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, config.host, config.port, backlog=socket.SOMAXCONN).start()
        except OSError as fault:
            await self.runtime.close()
            cause = "it is in use; choose another --port" if fault.errno == errno.EADDRINUSE else fault.strerror
            raise ConfigError(f"cannot listen on {config.host}:{config.port}: {cause}") from None
        self.url = config.url_at(self._runner.addresses[0][1])
        return self

    async def __aexit__(self, *_: object) -> None:
        self.draining = True
        await self._runner.cleanup()
        await self.runtime.close()

    def configure(self, config: Config) -> None:
        """Take new settings. Requests under way finish with the old ones."""
        if changed := [name for name in _NEED_RESTART if getattr(config, name) != getattr(self._config, name)]:
            log.warning("restart_needed", settings=", ".join(changed))
            config = replace(config, **{name: getattr(self._config, name) for name in changed})
        _check_upstreams(config)
        self.runtime.configure(config)
        self._front.routes = Routes(config)

    async def drain(self, grace_seconds: float = 0) -> None:
        """Report not ready, and wait for the requests under way. New ones are answered until then, and in the grace."""
        self.draining, deadline = True, time.monotonic() + _DRAIN_SECONDS
        waiting = set(self.runtime.outlets)
        await asyncio.sleep(grace_seconds)
        while waiting & self.runtime.outlets and time.monotonic() < deadline:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        for site in self._runner.sites:
            await site.stop()
        while self.runtime.outlets and time.monotonic() < deadline:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        own = request.raw_path.startswith(PREFIX)
        if own and (probed := await self._own.probe(request.path)) is not None:
            return probed
        if cause := guard.refusal(request.headers, self.runtime.config):
            self.runtime.events.refuse(403, cause)
            return refuse(protocol_for(request.path, request.headers), 403, cause)
        try:
            response = await (self._own.handle(request) if own else self._front.handle(request))
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as fault:  # aiohttp answers 500, but its own log is muted
            report("request_failed", fault)
            raise
        if self.draining:
            response.force_close()
        return response


def _check_upstreams(config: Config) -> None:
    advice = "pass --upstream with the base URL that your agent had before"
    if not config.upstream and not config.upstreams:
        raise ConfigError(f"upstream: not set; {advice}")
    own = (config.address.replace("localhost", "127.0.0.1"), config.port)
    for parts in map(urlsplit, filter(None, (config.upstream, *config.upstreams.values()))):
        if ((parts.hostname or "").replace("localhost", "127.0.0.1"), parts.port) == own:
            raise ConfigError(
                f"upstream: {parts.hostname}:{parts.port} is this proxy itself; {advice}, or another --port"
            )
