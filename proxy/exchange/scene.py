"""What the parts of one exchange share: its path, its settings, its model, and the one way to edit."""

import msgspec
from msgspec.structs import replace

from proxy.config import Policy, overlay
from proxy.context.room import Room, room_for
from proxy.exchange.outgoing import RECALL, can_serve, client_tools, served_tools, tools_weight
from proxy.exchange.runtime import Runtime
from proxy.journal.path import Path
from proxy.log.edits import Change, Edit
from proxy.log.entries import Purpose, Window
from proxy.log.history import digest
from proxy.protocols.message import Stop, Usage
from proxy.summaries.summarizer import Summaries, Writer, writer_for
from proxy.upstream.models import Model
from proxy.upstream.target import Upstream

THINKING_REFUSED = "thinking refused"
_UNKNOWN_WINDOW = 128_000  # assumed of a summarizer, until it refuses


class Scene:
    def __init__(self, runtime: Runtime, path: Path, model: Model) -> None:
        self.runtime, self.path, self.model, self.config = runtime, path, model, runtime.config
        self.done: list[str] = []  # the edits that this exchange has made
        self.answered: Stop | None = None  # how its reply ended, once it has
        self.why = ""  # nothing was done
        self.near_edge = False  # the estimate cannot tell whether the request fits the window
        self.grown = path.state.reply is not None and path.state.reply.depth < path.history.tip_depth
        # What the provider will read is not the view, so the request is only logged.
        self.passive = bool(path.envelope.remote or (self.config.observe_only and path.state.edits))
        self.passive |= path.request.refers_away
        self._settle()

    def _settle(self) -> None:
        path = self.path
        self.policy = self.config.policy(path.model)
        if settings := path.view.layout.settings:
            self.policy = msgspec.convert(overlay(msgspec.to_builtins(self.policy), settings), Policy)
        self.tools = () if self.config.observe_only or self.passive else served_tools(path, self.config, self.policy)
        path.added_weight = tools_weight(self.tools)

    @property
    def window(self) -> Window | None:
        known, guess = self.model.window(self.policy.context_window), self.path.guess
        if guess is None or (known and (known.source == "config" or known.tokens <= guess.tokens)):
            return known
        return replace(guess, tokens=max(guess.tokens, self.model.read_whole))

    def room(self, window: int | None = None) -> Room:
        if not window and (known := self.window):
            window = known.tokens
        path = self.path
        coming = 0 if self.tools or not self.recalls else path.scale.tokens_in(2 * tools_weight((RECALL,)))
        return room_for(window, path.fixed + coming, self.policy)

    @property
    def recalls(self) -> bool:
        """Return whether the model will be able to recall what an edit takes out of view."""
        return can_serve(self.path, self.config) and RECALL not in client_tools(self.path)

    @property
    def shares_slot(self) -> bool:
        """Return whether a summary would take the server's only slot from the client."""
        return self.model.server.one_slot and not self.policy.summarizer.base_url

    async def edit(self, change: Change, reason: str, *, after: int = 0, drops_thinking: bool | None = None) -> bool:
        """Commit an edit at the request's last message. False if another request's edit took its place."""
        path, runtime = self.path, self.runtime
        history, layout, before = path.history, path.view.layout, path.size
        drops = drops_thinking
        if drops is None:  # a provider that has refused kept thinking once will do so after every edit
            drops = path.envelope.binds_thinking or any(one.reason == THINKING_REFUSED for one in layout.edits)
        edit = Edit(
            id=digest(history.tip, layout.head)[:16],
            anchor=history.tip,
            depth=history.tip_depth,
            previous=layout.head,
            sequence=len(layout.edits),
            time=runtime.clock(),
            reason=reason,
            change=change,
            drops_thinking=drops,
            tokens_before=before,
            tokens_after=after or before,
            last_directive=path.last_directive,
        )
        won = await runtime.journal.commit(path, edit)
        adopted = path.state.edits[-1]
        if adopted.drops_thinking:
            path.pending = [bare for message in path.pending if (bare := path.protocol.without_thinking(message))]
        self._settle()
        self.done.append(adopted.kind)
        if won:
            runtime.events.emit(
                "edit", path.conversation, edit.kind, reason=reason, tokens_before=before, tokens_after=path.size
            )
        return won

    def summaries(self, purpose: Purpose) -> Summaries:
        runtime = self.runtime
        conversation, tip = self.path.conversation, self.path.history.tip

        async def charge(purpose: Purpose, upstream: Upstream, model: str, usage: Usage, reported: bool) -> None:
            prices = (await runtime.models.listing(upstream.name, model)).prices
            runtime.events.count_tokens(purpose, usage)
            await runtime.journal.bill(
                conversation, tip, prices.bill(purpose, model, usage, reported=reported), runtime.clock()
            )

        return Summaries(runtime.client, purpose, self.policy.summarizer.timeout, charge)

    async def writer(self, room: Room) -> tuple[Writer, int]:
        """Return the standalone summarizer and its window. A stranger gets no use of the summarizer's own key."""
        path, settings = self.path, self.policy.summarizer
        if (settings.api_key_env or settings.base_url) and not await self.runtime.credentials.accepted(path.caller):
            settings = type(settings)(timeout=settings.timeout)
        writer = writer_for(path.caller, path.model, path.envelope.fields, settings)
        if writer.model == path.model and not settings.base_url:
            return writer, min(room.window, 4 * _UNKNOWN_WINDOW)
        window = await self.runtime.models.window_at(
            writer.caller, writer.model, self.config.policy(writer.model).context_window
        )
        return writer, window or _UNKNOWN_WINDOW
