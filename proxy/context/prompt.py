"""The texts that the proxy shows a model, and the escaping that keeps other text inside their delimiters."""

import re
from functools import cache
from importlib.resources import files
from string import Template

_QUOTING = "user-message|user-answer|agent-note|skill|rules-file|plan|todo-list|todo-item|kept|tool-output"
_OTHERS = "summary|files-read|files-modified|names|transcript|previous-summary|focus|turn"
_DELIMITER = re.compile(
    rf"<(?=\s{{0,8}}/?\s{{0,8}}(?:conversation-record|{_QUOTING}|{_OTHERS})(?![\w-]))", re.IGNORECASE
)
_SPEAKERS = "conversation-record|user-message|user-answer|agent-note|rules-file|todo-list|todo-item"
_CLIP_NOTICE = 40  # characters


def prompt(name: str, **values: object) -> str:
    return _template(name).substitute(values).strip()


def tagged(tag: str, text: str, attributes: str = "") -> str:
    inert = _delimiters_in(tag).sub("&lt;", text)
    return f"<{tag}{attributes}>\n{inert}\n</{tag}>" if text else ""


def without_delimiters(text: str) -> str:
    return _DELIMITER.sub("&lt;", text) if "<" in text else text


def clipped(text: str, most: int) -> str:
    """Keep the head and the end of a text longer than `most` characters."""
    if len(text) <= most + _CLIP_NOTICE:
        return text
    head, end = ends_of(text, most)
    return f"{head}\n[{len(text) - most:,} characters left out]\n{end}"


def ends_of(text: str, characters: int) -> tuple[str, str]:
    """Return so many characters of a text: two thirds from its start, and one third from its end."""
    return text[: characters * 2 // 3], text[len(text) - characters // 3 :]


@cache
def _delimiters_in(tag: str) -> re.Pattern[str]:
    """A quote is changed as little as can be: <summary> is common in HTML, and inside a quote it closes nothing."""
    if tag not in _QUOTING.split("|"):
        return _DELIMITER
    return re.compile(rf"<(?=\s{{0,8}}/?\s{{0,8}}(?:{_SPEAKERS}|{tag})(?![\w-]))", re.IGNORECASE)


@cache
def _template(name: str) -> Template:
    return Template(files(__package__).joinpath("prompts", f"{name}.txt").read_text("utf-8"))
