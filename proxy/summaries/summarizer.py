"""Asking a model for a summary: in place, where the prompt cache pays for it, or standalone."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from msgspec.structs import replace

from proxy.config import Policy
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.tokens import DEFAULT_RATIO
from proxy.context.transcript import chunks, looks_like_refusal, looks_like_summary
from proxy.events import log
from proxy.log.entries import Purpose
from proxy.protocols.errors import Refusal, Sent, diagnose, error_in
from proxy.protocols.message import Message, Reply
from proxy.protocols.protocol import Protocol
from proxy.protocols.splice import Splice
from proxy.protocols.sse import BrokenStream
from proxy.protocols.usage import Usage
from proxy.protocols.wire import MISSHAPEN, Json, loads, utf8, well_formed
from proxy.summaries.writer import NoSummary, Writer
from proxy.upstream import sdk
from proxy.upstream.caller import Caller
from proxy.upstream.http import CONNECTION_FAULTS, Client, described
from proxy.upstream.target import Upstream

_MOST_BYTES = 16 << 20
_LARGEST_CHUNK = 100_000  # tokens
_MOST_TRIES = 3  # each with smaller chunks
_MOST_OUTPUT, _OUTPUT_SHARE = 16_000, 5  # tokens, or one in so many of a small window
_USUAL_LIMIT = 4096  # tokens; a summary that has this much room is given no limit of its own
_CHUNK_FILL = 0.85  # of the room for a chunk; the rest allows for the estimate's error
_FRAME_WEIGHT = _LEAST_CHUNK_WEIGHT = 300  # of the prompt's fixed text, and of a chunk that is worth a request
_AFTER_OVERFLOW = 0.75  # of a request that was too large: the most that the window is taken to be
_LEAST_COUNT, _READ_IN_PART = 200, 0.3  # usage from so many tokens up to this share of the request shows truncation
_PING_WITHIN = 60  # bytes from the start of a chunk
_FAILED_STOPS = {"calls": "the model called a tool", "end": "it is empty"}
# Some chat templates open the tag themselves, so that only its end is in the reply.
_INLINE_THINKING = re.compile(r"\A(\s*<(think|thought)>.*?</\2>|((?!<think>).)*?\n</think>\n)", re.DOTALL)
Charge = Callable[[Purpose, Upstream, str, Usage, bool], Awaitable[None]]


class Summaries:
    """Makes one job's requests, and has each of them charged."""

    def __init__(self, client: Client, purpose: Purpose, policy: Policy, charge: Charge) -> None:
        self._client, self._purpose, self._policy, self._charge = client, purpose, policy, charge
        self._silence = policy.summarizer.timeout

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
        asked = protocol.standalone(writer.model, prompt("summarizer"), well_formed(text), writer.thinking, writer.like)
        bare = writer.routing | (protocol.with_limit(asked, limit) if limit else asked)
        body = protocol.with_usage(bare) if writer.asks_usage else bare
        sent = Sent(int(len(utf8(text)) * DEFAULT_RATIO), len(text), limit)
        try:
            return await self._send(writer, body, sent)
        except NoSummary as fault:
            plainer = _plainer(writer, fault, has_usage_option=body is not bare)
            if plainer is None:
                raise
        return await self.ask(plainer, text, limit)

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
        for _ in range(_MOST_TRIES):
            output = min(window // _OUTPUT_SHARE, _MOST_OUTPUT)
            room = min(window - 2 * output, _LARGEST_CHUNK)  # the summary so far takes as much as the next
            weight = int(room * _CHUNK_FILL / ratio) - len(instructions) - _FRAME_WEIGHT
            if weight < _LEAST_CHUNK_WEIGHT:
                break
            summary = previous
            try:
                for chunk in await asyncio.to_thread(chunks, messages, weight, self._policy):
                    earlier = tagged("previous-summary", clipped(summary, int(output / ratio)))
                    text = prompt("standalone", previous=earlier, transcript=chunk, instructions=instructions)
                    summary = await self.ask(writer, text, output if output < _USUAL_LIMIT else 0)
                return summary
            except NoSummary as fault:
                if not fault.refusal or fault.refusal.cause not in ("overflow", "output_budget", "payload"):
                    raise
                sent = int((len(utf8(text)) * ratio) + output)
                window = min(fault.refusal.window or sent // 2, int(sent * _AFTER_OVERFLOW))
        raise NoSummary("no part of the transcript fits the summarizer's window")

    async def _collect(
        self, protocol: Protocol, status: int, received: AsyncIterator[bytes], deadline: asyncio.Timeout, sent: Sent
    ) -> Reply:
        data = bytearray()
        async for chunk in received:
            data += chunk
            if len(data) > _MOST_BYTES:
                raise NoSummary("its answer has no end")
            if not _is_keepalive(chunk):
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
        usage = reply.usage if reply.usage.input else Usage(tokens, 0, 0, int(len(reply.text) * DEFAULT_RATIO))
        await self._charge(self._purpose, upstream, model, usage, bool(reply.usage.input))
        text = _INLINE_THINKING.sub("", reply.text).strip()
        if _LEAST_COUNT <= reply.usage.input < tokens * _READ_IN_PART:
            raise NoSummary("the server read only a part of the request", Refusal("overflow", reply.usage.input))
        if 0 < sent.limit <= reply.usage.output:  # llama.cpp calls that "completed" on Responses
            raise NoSummary("it was cut off")
        if reply.stop != "end" or not text:
            raise NoSummary(_FAILED_STOPS.get(reply.stop, "it was cut off"))
        if looks_like_refusal(text) if self._purpose == "prune" else not looks_like_summary(text):
            raise NoSummary("the reply is no summary")
        return text

    def _silent(self) -> NoSummary:
        return NoSummary(f"the model was silent for {self._silence:g} s (summarizer.timeout)", silent=True)


def _plainer(writer: Writer, fault: NoSummary, *, has_usage_option: bool) -> Writer | None:
    """Return the writer without an option that it may have refused. The client's routing fields are never dropped."""
    cause = fault.refusal.cause if fault.refusal else None
    if cause == "unexplained" and writer.thinking:  # each family of models takes other levels, or none
        log.warning("summarizer_thinking_refused", model=writer.model, effect="it is asked without")
        return replace(writer, thinking=None)
    if cause in ("unexplained", "stream_options") and has_usage_option:
        return replace(writer, asks_usage=False)
    return None


def _is_keepalive(chunk: bytes) -> bool:
    return b'"ping"' in chunk[:_PING_WITHIN] or (b"data:" not in chunk and chunk.strip()[:1] in (b"", b":"))
