"""What tokens cost, and so what a call cost."""

from collections.abc import Iterable

from msgspec import Struct

from proxy.log.entries import Bill, Purpose
from proxy.protocols.protocol import Envelope
from proxy.protocols.retention import HOUR, kept_in_memory, least_seconds
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json

GRACE = 30.0  # seconds past its stated lifetime after which a cache entry is surely gone


class Tier(Struct, frozen=True, gc=False):
    """The prices of a whole call whose prompt has more than `above` tokens, in units of the lowest input price."""

    above: int
    input: float
    read: float
    write: float
    long_write: float
    output: float


class Prices(Struct, frozen=True, gc=False):
    """In units of the plain input price. The defaults are the most common terms."""

    read: float = 0.1
    write: float = 1.25
    output: float = 5.0
    lifetime: float = HOUR  # seconds after which a cache entry is surely gone, if the request asks for nothing
    dollars: float | None = None  # for one input token
    long_write: float = 2.0  # for an entry that is kept for an hour or more
    tiers: tuple[Tier, ...] = ()  # for long prompts, the lowest first
    by_marker: bool = False  # the model caches only what a request marks, on whatever protocol

    @property
    def tier_tokens(self) -> int:
        """Return the size of prompt above which input costs more, or 0 if there is none."""
        return next((tier.above for tier in self.tiers if tier.input > 1), 0)

    def at(self, prompt_tokens: int) -> Tier:
        for tier in reversed(self.tiers):
            if prompt_tokens > tier.above:
                return tier
        return Tier(0, 1.0, self.read, self.write, self.long_write, self.output)

    def bill(self, purpose: Purpose, model: str, usage: Usage, *, reported: bool = True) -> Bill:
        tier = self.at(usage.input)
        units = (
            tier.input * max(0, usage.input - usage.cached - usage.written)
            + tier.read * usage.cached
            + tier.write * (usage.written - usage.written_long)
            + tier.long_write * usage.written_long
            + tier.output * usage.output
        )
        dollars = None if self.dollars is None else round(units * self.dollars, 8)
        return Bill(purpose, model, usage, reported, round(units, 1), dollars)


class CacheTerms(Struct, frozen=True, gc=False):
    """What the cache costs one request, in units of the plain input price."""

    read: float
    write: float
    lifetime: float  # seconds after which an entry is surely gone


def cache_terms(prices: Prices, envelope: Envelope, marks: Iterable[Json] = ()) -> CacheTerms:
    """`marks` are the cache markers in the request's messages; the envelope has the others."""
    asked = least_seconds(envelope.fields, (*envelope.marks, *marks))
    lifetime = min(prices.lifetime, HOUR) if kept_in_memory(envelope.fields) else prices.lifetime
    if asked:
        lifetime = max(lifetime, asked + GRACE)
    # Only Anthropic's hour has a price of its own. No list names one for OpenAI's 12 and 24 hours.
    return CacheTerms(prices.read, prices.long_write if asked == HOUR else prices.write, lifetime)
