"""A simulated provider on loopback: three protocols, a window, strict rules, a prompt cache and a bill."""

import asyncio
import inspect
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import web
from msgspec.structs import replace

from proxy.config import Limits
from proxy.context.prices import Prices
from proxy.log.entries import Totals, totals_of
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Message, Part, Stop, call_part, text_part, thinking_part
from proxy.protocols.protocol import Envelope, Protocol
from proxy.protocols.request import Unmanageable, history_start, parse
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json, dumps, loads
from proxy.simulation.cache import PromptCache, Rules
from proxy.simulation.filler import filler
from proxy.simulation.memory import Memory, UnknownThread
from proxy.simulation.quirks import REASONED, USUAL, objections
from proxy.simulation.rules import Invalid, blocks, check


@dataclass(frozen=True)
class Say:
    """A scripted reply. Each call is a tool's name and its arguments, or free text for a custom tool on Responses."""

    text: str = ""
    calls: Sequence[tuple[str, Json | str]] = ()
    thinking: str = ""
    cut_off: bool = False
    parts: Sequence[Part] = ()  # given instead of the above, to play a logged reply
    amend: Callable[[Json], object] | None = None  # changes the reply's body, to add a provider's own fields


@dataclass(frozen=True)
class Fail:
    status: int
    body: object


@dataclass(frozen=True)
class Seen:
    """A request as it reached the provider."""

    protocol: Protocol
    path: str  # with its query
    headers: Mapping[str, str]
    body: bytes
    envelope: Envelope
    messages: list[Message]
    tokens: int
    resolved: bytes = b""  # the body, with whatever its ids stand for

    @property
    def purpose(self) -> str:
        return self.headers.get("x-tailfold-purpose", "")

    @property
    def text(self) -> str:
        return "\n".join(part.text for message in self.messages for part in message.parts)

    @property
    def tools(self) -> frozenset[str]:
        return self.envelope.tools.union(*map(self.protocol.declared, self.messages))

    def extends(self, earlier: "Seen") -> bool:
        old, new = ([block[0] for block in blocks(seen.envelope, seen.messages)] for seen in (earlier, self))
        return new[: len(old)] == old


Script = Callable[[Seen], Say | Fail | Awaitable[Say | Fail]]
Rule = Callable[[Seen], str | Fail | None]  # a text is the message of a 400


def filler_summary(seen: Seen) -> Say:
    return Say(filler(seen.purpose, seen.tokens, seen.envelope.limit))


def _as_declared(body: Json, seen: Seen) -> None:
    """On Responses, a call takes the form of its tool: a custom tool gets free text, and a namespace is named."""
    if not (calls := [item for item in body.get("output", ()) if item["type"] == "function_call"]):
        return
    holders = [seen.envelope.fields, *(loads(part.text) for one in seen.messages for part in one.of("tools"))]
    outer = [tool for holder in holders for tool in holder.get("tools") or ()]
    declared = {inner.get("name"): (inner, tool) for tool in outer for inner in tool.get("tools") or [tool]}
    for item in calls:
        tool, group = declared.get(item["name"], ({}, {}))
        if tool.get("type") == "custom":
            item.update(type="custom_tool_call", input=item.pop("arguments"))
        if group.get("type") == "namespace":
            item["namespace"] = group["name"]


def _tie_to_reasoning(body: Json) -> None:
    first, *rest = body.get("output") or [{}]
    for item in rest if first.get("type") == "reasoning" else ():
        item["id"] += REASONED


