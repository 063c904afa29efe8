import asyncio
import io
import tempfile
from typing import Annotated

import aiohttp
from rich.console import Console
from typer import Option

from proxy.cli import browser, process
from proxy.config import Config
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.wire import Json
from proxy.server.access import admin_token
from proxy.server.service import Service
from proxy.simulation import story
from proxy.simulation.agent import Agent
from proxy.simulation.provider import Provider, Say

_WINDOW = 20_000
_PACE = 0.8  # seconds between the requests that a visitor watches


def command(
    dashboard: Annotated[bool, Option("--dashboard", help="Stay open on the dashboard afterwards.")] = False,
) -> None:
    """Play a long agent conversation through the proxy, against a simulated provider. Needs no key or network."""
    play(dashboard=dashboard)


def play(*, dashboard: bool, opens: bool = True) -> None:
    process.start_logging("error", io.StringIO())
    with tempfile.TemporaryDirectory() as folder:
        process.run(_demo(Console(highlight=False), folder, dashboard=dashboard, opens=opens))


async def _demo(console: Console, folder: str, *, dashboard: bool, opens: bool) -> None:
    console.print(
        "[bold]The proxy is real. The agent and the provider are simulated.[/]\n"
        f"No model runs, and summaries are filler. The window is {_WINDOW:,} tokens, untold.\n"
        "A fold turns old steps into a line each. A compaction turns those lines into a summary.\n"
    )
    async with (
        Provider(_WINDOW) as provider,
        Service(Config(upstream=provider.url, port=0, data_dir=folder)) as service,
        aiohttp.ClientSession() as http,
    ):
        agent = Agent(http, service.url, PROTOCOLS["chat"], tools=story.TOOLS)
        with service.runtime.events.listening() as events:
            for number, step in enumerate(story.steps(), 1):
                await _take(step, agent, provider)
                _narrate(console, number, events)
            agent.say(f"What did {story.FIRST_FILE} look like before you changed it?")
            provider.queue += [
                Say(calls=[("context_tree_query", {"ids": ["m2"]})]),
                Say("It added floats; I have it here."),
            ]
            await agent.ask()
            _narrate(console, number + 1, events)
        (conversation,) = await service.runtime.store.read(lambda store: store.conversations())
        totals, grown, view = conversation.totals, conversation.history_tokens, provider.answered[-1].text
        console.print(
            f"\n[bold]{totals.requests} requests, all answered.[/]\n"
            f"The history grew to {grown:,} tokens, {grown / _WINDOW:.0f} times the window.\n"
            f"The user's first instruction is still in view, word for word: {_yes(story.RULE in view)}\n"
            f"The first file that the agent read came back exactly: {_yes(story.source(story.FIRST_FILE) in view)}\n"
            f"Simulated bill, summaries and cache writes included: {totals.units / totals.baseline_units:.0%}\n"
            "of the same run with no proxy and no window."
        )
        if dashboard:
            await _rewind(agent, provider)
            await _stay(console, service, agent, provider, conversation.id, opens=opens)
        else:
            console.print("\nTo see what the model saw at each request: tailfold demo --dashboard")


async def _take(step: story.Step, agent: Agent, provider: Provider) -> None:
    if step.said:
        agent.say(step.said)
    provider.queue.append(step.reply)
    for call in (await agent.ask()).calls:
        agent.give(Result(call.call_id, step.result))


async def _rewind(agent: Agent, provider: Provider) -> None:
    """The user asks something and takes it back, so that there is a branch to look at."""
    kept = len(agent.history)
    await _take(
        story.Step("Could we use integers instead?", Say("Yes, but every caller would change.")), agent, provider
    )
    del agent.history[kept:]
    await _take(story.Step("Keep the decimals. Is anything left?", Say("Only the plugins.")), agent, provider)


async def _stay(
    console: Console, service: Service, agent: Agent, provider: Provider, conversation: str, *, opens: bool
) -> None:
    """Keep the dashboard open until a signal comes."""
    signals = process.stop_signals()
    token = admin_token(service.runtime.config.directory)
    with service.runtime.events.listening() as events:
        console.print("\nCompact and Prune make the agent work on. Ctrl-C ends the demo.")
        another = f"tailfold dashboard --url {service.url} --data-dir {service.runtime.config.directory}"
        console.print(f"For another browser: {another}\n{browser.LINK_NOTE}", markup=False, soft_wrap=True)
        console.print(browser.link(service.url, token, conversation), markup=False, soft_wrap=True)
        if opens:
            browser.open_aside(browser.link(service.url, token, conversation))
        working = service.runtime.tasks.spawn(_work_when_asked(events, agent, provider))
        await signals.get()
        working.cancel()


async def _work_when_asked(events: "asyncio.Queue[Json]", agent: Agent, provider: Provider) -> None:
    """Take a turn after each button, since it is the next request that carries an edit out."""
    for turn in story.encores():
        while (await events.get())["type"] != "queued":
            pass
        for step in turn:
            await asyncio.sleep(_PACE)
            await _take(step, agent, provider)


def _narrate(console: Console, number: int, events: "asyncio.Queue[Json]") -> None:
    while not events.empty():
        event, line = events.get_nowait(), ""
        if event["type"] == "overflow":
            line = f"[red]overflow[/]    the provider refused {event['tokens']:,} tokens"
        elif event["type"] == "edit" and event["kind"] != "hidden_round":
            line = f"[cyan]{event['kind']:<11}[/] {event['tokens_before']:>6,} -> {event['tokens_after']:>6,} tokens"
        elif event["type"] == "recovered":
            line = "[green]recovered[/]   the retry was answered, and the agent saw no error"
        elif event["type"] == "recall":
            line = f"[magenta]recall[/]      the model got {event['characters']:,} characters back"
        if line:
            console.print(f"request {number:>3}  {line}")


def _yes(holds: bool) -> str:
    return "[green]yes[/]" if holds else "[red]no[/]"
