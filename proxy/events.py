"""What the proxy did, and why: for the log, the metrics and whoever is listening. Never any message text."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog

from proxy.protocols.message import Usage
from proxy.protocols.wire import Json

log = structlog.get_logger()
DELAY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)  # seconds
_BACKLOG = 1000  # events that a slow listener may fall behind by


class Events:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, ...]] = Counter()  # by a name and its labels, all from fixed sets
        self.delays, self.delay_sum = [0] * (len(DELAY_BOUNDS) + 1), 0.0
        self._listeners: list[asyncio.Queue[Json]] = []

    def emit(self, kind: str, conversation: str, label: str = "", **details: Any) -> None:
        """Log, count and publish. `label` must come from a fixed set."""
        self.counts[kind, label] += 1
        fields = {"conversation": conversation, **({"kind": label} if label else {}), **details}
        log.info(kind, **fields)
        self.publish(kind, fields)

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