@dataclass
class Provider:
    """Use as `async with Provider(...) as provider`. Clients are answered from `queue`, then by `script`."""

    window: int = 1 << 30
    advertised: bool = False  # whether /v1/models states the window
    on_overflow: Literal["error", "vague", "truncate", "accept"] = "error"
    alternating: bool = False
    quirks: Collection[str] = USUAL  # names in quirks.QUIRKS; a request that breaks one counts as invalid
    rules: Sequence[Rule] = ()  # rules that the proxy cannot know of; their refusals are only counted
    report: Callable[[Seen, Usage], Usage] | None = None  # the usage to report, given the true one, which is billed
    memory: Memory | None = None  # with none, the ids in a request stand for nothing
    script: Script = field(default=lambda _: Say("Done."))
    summarize: Script = filler_summary
    queue: list[Say | Fail] = field(default_factory=list)
    model: str = "simulated"
    bytes_per_token: float = 3.2
    event_seconds: float = 0.0
    prices: Prices = field(default_factory=Prices)
    caching: Rules | None = None  # with none, the protocol and the model's name choose
    clock: Callable[[], float] = time.time
    port: int = 0

    def __post_init__(self) -> None:
        self.url = ""
        self.seen: deque[Seen] = deque(maxlen=500)  # every request, the proxy's own and the refused included
        self.answered: deque[Seen] = deque(maxlen=500)  # the clients' requests that got a reply
        self.invalid: list[str] = []
        self.overflows = self.summaries = self.hang_ups = self.refusals = 0
        self.totals = Totals()
        self._cache, self._serials = PromptCache(self.prices.lifetime, self.caching), itertools.count(1)

    async def __aenter__(self) -> "Provider":
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def tokens_in(self, weight: int) -> int:
        return int(weight / self.bytes_per_token)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        if request.method == "GET" and path.endswith("/v1/models"):
            row = {"id": self.model, "object": "model"} | ({"max_model_len": self.window} if self.advertised else {})
            return web.json_response({"object": "list", "data": [row]})
        routes = ((one, route) for one in PROTOCOLS.values() for route in (one.path, *one.viewed_paths))
        protocol, route = next(((one, route) for one, route in routes if path.endswith(route)), (None, ""))
        if protocol is None or request.method != "POST":
            return web.json_response({"error": {"message": "no such route"}}, status=404)
        try:
            seen = self._read(protocol, request, await request.content.read())
            signature = check(protocol, seen.envelope, seen.messages, alternating=self.alternating)
            if objection := next(objections(self.quirks, protocol.name, seen.resolved), None):
                raise Invalid(objection)
        except UnknownThread:
            error = protocol.error(404, "no such thread")
            error["error"]["details"] = {"error_code": "thread_not_found"}
            return web.json_response(error, status=404)
        except (Unmanageable, Invalid) as fault:
            self.invalid.append(str(fault))
            return web.json_response(protocol.error(400, str(fault)), status=400)
        if refusal := next(filter(None, (rule(seen) for rule in self.rules)), None):
            self.refusals += 1
            failure = refusal if isinstance(refusal, Fail) else Fail(400, protocol.error(400, refusal))
            return web.json_response(failure.body, status=failure.status)
        if route != protocol.path:
            return web.json_response({"input_tokens": seen.tokens})
        try:
            return await self._generate(request, seen, signature)
        except (asyncio.CancelledError, ConnectionError):
            self.hang_ups += 1
            raise

    def _read(self, protocol: Protocol, request: web.BaseRequest, body: bytes) -> Seen:
        resolved = dumps(self.memory.resolved(loads(body))) if self.memory else body
        parsed = parse(protocol, resolved, history_start(protocol, resolved), Limits())
        tokens = self.tokens_in(parsed.envelope.weight + sum(message.weight for message in parsed.messages))
        self.seen.append(
            Seen(protocol, request.raw_path, request.headers, body, parsed.envelope, parsed.messages, tokens, resolved)
        )
        return self.seen[-1]

    async def _generate(self, request: web.BaseRequest, seen: Seen, signature: str) -> web.StreamResponse:
        protocol, over = seen.protocol, seen.tokens > self.window
        self.overflows += over and not seen.purpose
        if over and self.on_overflow in ("error", "vague"):
            figures = f": {seen.tokens} tokens > {self.window} maximum" * (self.on_overflow == "error")
            return web.json_response(protocol.error(400, f"prompt is too long{figures}"), status=400)
        outcome = Say("An answer to a part of the prompt.") if over else await self._scripted(seen)
        if isinstance(outcome, Fail):
            return web.json_response(outcome.body, status=outcome.status)
        serial = next(self._serials)
        parts = self._parts(outcome, serial, signature)
        usage = self._bill(seen, sum(part.weight for part in parts))
        if over and self.on_overflow == "truncate":
            usage = Usage(self.window * 9 // 10, 0, 0, usage.output)
        if self.report:
            usage = self.report(seen, usage)
        stop: Stop = "length" if outcome.cut_off else "calls" if any(part.kind == "call" for part in parts) else "end"
        body = protocol.compose(seen.envelope.model, parts, usage, stop, str(serial))
        _as_declared(body, seen)
        if "reasoning_ids" in self.quirks:
            _tie_to_reasoning(body)
        if outcome.amend:
            outcome.amend(body)
        if self.memory:
            self.memory.keep(loads(seen.resolved), body)
        if not seen.purpose and not over:
            self.answered.append(seen)
        if not seen.envelope.stream:
            return web.Response(body=dumps(body), content_type="application/json")
        if protocol.with_usage(seen.envelope.fields) is not seen.envelope.fields:
            body["usage"] = None  # it was not asked for
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in protocol.events(body):
            await response.write(event)
            await asyncio.sleep(self.event_seconds)
        return response

    async def _scripted(self, seen: Seen) -> Say | Fail:
        self.summaries += bool(seen.purpose)
        outcome = self.summarize(seen) if seen.purpose else self.queue.pop(0) if self.queue else self.script(seen)
        return await outcome if inspect.isawaitable(outcome) else outcome

    def _parts(self, say: Say, serial: int, signature: str) -> list[Part]:
        parts = [thinking_part(0, say.thinking)] * bool(say.thinking) + [text_part(0, say.text)] * bool(say.text)
        parts += [
            call_part(0, f"call_{serial}_{at}", name, arguments) for at, (name, arguments) in enumerate(say.calls)
        ]
        return [thinking_part(0, one.text, signature) if one.kind == "thinking" else one for one in say.parts or parts]

    def _bill(self, seen: Seen, output_weight: int) -> Usage:
        usage = self._cache.charge(seen.protocol, seen.envelope, seen.messages, self.clock(), self.bytes_per_token)
        usage = replace(usage, output=max(1, self.tokens_in(output_weight)))
        bill = self.prices.bill("compaction" if seen.purpose else "client", seen.envelope.model, usage)
        self.totals += totals_of((bill,), requests=1)
        return usage
