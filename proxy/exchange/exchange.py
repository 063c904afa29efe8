"""The exchange: plan, send, judge, and act on the verdict. One loop for every protocol."""

import asyncio
import os
import time

from msgspec.structs import replace

from proxy.context import signs
from proxy.context.actions import Apply
from proxy.context.commands import command_in
from proxy.context.judge import judge, wants_count, with_verdict
from proxy.context.lessons import Overflowed
from proxy.context.outgoing import body_for, changes_for, intercepted
from proxy.context.prompt import prompt
from proxy.context.served import RECALL
from proxy.context.trials import guess_test, guess_test_is_due
from proxy.context.verdicts import (
    Answered,
    Continue,
    Deliver,
    Failed,
    Outcome,
    Refuse,
    Retry,
    Serve,
    Tried,
    Try,
    Verdict,
)
from proxy.events import request_id_in
from proxy.exchange import served
from proxy.exchange.attempt import Attempt, UpstreamFault
from proxy.exchange.commands import carry_out
from proxy.exchange.delivery import Delivery
from proxy.exchange.editor import Editor
from proxy.exchange.ledger import Ledger
from proxy.exchange.outlet import Outlet
from proxy.log.edits import HiddenRound
from proxy.protocols.errors import message_in
from proxy.protocols.message import Reply, echo_of, text_part
from proxy.protocols.usage import Usage
from proxy.protocols.wire import MISSHAPEN, Json, loads
from proxy.tasks import offload
from proxy.upstream.vocabulary import counter

_NOTHING_TRIED = Tried()


