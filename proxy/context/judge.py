"""What an attempt's outcome means: a verdict for the exchange, and lessons for later requests."""

from msgspec.structs import replace

from proxy.context import signs, trials
from proxy.context.actions import Need
from proxy.context.lessons import Lesson, Overflowed, Stated, TrialFailed, TrialPassed, Upheld
from proxy.context.outgoing import MOST_HIDDEN_ROUNDS
from proxy.context.progress import learned
from proxy.context.readings import read_length_stop, read_usage
from proxy.context.refusals import VAGUE, judge_refusal, may_retry, overflow_need, refusal_in
from proxy.context.situation import Situation
from proxy.context.verdicts import (
    Answered,
    Continue,
    Deliver,
    Failed,
    Outcome,
    Refuse,
    Retry,
    Serve,
    Tried,
    Try,
    Verdict,
)

Judgement = tuple[Verdict, list[Lesson]]
DELIVER = Deliver()
_LENGTH = "length stop"
_SEND = Retry("")  # the real request, after a count or a test that was no fault of its own
_TOO_LARGE = ("overflow", "output_budget", "payload")


def judge(situation: Situation, outcome: Outcome, tried: Tried) -> Judgement:
    if situation.passive:
        return DELIVER, []
    if situation.trial and situation.trial.name == trials.GUESS_TEST:
        return _judge_guess_test(situation, outcome, tried)
    if situation.trial:
        return _judge_net_trial(situation, outcome, tried)
    return _judge(situation, outcome, tried)


def wants_count(situation: Situation, outcome: Answered) -> bool:
    """Return whether `judge` needs `signs.least_tokens`, and fresh word from the server, to judge this reply."""
    reply = outcome.reply
    if not signs.counts_the_request(situation, reply):
        return False
    return signs.fills_window(situation, reply.usage.input) or signs.looks_truncated(situation, reply.usage.input)


def with_verdict(tried: Tried, verdict: Verdict) -> Tried:
    match verdict:
        case Serve():
            return replace(tried, served_rounds=tried.served_rounds + 1)
        case Try(trial):
            return replace(tried, remedies=tried.remedies | {trial.name})
        case Retry(remedy) | Continue(remedy) if remedy:
            vague = tried.vague_overflows + (remedy == VAGUE)
            return Tried(tried.retries + 1, vague, tried.served_rounds, tried.remedies | {remedy})
    return tried


def _judge(situation: Situation, outcome: Outcome, tried: Tried) -> Judgement:
    if isinstance(outcome, Failed):
        return (_SEND, []) if outcome.changes.counts_only else judge_refusal(situation, outcome, tried)
    reply, lessons = outcome.reply, read_usage(situation, outcome)
    overflow = _overflow_in(lessons)
    if overflow and not outcome.sent_on and situation.edits_allowed:
        return _after_misreading(_taught(situation, lessons), overflow, tried), lessons
    if outcome.stage != "whole":
        return _SEND if outcome.stage == "count" else DELIVER, lessons
    if situation.served and (calls := [call for call in reply.calls if call.name in situation.served]):
        rounds_left = tried.served_rounds < MOST_HIDDEN_ROUNDS
        answered = situation.envelope.formatted and bool(reply.text)  # a second value would spoil the first
        again = rounds_left and reply.stop != "length" and not answered and not reply.awaits(situation.served)
        return Serve(calls, again), lessons
    if not overflow and signs.reply_hit_window(situation, reply):
        lessons += read_length_stop(situation, reply)
        return _after_length_stop(_taught(situation, lessons), outcome, tried), lessons
    return DELIVER, lessons


def _judge_net_trial(situation: Situation, outcome: Outcome, tried: Tried) -> Judgement:
    trial, before = situation.trial, situation.before_trial
    assert trial and before
    if isinstance(outcome, Answered):
        verdict, lessons = _judge(situation, outcome, tried)
        if not _overflow_in(lessons) or outcome.sent_on or trial.fallback != "no edits":
            undecided = outcome.stage == "head" and verdict is DELIVER
            return verdict, lessons if undecided else [TrialPassed(), *lessons]
        return _SEND, [TrialFailed()]  # the whole history is too large; the request fails again, and the net goes on
    cause = refusal_in(situation, outcome).cause
    whole = trial.fallback == "no edits"
    if cause in _TOO_LARGE and not whole:  # the unexplained error has gone
        verdict, lessons = judge_refusal(situation, outcome, tried)
        return verdict, [TrialPassed(), *lessons]
    # If the client's own history is refused for anything but its size or its signatures, the fault is the client's.
    goes_on = cause in (*_TOO_LARGE, "signature") if whole else cause != "other"
    following = trials.next_in_net(before, outcome, cause, tried.remedies) if goes_on and not outcome.sent_on else None
    if following is None and whole and cause in _TOO_LARGE:  # its error is not the one to tell the client
        return _SEND, [TrialFailed()]
    return Try(following) if following else DELIVER, [TrialFailed()]


def _judge_guess_test(situation: Situation, outcome: Outcome, tried: Tried) -> Judgement:
    before = situation.before_trial
    assert before and before.beliefs.guess
    guess = before.beliefs.guess
    if isinstance(outcome, Failed):
        _, lessons = judge_refusal(situation, outcome, tried)
        kept: list[Lesson] = [one for one in lessons if isinstance(one, Stated)]
        upheld = Upheld(guess, confirms=bool(_overflow_in(lessons)))
        return DELIVER if outcome.sent_on else _SEND, [TrialFailed(), upheld, *kept]
    verdict, lessons = _judge(situation, outcome, tried)
    truncated = guess.truncates and not signs.read_more_than(outcome.reply, guess.tokens)
    blank = outcome.stage == "whole" and signs.is_blank(outcome.reply)
    if not outcome.sent_on and (truncated or blank or _overflow_in(lessons)):
        return _SEND, [TrialFailed(), Upheld(guess, confirms=True)]
    return verdict, lessons if outcome.stage == "head" else [TrialPassed(), *lessons]


def _overflow_in(lessons: list[Lesson]) -> Overflowed | None:
    return next((lesson for lesson in lessons if isinstance(lesson, Overflowed)), None)


def _taught(situation: Situation, lessons: list[Lesson]) -> Situation:
    for lesson in lessons:
        situation = learned(situation, lesson)
    return situation


def _after_misreading(situation: Situation, overflow: Overflowed, tried: Tried) -> Verdict:
    """An empty reply tells no lie, so it is delivered if nothing helps. An answer to half a prompt is not."""
    window, otherwise = situation.window, DELIVER if overflow.sign == "blank" else Refuse()
    if window is None or not may_retry(situation, tried):
        return otherwise
    guess = situation.beliefs.guess
    tokens = min(window.tokens, guess.tokens) if guess else window.tokens
    remedy = VAGUE if overflow.sign == "blank" else "truncation"
    return Retry(remedy, overflow_need(situation, tokens, "truncation"), otherwise=otherwise)


def _after_length_stop(situation: Situation, outcome: Answered, tried: Tried) -> Verdict:
    if situation.window is None or _LENGTH in tried.remedies or not may_retry(situation, tried):
        return DELIVER
    need = Need(_LENGTH, "unsendable")
    if not outcome.sent_on:
        return Retry(_LENGTH, need)
    if outcome.reply.calls or situation.envelope.constrained:  # half a call, or half a JSON value, cannot be resumed
        return DELIVER
    return Continue(_LENGTH, need)
