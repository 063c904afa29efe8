"""How one situation leads to the next. With these, any caller can drive `plan`: the exchange, a replay, or a test."""

from msgspec.structs import replace

from proxy.config import Config, Mode
from proxy.context.actions import Action, Apply, Discard, Need, Order, Postpone, ShortenRecalls, Trial
from proxy.context.auto import accrued_cost
from proxy.context.lessons import (
    Blank,
    Cached,
    Counted,
    Guessed,
    Lesson,
    NoRoomForOutput,
    Outgrown,
    Stated,
    TrialFailed,
    Upheld,
)
from proxy.context.situation import Situation
from proxy.context.tokens import Counter, refined
from proxy.context.view import View, build_view
from proxy.context.windows import Known, guess_from, outgrown, postponed, taught, upheld
from proxy.log.beliefs import NO_BELIEFS, Beliefs
from proxy.log.edits import Edit, Shrink
from proxy.log.entries import Meter, ReplyRecord
from proxy.log.history import digest
from proxy.protocols.protocol import Envelope, Protocol

THINKING_REFUSED = "thinking refused"  # the reason of an edit that only drops thinking
ORDER_STEP = "follow an order"


def begin(
    protocol: Protocol,
    envelope: Envelope,
    model: str,
    view: View,
    config: Config,
    known: Known,
    now: float,
    last: ReplyRecord | None,
    *,
    passive: bool = False,
    orders: tuple[Order, ...] = (),
    last_directive: str = "",
    mode: Mode | None = None,
    client_ceiling: int = 0,
    has_earlier: bool = False,
) -> Situation:
    """Return the situation of a request that has just come, carrying on from the last reply on its path."""
    situation = Situation(
        protocol,
        protocol.in_effect(envelope, view.history.messages),
        model,
        view,
        config,
        known,
        now,
        last,
        passive,
        meter=last.meter if last else None,
        mode=mode,
        client_ceiling=client_ceiling,
        has_earlier=has_earlier,
        beliefs=_handed_on(last.beliefs) if last and last.model == model else NO_BELIEFS,
        reread_cost=last.reread_cost if last else 0,
        focus=last.focus if last else None,
        last_directive=last_directive,
        orders=orders,
    )
    cost = accrued_cost(situation)
    return situation if cost == situation.reread_cost else replace(situation, reread_cost=cost)


def edit_for(situation: Situation, action: Apply) -> Edit:
    """Return the edit that carries an action out. It is anchored at the request's last message."""
    history, layout = situation.history, situation.view.layout
    drops_thinking = action.drops_thinking
    if drops_thinking is None:  # a provider that has refused kept thinking once will do so after every edit
        refused = any(edit.reason == THINKING_REFUSED for edit in layout.edits)
        drops_thinking = situation.envelope.binds_thinking or refused
    order = situation.orders[0] if action.step == ORDER_STEP else None
    return Edit(
        id=digest(history.tip, layout.head)[:16],
        anchor=history.tip,
        depth=history.tip_depth,
        previous=layout.head,
        sequence=len(layout.edits),
        time=situation.now,
        reason=action.reason,
        change=action.change,
        drops_thinking=drops_thinking,
        tokens_before=situation.size,
        tokens_after=action.tokens_after or situation.size,
        last_directive=max(situation.last_directive, order.directive if order else ""),
    )


def edited(situation: Situation, view: View) -> Situation:
    """Take in a view that has one more edit: the one that was asked for, or another request's that came first."""
    edit, hidden = view.layout.edits[-1], situation.hidden
    if edit.drops_thinking:
        hidden = tuple(bare for message in hidden if (bare := situation.protocol.without_thinking(message)))
    return replace(
        situation,
        view=view,
        hidden=hidden,
        counted=None,
        edits_made=(*situation.edits_made, edit.kind),
        reread_cost=0 if isinstance(edit.change, Shrink) else situation.reread_cost,
    )


def recounted(situation: Situation, count: Counter) -> Situation:
    """Count what no provider has counted yet. This is slow on a large request."""
    view, meter = situation.view, situation.meter
    split = view.index(meter.depth) if meter else 0
    old, new = ([item.message for item in items] for items in (view.items[:split], view.items[split:]))
    return replace(situation, counted=refined(situation.scale, situation.weight, old, new, count))


