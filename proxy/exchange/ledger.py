"""One exchange's account: what its attempts cost, and the record of it that goes into the log."""

import time

from proxy.context.prices import unproxied
from proxy.exchange.scene import Scene
from proxy.log.entries import Bill, ReplyRecord, timed_id
from proxy.protocols.message import Reply, Stop, Usage, echo_of


class Ledger:
    def __init__(self, scene: Scene, started: float) -> None:
        self._scene, self._started = scene, started
        self._bills: list[Bill] = []
        self._spared = 0  # tokens by which the last attempt was smaller than the history
        self.attempts = 0
        self.closed = False

    def charge(self, reply: Reply) -> None:
        scene, path, usage = self._scene, self._scene.path, reply.usage
        if not usage.input:
            last, size = path.state.reply, path.size
            cached = min(last.view_tokens, size) if last and not scene.done else 0
            usage = Usage(size, cached, 0, path.scale.tokens_in(sum([message.weight for message in reply.messages])))
        self._bills.append(scene.model.prices.bill("client", path.model, usage, reported=usage is reply.usage))
        self._spared = path.history_size - path.size
        scene.runtime.events.count_tokens("client", usage)

    async def close(self, status: int, stop: Stop, reply: Reply | None) -> None:
        """Log the exchange, with the reply as the client got it."""
        self.closed = True
        scene, path = self._scene, self._scene.path
        runtime, window, now = scene.runtime, scene.window, scene.runtime.clock()
        output = reply.messages if reply else []
        edited = bool(path.view.layout.edits or scene.tools) and not scene.config.observe_only
        sent = self._bills[-1].usage.input if self._bills else path.size
        spared = self._spared if self._bills else path.history_size - path.size
        whole = max(0, sent + spared) if edited else sent
        record = ReplyRecord(
            id=timed_id(now),
            anchor=path.history.tip,
            depth=path.history.tip_depth,
            time=now,
            model=path.model,
            status=status,
            stop=stop,
            setup=path.intake.setup.id,
            history_tokens=whole,
            view_tokens=sent,
            seconds=round(time.monotonic() - self._started, 3),
            bills=tuple(self._bills),
            baseline=self._baseline(whole, now, edited=edited),
            echo=echo_of(output) if output else "",
            edit=path.view.layout.head,
            session=path.caller.session,
            attempts=self.attempts,
            window=window.tokens if window else 0,
            why=", ".join(scene.done) or scene.why,
            meter=path.meter,
            guess=path.guess,
            reread_cost=path.reread_cost,
            last_directive=path.last_directive,
            focus=path.focus,
        )
        counts = runtime.events.counts
        counts["request", path.protocol.name, stop] += 1
        counts["tokens_unproxied", ""] += whole if self._bills else 0
        await runtime.journal.record(path, record, output, str(reply.body.get("id")) if reply else "")
        if runtime.events.has_listeners:
            runtime.events.publish("reply", {"conversation": path.conversation, "id": record.id, "status": status})

    def _baseline(self, whole: int, now: float, *, edited: bool) -> Bill | None:
        if not self._bills:
            return None
        path, prices, actual = self._scene.path, self._scene.model.prices, self._bills[-1]
        if not edited:
            return actual
        last = path.state.reply
        warm = last is not None and now - last.time <= prices.lifetime and last.model == path.model
        previous = last.history_tokens if last and warm else 0
        # No use of the cache means that the provider has none, unless an edit moved the view: then go by the last time.
        evidence = [*self._bills, last.baseline] if last and self._scene.done else self._bills
        caches = any(bill and (bill.usage.cached or bill.usage.written) for bill in evidence)
        usage = unproxied(whole, previous, actual.usage, actual.usage.output, caches=caches)
        return prices.bill("client", path.model, usage, reported=False)
