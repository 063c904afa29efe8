import asyncio
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

from proxy.cli import process
from proxy.cli.options import ConfigFile, DataDir, Port, StoreUrl, UpstreamUrl
from proxy.config import Config
from proxy.config_sources import config_file, load
from proxy.events import log
from proxy.server.guard import is_loopback
from proxy.server.reloading import follow, reload, stamp
from proxy.server.service import Service

_GRACE_SECONDS = 5.0  # a Kubernetes Service takes a second or two to drop a pod; Docker kills after ten


def command(
    upstream: UpstreamUrl = None,
    port: Port = None,
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Run the proxy."""
    flags = {"upstream": upstream, "port": port, "host": host, "data_dir": data_dir, "store": store}
    process.run(_serve(config_file(config), lambda: load(config, flags)))


def grace_seconds(stop_signal: int, config: Config) -> float:
    """Return how long the port stays open for a balancer that has not yet noticed that we are going."""
    if stop_signal != signal.SIGTERM:
        return 0
    if config.shutdown_grace_seconds is not None:
        return config.shutdown_grace_seconds
    return 0 if is_loopback(config.host) else _GRACE_SECONDS


async def _serve(file: Path, read: Callable[[], Config]) -> None:
    since, config = stamp(file), read()
    process.start_logging(config.log_level)
    signals = process.stop_signals()
    async with Service(config) as service:

        def apply(new: Config) -> None:
            service.configure(new)
            process.start_logging(new.log_level)

        process.on_hangup(lambda: reload(file, read, apply), signals)
        log.info("listening", url=service.url, store=service.runtime.store.blocking.database.name)
        if not is_loopback(config.host):
            log.warning("not_loopback", effect="whoever can reach this port can use the proxy with a key of their own")
        service.runtime.tasks.spawn(service.runtime.models.listing("", ""))  # load the prices before a request waits
        following = asyncio.create_task(follow(file, read, apply, since))
        grace = grace_seconds(await signals.get(), service.runtime.config)
        log.info("draining", requests=len(service.runtime.outlets), grace=grace, advice="a second signal stops at once")
        endings = [asyncio.create_task(service.drain(grace)), asyncio.create_task(signals.get())]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        for task in (following, *endings):
            task.cancel()
