"""Plays a logged conversation through the real exchange, under settings of the user's choice.

Nothing of the user's is touched: the log is a scratch one, the only upstream is the replay's provider on loopback,
and no hook runs. The client's side needs no socket, which saves sending the whole history with every request.
"""

import glob
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import cast

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from proxy.config import Config, Policy, Summarizer
from proxy.context.layout import Layout
from proxy.context.served import CHECKPOINT, PRUNE
from proxy.context.view import View
from proxy.exchange.editor import open_editor
from proxy.exchange.exchange import Exchange
from proxy.exchange.outlet import Outlet
from proxy.exchange.runtime import Runtime
from proxy.journal.intake import Intake
from proxy.log.entries import Totals, totals_of
from proxy.log.history import identify
from proxy.protocols.message import Message
from proxy.protocols.request import Request, body_of
from proxy.simulation.provider import Say, Seen
from proxy.simulation.replay_provider import ReplayProvider, Till
from proxy.simulation.replay_script import Script, Turn
from proxy.store import open_store
from proxy.summaries.hooks import Hooks
from proxy.upstream.caller import caller_of
from proxy.upstream.catalogue import look_up
from proxy.upstream.target import Upstream

CALLS_PER_PRUNE = 10  # what the description of `context_prune` asks of a model
_PATIENCE = 600.0  # seconds
listing = cache(lambda model: look_up(model, ""))


class Outcome(Struct, frozen=True):
    totals: Totals
    largest: int  # request, in tokens
    refused: int = 0  # requests that got no answer
    edits: dict[str, int] = {}  # by kind


def window_for(script: Script, config: Config, model: str, given: int | None = None) -> int | None:
    return given or config.policy(model).context_window or script.windows.get(model) or listing(model).window or None


def unproxied(script: Script) -> Outcome:
    """Return what the requests cost as the client made them, had there been no window."""
    till_for, bills, model = _tills(script), [], None
    for turn, messages, shared in script.requests():
        shared, model = shared if turn.reply.model == model else 0, turn.reply.model
        if turn.reply.attempts:  # the proxy answers its own commands
            output = _output(turn) or max(1, int(sum(part.weight for part in turn.answer) / script.bytes_per_token))
            usage = till_for(model).ring(turn.opening.envelope, messages, shared, turn.time, output)
            bills.append(listing(model).prices.bill("client", model, usage))
        else:
            model = None
    return Outcome(totals_of(tuple(bills), requests=len(bills)), max((bill.usage.input for bill in bills), default=0))


async def replay(script: Script, config: Config, window: int | None, advance: Callable[[], object]) -> Outcome:
    """`advance` is called after each request."""
    windows = {model: found for model in script.models if (found := window_for(script, config, model, window))}
    model = _StandIn()
    provider = ReplayProvider(script.protocol, model.say, model.clock, _tills(script), windows, script.bytes_per_token)
    model.provider = provider
    async with provider:
        with tempfile.TemporaryDirectory(prefix="tailfold-replay-") as folder:
            settings = _contained(config, script.models, windows, folder)
            runtime = Runtime(settings, open_store(settings), model.clock)
            runtime.background.hooks = _NoHooks()
            try:
                largest, refused = await _play(script, runtime, Upstream(provider.url), model, advance)
                conversations = await runtime.store.read(lambda store: store.conversations())
            finally:
                await runtime.close()
    edits = Counter({key[1]: count for key, count in runtime.events.counts.items() if key[0] == "edit"})
    return Outcome(sum((one.totals for one in conversations), Totals()), largest, refused, dict(edits))


