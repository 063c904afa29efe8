"""Text as the search index holds it: words of ASCII letters and digits, whatever the script.

Each character is folded by itself. So if a text holds a term, in any case, the text's words hold the term's.
"""

import re
from collections.abc import Iterator
from string import ascii_lowercase, digits, whitespace

from proxy.protocols.message import Part
from proxy.protocols.wire import json_object, utf8

TRIGRAM = 3  # characters, the fewest that the index can look for
_SYMBOLS = (ascii_lowercase + digits).encode()
_FOLDED = bytes(byte if byte < 0x80 else _SYMBOLS[byte % len(_SYMBOLS)] for byte in range(256))
# An alphabet's letters differ in their last byte alone. With the bytes before it left out, a trigram spans three of
# them, while a Chinese character keeps its three bytes and is a trigram by itself.
_DROPPED = bytes(set(range(0x80)) - set(_SYMBOLS + whitespace.encode())) + bytes(range(0xC0, 0xE0))
_INDIC_OR_THAI_LEAD = re.compile(rb"\xe0.", re.DOTALL)


def words_of(text: str) -> list[str]:
    """Return the distinct words that are long enough to look for."""
    folded = text.casefold()
    if not folded.isascii():
        folded = folded.replace("\u0131", "i").replace("\u0307", "")  # Turkish has an i with no dot, and an I with one
    words = _INDIC_OR_THAI_LEAD.sub(b"", utf8(folded)).translate(_FOLDED, _DROPPED).decode().split()
    return [word for word in dict.fromkeys(words) if len(word) >= TRIGRAM]


def readings(part: Part) -> Iterator[str]:
    """Yield a part's text; and if that is JSON with escapes, as arguments and many results are, the strings in it."""
    yield f"{part.name} {part.text}" if part.kind == "call" else part.text
    pending: list[object] = [json_object(part.text)] if part.text.startswith("{") and "\\" in part.text else []
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case dict(fields):
                pending += [*fields, *fields.values()]
            case list(items):
                pending += items
