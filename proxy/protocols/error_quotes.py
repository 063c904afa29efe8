"""Removes from an error's sentence what it only quotes from the request: a user may write about overflows too."""

import re

from proxy.protocols.wire import dumps

_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`)"""
_ECHOES = re.compile(
    r"input_value=.*?(?=, input_type=|\Z)"  # pydantic: "[type=dict_type, input_value='Hi', input_type=str]"
    rf"|(?:invalid type: string|unknown variant|invalid value:) {_STRING}",  # serde; OpenAI
    re.DOTALL | re.IGNORECASE,
)
# FastAPI servers, vLLM among them, print pydantic's list of faults, each with the value that it is about.
_INPUT_KEY = re.compile(r"""['"]input['"]: ?""")
_TOKEN = re.compile(rf"{_STRING}|[\[\]{{}}(),]", re.DOTALL)
_QUOTED = re.compile(rf"(?<!\w){_STRING}", re.DOTALL)
# A gateway quotes its provider's error, and the same error may well stand in the history, from an earlier run.
_OWN_KEY = re.compile(r"(?:message|msg|error|detail|code|type)\W{1,4}\Z", re.IGNORECASE)
_LEAST_QUOTE = 20  # characters; a shorter one is the name of a field
_MOST_SEARCHES = 8  # each reads the whole request


def without_quotes(text: str, request: bytes) -> str:
    text = _ECHOES.sub("", text)
    while found := _INPUT_KEY.search(text):
        text = text[: found.start()] + text[_end_of_value(text, found.end()) :]
    quotes = [
        found[0]
        for found in _QUOTED.finditer(text)
        if len(found[0]) >= _LEAST_QUOTE and not _OWN_KEY.search(text[: found.start()])
    ]
    for quote in quotes[:_MOST_SEARCHES]:
        if dumps(quote[1:-1].removesuffix("..."))[1:-1] in request:
            text = text.replace(quote, "")
    return text


def _end_of_value(text: str, start: int) -> int:
    """Return where a value written as JSON or Python ends. It may have been cut short."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in "[{(":
            depth += 1
        elif depth == 0 and token[0] in "]}),":
            return token.start()
        elif token[0] in "]})":
            depth -= 1
    return len(text)
