"""One exchange's account: what its attempts cost, and the record of it that goes into the log."""

import time

from msgspec.structs import replace

from proxy.context.baseline import history_tokens, unproxied
from proxy.context.handover import record_for
from proxy.context.repeats import repeated_calls
from proxy.events import Handled, request_id_in
from proxy.exchange.editor import Editor
from proxy.log.entries import Bill, ReplyRecord
from proxy.protocols.message import Reply, Stop, echo_of
from proxy.protocols.usage import Usage
from proxy.protocols.wire import storable

_LONGEST_ERROR = 500  # characters of a provider's message that the log keeps


class Ledger:
    def __init__(self, editor: Editor, started: float) -> None:
        self._editor, self._started = editor, started
        self._opening = editor.situation  # before any edit of this exchange
        self._bills: list[Bill] = []
        self._unproxied: Usage | None = None  # of the last attempt that had no hidden round in it
        self.attempts = 0
        self.recalls = 0
        self.upstream_request = ""  # the provider's id for the last attempt
        self.closed = False

    def charge(self, reply: Reply) -> None:
        situation, usage = self._editor.situation, reply.usage
        if not usage.input:
            last, size = situation.last, situation.size
            cached = min(last.view_tokens, size) if last and not situation.edits_made else 0
            output = situation.scale.tokens_in(sum([message.weight for message in reply.messages]))
            usage = Usage(size, cached, 0, output)
        self._bills.append(situation.known.prices.bill("client", situation.model, usage, reported=usage is reply.usage))
        if not (situation.hidden and self._unproxied):
            whole, setup = history_tokens(situation, reply.usage.input), self._editor.place.intake.setup.id
            same_setup = situation.last is not None and situation.last.setup == setup
            self._unproxied = unproxied(situation, usage, whole, same_setup=same_setup)
        else:
            self._unproxied = replace(self._unproxied, output=usage.output)
        self._editor.runtime.events.count_tokens("client", usage)

    async def close(self, status: int, stop: Stop, reply: Reply | None, error: str = "") -> None:
        """Log the exchange, with the reply as the client got it, or the message with which it was refused."""
        self.closed = True
        editor = self._editor
        runtime, place, situation = editor.runtime, editor.place, editor.situation
        output = reply.messages if reply else []
        whole = self._unproxied.input if self._unproxied else history_tokens(situation)
        record = replace(
            record_for(situation, runtime.clock(), stop, tuple(self._bills), whole),
            status=status,
            setup=place.intake.setup.id,
            seconds=round(time.monotonic() - self._started, 3),
            baseline=self._baseline(),
            echo=echo_of(output) if output else "",
            session=place.caller.session,
            attempts=self.attempts,
            why=", ".join(situation.edits_made) or editor.why,
            recalls=self.recalls,
            repeats=self._repeats(),
            error=storable(place.caller.without_secrets(error), _LONGEST_ERROR) if error else "",
        )
        counts = runtime.events.counts
        counts["request", situation.protocol.name, stop] += 1
        counts["tokens_unproxied", ""] += whole if self._bills else 0
        counts["repeat", ""] += record.repeats
        await runtime.journal.record(place, record, output, str(reply.body.get("id")) if reply else "")
        runtime.events.exchange(self._handled(record), record.error)
        if runtime.events.has_listeners:
            runtime.events.publish("reply", {"conversation": place.conversation, "id": record.id, "status": status})

    def _baseline(self) -> Bill | None:
        if self._unproxied is None:
            return None
        situation, actual = self._editor.situation, self._bills[-1]
        if self._unproxied is actual.usage:
            return actual
        return situation.known.prices.bill("client", situation.model, self._unproxied, reported=False)

    def _repeats(self) -> int:
        """Count among the calls whose results this request is the first to bring."""
        view, last = self._opening.view, self._opening.last
        return len(repeated_calls(view, last.depth + 1)) if last else 0

    def _handled(self, record: ReplyRecord) -> Handled:
        place = self._editor.place
        return Handled(
            upstream=place.caller.upstream.name,
            status=record.status,
            seconds=record.seconds,
            conversation=place.conversation,
            model=place.model,
            request=record.id,
            client_request=request_id_in(place.caller.headers),
            upstream_request=self.upstream_request,
            scope=place.caller.tenant,
            stop=record.stop,
            attempts=record.attempts,
            input_tokens=sum([bill.usage.input for bill in record.bills]),
            output_tokens=sum([bill.usage.output for bill in record.bills]),
        )