async def _play(
    script: Script, runtime: Runtime, upstream: Upstream, model: "_StandIn", advance: Callable[[], object]
) -> tuple[int, int]:
    protocol, largest, refused = script.protocol, 0, 0
    intake: Intake | None = None
    for turn, messages, shared in script.requests():
        model.begin(turn)
        headers = {"content-type": "application/json", "x-session-id": turn.reply.session}
        caller = caller_of(runtime.store.key, protocol, upstream, upstream.route(protocol.path), "", headers)
        intake = _intake(script, turn, messages, caller.root, intake if shared else None, shared)
        editor, outlet = await open_editor(runtime, caller, intake), _Outlet()
        # Only a view that has no edit is sent as the client wrote it.
        wire = b"" if editor.place.view.layout.edits else body_of(turn.opening.frame, messages)
        await Exchange(editor, outlet, wire, time.monotonic()).run()
        await runtime.tasks.close(_PATIENCE)  # a summary is ready by the next request
        if outlet.response is None or outlet.response.status != 200:
            refused += 1
        else:
            largest = max(largest, editor.situation.size)
        advance()
    return largest, refused


def _intake(
    script: Script, turn: Turn, messages: list[Message], root: str, earlier: Intake | None, shared: int
) -> Intake:
    ends = earlier.request.ends[:shared] if earlier else []
    for message in messages[len(ends) :]:
        ends.append((ends[-1] if ends else 0) + len(message.raw))
    request = Request(script.protocol, b"", 0, ends, b"", turn.opening.envelope, messages, shared, False)
    history = identify(root, messages, earlier.history if earlier else None, shared)
    if earlier:
        return Intake(request, history, turn.opening.setup, earlier.view, min(shared, earlier.shared))
    return Intake(request, history, turn.opening.setup, View(history, Layout(), []), 0)


def _contained(config: Config, models: list[str], windows: dict[str, int], folder: str) -> Config:
    """Keep only the settings that decide edits. A summarizer keeps its name, for its prices, and loses its address."""

    def policy(model: str) -> Policy:
        own = config.policy(model)
        return replace(own, context_window=windows.get(model), summarizer=Summarizer(model=own.summarizer.model))

    summarizers = [name for model in models if (name := config.policy(model).summarizer.model)]
    policies = {glob.escape(model): policy(model) for model in (*models, *summarizers)}
    return Config(data_dir=folder, tools=config.tools, commands=config.commands, models=policies)


def _tills(script: Script) -> Callable[[str], Till]:
    long_marks = any(turn.opening.mark and turn.opening.mark.get("ttl") == "1h" for turn in script.turns)
    return cache(
        lambda name: Till(script.protocol, listing(name).prices, script.bytes_per_token, long_marks=long_marks)
    )


def _output(turn: Turn) -> int:
    """Return the tokens of the logged answer. They include reasoning that the provider did not show."""
    bills = turn.reply.bills
    return bills[-1].usage.output if bills and bills[-1].reported else 0


class _StandIn:
    """The model: it gives each logged answer, and calls the tool of a mode that it drives by a fixed rule."""

    provider: ReplayProvider
    _turn: Turn

    def __init__(self) -> None:
        self._now = 0.0
        self._calls = 0  # of the client's tools, since it last called the proxy's

    def clock(self) -> float:
        return self._now

    def begin(self, turn: Turn) -> None:
        self._turn, self._now = turn, turn.time

    def say(self, seen: Seen) -> Say:
        answer = self._turn.answer
        calls = sum([part.kind == "call" for part in answer])
        due = PRUNE if self._calls >= CALLS_PER_PRUNE else None, CHECKPOINT if self._calls and not calls else None
        if any(due) and (tool := next((name for name in due if name in _offered(seen)), None)):
            self._calls = self.provider.output = 0
            return Say(calls=[(tool, {})])
        self._calls += calls
        self.provider.output = _output(self._turn)
        return Say(parts=answer)


def _offered(seen: Seen) -> frozenset[str]:
    return seen.envelope.tools or seen.envelope.tools.union(*map(seen.protocol.declared, seen.messages[:4]))


class _NoHooks(Hooks):
    def __init__(self) -> None:
        self._hooks = {}


class _Outlet(Outlet):
    """For a reply that is not streamed, and that nobody reads."""

    def __init__(self) -> None:
        super().__init__(cast(web.BaseRequest, None))

    @property
    def gone(self) -> bool:
        return False
