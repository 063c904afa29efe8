"""Trials: sending a request in another form, and keeping that form only if the provider answers it.

They serve twice. As a safety net: an error that nobody can explain, on a request that the proxy changed, may be the
proxy's fault. And to test a guessed window: what was taken out because of it is sent again.
"""

from collections.abc import Callable

from msgspec.structs import replace

from proxy.context.actions import Apply, Draft, Trial
from proxy.context.compaction import SAFETY_NET, use_draft
from proxy.context.cut import find_cut
from proxy.context.layout import Layout
from proxy.context.marks import adds_markers
from proxy.context.outgoing import adds_usage_option
from proxy.context.progress import on_trial, settled_by
from proxy.context.pruning import plan_attachment_stubs
from proxy.context.recall import shortened_page
from proxy.context.situation import Situation
from proxy.context.windows import window_of
from proxy.log.edits import ContextEdit, Shrink, Undo
from proxy.protocols.errors import Cause

GUESS_TEST = "test a guessed window"
_SAME_AGAIN = "the same again"
_ATTACHMENT_REFUSED = "attachment refused"
# The reasons of shrinks that a trial leaves standing: someone asked for them, or no window was their cause.
_STANDING = ("manual", "model", "payload", _ATTACHMENT_REFUSED, SAFETY_NET)
_MAY_FIT = 1.1  # of the window: the estimate of a history that no provider has counted may be this much too high
_CLEARLY_LARGER = 1.05  # than a guess: only such a request can disprove it


def next_in_net(situation: Situation, cause: Cause, tried: frozenset[str]) -> Trial | None:
    """Return the next form to try, after the request, or a trial of it, has failed for this cause."""
    forms = NET
    if cause == "attachment":  # the net is no cure for that, unless one of its own forms has brought it back
        forms = FOR_AN_ATTACHMENT + NET if _SAME_AGAIN in tried else FOR_AN_ATTACHMENT
    for propose in forms:
        trial = propose(situation, cause)
        if trial and trial.name not in tried:
            return trial
    return None


def guess_test_is_due(situation: Situation) -> bool:
    guess = situation.beliefs.guess
    return guess is not None and guess.test_in <= 0 and situation.edits_allowed


def guess_test(situation: Situation) -> Trial | None:
    """Return the trial that undoes what rests on the guess, if it would tell. This is slow on a large history."""
    guess = situation.beliefs.guess
    if guess is None:
        return None
    lapse = Trial(GUESS_TEST, drops_guess=True)  # the view stays, and may grow until the sign shows again
    undo = _undo_from(situation.view.layout, guess.since)
    if undo is None:
        return None if guess.tokens else lapse
    # A truncating server would write a whole answer in vain, so it is only asked to count.
    trial = Trial(GUESS_TEST, Apply(undo, "guess disproved"), drops_guess=True, counts_only=guess.truncates)
    larger = on_trial(situation, trial)
    if larger.size > larger.room.limit:  # no test is possible, and one sign is too little to bind for ever
        seen_once = guess.strikes == 1 and not guess.truncates
        return lapse if seen_once or not guess.tokens else None
    least = guess.tokens * _CLEARLY_LARGER if guess.truncates else min(guess.tokens, guess.failed_at)
    return trial if larger.size > least else None


def has_signed_thinking(situation: Situation) -> bool:
    answers = [message for message in (*situation.view.messages(), *situation.hidden) if message.role == "assistant"]
    return any(situation.protocol.without_thinking(message) is not message for message in answers)


def _undo_from(layout: Layout, since: int) -> Undo | None:
    """Return the edit that takes back the shrinks from this one on, as far as none of them has to stand."""
    shrinks = [one for one in layout.edits[since:] if isinstance(one.change, Shrink) and one.id not in layout.undone]
    first = None
    for edit in reversed(shrinks):
        if edit.reason in _STANDING:
            break
        first = edit
    return Undo(first.sequence) if first else None


# The net


def _same_again(situation: Situation, cause: Cause) -> Trial | None:
    """A gateway's passing fault must not cost the conversation its markers or its tools for good."""
    return Trial(_SAME_AGAIN)


def _without_markers(situation: Situation, cause: Cause) -> Trial | None:
    return Trial("without markers and options", fallback="no markers") if _adds_options(situation) else None


