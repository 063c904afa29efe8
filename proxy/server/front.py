"""The front door: every request that is not for the proxy's own routes."""

import time

from aiohttp import web
from msgspec.structs import replace
from multidict import CIMultiDict

from proxy.config import mode_named
from proxy.context.outgoing import Changes, body_for
from proxy.context.situation import Situation
from proxy.events import Handled, log, request_id_in
from proxy.exchange.attempt import UpstreamFault
from proxy.exchange.editor import Editor, open_editor
from proxy.exchange.exchange import Exchange
from proxy.exchange.outlet import Outlet
from proxy.exchange.runtime import Runtime
from proxy.journal.remote import take_over
from proxy.lru import Lru
from proxy.protocols.errors import Sent, diagnose
from proxy.protocols.protocol import Protocol
from proxy.protocols.remote import Obstacle, keeping, obstacle
from proxy.protocols.request import OverLimit, Unmanageable
from proxy.protocols.sse import frame
from proxy.protocols.wire import dumps
from proxy.server.bodies import Body, Crowded, InFlight
from proxy.server.relay import relay
from proxy.server.routes import NoRoute, Route, Routes, protocol_for
from proxy.tasks import report
from proxy.upstream.caller import caller_of

_MOST_NOTED = 64
_CLIENT_LEFT = 499


def refuse(protocol: Protocol, status: int, message: str) -> web.Response:
    body = dumps(protocol.error(status, f"tailfold: {message}"))
    return web.Response(status=status, body=body, content_type="application/json")


