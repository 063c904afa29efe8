"""Setting up a process that runs the proxy: its log and its event loop."""

import asyncio
import gc
import signal
import sys
import warnings
from collections.abc import Coroutine
from typing import Any, TypeVar

from proxy.cli.log_lines import start_logging

__all__ = ["run", "start_logging", "stop_signals"]

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    warnings.filterwarnings("ignore", "Sending a large body", ResourceWarning)
    sys.setswitchinterval(0.001)  # a thread that reads a large history must not hold up the streams
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def stop_signals() -> "asyncio.Queue[None]":
    """Return a queue that gains an item with each Ctrl-C or SIGTERM, which no longer end the process."""
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[None]()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(signals.put_nowait, None))
    return signals
