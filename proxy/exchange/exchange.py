"""The exchange: parse, identify, view, plan, send, judge, relay, log. One loop for every protocol."""

import asyncio
import os
import time

from proxy.context.prompt import prompt
from proxy.exchange import compaction, planning, pruning, served
from proxy.exchange.attempt import Attempt, UpstreamFault
from proxy.exchange.commands import carry_out, command_in
from proxy.exchange.delivery import Delivery
from proxy.exchange.ledger import Ledger
from proxy.exchange.outgoing import Changes, body_for
from proxy.exchange.outlet import Outlet
from proxy.exchange.recovery import Recovery
from proxy.exchange.runtime import Runtime
from proxy.exchange.scene import Scene
from proxy.log.edits import HiddenRound
from proxy.protocols.message import Reply, Usage, echo_of, text_part
from proxy.protocols.wire import MISSHAPEN, Json, loads
from proxy.upstream.caller import Caller

MOST_HIDDEN_ROUNDS = 3


async def stage(runtime: Runtime, caller: Caller, body: bytes) -> Scene:
    """Read a request and find its view. Raises Unmanageable or OverLimit."""
    intake = await runtime.intakes.read(caller, body, runtime.config.limits)
    await runtime.credentials.follow_session(caller, intake)
    path = await runtime.journal.find(caller, intake)
    return Scene(runtime, path, await runtime.models.get(caller, path.model))


