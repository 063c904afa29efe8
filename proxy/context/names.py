"""The names in a text that a model cannot guess: paths, identifiers and ids."""

import re
import string
from collections.abc import Iterable, Sequence
from itertools import chain

from proxy.protocols.message import Message, Part
from proxy.protocols.wire import utf8

_KEPT = (string.ascii_letters + string.digits + "_./-").encode()
_SEPARATE = bytes(byte if byte in _KEPT else 32 for byte in range(256))
_ESCAPES = re.compile(rb"\\[\\ntr]|\\u[0-9a-fA-F]{4}")
_JSON_START = re.compile(r'\s*(?:\[\s*)?(?:\{\s*)?"')
_MOST_TEXT = 400_000
_REACH = 1_500_000  # weight of messages that is searched for names to rank
_HALF_LIFE = 30_000  # weight after which a mention counts half
_OWN_MENTION = 6.0  # how much more a name counts when the model wrote it
_NAME_OVERHEAD = 8  # characters added to a name's length, so that the shortest do not win by that alone
# Codex: "Chunk ID: 1f2e\nWall time: 0.1 seconds\n...Output:\n"
_PREAMBLE = re.compile(
    r"\A(?:(?:Command|Chunk ID|Wall time|Process |Original token count|Exit code|Total output lines)[^\n]*\n)+Output:\n"
)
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


def output_of(part: Part) -> str:
    """Return a part's text without what an agent puts before a command's own output."""
    found = _PREAMBLE.match(part.text) if part.kind == "result" else None
    return part.text[found.end() :] if found else part.text


def names_by_slot(message: Message) -> dict[int, list[str]]:
    """Return the names in each part of a message. They are remembered on it, since each prune asks again."""
    if message.names is None:
        parts = [part for part in message.parts if part.kind in ("text", "call", "result")]
        message.names = {part.slot: names_in(output_of(part), escaped=_is_json(part)) for part in parts}
    return message.names


def _is_json(part: Part) -> bool:
    """Many tools wrap their output in JSON. Read as plain text, an escaped line break would join the next name."""
    return part.kind == "call" or (part.kind == "result" and bool(_JSON_START.match(output_of(part))))


def ranked_names(messages: Sequence[Message]) -> list[str]:
    """Rank names by how lately and how often they came up for their length, most of all in what the model wrote."""
    scores: dict[str, float] = {}
    behind = 0
    for message in reversed(messages):
        if behind > _REACH:
            break
        worth = (_OWN_MENTION if message.role == "assistant" else 1.0) / (1 + behind / _HALF_LIFE)
        for name in chain.from_iterable(names_by_slot(message).values()):
            scores[name] = scores.get(name, 0.0) + worth
        behind += message.weight
    return sorted(scores, key=lambda name: (-scores[name] / (len(name) + _NAME_OVERHEAD), name))


def fitting(names: Iterable[str], weight: int) -> list[str]:
    """Return the first names that together have at most this weight."""
    chosen = []
    for name in names:
        if (weight := weight - len(name) - 1) < 0:
            break
        chosen.append(name)
    return chosen
