"""The names in a text that a model cannot guess: paths, identifiers and ids."""

import re
import string
from collections.abc import Iterable

from proxy.protocols.message import Message
from proxy.protocols.wire import utf8

_KEPT = (string.ascii_letters + string.digits + "_./-").encode()
_SEPARATE = bytes(byte if byte in _KEPT else 32 for byte in range(256))
_ESCAPES = re.compile(rb"\\[ntr]|\\u[0-9a-fA-F]{4}")
_MOST_TEXT = 400_000
_NOT_A_PLAIN_WORD = re.compile(rb" (?=[^ ]{6})([A-Z]?+[a-z]*+[^ ]++)").findall
_UNGUESSABLE = re.compile(
    r"(?=.{6,160}$)(?=[^A-Za-z]*+[A-Za-z][^A-Za-z]*+[A-Za-z])"
    r"(?:.*?(?:[a-z][A-Z]|\w[_./]\w|[A-Za-z]\d+[A-Za-z]|[a-z]-[a-z]+-[a-z])|[A-Z]+-?\d{3})"
).match


def names_in(text: str, *, escaped: bool = False) -> list[str]:
    """Return each name once, in the order of first appearance. `escaped` text is JSON."""
    data = utf8(f" {text}" if len(text) <= _MOST_TEXT else f" {text[: _MOST_TEXT // 2]} {text[-_MOST_TEXT // 2 :]}")
    words = _NOT_A_PLAIN_WORD((_ESCAPES.sub(b" ", data) if escaped else data).translate(_SEPARATE))
    return list(filter(_UNGUESSABLE, {word.strip(b".-").decode(): 0 for word in words}))


def names_by_slot(message: Message) -> dict[int, list[str]]:
    """Return the names in each part of a message. They are remembered on it, since each prune asks again."""
    if message.names is None:
        parts = [part for part in message.parts if part.kind in ("text", "call", "result")]
        message.names = {part.slot: names_in(part.text, escaped=part.kind == "call") for part in parts}
    return message.names


def fitting(names: Iterable[str], weight: int) -> list[str]:
    """Return the first names that together have at most this weight."""
    chosen = []
    for name in names:
        if (weight := weight - len(name) - 1) < 0:
            break
        chosen.append(name)
    return chosen
