"""Cache markers, as they stand on the blocks of a request."""

from proxy.protocols.wire import Json

ANTHROPIC_MARKER, OPENAI_MARKER = MARKER_KEYS = "cache_control", "prompt_cache_breakpoint"


def markers_in(blocks: object) -> tuple[Json, ...]:
    """Return the values of the cache markers on these blocks, and on the blocks inside them."""
    if not isinstance(blocks, list):
        return ()
    found = [(*markers_in(block.get("content")), *map(block.get, MARKER_KEYS)) for block in blocks]
    return tuple(marker for markers in found for marker in markers if isinstance(marker, dict))


def has_marker(raw: bytes) -> bool:
    return b"cache_" in raw and any(key.encode() in raw for key in MARKER_KEYS)


def without_mark(block: Json) -> Json:
    return {key: value for key, value in block.items() if key not in MARKER_KEYS}


def cache_mark(block: Json) -> Json:
    return {"cache_control": block["cache_control"]} if block.get("cache_control") else {}
