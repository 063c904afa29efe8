"""Writing to a terminal. Whatever came from a conversation stays text: it cannot move the cursor, or set a style."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

# Controls, line and paragraph separators, marks that reorder text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPED_WIDTH = 160


def safe(text: str) -> str:
    """Spell out, as `\\x1b` or `\\u202e`, each character that a terminal would act on. Lines and tabs stay."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, most: int = 200) -> str:
    """Return safe text on one line, of about `most` characters at most."""
    line = " ".join(text[: 8 * most].split())
    return safe(line if len(line) <= most else line[: most - 1] + "…")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def console(*, stderr: bool = False) -> "Console":
    """Return a console that takes no string for markup. Style with `rich.text.Text`; pass text through `safe`."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")  # not every terminal's encoding has every character
    width = None if stream.isatty() or "COLUMNS" in os.environ else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def write(data: bytes) -> None:
    """Write to standard output as it is."""
    with quiet_pipe():
        sys.stdout.buffer.write(data)


def write_json(value: Any) -> None:
    """Write plain values as JSON. It is ASCII, so it is safe on a terminal and exact in a pipe."""
    text = json.dumps(value, indent=2 if sys.stdout.isatty() else None)
    write(text.replace("\x7f", "\\u007f").encode() + b"\n")


@contextmanager
def quiet_pipe() -> Iterator[None]:
    """End the command if its output cannot be written: without a word if the reader has gone, as `head` does."""
    try:
        yield
        sys.stdout.flush()
    except OSError as fault:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        sys.exit(1 if isinstance(fault, BrokenPipeError) else f"tailfold: cannot write the output: {fault.strerror}")
