"""Token estimates: the provider's last count on the path, plus weight times a ratio for what is new."""

import re
from collections.abc import Callable, Iterable

from msgspec import Struct

from proxy.log.entries import Meter
from proxy.protocols.message import Message

Counter = Callable[[str], int]

DEFAULT_RATIO = 1 / 3  # Claude has about 2.9 bytes a token on agents' traffic, other models up to 4.7
_SMALL = 6000  # weight; below it a chat template's own text distorts the ratio
_LEAST_RATIO = 1 / 8  # a lower one comes from repetitive text, and would not hold for what follows
_USUAL_RATIOS = 1 / 4, 1 / 2  # to which the ratio of a small request is held
# Of our own count to the provider's. With no vocabulary only pieces are counted, which may each be several tokens.
_LEAST_FACTOR, _USUAL_FACTOR, _MOST_FACTOR = 0.9, 1.25, 4.0
_SAMPLE_MESSAGES, _LEAST_SAMPLE = 40, 500  # the latest that the provider has counted, and the tokens that they need
_NOISE = 0.8  # two estimates that are this close are equally good
_SLICE = 65_536  # characters that are matched at a time, so that other threads get a turn
_PIECES = re.compile(r"[^\W\d]{1,24}|\d{1,3}|[^\w\s]{1,64}(?![^\W\d])")


class Scale(Struct, frozen=True, gc=False):
    """Turns a request's weight into tokens."""

    ratio: float = DEFAULT_RATIO
    tokens: int = 0  # counted by the provider ...
    weight: int = 0  # ... for this much of the request

    def size(self, weight: int) -> int:
        return max(0, self.tokens + int((weight - self.weight) * self.ratio))

    def tokens_in(self, weight: int) -> int:
        return int(weight * self.ratio)

    def weight_of(self, tokens: float) -> int:
        return int(tokens / self.ratio)


def scale_of(meter: Meter | None, model: str, moves: int) -> Scale:
    if meter is None:
        return Scale()
    ratio = max(meter.tokens / max(1, meter.weight), _LEAST_RATIO)
    if meter.weight < _SMALL:
        ratio = _clamped(ratio, *_USUAL_RATIOS)
    if meter.model != model:
        return Scale(max(ratio, DEFAULT_RATIO))
    return Scale(ratio, meter.tokens, meter.weight) if meter.moves == moves else Scale(ratio)


def count_pieces(text: str) -> int:
    """Count the runs that tokenizers split text into before they merge: few give fewer tokens than this."""
    return sum(len(_PIECES.findall(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))


def count_text(messages: Iterable[Message], count: Counter) -> tuple[int, int]:
    """Return the tokens and the weight of what every provider counts: no thinking, images or files."""
    parts = [part for message in messages for part in message.parts]
    texts = [part for part in parts if part.kind in ("text", "call", "result") and not part.media]
    return sum(count(part.text) for part in texts), sum(part.weight for part in texts)


def refined(scale: Scale, weight: int, old: list[Message], new: list[Message], count: Counter) -> Scale:
    """Count the new messages with a real vocabulary, in the proportion that it has to the provider's on the old."""
    tokens, counted = count_text(new, count)
    sample, sampled = count_text(old[-_SAMPLE_MESSAGES:], count)
    factor = _USUAL_FACTOR
    if scale.tokens and sample > _LEAST_SAMPLE:
        factor = _clamped(scale.ratio * sampled / sample, _LEAST_FACTOR, _MOST_FACTOR)
    tokens, plain = int(tokens * factor), scale.tokens_in(counted)
    if scale.tokens and plain * _NOISE < tokens < plain:  # too low is the worse error
        tokens = plain
    return Scale(scale.ratio, scale.size(weight - counted) + tokens, weight)


def _clamped(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
