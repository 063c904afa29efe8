"""The bill of a replay: what a provider with a prompt cache would charge for each request."""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from proxy.config import Limits
from proxy.log.entries import Bill, Purpose, Totals, totals_of
from proxy.protocols.message import Message
from proxy.protocols.protocol import Envelope, Protocol
from proxy.protocols.request import Request, history_start, parse, shared_messages
from proxy.protocols.usage import Usage
from proxy.simulation.cache import PromptCache
from proxy.upstream.catalogue import Listing, look_up

_NO_LIMITS = Limits(messages=1 << 30, json_values=1 << 40)  # what is replayed has been let in before


@cache
def listing(model: str) -> Listing:
    return look_up(model, "")


class Billing:
    def __init__(self, protocol: Protocol, bytes_per_token: float) -> None:
        self._protocol, self._bytes_per_token = protocol, bytes_per_token
        self._caches: dict[str, PromptCache] = {}  # by model
        self._latest: Request | None = None
        self._bills: list[Bill] = []

    def totals(self, requests: int) -> Totals:
        return totals_of(tuple(self._bills), requests=requests)

    def tokens_in(self, weight: int) -> int:
        return int(weight / self._bytes_per_token)

    def read(self, body: bytes) -> Request:
        """Parse a body that the proxy would send. Only what differs from the one before takes work."""
        start, earlier = history_start(self._protocol, body), self._latest
        reused = shared_messages(body, start, earlier) if earlier else 0
        self._latest = parse(self._protocol, body, start, _NO_LIMITS, earlier, reused)
        return self._latest

    def charge(
        self, purpose: Purpose, envelope: Envelope, messages: Sequence[Message], now: float, output: int
    ) -> Bill:
        model = envelope.model
        if model not in self._caches:
            self._caches[model] = PromptCache(listing(model).prices.lifetime)
        usage = self._caches[model].charge(self._protocol, envelope, messages, now, self._bytes_per_token)
        return self.add(purpose, model, replace(usage, output=output))

    def add(self, purpose: Purpose, model: str, usage: Usage) -> Bill:
        self._bills.append(listing(model).prices.bill(purpose, model, usage))
        return self._bills[-1]
