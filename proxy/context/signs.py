"""What an estimate, a reply's usage and its stop say about the window.

A false alarm throws context away, so the innocent causes of low usage and of a length stop are ruled out first.
"""

from proxy.context.outgoing import adds_usage_option, lacks_usage
from proxy.context.situation import Situation
from proxy.context.tokens import DEFAULT_RATIO, Counter, count_text, scale_of
from proxy.context.view import View
from proxy.context.windows import SMALLEST_REAL
from proxy.protocols.message import Reply

DOUBT = 0.35  # by which the estimate of what no provider has counted may be off
_PROBE_STEP = 1.25  # a count is asked for when a request is this much larger than any that was counted
_CLOSER_PROBE_STEP = 1.08  # or this much, after a count that was low, but not low enough to tell
_JUMP = 1.5  # of the estimate; tokenizers differ by less
_WORTH_COUNTING = 400  # tokens that no provider has counted
_LEAST_COUNT = 200  # tokens; less is a placeholder, not a count
_FAR_FROM_WINDOW = 0.7  # of a stated window: no server truncates a request that is estimated under this
_LOW_OF_MEASURED, _LOW_OF_ESTIMATED = 0.85, 0.5  # of the estimate: usage under this is worth a count of our own
_FULL = 0.99  # of the window
_LEAST_OF_NEWEST = 0.4  # of the newest message, which no cache has seen: usage that leaves the cache out is still above
_LEAST_OF_KEPT = 0.6  # of the system prompt and the newest message, which a server that drops old messages keeps
_LEAST_OF_FITTED = 0.5  # of an earlier request: a server that truncates still reads this much
_BLOCK, _BLOCK_SLACK = 1024, 16  # windows are multiples of the one, and servers cut a few tokens short of them
_THRIFTIEST = 0.7  # of our tokenizer's count: no provider's tokenizer makes fewer tokens of a text
_STEADY = 0.95  # of a provider's own earlier count: the same text does not count less than this
_SAME_WEIGHT_SHARE = 20  # the old part of a request is unchanged if it differs by less than one in so many bytes
_MOST_TOKENS_A_BYTE, _MOST_BYTES_A_TOKEN, _MOST_TEMPLATE = 2, 12, 2000  # usage outside these counts something else
_NOTICEABLE_GROWTH = 20  # tokens
_STALLED = 0.3  # of the expected growth: a count that grew by less may be a truncating server's
_AS_EXPECTED = 0.995  # of the estimate
_AT_LIMIT_REPORTED, _AT_LIMIT_ESTIMATED = 0.9, 0.5  # of the output limit: a reply this long has stopped there
_AT_WINDOW_REPORTED, _AT_WINDOW_ESTIMATED = 0.95, 0.8  # of the window, likewise
_ROUND_CAPS, _CAP_SLACK, _LEAST_CAP = (256, 1000), 2, 250  # a provider's own output cap is a multiple of these


def is_near_edge(situation: Situation) -> bool:
    """Return whether the estimate's doubt spans the edge of the window."""
    window, meter = situation.window, situation.meter
    if window is None:
        return False
    scale = scale_of(meter, situation.model, situation.view.layout.moves) if situation.counted else situation.scale
    size = scale.size(situation.weight)
    if meter and not scale.tokens:  # the view has moved, and its ratio is known
        return False
    uncounted = size - scale.tokens
    return uncounted >= _WORTH_COUNTING and abs(size - window.tokens) <= uncounted * DOUBT


def is_doubtful(situation: Situation) -> bool:
    """Return whether the request may be too large even now, so that only its usage can vouch for the reply."""
    window = situation.window
    if window is None or not (window.stated or window.truncates) or not situation.edits_allowed:
        return False
    return situation.size > window.tokens or (window.source != "overflow" and is_near_edge(situation))


def may_be_cut_in_silence(situation: Situation) -> bool:
    """Return whether the server is known to truncate, and this request may be too large for it."""
    window = situation.window
    return window is not None and window.truncates and window.stated and is_doubtful(situation)


def wants_probe(situation: Situation) -> bool:
    """Return whether to ask for a count first: the client's stream will have none, and truncation would go unseen."""
    if situation.size < SMALLEST_REAL or not situation.edits_allowed:
        return False
    if not lacks_usage(situation) or adds_usage_option(situation):
        return False
    if situation.window:
        return is_doubtful(situation)
    read, probed = situation.known.read_whole, situation.beliefs.probed
    fell_short = 0 < read < probed * _STEADY
    step = _CLOSER_PROBE_STEP if fell_short else _PROBE_STEP
    return situation.grown and situation.size > step * max(read, probed)


def is_blank(reply: Reply) -> bool:
    return reply.stop == "end" and not any(
        part.text or part.kind != "text" for one in reply.messages for part in one.parts
    )


def read_more_than(reply: Reply, tokens: int) -> bool:
    return reply.usage.input * _FULL > tokens


def overcounts(situation: Situation, reported: int) -> bool:
    """Return whether a count is more than the request, or what is new in it, could make: a cache is counted twice."""
    scale = situation.scale
    if reported > _MOST_TOKENS_A_BYTE * situation.weight + _MOST_TEMPLATE:
        return True
    if not scale.tokens or reported < situation.size * _JUMP:
        return False
    return reported - scale.tokens > situation.weight - scale.weight + _MOST_TEMPLATE


def counts_the_request(situation: Situation, reply: Reply) -> bool:
    """A provider's own tools add rounds of their own to the usage."""
    if not reply.usage.input or situation.passive:
        return False
    return not (situation.envelope.hosted and any(message.of("other") for message in reply.messages))


