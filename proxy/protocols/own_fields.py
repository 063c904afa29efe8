"""Which of a client's fields go into a request of the proxy's own."""

from proxy.protocols.wire import Json, count

NOT_FOR_SUMMARIES = frozenset(
    {"n", "stop", "stop_sequences", "prediction", "background", "compaction", "fallback_credit_token"}
    | {"thread", "stream_options"}
)
GENERATION_KEYS = frozenset(
    {"model", "stream", "tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "top_k", "seed"}
    | {"context_management", "cache_control", "prompt_cache_key", "top_logprobs"}
    | NOT_FOR_SUMMARIES
)
ROUTING_KEYS = ("provider", "inference_geo", "billing_policy")  # OpenRouter's and Anthropic's, on any protocol
_LEAST_LIMIT, _MOST_LIMIT, _SAFE_LIMIT = 4096, 16_000, 8192  # tokens of output; nearly every model takes the last


def summary_limit(model: str, like: Json, key: str) -> int:
    """Return room to think and to summarize. The client's own limit shows what its model accepts, and no other's."""
    return min(max(count(like.get(key)), _LEAST_LIMIT), _MOST_LIMIT) if like.get("model") == model else _SAFE_LIMIT
