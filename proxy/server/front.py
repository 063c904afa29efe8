"""The front door: every request that is not for the proxy's own routes."""

import time

from aiohttp import web

from proxy.context.outgoing import Changes, body_for
from proxy.context.situation import Situation
from proxy.events import log
from proxy.exchange.attempt import UpstreamFault
from proxy.exchange.editor import open_editor
from proxy.exchange.exchange import Exchange
from proxy.exchange.outlet import Outlet
from proxy.exchange.runtime import Runtime
from proxy.protocols.protocol import Protocol
from proxy.protocols.request import OverLimit, Unmanageable
from proxy.protocols.sse import frame
from proxy.protocols.wire import dumps
from proxy.server.bodies import Body, Crowded, InFlight
from proxy.server.relay import relay
from proxy.server.routes import NoRoute, Route, Routes, protocol_for
from proxy.tasks import report
from proxy.upstream.caller import Caller, caller_of

_MOST_NOTED = 64


def refuse(protocol: Protocol, status: int, message: str) -> web.Response:
    body = dumps(protocol.error(status, f"tailfold: {message}"))
    return web.Response(status=status, body=body, content_type="application/json")


class Front:
    def __init__(self, runtime: Runtime) -> None:
        self.routes = Routes(runtime.config)
        self.in_flight = InFlight()
        self._runtime = runtime
        self._noted: set[str] = set()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        runtime, headers = self._runtime, request.headers
        path, _, query = request.raw_path.partition("?")
        try:
            route = self.routes.resolve(path, "anthropic-version" in headers)
        except NoRoute as fault:
            return refuse(protocol_for(path, headers), 404, str(fault))
        if "websocket" in headers.get("upgrade", "").lower():
            return refuse(route.protocol, 426, "WebSocket is not supported; use HTTP")
        outlet, body = Outlet(request), Body(self.in_flight, runtime.config.limits)
        runtime.outlets.add(outlet)
        try:
            if headers.get("expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            if route.kind == "relayed" or request.method != "POST" or headers.get("x-tailfold", "").lower() == "off":
                self._note(route)
                await relay(runtime.client, request, route, outlet)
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
            return outlet.response if outlet.response is not None else web.Response(status=499)
        finally:
            runtime.outlets.discard(outlet)
            body.release()
        assert outlet.response is not None
        return outlet.response

    async def _manage(self, request: web.BaseRequest, route: Route, query: str, outlet: Outlet, body: Body) -> None:
        runtime = self._runtime
        wire = await body.read(request)
        started = time.monotonic()
        caller = caller_of(
            runtime.store.key, route.protocol, route.upstream, route.path, query, request.headers, route.model
        )
        try:
            encoding = request.headers.get("content-encoding", "identity")
            plain = wire if encoding == "identity" else await body.decoded(wire, encoding)
            editor = await open_editor(
                runtime, caller, await runtime.intakes.read(caller, plain, runtime.config.limits)
            )
            if route.kind == "managed":
                return await Exchange(editor, outlet, wire, started).run()
            return await self._relay_view(request, route, outlet, editor.situation, caller, wire)
        except Unmanageable as fault:
            runtime.events.emit("unmanaged", "", cause=str(fault))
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
        await relay(runtime.client, request, route, outlet, wire)

    async def _relay_view(
        self, request: web.BaseRequest, route: Route, outlet: Outlet, situation: Situation, caller: Caller, wire: bytes
    ) -> None:
        """Count or compact what the model would be sent, not the whole history."""
        viewed = body_for(situation, Changes(situation.served))
        await relay(
            self._runtime.client, request, route, outlet, viewed or wire, caller.for_new_body() if viewed else None
        )

    def _turn_away(self, route: Route, status: int, cause: str) -> web.Response:
        self._runtime.events.emit("refused", "", str(status), cause=cause)
        response = refuse(route.protocol, status, cause)
        response.force_close()
        return response

    def _note(self, route: Route) -> None:
        self._runtime.events.counts["relayed", ""] += 1
        if route.generates and route.path not in self._noted and len(self._noted) < _MOST_NOTED:
            self._noted.add(route.path)
            log.warning(
                "route_not_managed", path=route.path[:200], advice="point the agent at the /v1 API to have it managed"
            )
