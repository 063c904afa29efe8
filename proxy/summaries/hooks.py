"""A user's own code, called before and after a compaction. A hook that fails or hangs is passed over."""

import asyncio
import inspect
import pkgutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from proxy.config_checks import ConfigError
from proxy.events import log
from proxy.protocols.wire import Json
from proxy.tasks import report

GROUP = "tailfold.hooks"
_NAMES = ("before_compact", "after_compact")


@dataclass(frozen=True)
class CompactionPlan:
    conversation: str
    model: str
    protocol: str
    reason: str
    focus: str
    tokens: int
    previous_summary: str
    messages: list[Json]  # those to be folded, in the client's wire format
    transcript: str  # the same, flattened to text


@dataclass(frozen=True)
class CompactionResult:
    conversation: str
    reason: str
    summary: str
    text: str
    tokens_before: int
    tokens_after: int
    files_read: tuple[str, ...]
    files_modified: tuple[str, ...]


class Hooks:
    def __init__(self, names: Sequence[str], seconds: float) -> None:
        self._seconds = seconds
        self._hooks = {name: _load(name) for name in names}
        for point in entry_points(group=GROUP):
            try:
                self._hooks[point.value] = _load(point.value)
            except ConfigError as fault:
                log.error("hook_failed", cause=str(fault))

    def __bool__(self) -> bool:
        return bool(self._hooks)

    async def before_compact(self, plan: CompactionPlan) -> str | bool:
        """Return the first verdict: False to cancel, or a summary. True when no hook has one."""
        for name in self._hooks:
            verdict = await self._call(name, "before_compact", plan)
            if verdict is False or (isinstance(verdict, str) and verdict.strip()):
                return verdict
        return True

    async def after_compact(self, result: CompactionResult) -> None:
        for name in self._hooks:
            await self._call(name, "after_compact", result)

    async def _call(self, name: str, method: str, argument: object) -> Any:
        if (function := getattr(self._hooks[name], method, None)) is None:
            return None
        outcome: Future[Any] = Future()
        # A thread of its own, even for a coroutine: one that blocks must hold up neither requests nor the exit.
        threading.Thread(target=_run, args=(function, argument, outcome), daemon=True).start()
        try:
            result, fault = await asyncio.wait_for(asyncio.wrap_future(outcome), self._seconds)
        except TimeoutError:
            log.error("hook_failed", hook=name, cause=f"{method} did not return within {self._seconds:g} s")
            return None
        if fault:
            report("hook_failed", fault, hook=name)
        return result


def _run(function: Callable[[object], Any], argument: object, outcome: Future[Any]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            result = function(argument)
            outcome.set_result((asyncio.run(result) if inspect.iscoroutine(result) else result, None))
        except BaseException as fault:  # noqa: BLE001 - the caller reports it
            outcome.set_result((None, fault))


def _load(name: str) -> object:
    try:
        hook = pkgutil.resolve_name(name)
        hook = hook() if isinstance(hook, type) else hook
    except Exception as fault:
        raise ConfigError(f"hooks: cannot load {name} ({fault!r}); is it installed, or on PYTHONPATH?") from fault
    if not any(hasattr(hook, method) for method in _NAMES):
        raise ConfigError(f"hooks: {name} has neither before_compact nor after_compact")
    return hook