def fills_window(situation: Situation, reported: int) -> bool:
    """Return whether a server that truncates has read just its window, of a request that is larger."""
    window = situation.window
    return (
        window is not None and window.truncates and situation.size > window.tokens and reported >= window.tokens * _FULL
    )


def looks_truncated(situation: Situation, reported: int) -> bool:
    """Return whether the usage is low enough, and in the right way, to be worth counting the request for."""
    window, size = situation.window, situation.size
    if situation.envelope.elastic or reported < _LEAST_COUNT:
        return False
    if reported >= size * (_LOW_OF_MEASURED if situation.scale.tokens else _LOW_OF_ESTIMATED):
        return False
    if size * (1 + DOUBT) <= situation.known.read_whole:  # the provider has lately taken more
        return False
    if window and window.stated and size < _FAR_FROM_WINDOW * window.tokens:
        return False
    if window and (window.truncates or (window.stated and size > window.tokens)):
        return True
    return not _may_leave_cache_out(situation, reported)


def never_dropped(situation: Situation) -> int:
    """Return the tokens that even a server which drops old messages has to read, up to its window."""
    return situation.fixed + _newest_tokens(situation)


def fitted_before(situation: Situation) -> int:
    """Return the size of the latest request on the path that this model has counted."""
    meter = situation.meter
    return meter.tokens if meter and meter.model == situation.model else 0


def least_tokens(situation: Situation, count: Counter) -> int:
    """Return a size that the whole prompt cannot be under. This is slow on a large request."""
    view, meter, setup_weight = situation.view, situation.meter, situation.setup_weight
    if meter and situation.scale.tokens and meter.setup_weight <= setup_weight:
        split = view.index(meter.depth)
        new = view.items[split:]
        new_turn = any(item.source.text for item in new if item.source.role != "assistant")
        drift = abs(view.weight_before(split) + setup_weight - meter.weight)
        # Providers drop the reasoning of earlier turns.
        if not (new_turn and _thinks(view)) and drift < meter.weight / _SAME_WEIGHT_SHARE:
            return int(_STEADY * meter.tokens + _THRIFTIEST * count_text([item.message for item in new], count)[0])
    return int(_THRIFTIEST * count_text(view.messages(), count)[0])


def calibrates(situation: Situation, reported: int) -> bool:
    """Return whether usage can be trusted as a count of what was sent. One that stops growing may be truncated."""
    scale, weight, elastic = situation.scale, situation.weight, situation.envelope.elastic
    if reported > _MOST_TOKENS_A_BYTE * weight + _MOST_TEMPLATE or reported * _MOST_BYTES_A_TOKEN < weight:
        return elastic and reported >= _LEAST_COUNT
    if overcounts(situation, reported):
        return False
    expected = scale.tokens_in(weight - scale.weight)
    stalled = bool(scale.tokens) and expected > _NOTICEABLE_GROWTH and reported - scale.tokens < expected * _STALLED
    return elastic or not stalled or reported > situation.size * _AS_EXPECTED


def reply_hit_window(situation: Situation, reply: Reply) -> bool:
    """Return whether a reply stopped because the window was full, and not at the output limit."""
    usage, window, limit = reply.usage, situation.window, situation.envelope.limit
    if situation.envelope.warms_cache:
        return False
    if reply.stop != "length":  # llama.cpp says "completed" on Responses
        if window is None or not window.stated or reply.stop != "end" or not usage.output:
            return False
        return 0 <= window.tokens - usage.input - usage.output <= 1
    output = usage.output or int(sum(message.weight for message in reply.messages) * DEFAULT_RATIO)
    if limit and output >= limit * (_AT_LIMIT_REPORTED if usage.output else _AT_LIMIT_ESTIMATED):
        return False
    if window and window.source != "guess":
        share = _AT_WINDOW_REPORTED if usage.input else _AT_WINDOW_ESTIMATED
        return (usage.input or situation.size) + output >= window.tokens * share
    if (usage.input or situation.size) + output < situation.known.read_whole * _AT_WINDOW_REPORTED:
        return False
    if not usage.input:  # unreported reasoning may have used the limit up
        return not limit and not reply.text
    return not _is_round_cap(usage.output)


def prompt_filled_window(situation: Situation, reply: Reply) -> bool:
    """Return whether a length stop means that the prompt alone was too long. Its usage is then the window's size."""
    if reply.stop != "length" or reply.usage.output or any(message.parts for message in reply.messages):
        return False
    reported, window = reply.usage.input, situation.window
    full = reported < situation.size * _STEADY or (window is not None and reported >= window.tokens * _FULL)
    return full and reported >= _LEAST_COUNT and reply_hit_window(situation, reply)


def _may_leave_cache_out(situation: Situation, reported: int) -> bool:
    """Some gateways' usage counts only what was not cached.

    A server that truncates drops old messages, or cuts at its window. Either way it still reads about as much as
    has fitted before.
    """
    fitted, newest = fitted_before(situation), _newest_tokens(situation)
    if situation.size <= fitted:
        return True
    if reported < newest * _LEAST_OF_NEWEST:
        return False
    cut_at_window = -reported % _BLOCK < _BLOCK_SLACK
    return reported < fitted * _LEAST_OF_FITTED or (
        reported < never_dropped(situation) * _LEAST_OF_KEPT and not cut_at_window
    )


def _newest_tokens(situation: Situation) -> int:
    return situation.scale.tokens_in(situation.view.items[-1].message.weight)


def _is_round_cap(output: int) -> bool:
    return output > _LEAST_CAP and any((output + _CAP_SLACK) % step <= 2 * _CAP_SLACK for step in _ROUND_CAPS)


def _thinks(view: View) -> bool:
    return any(part.kind == "thinking" for item in view.items for part in item.message.parts)