class Exchange:
    """One client request, with every upstream attempt that is made for it."""

    def __init__(self, editor: Editor, outlet: Outlet, wire: bytes, started: float) -> None:
        """`wire` is the body as the client sent it, compressed or not."""
        self._editor, self._runtime, self._caller = editor, editor.runtime, editor.place.caller
        self._wire, self._started = wire, started
        self._delivery, self._ledger = Delivery(editor, outlet), Ledger(editor, started)
        self._tried = _NOTHING_TRIED
        self._rounds: list[Json] = []  # the replies that the client's is spliced from
        self._hidden_tools: tuple[str, ...] = ()  # whose calls are in those replies
        self._head_verdict: Verdict | None = None  # on a stream that was broken off at its head

    async def run(self) -> None:
        try:
            await self._converse()
        except UpstreamFault as fault:
            upstream, conversation = self._caller.upstream.name, self._editor.place.conversation
            self._runtime.events.emit("upstream_fault", conversation, upstream=upstream, cause=str(fault))
            await self._refuse(fault.status, f"tailfold got no answer from {upstream}: {fault}")
        except (asyncio.CancelledError, ConnectionError):
            if not self._ledger.closed:
                self._editor.give_up_trial()
                if partial := self._delivery.partial():
                    self._ledger.charge(partial)
                self._runtime.tasks.spawn(self._ledger.close(499, "aborted", partial))
            raise

    async def _converse(self) -> None:
        editor = self._editor
        if command := command_in(editor.situation):
            return await self._answer(await carry_out(editor, command))
        await editor.prepare()
        counts_only = await self._begin_with_test()
        again = True
        while again:
            if not counts_only and await self._would_be_truncated():
                return await self._refuse_truncation()
            attempt, outcome = await self._attempt(counts_only=counts_only)
            verdict = self._head_verdict or await self._judge(outcome)
            if attempt.reply:
                self._ledger.charge(attempt.reply)
            again, counts_only = await self._act(verdict, attempt), False

    async def _begin_with_test(self) -> bool:
        """Put a guessed window on trial, if that is due. Return whether the first attempt only asks for a count."""
        editor, situation = self._editor, self._editor.situation
        if guess_test_is_due(situation):
            trial = await offload(situation.history.weight, lambda: guess_test(situation))
            if trial:
                await editor.begin_trial(trial)
                return trial.counts_only
            editor.postpone_guess_test()
        if signs.wants_probe(situation):
            editor.note_probe()
            return True
        return False

    async def _act(self, verdict: Verdict, attempt: Attempt) -> bool:
        """Carry a verdict out, and return whether the model has to be asked again."""
        editor = self._editor
        self._tried = with_verdict(self._tried, verdict)
        match verdict:
            case Deliver():
                await self._deliver(attempt)
                return False
            case Refuse():
                await self._refuse_truncation()
                return False
            case Retry(need=need, edit=edit, otherwise=otherwise):
                if edit:
                    await editor.insist(edit)
                met = need is None or await editor.make_room(need)
                return met or await self._act(otherwise, attempt)
            case Try(trial):
                await editor.begin_trial(trial)
                return True
            case Serve():
                return await self._serve(verdict, attempt)
            case Continue():
                return await self._continue(verdict, attempt)

    async def _attempt(self, *, counts_only: bool) -> tuple[Attempt, Outcome]:
        runtime, caller, situation = self._runtime, self._caller, self._editor.situation
        changes = changes_for(situation, self._tried.served_rounds)
        changes = replace(changes, counts_only=True) if counts_only else changes
        body = body_for(situation, changes)
        attempt = self._delivery.attempt(changes, edited=body is not None, whole=signs.is_doubtful(situation))
        if not self._ledger.attempts:
            runtime.events.observe_delay(time.monotonic() - self._started)
        self._ledger.attempts += 1
        self._head_verdict = None
        headers = caller.headers
        if body is not None:
            headers = caller.for_new_body("count" if counts_only else "", follow_up=bool(self._rounds))
        jobs, one_slot = runtime.background.jobs, situation.known.one_slot
        if one_slot:
            jobs.take_slot(caller.upstream.name)
        try:
            await attempt.run(runtime.client, headers, body or self._wire, self._wants_stream)
        finally:
            if one_slot:
                jobs.free_slot(caller.upstream.name)
        self._ledger.upstream_request = request_id_in(attempt.headers)
        sent_on = self._delivery.sent_on
        if attempt.reply:
            return attempt, Answered(attempt.reply, sent_on, stage="count" if counts_only else "whole")
        request = body or self._editor.place.intake.request.body
        return attempt, Failed(attempt.status, attempt.error or b"", request, changes, body is not None, sent_on)

    async def _wants_stream(self, head: Reply) -> bool:
        """Judge a stream by the usage in its head, where it has any, before the client gets a word of it."""
        if head.usage.input:
            verdict = await self._judge(Answered(head, stage="head"))
            self._head_verdict = None if isinstance(verdict, Deliver) else verdict
        return self._head_verdict is None

    async def _judge(self, outcome: Outcome) -> Verdict:
        editor, credentials = self._editor, self._runtime.credentials
        if isinstance(outcome, Answered) and wants_count(editor.situation, outcome):
            await editor.ask_server()
            outcome = replace(outcome, least_tokens=await self._least_tokens())
        verdict, lessons = judge(editor.situation, outcome, self._tried)
        # A provider checks the key before it counts tokens.
        counted = any(isinstance(lesson, Overflowed) and lesson.sign != "payload" for lesson in lessons)
        if isinstance(outcome, Answered) or counted:
            await credentials.accept(self._caller)
        elif outcome.status == 401:
            await credentials.refuse(self._caller)
        await editor.learn(lessons)
        return verdict

    async def _would_be_truncated(self) -> bool:
        """Return whether the request is surely too large for a server that would not say so."""
        situation = self._editor.situation
        return signs.may_be_cut_in_silence(situation) and await self._least_tokens() > situation.room.window

    async def _least_tokens(self) -> int:
        situation = self._editor.situation
        return await asyncio.to_thread(lambda: signs.least_tokens(situation, counter()))

    async def _serve(self, verdict: Serve, attempt: Attempt) -> bool:
        editor, reply = self._editor, attempt.reply
        assert reply
        self._rounds.append(reply.body)
        self._hidden_tools = intercepted(editor.situation)
        self._ledger.recalls += sum(call.name == RECALL for call in verdict.calls)
        await served.answer(editor, reply, verdict.calls, alone=verdict.again)
        if not verdict.again:
            await self._finish(attempt, reply)
            return False
        await self._delivery.bridge()
        await editor.make_room(None)
        return True

    async def _continue(self, verdict: Continue, attempt: Attempt) -> bool:
        editor, reply, kept = self._editor, attempt.reply, self._editor.situation.hidden
        assert reply
        self._delivery.wait()
        if reply.text:
            editor.set_hidden(*kept, *reply.messages, editor.situation.protocol.user(prompt("continue")))
        smaller = await editor.make_room(verdict.need)
        if smaller:
            self._rounds.append(reply.body)
            await self._delivery.bridge()
        else:
            editor.set_hidden(*kept)
            await self._deliver(attempt)
        return smaller

    async def _deliver(self, attempt: Attempt) -> None:
        editor, reply = self._editor, attempt.reply
        if reply is None:
            await self._ledger.close(
                attempt.status, "error", self._delivery.partial(), message_in(attempt.error or b"")
            )
            return await self._delivery.relay_error(attempt)
        if self._rounds:
            editor.set_hidden(*editor.situation.hidden, *reply.messages)
            self._rounds.append(reply.body)
        await self._finish(attempt, reply)

    async def _finish(self, attempt: Attempt, reply: Reply) -> None:
        editor, merged = self._editor, None
        if self._rounds:
            reply = await self._join_rounds()
            merged = reply.body
        if self._tried.retries:
            self._runtime.events.emit("recovered", editor.place.conversation, attempts=self._ledger.attempts)
        editor.look_ahead(turn_ended=reply.stop == "end")
        await self._ledger.close(attempt.status, reply.stop, reply)
        await self._delivery.relay_reply(attempt, merged)

    async def _join_rounds(self) -> Reply:
        """Return the one reply that the client gets, and log what took place instead."""
        editor, situation = self._editor, self._editor.situation
        try:
            reply = situation.protocol.reply(situation.protocol.merge(self._rounds, self._hidden_tools))
        except MISSHAPEN:
            raise UpstreamFault(502, "its replies are malformed, and cannot be joined into one") from None
        hidden = HiddenRound(echo_of(reply.messages), [loads(one.raw) for one in situation.hidden if one.parts])
        reason = "served tool" if self._tried.served_rounds else "continued"
        if situation.beliefs.fallback != "no edits":
            await editor.insist(Apply(hidden, reason, drops_thinking=False))
        editor.set_hidden()
        return reply

    async def _answer(self, text: str) -> None:
        situation, serial = self._editor.situation, f"tailfold{os.urandom(8).hex()}"
        body = situation.protocol.compose(situation.model, [text_part(0, text)], Usage(situation.size), "end", serial)
        await self._ledger.close(200, "end", situation.protocol.reply(body))
        await self._delivery.own_reply(body)

    async def _refuse_truncation(self) -> None:
        situation = self._editor.situation
        window = situation.window
        await self._refuse(
            400,
            f"The prompt is too long: about {situation.size:,} tokens, for a context window of "
            f"{window.tokens if window else 0:,}. tailfold cannot shrink it further, and the server would drop a part "
            "of it in silence. Shorten the message, the system prompt or the tools, or give the model a larger window.",
            "context_length_exceeded",
        )

    async def _refuse(self, status: int, message: str, code: str | None = None) -> None:
        self._editor.give_up_trial()
        await self._ledger.close(status, "error", self._delivery.partial(), message)
        await self._delivery.own_error(status, message, code)
