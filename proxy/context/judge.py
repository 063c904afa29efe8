"""What an attempt's outcome means: a verdict for the exchange, and lessons for later requests."""

from msgspec.structs import replace

from proxy.context import signs
from proxy.context.actions import Need
from proxy.context.lessons import Counted, Guessed, Lesson, Outgrown, Overflowed, Stated
from proxy.context.outgoing import MOST_HIDDEN_ROUNDS
from proxy.context.progress import learned
from proxy.context.refusals import ASSUMED_EXCESS, VAGUE, judge_refusal, may_retry, overflow_need
from proxy.context.situation import Situation
from proxy.context.verdicts import Answered, Continue, Deliver, Failed, Outcome, Refuse, Retry, Serve, Tried, Verdict
from proxy.log.entries import Window
from proxy.protocols.message import Reply

_LENGTH = "length stop"
_LEAST_FILLED = 1000  # tokens; a length stop at less says nothing of a window
_BEYOND_SETUP = 1.2  # nor does one that is not this far past the system prompt and the tools
_NEAR_ADVERTISED = 1.5  # a truncated request shows that a smaller advertised window is real, if it is within this
_BELOW_TRUNCATED = 0.9  # of a request that was truncated: the most that its window is taken to be
DELIVER = Deliver()


def judge(situation: Situation, outcome: Outcome, tried: Tried) -> tuple[Verdict, list[Lesson]]:
    if situation.passive:
        return DELIVER, []
    if isinstance(outcome, Failed):
        return judge_refusal(situation, outcome, tried)
    lessons = _read_usage(situation, outcome)
    misread = bool(lessons) and isinstance(lessons[-1], Overflowed)
    if misread and not outcome.sent_on and situation.edits_allowed:
        return _after_misreading(_taught(situation, lessons), tried), lessons
    reply = outcome.reply
    if not outcome.final:
        return DELIVER, lessons
    if situation.served and (calls := [call for call in reply.calls if call.name in situation.served]):
        rounds_left = tried.served_rounds < MOST_HIDDEN_ROUNDS
        return Serve(calls, rounds_left and reply.stop != "length" and not reply.awaits(situation.served)), lessons
    if not misread and signs.reply_hit_window(situation, reply):
        lessons += _read_length_stop(situation, reply)
        return _after_length_stop(_taught(situation, lessons), outcome, tried), lessons
    return DELIVER, lessons


def wants_count(situation: Situation, reply: Reply) -> bool:
    """Return whether `judge` needs `signs.least_tokens`, and fresh word from the server, to judge this reply."""
    if not signs.counts_the_request(situation, reply):
        return False
    return signs.fills_window(situation, reply.usage.input) or signs.looks_truncated(situation, reply.usage.input)


def with_verdict(tried: Tried, verdict: Verdict) -> Tried:
    match verdict:
        case Serve():
            return replace(tried, served_rounds=tried.served_rounds + 1)
        case Retry(remedy) | Continue(remedy):
            vague = tried.vague_overflows + (remedy == VAGUE)
            return Tried(tried.retries + 1, vague, tried.served_rounds, tried.remedies | {remedy})
    return tried


def _taught(situation: Situation, lessons: list[Lesson]) -> Situation:
    for lesson in lessons:
        situation = learned(situation, lesson)
    return situation


def _read_usage(situation: Situation, outcome: Answered) -> list[Lesson]:
    """The lessons end with `Overflowed` if the model did not get the whole request."""
    reply, window = outcome.reply, situation.window
    reported = reply.usage.input
    if not signs.counts_the_request(situation, reply):
        return []
    lessons: list[Lesson] = []
    if window and reported > window.tokens:
        if window.source not in ("config", "server"):  # a server that refuses what is too large has taken this
            lessons.append(Outgrown())
        elif not situation.envelope.elastic:  # z.ai accepts what is too large, and counts all of it
            return [Counted(reported), Overflowed("usage", reported)]
    if signs.prompt_filled_window(situation, reply):
        if not (window and window.stated):
            lessons.append(Guessed(Window(reported, "guess")))
        return [*lessons, Counted(max(situation.size, int(reported * ASSUMED_EXCESS))), Overflowed("length", reported)]
    if signs.fills_window(situation, reported) or reported < outcome.least_tokens:
        return [*lessons, *_read_truncation(situation, reply), Overflowed("truncation", reported)]
    # The usage in the head of Ollama's streams is only its guess, from before it truncates.
    if outcome.final and signs.calibrates(situation, reported):
        lessons.append(Counted(reported, whole=True))
    return lessons


def _read_truncation(situation: Situation, reply: Reply) -> list[Lesson]:
    read, advertised, size = reply.usage.input, situation.known.advertised, situation.size
    lesson: Stated | Guessed
    if read <= advertised < size * _NEAR_ADVERTISED:
        lesson = Stated(Window(advertised, "server", truncates=True))
    else:
        # Ollama writes on past its window, up to the output limit; other servers stop at the window.
        if reply.stop == "length" and reply.usage.output < situation.envelope.limit:
            read += reply.usage.output
        tokens = max(read, min(signs.fitted_before(situation), int(size * _BELOW_TRUNCATED)))
        lesson = Guessed(Window(tokens, "guess", truncates=True))
    if size <= lesson.window.tokens:  # so the estimate was low
        return [lesson, Counted(int(lesson.window.tokens * ASSUMED_EXCESS))]
    return [lesson]


def _after_misreading(situation: Situation, tried: Tried) -> Verdict:
    window = situation.window
    if window is None or not may_retry(situation, tried):
        return Refuse()
    return Retry("truncation", overflow_need(situation, window.tokens, "truncation"), otherwise=Refuse())


def _read_length_stop(situation: Situation, reply: Reply) -> list[Lesson]:
    filled, window = (reply.usage.input or situation.size) + reply.usage.output, situation.window
    telling = filled >= _LEAST_FILLED and filled > situation.fixed * _BEYOND_SETUP
    if telling and not (window and window.stated):
        return [Guessed(Window(filled, "guess")), Overflowed("length", filled)]
    return [Overflowed("length", filled)]


def _after_length_stop(situation: Situation, outcome: Answered, tried: Tried) -> Verdict:
    if situation.window is None or _LENGTH in tried.remedies or not may_retry(situation, tried):
        return DELIVER
    need = Need(_LENGTH, "unsendable")
    if not outcome.sent_on:
        return Retry(_LENGTH, need)
    if outcome.reply.calls or situation.envelope.constrained:  # half a call, or half a JSON value, cannot be resumed
        return DELIVER
    return Continue(_LENGTH, need)
