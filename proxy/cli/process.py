"""Setting up a process that runs the proxy: its log and its event loop."""

import asyncio
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from proxy.cli.log_lines import start_logging

__all__ = ["on_hangup", "run", "start_logging", "stop_signals"]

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


def stop_signals() -> "asyncio.Queue[int]":
    """Return a queue that gains the number of each Ctrl-C or SIGTERM, which no longer end the process."""
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: loop.call_soon_threadsafe(signals.put_nowait, number))
    return signals


def on_hangup(reload: Callable[[], None], signals: "asyncio.Queue[int]") -> None:
    """SIGHUP asks for a reload, as of any daemon. If it tells that our terminal has closed, it is one stop signal."""
    if not hasattr(signal, "SIGHUP"):
        return
    loop = asyncio.get_running_loop()
    attached = _has_terminal() and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN  # as `nohup` leaves it

    def handle() -> None:
        nonlocal attached
        if attached and not _has_terminal():
            attached = False  # the shell and the kernel each send one
            signals.put_nowait(signal.SIGHUP)
        else:
            reload()

    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(handle))


def _has_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True
