"""Writing the process's log: for people to a terminal, and as JSON lines to anything else."""

import atexit
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, TextIO

import orjson
import structlog

from proxy.protocols.wire import dumps

_MOST_WAITING = 20_000  # lines, or about 8 MB
_GATHER_SECONDS = 0.02  # waking a thread for each line would cost more than making the line does
_LAST_WAIT_SECONDS = 2.0


def start_logging(level: str, stream: TextIO = sys.stderr) -> None:
    processors: list[Any] = [_json_line]
    if stream.isatty():
        render = structlog.dev.ConsoleRenderer(sort_keys=False, repr_native_str=True, pad_event_to=18)
        processors = [_printable, structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), render]
    write: Callable[[str], None] = partial(_write, stream) if stream.seekable() else _backlog(stream).add
    lines = SimpleNamespace(debug=write, info=write, warning=write, error=write)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: lines,
    )
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it quotes malformed requests, headers and all
    damage = logging.getLogger("tailfold.damage")
    damage.handlers, damage.propagate = [_Damage()], False


class _Damage(logging.Handler):
    """A damaged entry is reported through `logging`, which in commands with no log prints to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().warning("entry_damaged", cause=record.getMessage())


def _json_line(_: object, level: str, fields: MutableMapping[str, Any]) -> str:
    fields["level"], fields["timestamp"] = level, datetime.now(UTC)
    try:
        return orjson.dumps(fields, option=orjson.OPT_UTC_Z).decode()
    except TypeError:  # orjson refuses lone surrogates and huge integers, which clients do send
        return dumps(fields).decode()


def _printable(_: object, __: str, fields: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """A model's name is the client's text, and must not act on the terminal."""
    return {
        name: ascii(value) if isinstance(value, str) and not value.isprintable() else value
        for name, value in fields.items()
    }


def _write(stream: TextIO, text: str) -> None:
    with suppress(OSError, ValueError):  # a full disk or a closed pipe must not fail a request
        stream.write(text + "\n")
        stream.flush()


class _Backlog:
    """Lines for a pipe or a terminal, whose reader may stall. A thread waits for it, so that no request does."""

    def __init__(self, stream: TextIO) -> None:
        # Its own file object, since Python's exit would wait for the lock of a standard stream that a thread holds.
        self._stream = open(stream.fileno(), "w", encoding=stream.encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
        self._lines: deque[str] = deque()
        self._dropped = 0
        self._due = threading.Event()
        self._ending = False
        self._thread = threading.Thread(target=self._pour, name="log", daemon=True)
        self._thread.start()
        atexit.register(self._end)

    def add(self, line: str) -> None:
        if len(self._lines) >= _MOST_WAITING:
            self._dropped += 1
            return
        if self._dropped:
            self._lines.append(_json_line(None, "warning", {"event": "log_lines_dropped", "lines": self._dropped}))
            self._dropped = 0
        self._lines.append(line)
        if not self._due.is_set():
            self._due.set()

    def _pour(self) -> None:
        while self._lines or not self._ending:
            self._due.wait()
            self._due.clear()
            if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
                _write(self._stream, "\n".join(lines))
                time.sleep(_GATHER_SECONDS)

    def _end(self) -> None:
        self._ending = True
        self._due.set()
        self._thread.join(_LAST_WAIT_SECONDS)


_backlog = cache(_Backlog)