def acted(before: Situation, action: Action, after: Situation) -> Situation:
    """Note that an action has been carried out, so that the plan moves on."""
    match action:
        case Postpone(cost):
            after = replace(after, reread_cost=cost)
        case ShortenRecalls(hidden):
            after = replace(after, hidden=hidden)
        case Apply(draft=draft) | Discard(draft) if draft and draft.reason == "model":
            after = replace(after, focus=None)
    if action.step == ORDER_STEP:
        last_directive = max(after.last_directive, after.orders[0].directive)
        return replace(after, orders=after.orders[1:], last_directive=last_directive)
    spent = after.spent | {action.step}
    if after.weight < before.weight:
        return replace(after, spent=spent, failed=frozenset(), shrinks=after.shrinks + 1, need=_relaxed(after.need))
    return replace(after, spent=spent, failed=after.failed | {action.step})


def pressed(situation: Situation, need: Need | None) -> Situation:
    """Begin a new round of shrinking, for what an attempt has shown."""
    return replace(situation, need=need, failed=frozenset(), shrinks=0)


def learned(situation: Situation, lesson: Lesson) -> Situation:
    known = taught(situation.known, lesson)
    match lesson:
        case Counted(tokens):
            depth, moves = len(situation.history.ids), situation.view.layout.moves
            meter = Meter(tokens, situation.weight, depth, moves, situation.model, situation.setup_weight)
            return replace(situation, known=known, meter=meter, counted=None)
        case Guessed():
            next_edit = len(situation.view.layout.edits)
            return _believing(
                situation, guess=guess_from(lesson, situation.beliefs.guess, known, situation.size, next_edit)
            )
        case Upheld(guess):
            return _believing(situation, guess=upheld(guess))
        case Stated() if situation.beliefs.guess:  # a figure is better than a guess
            return _believing(replace(situation, known=known), guess=None)
        case Outgrown(tokens):
            left = outgrown(situation.beliefs.guess, tokens, len(situation.view.layout.edits))
            return _believing(replace(situation, known=known), guess=left)
        case Blank(empty):
            return _believing(situation, blanks=situation.beliefs.blanks + 1 if empty else 0)
        case Cached():
            return _believing(situation, writes_cache=True)
        case TrialFailed() if situation.before_trial:
            return situation.before_trial
        case NoRoomForOutput():
            return replace(situation, output_refused=True)
    return replace(situation, known=known)


def on_trial(situation: Situation, trial: Trial) -> Situation:
    """Return the situation as it would be in another form. This is slow on a large history."""
    tried = settled_by(situation, trial)
    if trial.hidden is not None:
        tried = replace(tried, hidden=trial.hidden)
    if trial.edit:
        layout = situation.view.layout.then(edit_for(situation, trial.edit))
        tried = edited(tried, build_view(situation.protocol, situation.history, layout))
    hidden = () if trial.fallback == "no edits" else tried.hidden
    return replace(tried, hidden=hidden, trial=trial, before_trial=situation)


def settled_by(situation: Situation, trial: Trial) -> Situation:
    """Take on the beliefs that go with a trial's form."""
    guess = None if trial.drops_guess else situation.beliefs.guess
    return _believing(situation, guess=guess, fallback=trial.fallback or situation.beliefs.fallback)


def test_postponed(situation: Situation) -> Situation:
    guess = situation.beliefs.guess
    return _believing(situation, guess=postponed(guess)) if guess else situation


def probing(situation: Situation) -> Situation:
    return _believing(situation, probed=situation.size)


def _believing(situation: Situation, **beliefs: object) -> Situation:
    return replace(situation, beliefs=replace(situation.beliefs, **beliefs))


def _handed_on(beliefs: Beliefs) -> Beliefs:
    guess = beliefs.guess
    return replace(beliefs, guess=replace(guess, test_in=guess.test_in - 1)) if guess else beliefs


def _relaxed(need: Need | None) -> Need | None:
    """After one step, a refused request need only get out of the reserve of the window that refused it."""
    if need is None or need.body_bytes or not need.window:
        return None
    return Need("window", "in reserve", need.window)
