"""Following the config file."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from proxy.config import Config
from proxy.config_checks import ConfigError
from proxy.events import log

Stamp = tuple[int, ...]
_EVERY = 0.25  # seconds


async def follow(
    path: Path, load: Callable[[], Config], apply: Callable[[Config], None], since: Stamp | None = None
) -> None:
    """Reload the file whenever it changes.

    `since` is the file's stamp from before it was first read, so that a change during start-up is not missed.
    """
    applied = seen = stamp(path) if since is None else since
    while True:
        await asyncio.sleep(_EVERY)
        earlier, seen = seen, stamp(path)
        if seen == earlier != applied:  # it has stopped changing, so an editor is not halfway through it
            applied = seen
            reload(path, load, apply)


def reload(path: Path, load: Callable[[], Config], apply: Callable[[Config], None]) -> None:
    """Apply the file. A bad one is reported, and the last good one stays."""
    try:
        apply(load())
    except ConfigError as fault:
        log.error("config_rejected", cause=str(fault), effect="the last good settings stay")
    else:
        log.info("config_reloaded", file=str(path))


def stamp(path: Path) -> Stamp:
    """Links are followed, so a ConfigMap's swapped directory counts as a change."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
