"""The part of `judge` that reads a reply's usage and stop: a table of signs that a request was too large."""

from collections.abc import Callable

from proxy.context import signs
from proxy.context.lessons import Blank, Cached, Counted, Guessed, Lesson, Outgrown, Overflowed, Stated
from proxy.context.refusals import ASSUMED_EXCESS
from proxy.context.situation import Situation
from proxy.context.verdicts import Answered
from proxy.context.windows import SMALLEST_REAL
from proxy.log.entries import Window
from proxy.protocols.message import Reply

_BEYOND_SETUP = 1.2  # a length stop says nothing of a window unless it is this far past the system prompt and the tools
_NEAR_ADVERTISED = 1.5  # a truncated request shows that a smaller advertised window is real, if it is within this
_SMALLEST_READ = SMALLEST_REAL - 128  # tokens; a server cuts a little short of its window
_BELOW_FAILED = 0.9  # of a request that was truncated or got no reply: the most that its window is taken to be


def read_usage(situation: Situation, outcome: Answered) -> list[Lesson]:
    """Return what a reply teaches. The lessons hold `Overflowed` if the model did not get the whole request."""
    for sign in SIGNS:
        if lessons := sign(situation, outcome):
            return lessons
    reply, window, lessons = outcome.reply, situation.window, []
    reported = reply.usage.input
    blank = outcome.stage == "whole" and signs.is_blank(reply)
    if blank or (outcome.stage == "whole" and situation.beliefs.blanks):
        lessons.append(Blank(blank))
    if reply.usage.written and not situation.beliefs.writes_cache:
        lessons.append(Cached())
    # The usage in the head of Ollama's streams is only its guess, from before it truncates.
    if outcome.stage == "head" or not signs.counts_the_request(situation, reply):
        return lessons
    if not signs.calibrates(situation, reported):
        return lessons
    if window and reported > window.tokens and window.source not in ("config", "server") and not blank:
        lessons.append(Outgrown(reported))  # a server that refuses what is too large has taken this
    return [*lessons, Counted(reported, whole=not blank)]


def read_length_stop(situation: Situation, reply: Reply) -> list[Lesson]:
    filled, window = (reply.usage.input or situation.size) + reply.usage.output, situation.window
    telling = filled >= SMALLEST_REAL and filled > situation.fixed * _BEYOND_SETUP
    if telling and not (window and window.stated):
        return [Guessed(filled), Overflowed("length", filled)]
    return [Overflowed("length", filled)]


def _counted_over_window(situation: Situation, outcome: Answered) -> list[Lesson]:
    """z.ai accepts a prompt that is too large, and counts all of it."""
    window, reported = situation.window, outcome.reply.usage.input
    if window is None or reported <= window.tokens or window.source not in ("config", "server"):
        return []
    if situation.envelope.elastic or not signs.counts_the_request(situation, outcome.reply):
        return []
    return [] if signs.overcounts(situation, reported) else [Counted(reported), Overflowed("usage", reported)]


def _no_room_to_begin(situation: Situation, outcome: Answered) -> list[Lesson]:
    """MiMo stops for length with no output, and counts a full window."""
    reply, window = outcome.reply, situation.window
    reported = reply.usage.input
    if outcome.stage == "count" or not signs.prompt_filled_window(situation, reply):
        return []
    counted, overflowed = Counted(max(situation.size, int(reported * ASSUMED_EXCESS))), Overflowed("length", reported)
    if window and window.stated:
        return [counted, overflowed]
    return [counted, Guessed(reported), overflowed] if reported >= SMALLEST_REAL else []


def _read_too_little(situation: Situation, outcome: Answered) -> list[Lesson]:
    """Ollama drops the oldest messages, and counts what is left."""
    reply, size, advertised = outcome.reply, situation.size, situation.known.advertised
    read = reply.usage.input
    if not (read < outcome.least_tokens or signs.fills_window(situation, read)):
        return []
    if not signs.counts_the_request(situation, reply):
        return []
    lesson: Lesson
    if read <= advertised < size * _NEAR_ADVERTISED:
        tokens, lesson = advertised, Stated(Window(advertised, "server", truncates=True))
    else:
        # Ollama writes on past its window, up to the output limit; other servers stop at the window.
        stopped_at_window = reply.stop == "length" and reply.usage.output < situation.envelope.limit
        filled = read + reply.usage.output if stopped_at_window else read
        tokens = max(filled, min(signs.fitted_before(situation), int(size * _BELOW_FAILED)))
        if tokens < _SMALLEST_READ:  # no window is that small, so at most whole messages were dropped
            if size <= SMALLEST_REAL or signs.never_dropped(situation) > tokens * (1 + signs.DOUBT):
                return []  # more likely another tokenizer behind the same name, or a count of something else
            tokens = SMALLEST_REAL
        lesson = Guessed(tokens, truncates=True)
    low_estimate = [Counted(int(tokens * ASSUMED_EXCESS))] if size <= tokens else []
    return [*low_estimate, lesson, Overflowed("truncation", read)]


def _blank_again(situation: Situation, outcome: Answered) -> list[Lesson]:
    """LM Studio, behind a gateway, answers an overflow with nothing. Models do that too, but seldom twice in a row."""
    beliefs, window, size = situation.beliefs, situation.window, situation.size
    if outcome.stage != "whole" or not signs.is_blank(outcome.reply) or not (beliefs.blanks or beliefs.guess):
        return []
    if (window and window.source != "guess" and size < window.tokens * _BELOW_FAILED) or size < SMALLEST_REAL:
        return []
    if size <= situation.known.read_whole:
        return []
    return [Guessed(int(size * _BELOW_FAILED)), Overflowed("blank", 0)]


SIGNS: tuple[Callable[[Situation, Answered], list[Lesson]], ...] = (
    _counted_over_window,
    _no_room_to_begin,
    _read_too_little,
    _blank_again,
)
