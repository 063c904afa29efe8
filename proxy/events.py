"""What the proxy did, and why: for the log, the metrics and whoever is listening.

The log and the metrics hold no message text. A provider's error may quote some, so only the admin API gets those.
"""

import asyncio
import re
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import structlog
from msgspec import Struct, to_builtins

from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json

log = structlog.get_logger()
DELAY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)  # seconds
_BACKLOG = 1000  # events that a slow listener may fall behind by
_MOST_FAILURES = 50
_MOST_NAMES = 50  # of upstreams, and of models, that become labels
_NAME = re.compile(r"[\w.:/@%~+\[\]-]{1,200}", re.ASCII)
_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_LONGEST_FIELD = 200  # characters
_CLIENT_LEFT = 499


class Handled(Struct, frozen=True, omit_defaults=True, gc=False, kw_only=True):
    """What became of one request to a provider's route. These are the fields of its line in the log."""

    upstream: str
    status: int
    seconds: float
    conversation: str = ""
    model: str = ""
    request: str = ""  # the id of its reply in the store
    client_request: str = ""  # see `request_id_in`
    upstream_request: str = ""
    scope: str = ""  # the tenant
    stop: str = ""
    attempts: int = 1
    input_tokens: int = 0
    output_tokens: int = 0
    path: str = ""  # of a request that was not managed; without its query, which may hold a key

    @property
    def failed(self) -> bool:
        return self.stop == "error" or (self.status >= 400 and self.status != _CLIENT_LEFT)


def request_id_in(headers: Mapping[str, str]) -> str:
    """Return the id by which the client, or the provider, knows a request in its own logs."""
    for name in _REQUEST_IDS:
        if name in headers:
            return headers[name][:_LONGEST_FIELD]
    return ""


class _Labels:
    """A bounded set of a label's values. All the rest count as "other"."""

    def __init__(self) -> None:
        self._known = {""}

    def of(self, name: str, *, admit: bool = True) -> str:
        if name in self._known:
            return name
        if admit and len(self._known) <= _MOST_NAMES and _NAME.fullmatch(name):
            self._known.add(name)
            return name
        return "other"


class Events:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, ...]] = Counter()  # by a name and its labels, all from bounded sets
        self.delays, self.delay_sum = [0] * (len(DELAY_BOUNDS) + 1), 0.0
        self.failures: deque[Json] = deque(maxlen=_MOST_FAILURES)  # the latest last; also those that no store holds
        self._listeners: list[asyncio.Queue[Json]] = []
        self._upstreams, self._models = _Labels(), _Labels()

    def emit(self, kind: str, conversation: str, label: str = "", **details: Any) -> None:
        """Log, count and publish. `label` must come from a fixed set."""
        self.counts[kind, label] += 1
        fields = {"conversation": conversation, **({"kind": label} if label else {}), **details}
        log.info(kind, **fields)
        self.publish(kind, fields)

    def exchange(self, handled: Handled, error: str = "") -> None:
        """Log, count and publish the end of a request. `error` is the provider's message, free of credentials."""
        status = handled.status
        may_be_no_model = 400 <= status < 500 and status != 429  # names that the upstream refuses must not fill the set
        model = self._models.of(handled.model, admit=not may_be_no_model)
        self.counts["exchange", self._upstreams.of(handled.upstream), model, str(status)] += 1
        fields = to_builtins(handled)
        if len(handled.model) > _LONGEST_FIELD or len(handled.path) > _LONGEST_FIELD:
            fields |= {"model": handled.model[:_LONGEST_FIELD], "path": handled.path[:_LONGEST_FIELD]}
        if handled.failed:
            log.warning("exchange", **fields)
            self._note_failure(fields, error)
        else:
            log.info("exchange", **fields)
        self.publish("exchange", fields)

    def refuse(self, status: int, cause: str) -> None:
        """Tell of a request that the proxy itself turned away."""
        self.emit("refused", "", str(status), cause=cause)
        self._note_failure({"status": status}, cause)

    def _note_failure(self, fields: Json, error: str) -> None:
        blank = {"conversation": "", "model": "", "upstream": ""}
        self.failures.append({"time": time.time(), **blank, **fields, "error": error})

    def count_tokens(self, purpose: str, usage: Usage) -> None:
        counts = self.counts
        counts["tokens", purpose, "input"] += usage.input
        counts["tokens", purpose, "cached"] += usage.cached
        counts["tokens", purpose, "written"] += usage.written
        counts["tokens", purpose, "output"] += usage.output

    def observe_delay(self, seconds: float) -> None:
        """Count the time from a request's last byte to its first attempt."""
        self.delays[bisect_left(DELAY_BOUNDS, seconds)] += 1
        self.delay_sum += seconds

    def publish(self, kind: str, fields: Json) -> None:
        for listener in self._listeners:
            if not listener.full():
                listener.put_nowait({"type": kind, "time": time.time(), **fields})

    @property
    def has_listeners(self) -> bool:
        return bool(self._listeners)

    @contextmanager
    def listening(self) -> Iterator[asyncio.Queue[Json]]:
        queue: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)
        self._listeners.append(queue)
        try:
            yield queue
        finally:
            self._listeners.remove(queue)
