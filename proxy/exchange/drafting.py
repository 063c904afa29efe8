"""Getting a compaction's summary: from a hook, from another replica, from an earlier history, or from a model."""

import copy

from msgspec.structs import replace

from proxy.context.cut import Cut
from proxy.context.digest import hides_summary
from proxy.context.prompt import prompt, tagged
from proxy.context.rewrites import Reuse, Written, contents, cut_after, reuse
from proxy.context.room import Room
from proxy.context.transcript import instructions, turns
from proxy.context.view import appended, originals
from proxy.exchange.outgoing import Changes, fields_for, messages_for
from proxy.exchange.scene import Scene
from proxy.protocols.message import Message
from proxy.protocols.request import body_of, frame_of
from proxy.protocols.wire import loads
from proxy.summaries.candidates import Candidate
from proxy.summaries.hooks import CompactionPlan
from proxy.summaries.jobs import Job
from proxy.summaries.summarizer import NoSummary
from proxy.tasks import offload

_REMEMBERED = 4  # summaries for each root


def start_draft(
    scene: Scene, cut: Cut, room: Room, reason: str, focus: str = "", *, answered: int = 0
) -> Job[Candidate]:
    """Begin a summary of all before the cut. The provider has the first `answered` messages in its cache."""
    scene = copy.copy(scene)
    path = scene.path = copy.copy(scene.path)  # the exchange goes on changing its own
    draft = _Draft(scene, cut, room, focus, answered)
    depth = min(max(draft.shown - 1, cut.depth), path.history.tip_depth)
    wanted = Candidate(path.history.ids[depth], depth, cut.depth, reason, focus)
    return scene.runtime.compactions.start(path, depth, f"{path.view.layout.basis}:{focus}", draft.run(wanted))