class Exchange:
    def __init__(self, scene: Scene, outlet: Outlet, wire: bytes, started: float) -> None:
        """`wire` is the body as the client sent it, compressed or not."""
        self._scene, self._path, self._runtime, self._outlet = scene, scene.path, scene.runtime, outlet
        self._wire, self._started = wire, started
        self._delivery = Delivery(scene, outlet)
        self._ledger, self._recovery = Ledger(scene, started), Recovery(scene)
        self._rounds: list[Json] = []  # the replies that the client's is spliced from
        self._served_rounds = 0
        self._misread = False  # the verdict on this attempt

    async def run(self) -> None:
        try:
            await self._converse()
        except UpstreamFault as fault:
            upstream = self._path.caller.upstream.name
            self._runtime.events.emit("upstream_fault", self._path.conversation, upstream=upstream, cause=str(fault))
            await self._refuse(fault.status, f"tailfold got no answer from {upstream}: {fault}")
        except (asyncio.CancelledError, ConnectionError):
            if not self._ledger.closed:
                if partial := self._delivery.partial():
                    self._ledger.charge(partial)
                self._runtime.tasks.spawn(self._ledger.close(499, "aborted", partial))
            raise

    async def _converse(self) -> None:
        scene, path, recovery, delivery = self._scene, self._path, self._recovery, self._delivery
        if not scene.passive:
            await self._runtime.models.discover(path.caller, path.model, scene.model, path.size)
            if scene.config.commands and not scene.config.observe_only and (command := command_in(path.history)):
                return await self._answer(await carry_out(scene, command))
            await planning.prepare(scene)
        while True:
            if await recovery.cannot_be_whole():
                return await self._refuse_truncation()
            attempt, size, asked_usage = await self._attempt()
            if attempt.reply is None:
                error, sent_on = attempt.error or b"", delivery.sent_on
                if not scene.passive and await recovery.after_error(
                    attempt.status, error, size, asked_usage=asked_usage, sent_on=sent_on
                ):
                    continue
                if attempt.status == 401:
                    await self._runtime.credentials.refuse(path.caller)
                await self._ledger.close(attempt.status, "error", delivery.partial())
                return await delivery.relay_error(attempt)
            reply = attempt.reply
            await self._runtime.credentials.accept(path.caller)
            if await self._is_misread(reply) and not delivery.sent_on and not scene.config.observe_only:
                self._ledger.charge(reply)
                if await recovery.after_misreading():
                    continue
                return await self._refuse_truncation()
            self._ledger.charge(reply)
            if not await self._goes_on(reply):
                return await self._finish(attempt, reply)

    async def _attempt(self) -> tuple[Attempt, int, bool]:
        scene, path, runtime, caller = self._scene, self._path, self._runtime, self._path.caller
        changes, body, doubtful = Changes(), None, self._recovery.doubtful
        if not scene.passive and not scene.config.observe_only:
            wants_usage = (path.view.layout.shrunk or doubtful) and not scene.model.refuses_usage_option
            usage = wants_usage and path.protocol.with_usage(path.envelope.fields) is not path.envelope.fields
            changes = Changes(scene.tools, self._recovery.limit, usage, self._served_rounds >= MOST_HIDDEN_ROUNDS)
            body = body_for(path, changes)
        attempt = self._delivery.attempt(changes, edited=body is not None, whole=doubtful)
        if not self._ledger.attempts:
            runtime.events.observe_delay(time.monotonic() - self._started)
        self._ledger.attempts += 1
        self._misread = False
        one_slot = scene.model.server.one_slot
        if one_slot:
            runtime.slots.take(caller.upstream.name)
        try:
            headers = caller.headers if body is None else caller.for_new_body()
            await attempt.run(runtime.client, headers, body or self._wire, self._wanted)
        finally:
            if one_slot:
                runtime.slots.free(caller.upstream.name)
        return attempt, len(body or self._wire), changes.usage

    async def _wanted(self, head: Reply) -> bool:
        """Judge a stream by the usage in its head, where it has any, before the client gets a word of it."""
        return not (head.usage.input and await self._is_misread(head, final=False)) or self._scene.config.observe_only

    async def _is_misread(self, reply: Reply, *, final: bool = True) -> bool:
        if not self._misread:
            self._misread = not self._scene.passive and await self._recovery.misread(reply, final=final)
        return self._misread

    async def _goes_on(self, reply: Reply) -> bool:
        """Deal with served calls and length stops, and return whether the model has to be asked again."""
        scene, path, delivery = self._scene, self._path, self._delivery
        if scene.tools and (calls := [call for call in reply.calls if call.name in scene.tools]):
            again = (
                reply.stop != "length" and self._served_rounds < MOST_HIDDEN_ROUNDS and not reply.awaits(scene.tools)
            )
            path.pending += [served.resendable(scene, message) for message in reply.messages]
            self._rounds.append(reply.body)
            self._served_rounds += 1
            results = path.protocol.results(await served.answer(scene, calls, alone=again))
            path.pending += results
            if again:
                await delivery.bridge()
                await planning.fit(scene, scene.room())
            return again
        if not scene.passive and not self._misread and await self._recovery.ran_out(reply):
            if not delivery.sent_on:
                if await self._recovery.after_running_out():
                    return True
            elif not reply.calls and not path.envelope.constrained and await self._continues(reply):
                return True
        if self._rounds:
            path.pending += reply.messages
            self._rounds.append(reply.body)
        return False

    async def _continues(self, reply: Reply) -> bool:
        """Make room, and have the model go on from where the client's stream has got to."""
        path, kept = self._path, self._path.pending
        self._delivery.wait()
        if reply.text:
            path.pending = [*kept, *reply.messages, path.protocol.user(prompt("continue"))]
        if not await self._recovery.after_running_out():
            path.pending = kept
            return False
        self._rounds.append(reply.body)
        await self._delivery.bridge()
        return True

    async def _finish(self, attempt: Attempt, reply: Reply) -> None:
        scene, path = self._scene, self._path
        merged = None
        if self._rounds:
            try:
                reply = path.protocol.reply(merged := path.protocol.merge(self._rounds, scene.tools))
            except MISSHAPEN:
                raise UpstreamFault(502, "its replies are malformed, and cannot be joined into one") from None
            hidden = HiddenRound(echo_of(reply.messages), [loads(one.raw) for one in path.pending if one.parts])
            while not await scene.edit(
                hidden, "served tool" if self._served_rounds else "continued", drops_thinking=False
            ):
                pass
        if self._recovery.retries:
            self._runtime.events.emit("recovered", path.conversation, attempts=self._ledger.attempts)
        scene.answered = reply.stop
        if not scene.passive and not scene.config.observe_only:
            path.pending = []
            compaction.start_early(scene, turn_ended=reply.stop == "end")
            pruning.start_summaries(scene)
        await self._ledger.close(attempt.status, reply.stop, reply)
        await self._delivery.relay_reply(attempt, merged)

    async def _answer(self, text: str) -> None:
        path = self._path
        body = path.protocol.compose(
            path.model, [text_part(0, text)], Usage(path.size), "end", f"tailfold{os.urandom(8).hex()}"
        )
        await self._ledger.close(200, "end", path.protocol.reply(body))
        await self._delivery.own_reply(body)

    async def _refuse_truncation(self) -> None:
        window = self._scene.window
        await self._refuse(
            400,
            f"The prompt is too long: about {self._path.size:,} tokens, for a context window of "
            f"{window.tokens if window else 0:,}. tailfold cannot shrink it further, and the server would drop a part "
            "of it in silence. Shorten the message, the system prompt or the tools, or give the model a larger window.",
            "context_length_exceeded",
        )

    async def _refuse(self, status: int, message: str, code: str | None = None) -> None:
        await self._ledger.close(status, "error", self._delivery.partial())
        await self._delivery.own_error(status, message, code)
