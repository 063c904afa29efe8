"""What the client is sent: the provider's own bytes where possible, and always one valid reply or one error."""

from proxy.context.outgoing import Changes, intercepted
from proxy.exchange.attempt import Attempt
from proxy.exchange.editor import Editor
from proxy.exchange.outlet import Outlet
from proxy.protocols.errors import message_in
from proxy.protocols.message import Reply
from proxy.protocols.splice import Splice
from proxy.protocols.sse import BrokenStream, frame
from proxy.protocols.wire import Json, dumps, json_object

_JSON = {"Content-Type": "application/json"}


class Delivery:
    def __init__(self, editor: Editor, outlet: Outlet) -> None:
        situation = editor.situation
        self._editor, self._outlet, self._protocol = editor, outlet, situation.protocol
        self._caller, self._limits = editor.place.caller, situation.config.limits
        self._splice = Splice(self._protocol, self._limits.event_bytes) if situation.envelope.stream else None
        self.wait()

    @property
    def sent_on(self) -> bool:
        """Return whether the client has been sent a part of the current attempt."""
        return self._splice is not None and self._splice.released

    def wait(self) -> None:
        """Keep the client alive from here until the next content."""
        if splice := self._splice:
            self._outlet.keepalive = lambda: splice.stream.keepalive(needs_events=self._caller.needs_events)

    def attempt(self, changes: Changes, *, edited: bool, whole: bool) -> Attempt:
        if changes.counts_only:
            return Attempt(self._caller, self._outlet, None, "", self._limits.body_bytes)
        if splice := self._splice:
            splice.begin(whole=whole)
            splice.stream.hidden, splice.stream.hides_usage = intercepted(self._editor.situation), changes.usage
        notice = self._notice(changes) if edited else ""
        return Attempt(self._caller, self._outlet, self._splice, notice, self._limits.body_bytes)

    def partial(self) -> Reply | None:
        try:
            return self._splice.reply() if self._splice and self.sent_on else None
        except BrokenStream:
            return None

    async def bridge(self) -> None:
        """End a round that another will follow."""
        self.wait()
        if self._splice and self._splice.read_any:
            await self._outlet.begin()
            await self._outlet.write(self._splice.bridge())
            self._splice.begin()

    async def relay_reply(self, attempt: Attempt, merged: Json | None) -> None:
        if attempt.body is not None:
            return self._outlet.whole(attempt.status, attempt.headers, dumps(merged) if merged else attempt.body)
        assert self._splice
        await self._outlet.begin(attempt.headers)
        await self._outlet.end(self._splice.finish(merged))

    async def relay_error(self, attempt: Attempt) -> None:
        if attempt.body is None or not self._outlet.open:
            return await self.relay_reply(attempt, None)
        body = json_object(attempt.body.decode(errors="replace")) or {}
        if isinstance(body.get("error"), dict):
            return await self._fail(body)
        await self._fail(self._protocol.error(attempt.status, message_in(attempt.body) or f"HTTP {attempt.status}"))

    async def own_reply(self, body: Json) -> None:
        if self._splice is None:
            return self._outlet.whole(200, _JSON, dumps(body))
        await self._outlet.begin()
        await self._outlet.end(b"".join(self._protocol.events(body)))

    async def own_error(self, status: int, message: str, code: str | None = None) -> None:
        error = self._protocol.error(status, message, code)
        if self._outlet.open:
            return await self._fail(error)
        self._outlet.whole(status, _JSON, dumps(error))

    async def _fail(self, error: Json) -> None:
        assert self._splice
        await self._outlet.end(frame(self._splice.stream.failure(error)))

    def _notice(self, changes: Changes) -> str:
        """Say what was done: the edits on the path by kind, those made for this request, and the sizes."""
        situation = self._editor.situation
        fields = [f"{kind}={count}" for kind, count in situation.view.layout.counts.items()]
        if situation.edits_made:
            fields.append(f"new={'+'.join(dict.fromkeys(situation.edits_made))}")
        if changes.limit:
            fields.append(f"output_limit={changes.limit}")
        fields += [f"history={situation.history_size}", f"view={situation.size}"]
        return ", ".join([*fields, f"conversation={self._editor.place.conversation}"])
