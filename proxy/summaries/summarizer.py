"""Asking a model for a summary: in place, where the prompt cache pays for it, or standalone."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from proxy.config import Summarizer
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.transcript import chunks, looks_like_refusal, looks_like_summary
from proxy.events import log
from proxy.log.entries import Purpose
from proxy.protocols import PROTOCOLS
from proxy.protocols.errors import Refusal, Sent, diagnose, error_in
from proxy.protocols.message import Message, Reply, Usage
from proxy.protocols.protocol import Protocol
from proxy.protocols.splice import Splice
from proxy.protocols.sse import BrokenStream
from proxy.protocols.wire import MISSHAPEN, Json, loads, utf8, well_formed
from proxy.upstream import sdk
from proxy.upstream.caller import Caller
from proxy.upstream.http import CONNECTION_FAULTS, Client, described
from proxy.upstream.target import Upstream

_MOST_BYTES = 16 << 20
_LARGEST_CHUNK = 100_000  # tokens
# Some chat templates open the tag themselves, so that only its end is in the reply.
_INLINE_THINKING = re.compile(r"\A(\s*<(think|thought)>.*?</\2>|((?!<think>).)*?\n</think>\n)", re.DOTALL)
Charge = Callable[[Purpose, Upstream, str, Usage, bool], Awaitable[None]]


class NoSummary(Exception):
    """The message says why, and holds no text of the conversation."""

    def __init__(self, cause: str, refusal: Refusal | None = None, *, silent: bool = False) -> None:
        super().__init__(cause)
        self.refusal, self.silent = refusal, silent


class Writer(Struct, frozen=True):
    """The model that writes standalone summaries, and how to reach it."""

    protocol: Protocol
    upstream: Upstream
    url: str
    headers: dict[str, str]
    model: str
    thinking: str | None
    like: Json  # the client's request, if this provider is known to accept its form
    routing: Json = field(default_factory=dict)  # its fields that say where the text may go, and who pays

    @property
    def caller(self) -> Caller:
        path, scope = URL(self.url, encoded=True).raw_path, f"summarizer:{self.upstream.name}"
        return Caller(self.protocol, self.upstream, path, "", CIMultiDict(self.headers), scope, "")


def writer_for(caller: Caller, model: str, fields: Json, settings: Summarizer) -> Writer:
    """The client's credential goes only to the client's own upstream."""
    upstream = Upstream(settings.base_url) if settings.base_url else caller.upstream
    elsewhere = upstream.name != caller.upstream.name
    usual = "messages" if upstream.origin.endswith(".anthropic.com") else "chat"
    protocol = PROTOCOLS[settings.protocol or (usual if elsewhere else caller.protocol.name)]
    name, same_route = settings.model or model, not elsewhere and protocol is caller.protocol
    headers: dict[str, str] = {"authorization": upstream.authorization} if upstream.authorization else {}
    if settings.api_key_env:
        if not (key := os.environ.get(settings.api_key_env, "").strip()):
            raise NoSummary(f"summarizer.api_key_env names {settings.api_key_env}, which is not set")
        headers |= protocol.credential(key)
    elif upstream.origin == caller.upstream.origin:
        headers |= {key.lower(): value for key, value in caller.for_new_body(follow_up=True).items()}
        if not same_route and (
            key := headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        ):
            headers = protocol.credential(key) | headers
    path = caller.path if same_route else upstream.route(protocol.path)
    if same_route and caller.model and settings.model:
        path = path.replace(f"/deployments/{caller.model}/", f"/deployments/{quote(name, safe='')}/")
    url = str(upstream.url(path, caller.query if same_route else ""))
    routing = caller.protocol.routing(fields, protocol) if upstream.origin == caller.upstream.origin else {}
    return Writer(protocol, upstream, url, headers, name, settings.thinking, fields if same_route else {}, routing)


class Summaries:
    """Makes one job's requests, and has each of them charged."""

    def __init__(self, client: Client, purpose: Purpose, silence: float, charge: Charge) -> None:
        self._client, self._purpose, self._silence, self._charge = client, purpose, silence, charge

    async def in_place(self, caller: Caller, model: str, body: bytes, tokens: int, limit: int) -> str:
        headers = caller.for_new_body(self._purpose)
        try:
            async with (
                asyncio.timeout(self._silence) as deadline,
                await self._client.send(caller.upstream, "POST", caller.url, headers, body) as answer,
            ):
                sent = Sent(tokens, len(body), limit)
                reply = await self._collect(caller.protocol, answer.status, answer.content.iter_any(), deadline, sent)
        except TimeoutError:
            raise self._silent() from None
        except CONNECTION_FAULTS as fault:
            raise NoSummary(described(fault)) from None
        return await self._text(reply, caller.upstream, model, sent)

    async def ask(self, writer: Writer, text: str, limit: int = 0) -> str:
        protocol = writer.protocol
        body = protocol.standalone(writer.model, prompt("summarizer"), well_formed(text), writer.thinking, writer.like)
        body = writer.routing | (protocol.with_limit(body, limit) if limit else body)
        sent = Sent(len(utf8(text)) // 3, len(text), limit)
        try:
            return await self._send(writer, body, sent)
        except NoSummary as fault:
            cause = fault.refusal.cause if fault.refusal else ""
            if cause == "unexplained" and writer.thinking:  # each family of models takes other levels, or none
                log.warning("summarizer_thinking_refused", model=writer.model, effect="it is asked without")
                return await self.ask(replace(writer, thinking=None), text, limit)
            if cause != "stream_options" or "stream_options" not in body:
                raise
        del body["stream_options"]
        return await self._send(writer, body, sent)

    async def _send(self, writer: Writer, body: Json, sent: Sent) -> str:
        protocol, headers = writer.protocol, {**writer.headers, "x-tailfold-purpose": self._purpose}
        await sdk.load(protocol)
        try:
            async with (
                asyncio.timeout(self._silence) as deadline,
                sdk.ask(protocol, writer.url, headers, self._client.proxy_for(writer.upstream), body) as answer,
            ):
                reply = await self._collect(protocol, answer.status, answer.chunks, deadline, sent)
        except TimeoutError:
            raise self._silent() from None
        except sdk.Unreachable as fault:
            raise NoSummary(str(fault)) from None
        return await self._text(reply, writer.upstream, writer.model, sent)

    async def standalone(
        self, writer: Writer, messages: Sequence[Message], previous: str, instructions: str, window: int, ratio: float
    ) -> str:
        """Summarize a transcript of any length, in chunks that each update the summary so far."""
        for _ in range(3):
            output = min(window // 5, 16_000)
            weight = int(min(window - 2 * output, _LARGEST_CHUNK) * 0.85 / ratio) - len(instructions) - 300
            if weight < 300:
                break
            summary = previous
            try:
                for chunk in await asyncio.to_thread(chunks, messages, weight):
                    earlier = tagged("previous-summary", clipped(summary, int(output / ratio)))
                    text = prompt("standalone", previous=earlier, transcript=chunk, instructions=instructions)
                    summary = await self.ask(writer, text, output if output < 4096 else 0)
                return summary
            except NoSummary as fault:
                if not fault.refusal or fault.refusal.cause not in ("overflow", "output_budget", "payload"):
                    raise
                sent = int((len(utf8(text)) * ratio) + output)
                window = min(fault.refusal.window or sent // 2, sent * 3 // 4)
        raise NoSummary("no part of the transcript fits the summarizer's window")

    async def _collect(
        self, protocol: Protocol, status: int, received: AsyncIterator[bytes], deadline: asyncio.Timeout, sent: Sent
    ) -> Reply:
        data = bytearray()
        async for chunk in received:
            data += chunk
            if len(data) > _MOST_BYTES:
                raise NoSummary("its answer has no end")
            if b'"ping"' not in chunk[:60] and (b"data:" in chunk or chunk.strip()[:1] not in (b"", b":")):
                deadline.reschedule(asyncio.get_running_loop().time() + self._silence)
        error: bytes | None = bytes(data)
        try:
            if status == 200 and not data.lstrip().startswith((b"{", b"[")):
                splice = Splice.of(protocol, bytes(data))
                if (error := splice.error) is None:
                    return splice.reply()
            elif status == 200 and not error_in(body := loads(bytes(data))):
                return protocol.reply(body)
        except (BrokenStream, *MISSHAPEN):
            raise NoSummary("its answer is malformed or cut off") from None
        refusal = diagnose(status, error or b"", sent)
        raise NoSummary(f"refused with status {status} ({refusal.cause})", refusal)

    async def _text(self, reply: Reply, upstream: Upstream, model: str, sent: Sent) -> str:
        tokens = sent.tokens
        usage = reply.usage if reply.usage.input else Usage(tokens, 0, 0, len(reply.text) // 4)
        await self._charge(self._purpose, upstream, model, usage, bool(reply.usage.input))
        text = _INLINE_THINKING.sub("", reply.text).strip()
        if 200 <= reply.usage.input < tokens * 0.3:
            raise NoSummary("the server read only a part of the request", Refusal("overflow", reply.usage.input))
        if 0 < sent.limit <= reply.usage.output:  # llama.cpp calls that "completed" on Responses
            raise NoSummary("it was cut off")
        if reply.stop != "end" or not text:
            raise NoSummary(
                {"calls": "the model called a tool", "end": "it is empty"}.get(reply.stop, "it was cut off")
            )
        if looks_like_refusal(text) if self._purpose == "prune" else not looks_like_summary(text):
            raise NoSummary("the reply is no summary")
        return text

    def _silent(self) -> NoSummary:
        return NoSummary(f"the model was silent for {self._silence:g} s (summarizer.timeout)", silent=True)
