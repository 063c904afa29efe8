"""Whether a request asks its provider to keep the prompt in the cache, and for how long."""

from collections.abc import Iterable

from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json

HOUR = 3600.0
_TTL_SECONDS = {"5m": 300.0, "30m": 1800.0, "1h": HOUR, "12h": 12 * HOUR, "24h": 24 * HOUR}


def seconds_of(mark: object) -> float:
    """Return the lifetime that a cache marker names, or 0 if it names none."""
    ttl = mark.get("ttl") if isinstance(mark, dict) else None
    return _TTL_SECONDS.get(ttl, 0.0) if isinstance(ttl, str) else 0.0


def least_seconds(fields: Json, marks: Iterable[Json]) -> float:
    """Return the longest lifetime that the request asks for, or 0 if it leaves that to the provider."""
    asked = max(map(seconds_of, (fields.get("prompt_cache_options"), fields.get("cache_control"), *marks)))
    return max(asked, 24 * HOUR) if fields.get("prompt_cache_retention") == "24h" else asked


def kept_in_memory(fields: Json) -> bool:
    """Return whether the request declines OpenAI's extended retention, so that an entry lasts an hour at most."""
    return fields.get("prompt_cache_retention") in ("in_memory", "in-memory")


def caches_by_marker(protocol: Protocol) -> bool:
    """Return whether the protocol's maker caches nothing that a request does not mark."""
    return protocol.name == "messages"


def marks_whole_prompt(fields: Json) -> bool:
    return bool(fields.get("cache_control"))
