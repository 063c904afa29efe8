"""Prices and windows from the data that ships in genai-prices. Importing it is slow: call this off the event loop."""

import re
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.context.prices import GRACE, Prices, Tier
from proxy.protocols.retention import HOUR

# Seconds after which a cache entry is surely gone, by the model's name; the first row that matches counts.
# Too long an estimate only forgoes a free prune.
_LIFETIMES = (
    (re.compile(r"claude"), 300 + GRACE),
    (re.compile(r"gpt-(5\.[6-9]|[6-9])"), 1800 + GRACE),  # the default of `prompt_cache_options.ttl`
    (re.compile(r"gpt-(5|4\.1)"), 24 * HOUR),  # the default of `prompt_cache_retention`
    (re.compile(r"deepseek"), 24 * HOUR),  # "hours to days"
)
_RATES = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")


class Listing(Struct, frozen=True):
    prices: Prices = Prices()
    window: int = 0


def look_up(model: str, upstream: str) -> Listing:
    """Find a model at the upstream's provider, else by its name, as gateways keep it."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    provider = next((one for one in snapshot.providers if re.match(one.api_pattern, upstream)), None)
    name = model.lower()[:200]
    lifetime = next((seconds for pattern, seconds in _LIFETIMES if pattern.search(name)), Prices().lifetime)
    usual = Prices(lifetime=lifetime, by_marker="claude" in name)
    for candidate, wanted in ((provider, name), *((one, name.rpartition("/")[2]) for one in snapshot.providers)):
        makes = candidate and (
            candidate is provider or (candidate.model_match and candidate.model_match.is_match(wanted))
        )
        if candidate and makes and (found := candidate.find_model(wanted, all_providers=snapshot.providers)):
            return Listing(_prices(found.get_prices(datetime.now(UTC)), usual), found.context_window or 0)
    return Listing(usual)


def _prices(listed: Any, usual: Prices) -> Prices:
    rates = [getattr(listed, name, None) for name in _RATES]
    if not (unit := _rate(rates[0], 0)):
        return usual

    def tier(above: int) -> Tier:
        plain, read, write, long_write, output = (_rate(rate, above) / unit for rate in rates)
        if not long_write:  # gateways leave Anthropic's price for an hour off their lists
            long_write = usual.long_write * plain if usual.by_marker else write or plain
        return Tier(above, plain, read or plain, write or plain, long_write, output)

    base, starts = tier(0), sorted({step.start for rate in rates for step in getattr(rate, "tiers", ())})
    return replace(
        usual,
        read=base.read,
        write=base.write,
        long_write=base.long_write,
        output=base.output,
        dollars=unit / 1e6,
        tiers=tuple(map(tier, starts)),
    )


def _rate(price: Any, above: int) -> float:
    """Return the dollars for a million tokens, in a prompt of more than `above` tokens."""
    reached = [step for step in getattr(price, "tiers", ()) if step.start <= above]
    if reached:
        return float(max(reached, key=lambda step: step.start).price)
    return float(getattr(price, "base", price) or 0)
