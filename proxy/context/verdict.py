"""What a reply's usage and stop say about the window.

A false alarm throws context away, so the innocent causes of low usage and of a length stop are ruled out first.
"""

from proxy.context.tokens import Counter, Scale, count_text
from proxy.context.view import View
from proxy.log.entries import Meter, Window
from proxy.protocols.message import Reply
from proxy.protocols.protocol import Envelope

_LEAST_WINDOW = 200  # less is a placeholder, not a count


def looks_low(reported: int, scale: Scale, weight: int, envelope: Envelope, window: Window | None) -> bool:
    """Return whether the usage is far enough below the estimate to be worth counting for."""
    estimate = scale.size(weight)
    if envelope.elastic or reported < _LEAST_WINDOW or (window and window.stated and estimate < 0.7 * window.tokens):
        return False
    return reported < estimate * (0.85 if scale.tokens else 0.5)


def could_be_truncated(
    reported: int, estimate: int, fitted: int, fixed: int, newest: int, window: Window | None
) -> bool:
    """Rule out usage that only leaves cached tokens out, as some gateways' does.

    A server that truncates drops old messages, or cuts at its window. Either way it still reads about as much as
    has `fitted` before.
    """
    if window and (window.truncates or (window.stated and estimate > window.tokens)):
        return True
    if estimate <= fitted:
        return False
    if reported < newest * 0.4:  # which no cache has seen
        return True
    return reported >= fitted / 2 and (reported >= (fixed + newest) * 0.6 or -reported % 1024 < 16)


def least_tokens(view: View, meter: Meter | None, scale: Scale, setup_weight: int, count: Counter) -> int:
    """Return a size that the whole prompt cannot be under."""
    if meter and scale.tokens and meter.setup_weight <= setup_weight:
        split = view.index(meter.depth)
        old, new = view.items[:split], view.items[split:]
        # Providers drop the reasoning of earlier turns.
        if not (any(item.source.text for item in new if item.source.role != "assistant") and _thinks(view)):
            unchanged = abs(view.weight_before(len(old)) + setup_weight - meter.weight) < meter.weight / 20
            if unchanged:
                return int(0.95 * meter.tokens + 0.7 * count_text([item.message for item in new], count)[0])
    return int(0.7 * count_text(view.messages(), count)[0])


def calibrates(reported: int, scale: Scale, weight: int, envelope: Envelope) -> bool:
    """Return whether usage can be trusted as a count of what was sent. One that stops growing may be truncated."""
    if not reported or reported > 2 * weight + 2000 or reported * 12 < weight:
        return envelope.elastic and reported >= _LEAST_WINDOW
    expected = scale.tokens_in(weight - scale.weight)
    stalled = bool(scale.tokens) and expected > 20 and reported - scale.tokens < expected * 0.3
    return envelope.elastic or not stalled or reported > scale.size(weight) * 0.995


def ran_out(reply: Reply, limit: int, sent: int, window: Window | None) -> bool:
    """Return whether a reply stopped because the window was full, and not at the output limit."""
    usage = reply.usage
    if reply.stop != "length":  # llama.cpp says "completed" on Responses
        exact = window is not None and window.stated and usage.output > 0
        return (
            exact
            and window is not None
            and reply.stop == "end"
            and 0 <= window.tokens - usage.input - usage.output <= 1
        )
    output = usage.output or sum(message.weight for message in reply.messages) // 3
    if limit and output >= limit * (0.9 if usage.output else 0.5):
        return False
    if window and window.source != "guess":
        return (usage.input or sent) + output >= window.tokens * (0.95 if usage.input else 0.8)
    if not usage.input:  # unreported reasoning may have used the limit up
        return not limit and not reply.text
    return not any(usage.output > 250 and (usage.output + 2) % step <= 4 for step in (256, 1000))  # the provider's cap


def choked(reply: Reply, limit: int, sent: int, window: Window | None) -> bool:
    """Return whether a length stop means that the prompt alone was too long. Its usage is then the window's size."""
    if reply.stop != "length" or reply.usage.output or any(message.parts for message in reply.messages):
        return False
    reported = reply.usage.input
    full = reported < sent * 0.95 or (window is not None and reported >= window.tokens * 0.99)
    return full and reported >= _LEAST_WINDOW and ran_out(reply, limit, sent, window)


def useful_output(envelope: Envelope, window: int) -> int:
    """Return the least room for output that is worth sending a request for."""
    return min(envelope.limit, max(min(16_000, window // 8), min(envelope.thinking_budget, 2048)))


def _thinks(view: View) -> bool:
    return any(part.kind == "thinking" for item in view.items for part in item.message.parts)
