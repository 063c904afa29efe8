"""What an attempt's outcome means: a verdict for the exchange, and lessons for later requests."""

from msgspec.structs import replace

from proxy.context import signs, trials
from proxy.context.actions import Need
from proxy.context.lessons import Guessed, Lesson, Overflowed, Stated, TrialFailed, TrialPassed, Upheld
from proxy.context.outgoing import MOST_HIDDEN_ROUNDS, intercepted
from proxy.context.readings import read_length_stop, read_usage
from proxy.context.refusals import VAGUE, after_lessons, judge_refusal, may_retry, overflow_need, refusal_in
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
from proxy.protocols.message import Reply

Judgement = tuple[Verdict, list[Lesson]]
DELIVER = Deliver()
_LENGTH = "length stop"
_SEND = Retry("")  # the real request, after a count or a test that was no fault of its own
_TOO_LARGE = ("overflow", "output_budget", "payload")
_CURED_BY_EDITS = (*_TOO_LARGE, "signature", "attachment")  # in a history that the provider has only seen edited


def judge(situation: Situation, outcome: Outcome, tried: Tried) -> Judgement:
    if situation.passive:
        return DELIVER, []
    if situation.trial is None:
        return _judge(situation, outcome, tried)
    if situation.trial.name == trials.GUESS_TEST:
        return _judge_guess_test(situation, outcome, tried)
    if isinstance(outcome, Answered):
        return _judge_answer_in_net(situation, outcome, tried)
    return _judge_refusal_in_net(situation, outcome, tried)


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
        return _after_misreading(after_lessons(situation, lessons), overflow, tried), lessons
    if outcome.stage != "whole":
        return _SEND if outcome.stage == "count" else DELIVER, lessons
    if serve := _served(situation, reply, tried):
        return serve, lessons
    if not overflow and signs.reply_hit_window(situation, reply):
        lessons += read_length_stop(situation, reply)
        return _after_length_stop(after_lessons(situation, lessons), outcome, tried), lessons
    return DELIVER, lessons


def _served(situation: Situation, reply: Reply, tried: Tried) -> Serve | None:
    ours = intercepted(situation)
    calls = [call for call in reply.calls if call.name in ours] if ours else []
    if not calls:
        return None
    rounds_left = tried.served_rounds < MOST_HIDDEN_ROUNDS
    answered = situation.envelope.formatted and bool(reply.text)  # a second value would spoil the first
    return Serve(calls, again=rounds_left and reply.stop != "length" and not answered and not reply.awaits(ours))


def _judge_answer_in_net(situation: Situation, outcome: Answered, tried: Tried) -> Judgement:
    verdict, lessons = _judge(situation, outcome, tried)
    if _sends_whole_history(situation) and _overflow_in(lessons) and not outcome.sent_on:
        if not any(isinstance(lesson, Guessed) for lesson in lessons):
            return _SEND, [TrialFailed()]  # it is too large; the request fails again, and the net goes on
        verdict = DELIVER  # a guess is too little reason to give up the one form that gets an answer
    undecided = outcome.stage == "head" and verdict is DELIVER
    return verdict, lessons if undecided else [TrialPassed(), *lessons]


def _judge_refusal_in_net(situation: Situation, failed: Failed, tried: Tried) -> Judgement:
    assert situation.before_trial
    cause, whole = refusal_in(situation, failed).cause, _sends_whole_history(situation)
    if cause in _TOO_LARGE and not whole:  # the unexplained error has gone
        verdict, lessons = judge_refusal(situation, failed, tried)
        return verdict, [TrialPassed(), *lessons]
    clients_fault = whole and cause not in _CURED_BY_EDITS
    if failed.sent_on or clients_fault or cause == "other":
        return DELIVER, [TrialFailed()]
    if following := trials.next_in_net(situation.before_trial, cause, tried.remedies):
        return Try(following), [TrialFailed()]
    return _SEND if whole else DELIVER, [TrialFailed()]  # what an edit has cured is not the error to tell the client


def _sends_whole_history(situation: Situation) -> bool:
    return situation.trial is not None and situation.trial.fallback == "no edits"


def _judge_guess_test(situation: Situation, outcome: Outcome, tried: Tried) -> Judgement:
    before = situation.before_trial
    assert before and before.beliefs.guess
    guess = before.beliefs.guess
    if isinstance(outcome, Failed):
        _, lessons = judge_refusal(situation, outcome, tried)
        stated: list[Lesson] = [one for one in lessons if isinstance(one, Stated)]
        upheld = Upheld(guess, confirms=refusal_in(situation, outcome).cause == "overflow")
        return DELIVER if outcome.sent_on else _SEND, [TrialFailed(), upheld, *stated]
    verdict, lessons = _judge(situation, outcome, tried)
    truncated = outcome.stage == "count" and not signs.read_more_than(outcome.reply, guess.tokens)
    blank = outcome.stage == "whole" and signs.is_blank(outcome.reply)
    if not (truncated or blank or _overflow_in(lessons)):
        return verdict, lessons if outcome.stage == "head" else [TrialPassed(), *lessons]
    if outcome.sent_on:  # the client has an answer to the larger view, so that view is logged; the guess holds
        return verdict, [TrialPassed(), Upheld(guess, confirms=True), *lessons]
    return _SEND, [TrialFailed(), Upheld(guess, confirms=not truncated or bool(outcome.reply.usage.input))]


def _overflow_in(lessons: list[Lesson]) -> Overflowed | None:
    return next((lesson for lesson in lessons if isinstance(lesson, Overflowed)), None)


def _after_misreading(situation: Situation, overflow: Overflowed, tried: Tried) -> Verdict:
    """An empty reply tells no lie, so it is delivered if nothing helps. An answer to half a prompt is not."""
    window, otherwise = situation.window, DELIVER if overflow.sign == "blank" else Refuse()
    if window is None or not may_retry(situation, tried):
        return otherwise
    guess = situation.beliefs.guess
    tokens = min(window.tokens, guess.tokens) if guess and guess.tokens else window.tokens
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