class _Draft:
    def __init__(self, scene: Scene, cut: Cut, room: Room, focus: str, answered: int) -> None:
        self._scene, self._path, self._cut, self._room, self._focus = scene, scene.path, cut, room, focus
        compaction = scene.path.view.layout.compaction
        self._previous = compaction.summary if compaction else ""
        self._instructions = instructions(room.summary, focus, splits_turn=cut.splits_turn)
        unseen = tagged("previous-summary", self._previous) if compaction and hides_summary(compaction) else ""
        self._request = prompt("in_place", instructions=f"{unseen}\n{self._instructions}".strip())
        self._limit = self._output_limit()
        # Showing the model all that is cached costs less than showing it only what is folded.
        self._in_place = next((depth for depth in (answered, cut.depth) if depth >= cut.depth and self._fits(depth)), 0)
        self.shown = self._in_place or cut.depth

    async def run(self, wanted: Candidate) -> Candidate:
        return await self._scene.runtime.candidates.share(self._path, wanted, lambda: self._write(wanted))

    async def _write(self, wanted: Candidate) -> Candidate:
        runtime, path = self._scene.runtime, self._path
        conversation = path.conversation
        runtime.events.emit("compaction_start", conversation, reason=wanted.reason, tokens=path.size)
        verdict = await runtime.hooks.before_compact(await self._plan(wanted.reason)) if runtime.hooks else True
        if verdict is False:
            runtime.compactions.failed(conversation)
            runtime.events.emit("compaction_end", conversation, "cancelled", reason=wanted.reason)
            return replace(wanted, by="")
        if isinstance(verdict, str):
            return replace(wanted, summary=verdict, by="hook")
        try:
            if runtime.compactions.paused(conversation) and wanted.reason != "manual":
                return replace(wanted, summary=self._previous)
            summary = await self._summary()
        except NoSummary as fault:
            runtime.compactions.failed(conversation)
            runtime.events.emit("summary_failed", conversation, "compaction", cause=str(fault))
            return replace(wanted, summary=self._previous)
        runtime.compactions.succeeded(conversation)
        return replace(wanted, cut=self._cut.depth, summary=summary, by="model")

    async def _summary(self) -> str:
        path, written = self._path, self._scene.runtime.written
        history = path.history
        if path.view.layout.compaction or self._focus:
            return await self._fresh()
        earlier = written.get(history.root) or []
        offers = ((one, offer) for one in earlier if (offer := reuse(history, self._cut.depth, one)))
        source, offer = await offload(200 * len(history.ids) * len(earlier), lambda: next(offers, (None, None)))
        if offer is None or (path.state.reply and path.state.reply.depth >= self._cut.depth):
            summary, covers = await self._fresh(), contents(history.messages[: history.start(self.shown)])
        elif offer.summary and (cut := self._cut_for(offer)):
            summary, covers, self._cut = offer.summary, offer.covers, cut
        else:
            summary, covers = (
                await self._standalone(offer.missing, offer.summary),
                offer.covers | contents(offer.missing),
            )
        kept = [Written(summary, covers, contents(history.messages)), *(one for one in earlier if one is not source)]
        written.put(history.root, kept[:_REMEMBERED], sum(len(one.summary) + 160 * len(one.present) for one in kept))
        return summary

    def _cut_for(self, offer: Reuse) -> Cut | None:
        """Return the cut with which an earlier summary can serve as it is, while all that came after it still fits."""
        scale, room = self._path.scale, self._room
        cut = cut_after(self._path.view, offer.covers, self._cut) if offer.missing else self._cut
        unsummarized = max(cut.tail, sum(one.weight for one in offer.missing))
        size = room.fixed + room.digest + scale.tokens_in(len(offer.summary) + unsummarized)
        return cut if size <= room.limit or not offer.missing else None

    async def _fresh(self) -> str:
        if self._in_place:
            try:
                return await self._ask_in_place()
            except NoSummary as fault:
                if fault.silent:
                    raise
                self._scene.runtime.events.emit("summary_failed", self._path.conversation, "in_place", cause=str(fault))
        return await self._standalone(await self._folded(), self._previous)

    async def _ask_in_place(self) -> str:
        scene, path = self._scene, self._path
        protocol = path.protocol
        messages = messages_for(path, path.view.messages(self._in_place), scene.tools)
        marks = [mark for item in path.view.items for mark in item.message.marks]
        if marks and sum(len(one.marks) for one in messages) < len(marks) and not messages[-1].marks:
            messages[-1] = protocol.marked(messages[-1], marks[-1])  # the client's last marker is past the end
        messages = appended(protocol, messages, self._request)
        fields = protocol.for_summary(fields_for(path, Changes(scene.tools, self._limit)))
        if scene.model.refuses_usage_option:
            fields.pop("stream_options", None)
        body = body_of(frame_of(protocol, fields), messages)
        size = self._size(self._in_place)
        return await scene.summaries("compaction").in_place(path.caller, path.model, body, size, self._limit)

    async def _standalone(self, messages: list[Message], previous: str) -> str:
        writer, window = await self._scene.writer(self._room)
        summaries = self._scene.summaries("compaction")
        return await summaries.standalone(
            writer, messages, previous, self._instructions, window, self._path.scale.ratio
        )

    async def _folded(self) -> list[Message]:
        path, cut = self._path, self._cut.depth
        found = originals(path.protocol, path.history, path.view.layout, path.view.layout.cut)
        return await offload(100 * len(path.history.ids), lambda: [one.message for one in found if one.depth < cut])

    async def _plan(self, reason: str) -> CompactionPlan:
        path, folded = self._path, await self._folded()
        items, text = await offload(
            path.history.weight, lambda: ([loads(one.raw) for one in folded], "\n".join(turns(folded, 2000)))
        )
        return CompactionPlan(
            path.conversation,
            path.model,
            path.protocol.name,
            reason,
            self._focus,
            path.size,
            self._previous,
            items,
            text,
        )

    def _output_limit(self) -> int:
        """Leave a model room to think, within a limit that it is known to accept. 0 leaves it to the provider."""
        envelope, room = self._path.envelope, self._room
        if room.space < 24_000:
            return max(16, room.summary)
        return envelope.limit and min(max(envelope.limit, 4096), envelope.thinking_budget + 16_000, room.space // 4)

    def _size(self, depth: int) -> int:
        path = self._path
        return path.scale.size(path.setup_weight + path.view.weight_before(path.view.index(depth)) + len(self._request))

    def _fits(self, depth: int) -> bool:
        path, scene = self._path, self._scene
        if path.envelope.constrained or path.envelope.hosted or path.history.prefilled or scene.policy.summarizer.model:
            return False
        return (
            self._size(depth) + min(self._limit or self._room.summary, self._room.summary) + 64
            <= self._room.window * 0.98
        )
