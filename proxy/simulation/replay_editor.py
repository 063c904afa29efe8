"""The engine's second caller: what `exchange/editor.py` does for a live request, with no store and no model."""

from msgspec import Struct
from msgspec.structs import replace

from proxy.context import progress
from proxy.context.actions import Action, Apply, Discard, Draft, Drafts, Leave, Need, Order, Recount, Summarize
from proxy.context.batches import uses_batches
from proxy.context.compaction import summarize_ahead, use_draft
from proxy.context.plan import BEFORE_FIRST_ATTEMPT, plan
from proxy.context.situation import Situation
from proxy.context.view import build_view
from proxy.log.edits import Edit
from proxy.simulation import replay_summaries
from proxy.simulation.replay_billing import Billing


class Ahead(Struct, frozen=True):
    """A summary that was written after a reply, for a later request."""

    draft: Draft
    focus: str
    basis: str  # see Layout.basis


class ReplayEditor:
    def __init__(self, situation: Situation, billing: Billing, ahead: Ahead | None, stubs: dict[str, str]) -> None:
        """`stubs` are the summaries of results that have been written so far. New ones are added to them."""
        self.situation, self._billing, self._stubs = situation, billing, stubs
        self.ahead = ahead if ahead and ahead.basis == situation.view.layout.basis else None
        self.edits: list[Edit] = []

    def prepare(self) -> None:
        self._offer_drafts()
        self._summarize_results(turn_ended=False)
        self._settle()

    def make_room(self, need: Need | None) -> bool:
        situation = progress.pressed(self.situation, need)
        self.situation = replace(situation, spent=situation.spent | BEFORE_FIRST_ATTEMPT)
        self._settle()
        smaller = self.situation.shrinks > 0
        self.situation = progress.pressed(self.situation, None)
        return smaller

    def follow(self, order: Order) -> None:
        self.situation = replace(self.situation, orders=(order,))
        self._act(plan(self.situation))

    def commit(self, action: Apply) -> None:
        situation = self.situation
        edit, view = progress.edit_for(situation, action), situation.view
        edited = build_view(situation.protocol, view.history, view.layout.then(edit), view, len(view.history.messages))
        self.situation = progress.edited(situation, edited)
        self.edits.append(edit)

    def look_ahead(self, *, turn_ended: bool) -> None:
        self._offer_drafts()
        if wanted := summarize_ahead(self.situation, turn_ended=turn_ended):
            draft = replay_summaries.summary(self._billing, self.situation, wanted)
            self.ahead = Ahead(draft, wanted.focus, self.situation.view.layout.basis)
        self._summarize_results(turn_ended=turn_ended)

    def _offer_drafts(self) -> None:
        draft, begun = (self.ahead.draft, self.ahead.focus) if self.ahead else (None, None)
        self.situation = replace(self.situation, drafts=Drafts(compaction=draft, stubs=self._stubs, begun=begun))

    def _summarize_results(self, *, turn_ended: bool) -> None:
        if uses_batches(self.situation):
            self._stubs |= replay_summaries.more_stubs(
                self._billing, self.situation, self._stubs, turn_ended=turn_ended
            )

    def _settle(self) -> None:
        while not isinstance(action := plan(self.situation), Leave):
            self._act(action)

    def _act(self, action: Action) -> None:
        before = self.situation
        if isinstance(action, Summarize):
            draft = replay_summaries.summary(self._billing, before, action)
            action = replace(use_draft(before, draft, action.room), step=action.step)
        if isinstance(action, Apply | Discard) and action.draft:
            self.ahead = None
        if isinstance(action, Apply):
            self.commit(action)
        elif isinstance(action, Recount):
            self.situation = progress.recounted(before, lambda text: self._billing.tokens_in(len(text)))
        self.situation = progress.acted(before, action, self.situation)
