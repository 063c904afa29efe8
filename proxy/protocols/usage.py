"""The tokens that a call used, and how each protocol spells them."""

from msgspec import Struct

from proxy.protocols.wire import Json, count


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """Its encoding is part of the store's format: add fields only at the end."""

    input: int = 0  # cached tokens included
    cached: int = 0
    written: int = 0  # tokens billed as a cache write
    output: int = 0  # thinking included
    written_long: int = 0  # those among `written` that the cache keeps for longer, at a higher price


def read_chat_usage(body: Json) -> Usage:
    usage = _section(body, "usage")
    details = _section(usage, "prompt_tokens_details")
    prompt = count(usage.get("prompt_tokens"))
    cached = (
        count(details.get("cached_tokens"))
        or count(usage.get("prompt_cache_hit_tokens"))  # DeepSeek
        or count(usage.get("cached_tokens"))  # Kimi
    )
    written = count(details.get("cache_write_tokens")) or count(usage.get("cache_creation_input_tokens"))  # LiteLLM
    for_an_hour = _written_for_an_hour(_section(details, "cache_creation_token_details"), written)  # LiteLLM
    return Usage(prompt, cached, written, _output(usage, "completion_tokens", prompt, cached + written), for_an_hour)


def read_messages_usage(body: Json) -> Usage:
    usage = _section(body, "usage")
    cached, written = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    prompt = count(usage.get("input_tokens")) + cached + written
    for_an_hour = _written_for_an_hour(_section(usage, "cache_creation"), written)
    return Usage(prompt, cached, written, count(usage.get("output_tokens")), for_an_hour)


def read_responses_usage(body: Json) -> Usage:
    usage = _section(body, "usage")
    details = _section(usage, "input_tokens_details")
    prompt = count(usage.get("input_tokens"))
    cached, written = count(details.get("cached_tokens")), count(details.get("cache_write_tokens"))
    return Usage(prompt, cached, written, _output(usage, "output_tokens", prompt, cached + written))


def write_chat_usage(usage: Usage) -> Json:
    details: Json = {"cached_tokens": usage.cached, "cache_write_tokens": usage.written}
    if usage.written_long:
        details["cache_creation_token_details"] = _by_lifetime(usage)
    return {
        "prompt_tokens": usage.input,
        "prompt_tokens_details": details,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }


def write_messages_usage(usage: Usage) -> Json:
    written: Json = {
        "input_tokens": usage.input - usage.cached - usage.written,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.written,
        "output_tokens": usage.output,
    }
    if usage.written_long:
        written["cache_creation"] = _by_lifetime(usage)
    return written


def write_responses_usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.written},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input + usage.output,
    }


def _section(holder: Json, key: str) -> Json:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _output(usage: Json, key: str, prompt: int, from_cache: int) -> int:
    """Gemini and xAI bill thinking as output, and count it in the total alone."""
    stated = count(usage.get(key))
    unexplained = count(usage.get("total_tokens")) - prompt - stated
    if not prompt or unexplained <= 0 or unexplained == from_cache:  # a gateway that leaves the cache out of the prompt
        return stated
    return stated + unexplained


def _written_for_an_hour(by_lifetime: Json, written: int) -> int:
    return min(written, count(by_lifetime.get("ephemeral_1h_input_tokens")))


def _by_lifetime(usage: Usage) -> Json:
    return {
        "ephemeral_5m_input_tokens": usage.written - usage.written_long,
        "ephemeral_1h_input_tokens": usage.written_long,
    }
