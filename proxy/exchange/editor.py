"""The changing state of one exchange: it carries out what `context/` decides, and keeps the situation that results."""

import asyncio

from msgspec.structs import replace

from proxy.config import mode_named
from proxy.context import progress
from proxy.context.actions import (
    Action,
    Apply,
    Discard,
    Leave,
    Need,
    Order,
    Postpone,
    Recount,
    ShortenRecalls,
    Summarize,
    Trial,
)
from proxy.context.auto import why_not
from proxy.context.batches import uses_batches
from proxy.context.compaction import summarize_ahead, use_draft
from proxy.context.lessons import Lesson, Overflowed, TrialFailed, TrialPassed
from proxy.context.plan import BEFORE_FIRST_ATTEMPT, due_steps, plan
from proxy.context.record import block_text
from proxy.context.situation import Situation
from proxy.exchange.runtime import Runtime
from proxy.journal.intake import Intake
from proxy.journal.place import Place
from proxy.log.edits import Compaction, ContextEdit, Fold, Prune
from proxy.protocols.message import Message
from proxy.protocols.remote import obstacle
from proxy.summaries.hooks import CompactionResult
from proxy.tasks import offload
from proxy.upstream.caller import Caller
from proxy.upstream.models import Model
from proxy.upstream.vocabulary import counter

_CODEX_COMPACTS_AT = 261_000  # tokens


async def open_editor(runtime: Runtime, caller: Caller, intake: Intake) -> "Editor":
    """Find a request's place in the log, its view, and what is known of its model."""
    place = await runtime.journal.find(caller, intake)
    model = await runtime.models.get(caller, place.model)
    await runtime.models.discover(caller, place.model, model, len(intake.request.body))
    return Editor(runtime, place, model)


