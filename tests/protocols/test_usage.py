import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.usage import Usage, read_chat_usage

PLAIN = {"prompt_tokens": 100, "completion_tokens": 10}
DIALECTS = {
    "thinking in the total alone": ({"total_tokens": 150}, Usage(100, 0, 0, 50)),
    "a total that is too low": ({"total_tokens": 100}, Usage(100, 0, 0, 10)),
    "a total and no prompt": ({"prompt_tokens": None, "total_tokens": 150}, Usage(0, 0, 0, 10)),
    "a total that counts the cache again": ({"cached_tokens": 60, "total_tokens": 170}, Usage(100, 60, 0, 10)),
    "DeepSeek": ({"prompt_cache_hit_tokens": 64}, Usage(100, 64, 0, 10)),
    "LiteLLM": ({"cache_creation_input_tokens": 30}, Usage(100, 0, 30, 10)),
    "details that are no object": ({"prompt_tokens_details": [1]}, Usage(100, 0, 0, 10)),
}


@pytest.mark.parametrize(("more", "expected"), DIALECTS.values(), ids=DIALECTS)
def test_usage_on_chat_completions(more, expected):
    assert read_chat_usage({"usage": PLAIN | more}) == expected


@pytest.mark.parametrize("name", ["chat", "messages"])
def test_writes_for_an_hour_are_told_from_the_others(name):
    protocol, usage = PROTOCOLS[name], Usage(100, 40, 50, 7, 30)
    assert protocol.reply(protocol.compose("m", [], usage, "end", "1")).usage == usage
