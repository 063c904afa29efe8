"""The proxy's own routes, under /_tailfold/. Their code is imported on first use, so that the proxy starts fast."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from aiohttp import web

from proxy.config_checks import ConfigError
from proxy.events import log
from proxy.exchange.runtime import Runtime
from proxy.server.access import admin_token

if TYPE_CHECKING:
    from proxy.server.admin import Admin

PREFIX = "/_tailfold"


class Own:
    def __init__(self, runtime: Runtime, draining: Callable[[], bool]) -> None:
        self._runtime, self._draining = runtime, draining
        self._directory = runtime.config.directory  # a change of it takes a restart
        self._admin: Admin | None = None
        try:
            admin_token(self._directory, create=True)
        except ConfigError as fault:
            log.warning("admin_api_off", cause=str(fault))

    async def probe(self, path: str) -> web.Response | None:
        """Answer the routes that an orchestrator calls, which need no token and pass no guard."""
        if path == f"{PREFIX}/health":
            return web.json_response({"status": "ok"})
        if path == f"{PREFIX}/ready":
            status = "draining" if self._draining() else "store down" if self._runtime.store.fault else "ok"
            return web.json_response({"status": status}, status=200 if status == "ok" else 503)
        return None

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path.removeprefix(PREFIX)
        if path == "/metrics":
            await _load("metrics")
            from proxy.server.metrics import exposition

            return exposition(self._runtime)
        if path.startswith("/api/"):
            await _load("admin")
            from proxy.server.admin import Admin

            self._admin = self._admin or Admin(self._runtime, self._directory, self._draining)
            return await self._admin.handle(request, path.removeprefix("/api/"))
        from proxy.server.dashboard import page

        return page(request, path)


async def _load(module: str) -> None:
    await asyncio.to_thread(import_module, f"proxy.server.{module}")
