"""Takes an error out of its envelope, and leaves behind what only quotes the request or the model."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from proxy.protocols.error_quotes import without_quotes
from proxy.protocols.wire import Json, count, loads

_MOST_TEXT = 8000
_MOST_STRINGS = 64
_QUOTING = ("input", "param", "failed_generation", "previous_errors", "flagged_input")
_LABELS = ("type", "code", "status", "object")
_STATUS_KEYS = ("code", "status", "status_code", "http_code")
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|<[^<>]*>", re.DOTALL | re.IGNORECASE)


class ErrorBody(Struct, frozen=True):
    text: str  # all that it says in its own words, in lower case
    message: str
    numbers: dict[str, int]  # by their keys
    status: int  # as the body gives it, else 0


def opened(data: bytes, request: bytes = b"") -> ErrorBody:
    leaves = list(_leaves(_parsed(data)))
    strings = [(key, value[:_MOST_TEXT]) for key, value in leaves if isinstance(value, str) and not value.isdigit()]
    _, message = max(strings, key=lambda leaf: (leaf[0] not in _LABELS, len(leaf[1])), default=("", ""))
    codes = [str(value) for key, value in leaves if key in _STATUS_KEYS and isinstance(value, int | str)]
    return ErrorBody(
        text="\n".join(without_quotes(value, request) for _, value in strings[:_MOST_STRINGS])[:_MOST_TEXT].lower(),
        message=message,
        numbers={key: value for key, value in leaves if count(value)},
        status=next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), 0),
    )


def _parsed(data: bytes) -> Any:
    try:
        return loads(data)
    except (ValueError, RecursionError):
        text = data[:_MOST_TEXT].decode(errors="replace")
        return " ".join(_MARKUP.sub(" ", text).split()) if text.lstrip().startswith("<") else text


def _leaves(value: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield an envelope's values with their keys, also from JSON that a gateway put inside a string."""
    if depth > 12 or key.endswith(("id", "provider_name")) or key in _QUOTING:
        return
    if isinstance(value, str) and value.startswith(("{", "[")):
        value = _parsed(value.encode(errors="replace"))
    if isinstance(value, dict):
        inner: Json = {"error": value["error"]} if key in ("response", "choices") and "error" in value else value
        for name, item in inner.items():
            yield from _leaves(item, name, depth + 1)
    elif isinstance(value, list):
        for item in value[:20]:
            yield from _leaves(item, key, depth + 1)
    else:
        yield key, value
