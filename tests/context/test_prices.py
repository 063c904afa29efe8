import pytest
from genai_prices import Usage as ListedUsage
from genai_prices import calc_price

from proxy.context.prices import cache_terms
from proxy.protocols import PROTOCOLS
from proxy.protocols.usage import Usage
from proxy.upstream.catalogue import look_up

HOUR = {"type": "ephemeral", "ttl": "1h"}


@pytest.mark.parametrize("model", ["claude-haiku-5-5", "claude-sonnet-5-5", "gpt-5.6-sol", "gemini-3.1-pro-preview"])
@pytest.mark.parametrize("size", [50_000, 100_000, 100_001, 250_000, 300_000])
def test_a_bill_is_what_the_catalogue_itself_works_out(model, size):
    written = 0 if "gemini" in model else 4000
    listed = ListedUsage(input_tokens=size, cache_read_tokens=40_000, cache_write_tokens=written, output_tokens=900)
    bill = look_up(model, "").prices.bill("client", model, Usage(size, 40_000, written, 900))
    assert bill.dollars == pytest.approx(float(calc_price(listed, model).total_price))


def test_a_write_for_an_hour_costs_twice_the_input_price():
    prices = look_up("claude-opus-4-5", "").prices
    assert prices.bill("client", "m", Usage(1000, 0, 1000, 0, 600)).units == 600 * 2 + 400 * 1.25


@pytest.mark.parametrize(("model", "tokens"), [("claude-haiku-5-5", 100_000), ("gpt-5.5", 272_000), ("gpt-4o", 0)])
def test_the_size_above_which_input_costs_more(model, tokens):
    assert look_up(model, "").prices.tier_tokens == tokens


@pytest.mark.parametrize(
    ("model", "fields", "marks", "read", "write", "minutes"),
    [
        ("claude-sonnet-5-5", {}, [{"type": "ephemeral"}], 0.05, 1.25, 5),
        ("claude-sonnet-5-5", {}, [HOUR], 0.05, 2, 60),
        ("claude-sonnet-5-5", {"cache_control": HOUR}, [], 0.05, 2, 60),
        ("claude-of-tomorrow", {}, [{"ttl": ["nonsense"]}], 0.1, 1.25, 5),
        ("gpt-6.1-sol", {}, [], 0.05, 1.25, 30),
        ("gpt-6.1-sol", {"prompt_cache_options": {"ttl": "12h"}}, [], 0.05, 1.25, 720),
        ("gpt-5.1", {}, [], 0.1, 1, 1440),
        ("gpt-5.1", {"prompt_cache_retention": "in_memory"}, [], 0.1, 1, 60),
        ("gpt-4o", {"prompt_cache_retention": "24h"}, [], 0.5, 1, 1440),
        ("deepseek-chat", {}, [], 0.02, 1, 1440),
    ],
)
def test_the_cache_terms_of_a_request(model, fields, marks, read, write, minutes):
    terms = cache_terms(look_up(model, "").prices, PROTOCOLS["chat"].envelope(fields), marks)
    assert (terms.read, terms.write, terms.lifetime // 60) == pytest.approx((read, write, minutes))