class Editor:
    """`situation` is replaced by this class's methods, and by nothing else."""

    def __init__(self, runtime: Runtime, place: Place, model: Model) -> None:
        self.runtime, self.place, self._model = runtime, place, model
        request, config = place.intake.request, runtime.config
        # Why the view was left as it was.
        self.why = obstacle(request.protocol, request.envelope.fields).advice if request.envelope.remote else ""
        passive = bool(request.envelope.remote or (config.observe_only and place.state.edits))
        self.situation = progress.begin(
            request.protocol,
            request.envelope,
            place.model,
            place.view,
            config,
            model.known(),
            runtime.clock(),
            place.state.reply,
            passive=passive,
            last_directive=place.state.last_directive,
            mode=mode_named(place.caller.pruning_mode),
            client_ceiling=_CODEX_COMPACTS_AT if place.caller.needs_events else 0,
            has_earlier=place.state.earlier is not None,
        )

    async def prepare(self) -> None:
        """Make the edits that are asked for, ready, or due before the first attempt."""
        background, situation = self.runtime.background, self.situation
        if situation.passive:
            return
        if situation.config.observe_only:
            return await self._observe()
        if self.place.directives and not situation.history.prefilled:
            situation = replace(situation, orders=_orders(self.place))
        drafts = await background.collect(self.place, situation)
        self.situation = situation if drafts is situation.drafts else replace(situation, drafts=drafts)
        if uses_batches(situation) and not situation.shares_slot:
            background.start_batches(self.place, situation, turn_ended=False)
        await self._settle()

    async def make_room(self, need: Need | None) -> bool:
        """Shrink the request after an attempt, as far as the need or the window demands. True if it got smaller."""
        situation = progress.pressed(self.situation, need)
        self.situation = replace(situation, spent=situation.spent | BEFORE_FIRST_ATTEMPT)
        await self._settle()
        smaller = self.situation.shrinks > 0
        self.situation = progress.pressed(self.situation, None)
        return smaller

    async def follow(self, order: Order) -> bool:
        """Do what a command or a served tool asks for, and nothing else. True if that made an edit."""
        made = len(self.situation.edits_made)
        self.situation = replace(self.situation, orders=(order,))
        await self._act(await self._plan())
        return len(self.situation.edits_made) > made

    async def insist(self, action: Apply) -> None:
        """Make an edit that cannot give way to another request's: it goes after that one instead."""
        won = False
        while not won:
            won = await self._commit(action)

    async def learn(self, lessons: list[Lesson]) -> None:
        for lesson in lessons:
            if isinstance(lesson, TrialPassed):
                await self._keep_trial()
                continue
            situation = self.situation = progress.learned(self.situation, lesson)
            if isinstance(lesson, Overflowed):
                details = {"tokens": situation.size, "figure": lesson.figure or None}
                self.runtime.events.emit("overflow", self.place.conversation, lesson.sign, **details)
            else:
                await self.runtime.models.learn(self._model, lesson, self.place.conversation)

    async def begin_trial(self, trial: Trial) -> None:
        situation = self.situation
        self.situation = await offload(situation.history.weight, lambda: progress.on_trial(situation, trial))

    def give_up_trial(self) -> None:
        self.situation = progress.learned(self.situation, TrialFailed())

    def postpone_guess_test(self) -> None:
        self.situation = progress.test_postponed(self.situation)

    def note_probe(self) -> None:
        self.situation = progress.probing(self.situation)

    async def ask_server(self) -> None:
        """Ask for the window again: a local server has loaded its model by now."""
        await self.runtime.models.ask(self.place.caller, self.place.model, self._model)
        self.situation = replace(self.situation, known=self._model.known())

    def set_hidden(self, *messages: Message) -> None:
        resendable = self.situation.protocol.resendable
        self.situation = replace(self.situation, hidden=tuple(map(resendable, messages)))

    def ask_for_compaction(self, focus: str) -> None:
        self.situation = replace(self.situation, focus=focus)

    def look_ahead(self, *, turn_ended: bool) -> None:
        """After a reply, begin the summaries that a later request will want."""
        background, place, situation = self.runtime.background, self.place, self.situation
        if not situation.edits_allowed:
            return
        if (drafts := background.drafts(place)) is not situation.drafts:
            situation = replace(situation, drafts=drafts)
        wanted = summarize_ahead(situation, turn_ended=turn_ended)
        if wanted and background.may_start(place, situation):
            background.start_compaction(place, situation, wanted, yields=situation.shares_slot)
        if uses_batches(situation):
            background.start_batches(place, situation, turn_ended=turn_ended)

    async def _keep_trial(self) -> None:
        tried = self.situation
        trial, before = tried.trial, tried.before_trial
        assert trial and before
        self.situation = replace(progress.settled_by(before, trial), hidden=tried.hidden)
        if trial.edit:
            await self.insist(trial.edit)
        if not trial.drops_guess:
            self.runtime.events.emit("safety_net", self.place.conversation, trial.name)

    async def _settle(self) -> None:
        while not isinstance(action := await self._plan(), Leave):
            await self._act(action)
        self.why = action.why

    async def _plan(self) -> Action:
        if not due_steps(self.situation):
            return Leave(why_not(self.situation))
        if uses_batches(self.situation):
            stubs = await self.runtime.background.late_stubs(self.place)
            self.situation = replace(self.situation, drafts=replace(self.situation.drafts, stubs=stubs))
        situation = self.situation
        return await offload(situation.history.weight, lambda: plan(situation))

    async def _act(self, action: Action) -> None:
        before, background = self.situation, self.runtime.background
        if isinstance(action, Summarize):
            room, draft = action.room, await background.summarize(self.place, before, action)
            used = await offload(before.history.weight, lambda: use_draft(before, draft, room))
            action = replace(used, step=action.step)
        match action:
            case Apply():
                await self._apply(action)
            case Discard(draft):
                await background.discard(self.place, draft)
            case Recount():
                self.situation = await asyncio.to_thread(lambda: progress.recounted(before, counter()))
        self.situation = progress.acted(before, action, self.situation)
        shortened = isinstance(action, ShortenRecalls) and self.situation.weight < before.weight
        if shortened and before.envelope.binds_thinking:  # a signature covers the recalled text too
            await self._commit(Apply(ContextEdit(), "oversized recall"))

    async def _apply(self, action: Apply) -> None:
        background, before = self.runtime.background, self.situation
        if action.draft:
            await background.use_up(self.place, action.draft)
        won = await self._commit(action)
        if not won and isinstance(action.change, ContextEdit) and before.orders:
            done_by_winner = self.place.state.edits[-1].last_directive >= before.orders[0].directive
            if not done_by_winner:
                await self.insist(action)
        if isinstance(action.change, Prune | Fold):
            background.drop_batches(self.place, self.situation.view.layout.pruned_through)
        if won and action.draft and isinstance(action.change, Compaction):
            self._report_compaction(action.change, action.reason, action.draft.by, before)

    async def _commit(self, action: Apply) -> bool:
        """Append an edit. False if another request's edit took its place."""
        edit = progress.edit_for(self.situation, action)
        self.place = await self.runtime.journal.commit(self.place, edit)
        self.situation = progress.edited(self.situation, self.place.view)
        won = self.place.state.edits[-1] is edit
        if won:
            sizes = {"tokens_before": edit.tokens_before, "tokens_after": self.situation.size}
            self.runtime.events.emit("edit", self.place.conversation, edit.kind, reason=edit.reason, **sizes)
        return won

    def _report_compaction(self, change: Compaction, reason: str, author: str, before: Situation) -> None:
        runtime, conversation, after = self.runtime, self.place.conversation, self.situation.size
        sizes = {"tokens_before": before.size, "tokens_after": after}
        runtime.events.emit("compaction_end", conversation, author, reason=reason, **sizes)
        if hooks := runtime.background.hooks:
            text = block_text(self.situation.history, self.situation.view.layout, change)
            result = CompactionResult(
                conversation, reason, change.summary, text, before.size, after, change.read, change.modified
            )
            runtime.tasks.spawn(hooks.after_compact(result))

    async def _observe(self) -> None:
        """Plan without applying, and say what would have been done."""
        action = await self._plan()
        while isinstance(action, Postpone | Recount):
            await self._act(action)
            action = await self._plan()
        if isinstance(action, Leave):
            action = summarize_ahead(self.situation, turn_ended=False) or action
        situation, emit = self.situation, self.runtime.events.emit
        match action:
            case Apply(change=ContextEdit()):
                self.why = "observe_only: would add cache markers"
            case Apply(change, reason, after):
                kind = "fold" if isinstance(change, Fold) else "prune"
                self.why = f"observe_only: would {kind} ({reason})"
                sizes = {"tokens_before": situation.size, "tokens_after": after}
                emit("would_edit", self.place.conversation, kind, reason=reason, **sizes)
                self.situation = replace(situation, reread_cost=0)
            case Summarize():
                self.why = "observe_only: would compact"
                if not situation.last or situation.last.why != self.why:
                    emit("would_edit", self.place.conversation, "compaction", tokens_before=situation.size)
            case Leave(why):
                self.why = why


def _orders(place: Place) -> tuple[Order, ...]:
    """A directive for another branch becomes an order to do nothing, so that it too counts as read."""
    on_path = set(place.history.ids)
    return tuple(
        Order(one.action, focus=one.focus, change=one.change, directive=one.id)
        if one.tip in on_path
        else Order("edit", directive=one.id)
        for one in place.directives
    )
