"""The admin API's HTTP: who may call, how a call is read, how it fails, and the stream of events."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from proxy.config_checks import ConfigError
from proxy.exchange.runtime import Runtime
from proxy.protocols.wire import Json, dumps
from proxy.reports.faults import Unfit
from proxy.reports.trees import Trees
from proxy.server import access
from proxy.server.admin_routes import ROUTES, Call
from proxy.server.dashboard import HEADERS
from proxy.store import Store, StoreError
from proxy.store.search import NotFound, entry_count, find

_TICK, _KEEPALIVE, _IDLE = 0.25, 2.0, 120.0  # seconds; by the keep-alives a page tells a quiet proxy from a frozen one
_AT_ONCE = 2  # calls; the threads that they use also serve agents' requests
_FAULTS = {Unfit: 400, NotFound: 404, StoreError: 503, ConfigError: 503}


class Admin:
    def __init__(self, runtime: Runtime, directory: Path, draining: Callable[[], bool]) -> None:
        self._runtime, self._directory, self._draining = runtime, directory, draining
        self._trees, self._turns = Trees(), asyncio.Semaphore(_AT_ONCE)
        self._clearing: asyncio.TimerHandle | None = None

    async def handle(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        try:
            return await self._handle(request, path.strip("/"))
        except web.HTTPRequestEntityTooLarge:
            return _error(413, "the body is larger than 1 MiB; send less")
        except (Unfit, NotFound, StoreError, ConfigError) as fault:
            return _error(next(status for kind, status in _FAULTS.items() if isinstance(fault, kind)), str(fault))

    async def _handle(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        token, given = access.admin_token(self._directory, create=True), _bearer(request)
        if (request.method, path) == ("POST", "session"):
            return await self._sign_in(token, given)
        if not access.admits(token, given):
            return _unauthorized()
        if (request.method, path) == ("GET", "events"):
            return await self._stream(request)
        return await self._call(request, path)

    async def _sign_in(self, token: str, given: str) -> web.Response:
        """Trade the token, or a ticket that has not been used, for a session."""
        accepted = access.same(given, token)
        if access.is_valid(token, "ticket", given):
            remembered = 2 * access.LIFETIMES["ticket"]  # seconds; replicas' clocks may differ
            accepted = await self._runtime.store.read(
                lambda store: store.facts.swap(f"ticket:{given}", None, b"used", remembered, "")
            )
        return _json({"session": access.issue(token, "session")}) if accepted else _unauthorized()

    def _still_admits(self, request: web.BaseRequest) -> bool:
        """A stream may outlast its session, or the token."""
        try:
            return access.admits(access.admin_token(self._directory), _bearer(request))
        except ConfigError:  # the token has been deleted
            return False

    async def _call(self, request: web.BaseRequest, path: str) -> web.Response:
        first, *rest = path.split("/")
        start = rest[0] if first == "conversations" and rest else None
        methods = ROUTES.get("/".join([first, "ID", *rest[1:]]) if start is not None else path)
        if not methods:
            return _error(404, f"no such route; there are: events, {', '.join(ROUTES)}")
        if not (route := methods.get(request.method)):
            return _error(405, f"use {' or '.join(methods)} on this route", {"Allow": ", ".join(methods)})
        runtime, body, reads = self._runtime, await request.read(), request.method == "GET"
        failures = list(runtime.events.failures)

        def work(store: Store) -> tuple[web.Response, Json]:
            conversation = find(store, start) if start is not None else None
            # The log only grows, so the number of a conversation's entries tells whether it has changed.
            tag = {}
            if conversation and reads:
                tag["ETag"] = f'"{conversation.created}-{entry_count(store, conversation.id)}"'
            if tag and request.headers.get("if-none-match") == tag["ETag"]:
                return web.Response(status=304, headers=HEADERS | tag), {}
            if conversation and reads:
                conversation = find(store, conversation.id)  # no older than its tag
            now = runtime.clock()
            value = route(Call(store, self._trees, runtime.config, failures, now, conversation, request.query, body))
            queued = value.get("state") == "queued"
            event = {"conversation": conversation.id} if conversation and not reads else {}
            event |= {"id": value["id"], "action": value["action"]} if queued else {}
            return _json(value, 202 if queued else 200, tag), event

        async with self._turns:
            response, event = await runtime.store.read(work)
        if event:
            runtime.events.publish("queued" if "action" in event else "label", event)
        if self._clearing:
            self._clearing.cancel()
        self._clearing = asyncio.get_running_loop().call_later(_IDLE, self._trees.clear)
        return response

    async def _stream(self, request: web.BaseRequest) -> web.StreamResponse:
        only = None
        if start := request.query.get("conversation"):
            only = (await self._runtime.store.read(lambda store: find(store, start))).id
        response = web.StreamResponse(
            headers=HEADERS | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        )
        with self._runtime.events.listening() as events, suppress(ConnectionError):
            await response.prepare(request)
            due = 0.0
            while not self._draining():
                if time.monotonic() >= due:
                    if not self._still_admits(request):
                        break
                    due = time.monotonic() + _KEEPALIVE
                    await response.write(b": listening\n\n")
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK):
                        event = await events.get()
                    if only in (None, event.get("conversation")):
                        await response.write(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), dumps(event)))
        return response


def _bearer(request: web.BaseRequest) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _unauthorized() -> web.Response:
    advice = f"send `Authorization: Bearer TOKEN`, with {access.VARIABLE} or the data directory's {access.FILE}"
    return _error(401, f"the admin token is missing or wrong; {advice}", {"WWW-Authenticate": "Bearer"})


def _json(value: Json, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        status=status, body=dumps(value), content_type="application/json", headers=HEADERS | (headers or {})
    )


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _json({"error": message}, status, headers)
