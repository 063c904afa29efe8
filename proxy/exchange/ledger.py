"""One exchange's account: what its attempts cost, and the record of it that goes into the log."""

import time

from proxy.context.prices import unproxied
from proxy.context.repeats import repeated_calls
from proxy.events import Handled, request_id_in
from proxy.exchange.editor import Editor
from proxy.log.entries import Bill, ReplyRecord, timed_id
from proxy.protocols.message import Reply, Stop, Usage, echo_of
from proxy.protocols.wire import storable

_LONGEST_ERROR = 500  # characters of a provider's message that the log keeps


class Ledger:
    def __init__(self, editor: Editor, started: float) -> None:
        self._editor, self._started = editor, started
        self._opening = editor.situation  # before any edit of this exchange
        self._bills: list[Bill] = []
        self._spared = 0  # tokens by which the last attempt was smaller than the history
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
        self._spared = situation.history_size - situation.size
        self._editor.runtime.events.count_tokens("client", usage)

    async def close(self, status: int, stop: Stop, reply: Reply | None, error: str = "") -> None:
        """Log the exchange, with the reply as the client got it, or the message with which it was refused."""
        self.closed = True
        editor = self._editor
        runtime, place, situation = editor.runtime, editor.place, editor.situation
        window, now = situation.window, runtime.clock()
        output = reply.messages if reply else []
        edited = bool(situation.view.layout.edits or situation.served) and not situation.config.observe_only
        sent = self._bills[-1].usage.input if self._bills else situation.size
        spared = self._spared if self._bills else situation.history_size - situation.size
        whole = max(0, sent + spared) if edited else sent
        record = ReplyRecord(
            id=timed_id(now),
            anchor=place.history.tip,
            depth=place.history.tip_depth,
            time=now,
            model=situation.model,
            status=status,
            stop=stop,
            setup=place.intake.setup.id,
            history_tokens=whole,
            view_tokens=sent,
            seconds=round(time.monotonic() - self._started, 3),
            bills=tuple(self._bills),
            baseline=self._baseline(whole, now, edited=edited),
            echo=echo_of(output) if output else "",
            edit=situation.view.layout.head,
            session=place.caller.session,
            attempts=self.attempts,
            window=window.tokens if window else 0,
            why=", ".join(situation.edits_made) or editor.why,
            recalls=self.recalls,
            repeats=self._repeats(),
            error=storable(place.caller.without_secrets(error), _LONGEST_ERROR) if error else "",
            meter=situation.meter,
            beliefs=situation.beliefs,
            reread_cost=situation.reread_cost,
            last_directive=situation.last_directive,
            focus=situation.focus,
        )
        counts = runtime.events.counts
        counts["request", situation.protocol.name, stop] += 1
        counts["tokens_unproxied", ""] += whole if self._bills else 0
        counts["repeat", ""] += record.repeats
        await runtime.journal.record(place, record, output, str(reply.body.get("id")) if reply else "")
        runtime.events.exchange(self._handled(record), record.error)
        if runtime.events.has_listeners:
            runtime.events.publish("reply", {"conversation": place.conversation, "id": record.id, "status": status})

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

    def _baseline(self, whole: int, now: float, *, edited: bool) -> Bill | None:
        if not self._bills:
            return None
        situation, actual = self._editor.situation, self._bills[-1]
        if not edited:
            return actual
        last, prices = situation.last, situation.known.prices
        warm = last is not None and now - last.time <= prices.lifetime and last.model == situation.model
        previous = last.history_tokens if last and warm else 0
        # No use of the cache means that the provider has none, unless an edit moved the view: then go by the last time.
        evidence = [*self._bills, last.baseline] if last and situation.edits_made else self._bills
        caches = any(bill and (bill.usage.cached or bill.usage.written) for bill in evidence)
        usage = unproxied(whole, previous, actual.usage, actual.usage.output, caches=caches)
        return prices.bill("client", situation.model, usage, reported=False)