class Front:
    def __init__(self, runtime: Runtime) -> None:
        self.routes = Routes(runtime.config)
        self.in_flight = InFlight()
        self._runtime = runtime
        self._noted: set[str] = set()  # routes
        self._told: Lru[tuple[str, str], bool] = Lru(1 << 20)  # by conversation and obstacle

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        runtime, headers = self._runtime, request.headers
        path, _, query = request.raw_path.partition("?")
        try:
            route = self.routes.resolve(path, "anthropic-version" in headers)
        except NoRoute as fault:
            runtime.events.refuse(404, str(fault))
            return refuse(protocol_for(path, headers), 404, str(fault))
        if "websocket" in headers.get("upgrade", "").lower():
            return refuse(route.protocol, 426, "WebSocket is not supported; use HTTP")
        try:
            mode_named(headers.get("x-tailfold-pruning", ""))
        except ValueError as fault:
            return self._turn_away(route, 400, str(fault))
        outlet, body = Outlet(request), Body(self.in_flight, runtime.config.limits)
        runtime.outlets.add(outlet)
        try:
            if headers.get("expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            if route.kind == "relayed" or request.method != "POST" or headers.get("x-tailfold", "").lower() == "off":
                self._note_route(route)
                await self._relay(request, route, outlet)
            else:
                await self._manage(request, route, query, outlet, body)
        except OverLimit as fault:
            return self._turn_away(route, 413, str(fault))
        except Crowded as fault:
            response = self._turn_away(route, 503, f"{fault}; try again")
            response.headers["Retry-After"] = "1"
            return response
        except UpstreamFault as fault:
            log.warning("upstream_fault", upstream=route.upstream.name, cause=str(fault))
            return refuse(route.protocol, fault.status, f"no answer from {route.upstream.name}: {fault}")
        except ConnectionError:  # the client has gone
            return outlet.response if outlet.response is not None else web.Response(status=_CLIENT_LEFT)
        finally:
            runtime.outlets.discard(outlet)
            body.release()
        assert outlet.response is not None
        return outlet.response

    async def _manage(self, request: web.BaseRequest, route: Route, query: str, outlet: Outlet, body: Body) -> None:
        runtime, limits = self._runtime, self._runtime.config.limits
        wire = await body.read(request)
        started = time.monotonic()
        caller = caller_of(
            runtime.store.key,
            route.protocol,
            route.upstream,
            route.path,
            query,
            request.headers,
            route.model,
            pools=runtime.config.key_pools,
        )
        try:
            encoding = request.headers.get("content-encoding", "identity")
            plain = wire if encoding == "identity" else await body.decoded(wire, encoding)
            arrival = await runtime.journal.remote.read(runtime.intakes, caller, plain, limits, body.reserve)
            if arrival.stand_in:
                wire, caller = arrival.stand_in, replace(caller, headers=caller.for_new_body())
            editor = await open_editor(runtime, caller, arrival.intake)
            if route.kind == "managed":
                return await self._exchange(editor, outlet, wire, started)
            # Count or compact what the model would be sent, not the whole history.
            if viewed := body_for(editor.situation, Changes(editor.situation.served)):
                return await self._relay(request, route, outlet, viewed, caller.for_new_body())
        except Unmanageable as fault:
            runtime.events.emit("unmanaged", "", "unreadable", cause=str(fault))
        except (OverLimit, Crowded, UpstreamFault, ConnectionError):
            raise
        except Exception as fault:  # noqa: BLE001 - a fault of the proxy's must not end a conversation
            report("exchange_failed", fault, effect="the request is relayed as it came")
            runtime.events.counts["internal_error", ""] += 1
            if outlet.open:
                error = route.protocol.error(
                    500, f"tailfold failed on this reply ({type(fault).__name__}); see its log"
                )
                return await outlet.end(frame(route.protocol.stream().failure(error)))
        outlet.keepalive = None
        await self._relay(request, route, outlet, wire, caller.headers)

    async def _exchange(self, editor: Editor, outlet: Outlet, wire: bytes, started: float) -> None:
        """A history that begins outside the log goes as it came. Once that is too large, other means are tried."""
        protocol, envelope = editor.situation.protocol, editor.situation.envelope
        await Exchange(editor, outlet, wire, started).run()
        if not envelope.remote:
            return
        self._note_obstacle(editor.place.conversation, obstacle(protocol, envelope.fields))
        if self._runtime.config.observe_only or not _is_too_large(outlet.response, editor.situation):
            return
        if take_over(editor.place.intake):
            editor = await open_editor(self._runtime, editor.place.caller, editor.place.intake)
            await Exchange(editor, outlet, wire, started).run()
        elif plea := keeping(protocol).request_for_history():
            outlet.whole(plea[0], {"Content-Type": "application/json"}, dumps(plea[1]))

    async def _relay(
        self,
        request: web.BaseRequest,
        route: Route,
        outlet: Outlet,
        body: bytes | None = None,
        headers: CIMultiDict[str] | None = None,
    ) -> None:
        """Pass a request on, and give it the line in the log that an exchange would have."""
        started, status, error = time.monotonic(), _CLIENT_LEFT, ""
        try:
            await relay(self._runtime.client, request, route, outlet, body, headers)
            status = outlet.response.status if outlet.response is not None else status
        except UpstreamFault as fault:
            status, error = fault.status, str(fault)
            raise
        finally:
            handled = Handled(
                upstream=route.upstream.name,
                status=status,
                seconds=round(time.monotonic() - started, 3),
                path=route.path,
                model=route.model,
                client_request=request_id_in(request.headers),
                upstream_request=request_id_in(outlet.response.headers) if outlet.response is not None else "",
            )
            self._runtime.events.exchange(handled, error)

    def _turn_away(self, route: Route, status: int, cause: str) -> web.Response:
        self._runtime.events.refuse(status, cause)
        response = refuse(route.protocol, status, cause)
        response.force_close()
        return response

    def _note_route(self, route: Route) -> None:
        counts = self._runtime.events.counts
        counts["relayed", ""] += 1
        if not route.generates:
            return
        counts["unmanaged", "route"] += 1
        if route.path not in self._noted and len(self._noted) < _MOST_NOTED:
            self._noted.add(route.path)
            log.warning(
                "route_not_managed", path=route.path[:200], advice="point the agent at the /v1 API to have it managed"
            )

    def _note_obstacle(self, conversation: str, found: Obstacle) -> None:
        """Count each request, and tell of it once in a conversation."""
        self._runtime.events.counts["unmanaged", found.name] += 1
        if not self._told.get((conversation, found.name)):
            self._told.put((conversation, found.name), True)
            log.warning("history_not_managed", conversation=conversation, cause=found.name, advice=found.advice)


def _is_too_large(response: web.StreamResponse | None, situation: Situation) -> bool:
    """Return whether the client is about to get an error that a shorter history would cure."""
    if not isinstance(response, web.Response) or response.status == 200 or not isinstance(response.body, bytes):
        return False
    sent = Sent(situation.size, situation.weight, situation.envelope.limit)
    return diagnose(response.status, response.body, sent).cause in ("overflow", "output_budget", "payload")
