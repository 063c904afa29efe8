"""Trials: sending a request in another form, and keeping that form only if the provider answers it.

They serve twice. As a safety net: an error that nobody can explain, on a request that the proxy changed, may be the
proxy's fault. And to test a guessed window: what was taken out because of it is sent again.
"""

from collections.abc import Callable

from msgspec.structs import replace

from proxy.context.actions import Apply, Draft, Trial
from proxy.context.compaction import SAFETY_NET, use_draft
from proxy.context.cut import find_cut
from proxy.context.marks import adds_markers
from proxy.context.progress import on_trial
from proxy.context.pruning import plan_attachment_stubs
from proxy.context.situation import Situation
from proxy.context.verdicts import Failed
from proxy.log.edits import ContextEdit, Shrink, Undo

GUESS_TEST = "test a guessed window"
OWN_BYTES, WHOLE_HISTORY = "the client's own bytes", "the whole history without thinking"
_MAY_FIT = 1.1  # of the window: the estimate of a history that no provider has counted may be this much too high
_CLEARLY_LARGER = 1.05  # than a guess: only such a request can disprove it


def next_in_net(situation: Situation, failed: Failed, cause: str, tried: frozenset[str]) -> Trial | None:
    """Return the next form to try, after this failure of the request or of a trial of it."""
    for propose in _FOR_AN_ATTACHMENT if cause == "attachment" else _NET:
        trial = propose(situation, failed, cause)
        if trial and trial.name not in tried:
            return trial
    return None


def guess_test(situation: Situation) -> Trial | None:
    """Return the trial that undoes what rests on a guess, if one is due. This is slow on a large history."""
    guess, layout = situation.beliefs.guess, situation.view.layout
    if guess is None or not any(isinstance(edit.change, Shrink) for edit in layout.edits[guess.since :]):
        return None
    # A truncating server would write a whole answer in vain, so it is only asked to count.
    trial = Trial(
        GUESS_TEST, Apply(Undo(guess.since), "guess disproved"), drops_guess=True, counts_only=guess.truncates
    )
    larger = on_trial(situation, trial)
    least = guess.tokens * _CLEARLY_LARGER if guess.truncates else min(guess.tokens, guess.failed_at)
    return trial if least < larger.size <= larger.room.window else None


def guess_test_is_due(situation: Situation) -> bool:
    guess = situation.beliefs.guess
    return guess is not None and guess.test_in <= 0 and situation.edits_allowed and not situation.edits_made


def has_signed_thinking(situation: Situation) -> bool:
    answers = [message for message in (*situation.view.messages(), *situation.hidden) if message.role == "assistant"]
    return any(situation.protocol.without_thinking(message) is not message for message in answers)


def _without_markers(situation: Situation, failed: Failed, cause: str) -> Trial | None:
    if situation.beliefs.fallback or not (failed.changes.usage or adds_markers(situation)):
        return None
    return Trial("without markers and options", fallback="no markers")


def _without_tools(situation: Situation, failed: Failed, cause: str) -> Trial | None:
    if not situation.served:
        return None
    voided = situation.envelope.binds_thinking and has_signed_thinking(situation)  # a signature covers the tools
    edit = Apply(ContextEdit(), "tools changed", drops_thinking=True) if voided else None
    return Trial("without added tools", edit, fallback="no additions")


def _own_bytes(situation: Situation, failed: Failed, cause: str) -> Trial | None:
    if situation.history_size > situation.room.window * _MAY_FIT:
        return None
    edit = Apply(Undo(0, everything=True), SAFETY_NET, drops_thinking=False)
    return Trial(OWN_BYTES, edit, fallback="no edits", own_bytes=True)


def _whole_history(situation: Situation, failed: Failed, cause: str) -> Trial | None:
    """Thinking that was signed over an edited view is not valid in the client's own bytes."""
    if cause != "signature":
        return None
    return Trial(WHOLE_HISTORY, Apply(Undo(0, everything=True), SAFETY_NET, drops_thinking=True), fallback="no edits")


def _record_and_tail(situation: Situation, failed: Failed, cause: str) -> Trial | None:
    layout, policy = situation.view.layout, situation.policy
    cut = find_cut(situation.view, 0, policy)
    depth = cut.depth if cut else layout.cut
    if not depth or not policy.compaction.enabled:
        return None
    summary = layout.compaction.summary if layout.compaction else ""
    action = use_draft(situation, Draft(SAFETY_NET, summary, cut=depth), situation.room)
    if not isinstance(action, Apply):
        return None
    return Trial("only record and tail", replace(action, drops_thinking=True, draft=None))


def _without_old_attachments(situation: Situation, failed: Failed, cause: str) -> Trial | None:
    if situation.policy.pruning.mode == "off":
        has_attachments = any(part.media for item in situation.view.items[:-1] for part in item.message.parts)
        return _record_and_tail(situation, failed, cause) if has_attachments else None
    planned = plan_attachment_stubs(situation)
    return Trial("without old attachments", Apply(planned, "attachment refused")) if planned else None


Propose = Callable[[Situation, Failed, str], Trial | None]
_NET: tuple[Propose, ...] = (_without_markers, _without_tools, _own_bytes, _whole_history, _record_and_tail)
_FOR_AN_ATTACHMENT: tuple[Propose, ...] = (_without_old_attachments,)
