"""The part of `judge` that reads a provider's error."""

from proxy.context.actions import Apply, Need
from proxy.context.lessons import Counted, Guessed, Lesson, NoRoomForOutput, NoUsageOption, Overflowed, Stated
from proxy.context.outgoing import crowded_by_tools, lowered_limit, output_room
from proxy.context.progress import THINKING_REFUSED, learned
from proxy.context.situation import Situation
from proxy.context.trials import has_signed_thinking, next_in_net
from proxy.context.verdicts import Deliver, Failed, Retry, Tried, Try, Verdict
from proxy.log.edits import ContextEdit
from proxy.log.entries import Window
from proxy.protocols.errors import Refusal, Sent, diagnose

MOST_RETRIES = 7
VAGUE = "overflow with no figure"
ASSUMED_EXCESS = 1.1  # a request that is too large by an unknown amount is taken to be this many windows
# With no limit stated, the window is taken to be this share of what failed, at the first refusal and at each later one.
_GUESSES = (0.95, 0.9, 0.6, 0.5)
_NEAR_STATED = 0.8  # of a stated window: a vague overflow from here on means that the estimate was low
_LEAST_COUNT_SHARE = 4  # a figure under one in so many of the estimate is not the prompt's size
_USEFUL_OUTPUT, _USEFUL_OUTPUT_SHARE = 16_000, 8  # tokens, or one in so many of a small window
_USEFUL_THINKING = 2048
_USAGE_OPTION = "without the usage option"


def judge_refusal(situation: Situation, failed: Failed, tried: Tried) -> tuple[Verdict, list[Lesson]]:
    refusal = refusal_in(situation, failed)
    retries = may_retry(situation, tried) and not failed.sent_on
    match refusal.cause:
        case "stream_options" if failed.changes.usage:
            return Retry(_USAGE_OPTION) if retries else Deliver(), [NoUsageOption()]
        case "signature" if retries and THINKING_REFUSED not in tried.remedies and _has_stale_thinking(situation):
            return Retry(THINKING_REFUSED, edit=Apply(ContextEdit(), THINKING_REFUSED, drops_thinking=True)), []
        case "attachment" | "unexplained" | "signature" if retries and _may_be_cured(refusal, failed):
            trial = next_in_net(situation, refusal.cause, tried.remedies)
            return Try(trial) if trial else Deliver(), []
        case "payload":
            need = Need("payload", "refused", body_bytes=len(failed.request))
            return Retry("payload", need) if retries else Deliver(), [Overflowed("payload", 0)]
        case "overflow" | "output_budget":
            window, lessons = _read_overflow(situation, refusal, tried)
            lessons.append(Overflowed(refusal.cause, refusal.window))
            if not retries:
                return Deliver(), lessons
            if refusal.cause == "output_budget":
                return _make_room_for_output(situation, window, _limit_sent(situation, failed), lessons)
            crowded = failed.changes.tools and crowded_by_tools(after_lessons(situation, lessons))
            otherwise = Retry("without added tools, for once") if crowded else Deliver()
            need = overflow_need(situation, window, "overflow")
            return Retry("overflow" if refusal.window else VAGUE, need, otherwise=otherwise), lessons
    return Deliver(), []


def refusal_in(situation: Situation, failed: Failed) -> Refusal:
    sent = Sent(situation.size, len(failed.request), _limit_sent(situation, failed), failed.request)
    return diagnose(failed.status, failed.body, sent)


def after_lessons(situation: Situation, lessons: list[Lesson]) -> Situation:
    for lesson in lessons:
        situation = learned(situation, lesson)
    return situation


def may_retry(situation: Situation, tried: Tried) -> bool:
    return situation.edits_allowed and tried.retries < MOST_RETRIES


def overflow_need(situation: Situation, window: int, reason: str) -> Need:
    return Need(reason, "refused", min(window, situation.policy.context_window or window))


def _may_be_cured(refusal: Refusal, failed: Failed) -> bool:
    """An old attachment can be taken out. Any other fault in the client's own bytes is the client's."""
    return failed.changed or refusal.cause == "attachment"


def _has_stale_thinking(situation: Situation) -> bool:
    """Return whether the request holds signed thinking, and has been changed in a way that may have voided it."""
    return bool(situation.view.layout.edits or situation.served) and has_signed_thinking(situation)


def _limit_sent(situation: Situation, failed: Failed) -> int:
    return failed.changes.limit or situation.envelope.limit


def _read_overflow(situation: Situation, refusal: Refusal, tried: Tried) -> tuple[int, list[Lesson]]:
    """Return the window to plan for, and what the refusal teaches."""
    count = _implied_count(situation, refusal, tried)
    lessons: list[Lesson] = [Counted(count)] if count else []
    size, known = count or situation.size, situation.window
    if 0 < refusal.window < situation.known.read_whole:  # a router's smaller fallback
        return refusal.window, [*lessons, Guessed(refusal.window, stated=True)]
    if refusal.window:
        window = Window(refusal.window, "overflow", holds_output=refusal.cause == "output_budget")
        return refusal.window, [*lessons, Stated(window)]
    if known and known.stated and size > known.tokens * _NEAR_STATED:
        return known.tokens, [Counted(max(size, int(known.tokens * ASSUMED_EXCESS)))]
    guess = max(1, int(size * _GUESSES[min(tried.vague_overflows, len(_GUESSES) - 1)]))
    return guess, [*lessons, Guessed(guess)]


def _implied_count(situation: Situation, refusal: Refusal, tried: Tried) -> int:
    """Return the request's size as the refusal has it, or 0 if the estimate may stand."""
    size, overflow = situation.size, refusal.cause == "overflow"
    if refusal.at_least:
        return max(size, int(refusal.prompt * (ASSUMED_EXCESS if overflow or tried.retries else 1)))
    if refusal.prompt > size // _LEAST_COUNT_SHARE:
        return refusal.prompt
    if overflow and size <= refusal.window:
        return int(refusal.window * ASSUMED_EXCESS)
    return 0


def _make_room_for_output(
    situation: Situation, window: int, refused_limit: int, lessons: list[Lesson]
) -> tuple[Verdict, list[Lesson]]:
    """Lower the output limit if useful room is left, and else shrink the view."""
    lessons = [*lessons, NoRoomForOutput()]
    situation = after_lessons(situation, lessons)
    if refused_limit and output_room(situation, window) >= refused_limit:  # by the estimate it would have fitted
        lessons.append(Counted(window - refused_limit // 2))
        situation = learned(situation, lessons[-1])
    limit, envelope, lower = lowered_limit(situation), situation.envelope, Retry("lower output limit")
    useful = max(min(_USEFUL_OUTPUT, window // _USEFUL_OUTPUT_SHARE), min(envelope.thinking_budget, _USEFUL_THINKING))
    if limit and limit >= min(envelope.limit, useful):
        return lower, lessons
    need = Need("no room for output", "unsendable", window)
    return Retry(need.reason, need, otherwise=lower if 0 < limit < refused_limit else Deliver()), lessons
