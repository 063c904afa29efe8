import asyncio
import logging
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Option

from proxy.cli import process, terminal
from proxy.cli.launch import agents
from proxy.cli.launch.child import end_like, run_child
from proxy.cli.launch.launch import Launch
from proxy.cli.launch.switchboard import Switchboard
from proxy.cli.options import ConfigFile, DataDir, StoreUrl
from proxy.config import Config
from proxy.config_checks import ConfigError
from proxy.config_sources import config_file, load
from proxy.server.reloading import follow
from proxy.store.sqlite import private_directory

SETTINGS = {"allow_interspersed_args": False}  # whatever follows the agent's name is the agent's
_LONGEST_LOG = 10 << 20  # bytes
_SHRINKS = ("fold", "compaction", "prune")
_TROUBLES = {"summary_failed": "failed summaries", "upstream_fault": "unanswered", "internal_error": "internal errors"}


def command(
    agent: Annotated[list[str], Argument(metavar="-- AGENT [ARGS]...", help="The command that starts your agent.")],
    upstream: Annotated[
        str | None, Option(help="The base URL that your agent had before.", show_default="from the agent's settings")
    ] = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Run an agent through a private proxy.

    Knows pi, claude, codex, opencode and aider. Any other program must read OPENAI_BASE_URL or ANTHROPIC_BASE_URL.
    """
    if not shutil.which(agent[0]):
        there = os.sep in agent[0] and os.path.exists(agent[0])
        _say(f"{agent[0]}: {'not executable' if there else 'command not found; install it, or give its full path'}")
        sys.exit(126 if there else 127)
    flags = {"upstream": upstream, "data_dir": data_dir, "store": store}
    # The one who types a command here owns the key, unlike the end user of an app behind `serve`.
    defaults = {"command_settings": True}
    end_like(process.run(_run(agent, upstream, config_file(config), lambda: load(config, flags, defaults=defaults))))


async def _run(agent: list[str], upstream: str | None, file: Path, read: Callable[[], Config]) -> int:
    config = read()
    log_file = _open_log(config.directory)
    process.start_logging(config.log_level, log_file)
    logging.basicConfig(stream=log_file)  # the terminal is the agent's, so libraries may not write to it either
    logging.captureWarnings(True)
    board = Switchboard(config, upstream)

    def apply(new: Config) -> None:
        board.configure(new)
        process.start_logging(new.log_level, log_file)

    async with board.service as service, AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailfold-")))
        launch = Launch(agent[0], agent[1:], dict(os.environ), upstream, board.point, scratch)
        agents.point(launch)
        if launch.asks:
            launch.environ["TAILFOLD_SWITCHBOARD"] = await stack.enter_async_context(board.answering())
        stack.callback(asyncio.create_task(follow(file, read, apply)).cancel)
        try:
            status = await run_child([shutil.which(agent[0]) or agent[0], *launch.arguments], launch.environ)
        except OSError as fault:
            _say(f"{agent[0]}: cannot be run: {fault.strerror}")
            return 127 if isinstance(fault, FileNotFoundError) else 126
    _say(f"{_summary(service.runtime.events.counts)}; log: {log_file.name}")
    return status


def _open_log(directory: Path) -> TextIO:
    """Agents that run at the same time share the file, each appending whole lines."""
    path = directory / "run.log"
    try:
        private_directory(directory)
        with suppress(FileNotFoundError):
            if path.stat().st_size > _LONGEST_LOG:
                path.replace(path.with_suffix(".log.1"))
        return open(path, "a", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as fault:
        raise ConfigError(f"{path}: cannot be written: {fault.strerror}; choose another --data-dir") from None


def _summary(counts: Counter[tuple[str, ...]]) -> str:
    def total(*start: str) -> int:
        return sum(count for key, count in counts.items() if key[: len(start)] == start)

    if not total("request"):
        return "no request was managed" + (f" ({total('relayed'):,} relayed as they were)" if total("relayed") else "")
    shrinks = {kind: total("edit", kind) for kind in _SHRINKS}
    done = {"request": total("request"), **shrinks}
    parts = [terminal.counted(count, noun) for noun, count in done.items() if count]
    if any(shrinks.values()):
        sent = sum(count for key, count in counts.items() if key[0] == "tokens" and key[-1] == "input")
        parts.append(f"{sent:,} input tokens sent in place of about {total('tokens_unproxied'):,}")
        parts += [terminal.counted(total("recall"), "recall"), terminal.counted(total("repeat"), "repeated call")]
    else:
        parts.append("nothing folded")
    return ", ".join(parts + [f"{words}: {total(name):,}" for name, words in _TROUBLES.items() if total(name)])


def _say(line: str) -> None:
    with suppress(OSError):  # the terminal may have gone
        print(f"tailfold: {line}", file=sys.stderr, flush=True)
