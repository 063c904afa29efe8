"""A compaction's summary: from a model, or from what one wrote for an earlier history that this one rewrites."""

from proxy.context.actions import Draft, Summarize
from proxy.context.compaction import quoted_tokens
from proxy.context.cut import Cut
from proxy.context.in_place import in_place, in_place_body
from proxy.context.rewrites import Reuse, Written, contents, cut_after, reuse
from proxy.context.situation import Situation
from proxy.context.transcript import instructions, turns
from proxy.context.view import originals
from proxy.journal.place import Place
from proxy.lru import Lru
from proxy.protocols.message import Message
from proxy.protocols.wire import loads
from proxy.summaries.desk import Desk
from proxy.summaries.hooks import CompactionPlan
from proxy.summaries.writer import NoSummary
from proxy.tasks import offload

_REMEMBERED = 4  # summaries for each root
_WORK_A_MESSAGE = 200  # in bytes of parsing, for `offload`
_MEMORY_A_MESSAGE = 160  # bytes
_HOOK_CHARACTERS = 2000  # of each result, in the transcript that a hook gets


class HistorySummary:
    """Writes one summary, from a snapshot."""

    def __init__(self, desk: Desk, place: Place, situation: Situation, wanted: Summarize) -> None:
        self._desk, self._place, self._situation, self._wanted = desk, place, situation, wanted
        self._summaries = desk.summaries(place, situation, "compaction")
        self._in_place = in_place(situation, wanted)
        standing = situation.view.layout.compaction
        self.previous = standing.summary if standing else ""
        # The summarizer sees all before this.
        self.shown_depth = self._in_place.depth if self._in_place else wanted.cut.depth

    async def write(self, earlier: Lru[str, list[Written]]) -> Draft:
        """Raise NoSummary if there is none to be had."""
        situation, wanted = self._situation, self._wanted
        history, cut, last = situation.history, wanted.cut, situation.last
        if situation.view.layout.blocks or wanted.focus:
            return Draft(wanted.reason, await self._fresh(), "model", cut.depth)
        # A summary may repeat its system prompt, so it serves no other session and no other system prompt.
        owner = f"{history.root}:{self._place.caller.session}:{self._place.intake.setup.id}"
        written = earlier.get(owner) or []
        offers = ((one, offer) for one in written if (offer := reuse(history, cut.depth, one)))
        work = _WORK_A_MESSAGE * len(history.ids) * len(written)
        source, offer = await offload(work, lambda: next(offers, (None, None)))
        if offer is None or (last and last.depth >= cut.depth):
            summary, covers = await self._fresh(), contents(history.messages[: history.start(self.shown_depth)])
        elif offer.summary and (serving_cut := self._cut_for(offer)):
            summary, covers, cut = offer.summary, offer.covers, serving_cut
        else:
            summary, covers = await self._apart(offer.missing, offer.summary), offer.covers | contents(offer.missing)
        others = [one for one in written if one is not source]
        kept = [Written(summary, covers, contents(history.messages)), *others][:_REMEMBERED]
        earlier.put(owner, kept, sum(len(one.summary) + _MEMORY_A_MESSAGE * len(one.present) for one in kept))
        return Draft(wanted.reason, summary, "model", cut.depth)

    async def for_hooks(self) -> CompactionPlan:
        situation, wanted, folded = self._situation, self._wanted, await self._folded()
        items, text = await offload(
            situation.history.weight,
            lambda: ([loads(one.raw) for one in folded], "\n".join(turns(folded, _HOOK_CHARACTERS, situation.policy))),
        )
        return CompactionPlan(
            conversation=self._place.conversation,
            model=situation.model,
            protocol=situation.protocol.name,
            reason=wanted.reason,
            focus=wanted.focus,
            tokens=situation.size,
            previous_summary=self.previous,
            messages=items,
            transcript=text,
        )

    def _cut_for(self, offer: Reuse) -> Cut | None:
        """Return the cut with which an earlier summary can serve as it is, while all that came after it still fits."""
        situation, room, cut = self._situation, self._wanted.room, self._wanted.cut
        if not offer.missing:
            return cut
        cut = cut_after(situation.view, offer.covers, cut, situation.policy)
        unsummarized = max(cut.tail, sum(one.weight for one in offer.missing))
        digest = min(room.instructions, quoted_tokens(situation, cut.depth, room.instructions) + room.names)
        size = room.fixed + digest + situation.scale.tokens_in(len(offer.summary) + unsummarized)
        return cut if size <= room.limit else None

    async def _fresh(self) -> str:
        situation, place = self._situation, self._place
        if asked := self._in_place:
            body = in_place_body(situation, asked)
            try:
                return await self._summaries.in_place(place.caller, situation.model, body, asked.size, asked.limit)
            except NoSummary as fault:
                if fault.silent:
                    raise
                self._desk.events.emit("summary_failed", place.conversation, "in_place", cause=str(fault))
        return await self._apart(await self._folded(), self.previous)

    async def _apart(self, messages: list[Message], previous: str) -> str:
        situation, wanted = self._situation, self._wanted
        writer, window = await self._desk.writer(self._place, situation, wanted.room.window)
        asked = instructions(wanted.room.summary, wanted.focus, splits_turn=wanted.cut.splits_turn)
        return await self._summaries.standalone(writer, messages, previous, asked, window, situation.scale.ratio)

    async def _folded(self) -> list[Message]:
        situation, cut = self._situation, self._wanted.cut.depth
        layout = situation.view.layout
        found = originals(
            situation.protocol, situation.history, layout, layout.compaction.cut if layout.compaction else 0
        )
        work = _WORK_A_MESSAGE * len(situation.history.ids)
        return await offload(work, lambda: [one.message for one in found if one.depth < cut])