def _without_tools(situation: Situation, cause: Cause) -> Trial | None:
    """With no tool to recall it, what has left the view comes back, if it fits."""
    if not situation.served:
        return None
    trial = Trial("without added tools", fallback="no additions")
    # A signature covers the tools.
    if (situation.envelope.binds_thinking or cause == "signature") and has_signed_thinking(situation):
        edit = Apply(ContextEdit(), "tools changed", drops_thinking=True)
        trial = replace(trial, name="without added tools or thinking", edit=edit)
    if undo := _undo_from(situation.view.layout, 0):
        restoring = replace(trial, edit=Apply(undo, SAFETY_NET, drops_thinking=True if trial.edit else None))
        larger = on_trial(situation, restoring)
        if larger.size <= larger.room.limit:
            return restoring
    return trial


def _own_bytes_unless_cut(situation: Situation, cause: Cause) -> Trial | None:
    """A server that seems to truncate would answer them in part, so there they come last."""
    guess = situation.beliefs.guess
    return None if guess and guess.truncates else _own_bytes(situation, cause)


def _own_bytes(situation: Situation, cause: Cause) -> Trial | None:
    if not _history_may_fit(situation):
        return None
    edit = Apply(Undo(0, everything=True), SAFETY_NET, drops_thinking=False)
    return Trial("the client's own bytes", edit, fallback="no edits", own_bytes=True)


def _whole_history(situation: Situation, cause: Cause) -> Trial | None:
    """Thinking that was signed over an edited view is not valid in the client's own bytes."""
    if cause != "signature" or not _history_may_fit(situation):
        return None
    edit = Apply(Undo(0, everything=True), SAFETY_NET, drops_thinking=True)
    return Trial("the whole history without thinking", edit, fallback="no edits")


def _record_and_tail(situation: Situation, cause: Cause) -> Trial | None:
    edit = _all_into_record(situation)
    return Trial("only record and tail", edit) if edit else None


def _bare_record_and_tail(situation: Situation, cause: Cause) -> Trial | None:
    """The provider may refuse both an edit and an addition."""
    if not (situation.served or _adds_options(situation)):
        return None
    trial = Trial("only record and tail, with no additions", fallback="no additions")
    edit = _all_into_record(settled_by(situation, trial))
    return replace(trial, edit=edit) if edit else None


# For an attachment that the provider refuses


def _without_recalled_attachments(situation: Situation, cause: Cause) -> Trial | None:
    """The model has recalled the very image that was taken out for being refused."""
    if not any(part.media for message in situation.hidden for part in message.parts):
        return None
    hidden = tuple(shortened_page(situation.protocol, message, 1) for message in situation.hidden)
    kept = tuple(message for message in hidden if not message.of("media"))
    return Trial("without recalled attachments", hidden=kept)


def _without_old_attachments(situation: Situation, cause: Cause) -> Trial | None:
    if situation.policy.pruning.mode == "off":
        has_attachments = any(part.media for item in situation.view.items[:-1] for part in item.message.parts)
        return _record_and_tail(situation, cause) if has_attachments else None
    planned = plan_attachment_stubs(situation)
    return Trial("without old attachments", Apply(planned, _ATTACHMENT_REFUSED)) if planned else None


Propose = Callable[[Situation, Cause], Trial | None]
NET: tuple[Propose, ...] = (
    _same_again,
    _without_markers,
    _without_tools,
    _own_bytes_unless_cut,
    _whole_history,
    _record_and_tail,
    _bare_record_and_tail,
    _own_bytes,
)
FOR_AN_ATTACHMENT: tuple[Propose, ...] = (_without_recalled_attachments, _without_old_attachments)


def _adds_options(situation: Situation) -> bool:
    return adds_usage_option(situation) or adds_markers(situation)


def _history_may_fit(situation: Situation) -> bool:
    """A server that truncates gets no benefit of the doubt, since it would answer in any case."""
    window = window_of(situation.known, situation.policy.context_window)  # a guess is no reason not to try
    if window is None:
        return True
    return situation.history_size <= window.tokens * (1 if window.truncates else _MAY_FIT)


def _all_into_record(situation: Situation) -> Apply | None:
    layout, policy = situation.view.layout, situation.policy
    cut = find_cut(situation.view, 0, policy)
    depth = cut.depth if cut else layout.cut
    if not depth or not policy.compaction.enabled:
        return None
    summary = layout.compaction.summary if layout.compaction else ""
    action = use_draft(situation, Draft(SAFETY_NET, summary, cut=depth), situation.room)
    return replace(action, drops_thinking=True, draft=None) if isinstance(action, Apply) else None
