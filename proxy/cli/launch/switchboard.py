"""The private proxy's upstreams: one name for each base URL that the agent would have used."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from msgspec.structs import replace

from proxy.cli.launch.launch import host_of, is_local
from proxy.config import Config
from proxy.config_checks import ConfigError, from_values
from proxy.events import log
from proxy.server.service import Service
from proxy.upstream.target import Upstream


class Switchboard:
    """The `upstream` and `upstreams` settings are for `serve`, and may be another company's: they are never used."""

    def __init__(self, config: Config, upstream: str | None) -> None:
        self._config, self._upstream = config, upstream
        self._first = ""  # the base URL that the agent first asked for
        # No other user of this machine can guess a name, and with it borrow a login that a base URL holds.
        self._names: dict[str, str] = {}
        self.service = Service(self._private())

    def configure(self, config: Config) -> None:
        self._config = config
        self.service.configure(self._private())

    def point(self, url: str) -> str:
        """Return the base URL that leads to this one through the proxy."""
        if url not in self._names:
            from_values({"upstream": url}, {("upstream",): "the agent's own base URL"})
            self._names[url] = secrets.token_hex(8)
            self.service.configure(self._private())
            log.info("upstream_added", upstream=Upstream(url).name)
        return f"{self.service.url}/{self._names[url]}"

    @asynccontextmanager
    async def answering(self) -> AsyncIterator[str]:
        """Yield a secret URL. The agent posts a base URL to it, and gets back the one to use."""
        path = f"/{secrets.token_hex(16)}"

        async def answer(request: web.BaseRequest) -> web.Response:
            if request.method != "POST" or not secrets.compare_digest(request.raw_path.encode(), path.encode()):
                return web.Response(status=404)
            try:
                return web.Response(text=self.point(self._meant(await request.text())))
            except ConfigError as fault:
                return web.Response(status=400, text=str(fault))

        runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{path}"
        finally:
            await runner.cleanup()

    def _meant(self, url: str) -> str:
        """--upstream stands for the provider that the agent starts with, and never for one that it switches to."""
        if not self._upstream or self._first not in ("", url):
            return url
        if not is_local(self._upstream) and host_of(url) != host_of(self._upstream):
            raise ConfigError(
                f"the agent's key is for {host_of(url)}, but --upstream names {host_of(self._upstream)}; "
                "set the base URL in the agent's own settings, and leave --upstream out"
            )
        self._first = url
        return self._upstream

    def _private(self) -> Config:
        # A service must have an upstream from the start. Nobody is told this one's name, and it resolves nowhere.
        upstreams = {name: url for url, name in self._names.items()} or {secrets.token_hex(8): "http://none.invalid"}
        return replace(self._config, host="127.0.0.1", port=0, upstream=None, upstreams=upstreams)
