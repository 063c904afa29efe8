import os
import sys
import time
from pathlib import Path
from typing import Annotated, get_args

from msgspec.structs import replace
from rich.progress import Progress
from rich.table import Table
from typer import Argument, Option

from proxy.cli import terminal
from proxy.cli.opening import AsJson, configured, conversation_in, opened
from proxy.cli.options import ConfigFile, DataDir, StoreUrl
from proxy.cli.session_files import report, session_in
from proxy.config import Config, Mode
from proxy.config_checks import from_values
from proxy.config_sources import load
from proxy.context.prices import Prices
from proxy.export.pi.importing import conversation_id, imported
from proxy.log.tree import Tree
from proxy.protocols import PROTOCOLS
from proxy.protocols.wire import Json
from proxy.simulation.replay import CALLS_PER_PRUNE, Outcome, replay, unproxied, window_for
from proxy.simulation.replay_script import Script

_NO_PROXY = "no proxy"
_LONG = 5.0  # seconds
_MILLION = 1_000_000
_SHRINKS = ("fold", "prune", "compaction")
_RULES = {
    "agentic-auto": f"the model prunes after every {CALLS_PER_PRUNE} tool calls",
    "on-context-tag": "the model sets a checkpoint as it ends a turn that used tools",
}


def command(
    source: Annotated[str, Argument(metavar="ID|FILE", help="A conversation in the log, an export, or a pi session.")],
    modes: Annotated[
        list[str] | None, Option("--mode", help="A pruning mode to play; repeat for more.", show_default="all")
    ] = None,
    others: Annotated[
        list[Path] | None, Option("--with", help="A settings file to play beside your own; repeat for more.")
    ] = None,
    window: Annotated[
        int | None, Option(min=1, help="The context window, in tokens.", show_default="configured, else logged")
    ] = None,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Play a conversation offline under each pruning mode, and compare tokens, cost and edits. It is simulated."""
    settings = configured(config, data_dir, store)
    wanted = [from_values({"pruning": {"mode": mode}}, {("pruning",): "--mode"}).pruning.mode for mode in modes or ()]
    trials = {str(mode): _in_mode(settings, mode) for mode in wanted or (() if others else get_args(Mode))}
    if others:
        trials |= {"your settings": settings} | {str(path): load(path, environ={}) for path in others}
    name, tree = _conversation(source, settings)
    script = Script(tree)
    if not script.turns:
        sys.exit(f"tailfold: conversation {name} has no answered request to replay")
    model = script.turns[-1].reply.model
    outcomes = {_NO_PROXY: unproxied(script)} | _play(script, trials, window)
    priced = not any(outcome.totals.unpriced for outcome in outcomes.values())
    runs = [
        {"name": own, "mode": trials[own].policy(model).pruning.mode if own in trials else None}
        | _figures(outcome, outcomes[_NO_PROXY], priced=priced)
        for own, outcome in outcomes.items()
    ]
    about = {"simulated": True, "conversation": name, "model": model, "requests": len(script.turns)}
    result = about | {"window": window_for(script, settings, model, window), "runs": runs}
    if as_json:
        return terminal.write_json(result)
    with terminal.quiet_pipe():
        _print(result, priced=priced)


def _conversation(source: str, settings: Config) -> tuple[str, Tree]:
    if source.isalnum() and not os.path.isfile(source):
        with opened(settings) as store:
            found = conversation_in(store, source)
            return found.id, store.tree(found)
    session = session_in(source)
    result = imported(session, conversation_id(session.header), Prices().bill)
    report(source, result.problems)
    return result.conversation.id, Tree(PROTOCOLS[result.conversation.protocol], result.entries)


def _in_mode(config: Config, mode: Mode) -> Config:
    models = {glob: replace(own, pruning=replace(own.pruning, mode=mode)) for glob, own in config.models.items()}
    return replace(config, pruning=replace(config.pruning, mode=mode), models=models)


def _play(script: Script, trials: dict[str, Config], window: int | None) -> dict[str, Outcome]:
    outcomes, console, started = {}, terminal.console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=len(trials) * len(script.turns))
        for name, config in trials.items():
            outcomes[name] = replay(script, config, window, lambda: progress.advance(task))
            if not console.is_terminal and time.monotonic() - started > _LONG:
                console.print(f"Replayed {len(outcomes)} of {len(trials)}: {terminal.one_line(name)}")
    return outcomes


def _figures(outcome: Outcome, base: Outcome, *, priced: bool) -> Json:
    totals = outcome.totals
    cost, whole = (totals.dollars, base.totals.dollars) if priced else (totals.units, base.totals.units)
    return {
        "tokens": totals.input + totals.output,
        "input": totals.input,
        "cached": totals.cached,
        "written": totals.written,
        "output": totals.output,
        "summary_tokens": totals.summary_tokens,
        "largest_request": outcome.largest,
        "units": round(totals.units, 1),
        "dollars": round(totals.dollars, 6) if priced else None,
        "relative_cost": round(cost / whole, 4) if whole else None,
        "edits": outcome.edits,
        "refused": outcome.refused,
        "file_edits": outcome.file_edits,
        "rereads": outcome.rereads,
        "had_text": round(1 - outcome.rereads / outcome.file_edits, 4) if outcome.file_edits else None,
    }


def _short(tokens: float) -> str:
    """Keep the table within 80 columns."""
    return f"{tokens / _MILLION:,.2f}M" if tokens >= _MILLION else f"{tokens:,.0f}"


def _print(result: Json, *, priced: bool) -> None:
    console, runs, window = terminal.console(), result["runs"], result["window"]
    console.print("Simulated: the planning is the proxy's own, the answers are the logged ones, summaries are filler.")
    console.print(
        f"Conversation {result['conversation']}: {result['requests']:,} requests to"
        f" {terminal.one_line(result['model'], 60)}, window {f'{window:,} tokens' if window else 'unknown'}.\n"
    )
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("", overflow="fold")
    for heading in ("tokens", "cached", "largest", "cost", "relative", "edits", "had text"):
        table.add_column(heading, justify="right", no_wrap=True)
    for run in runs:
        table.add_row(
            terminal.one_line(run["name"]),
            _short(run["tokens"]),
            f"{run['cached'] / max(1, run['input']):.0%}",
            _short(run["largest_request"]),
            f"${run['dollars']:,.2f}" if priced else _short(run["units"]),
            f"{run['relative_cost']:.0%}" if run["relative_cost"] else "",
            "/".join(str(run["edits"].get(kind, 0)) for kind in _SHRINKS),
            "" if run["had_text"] is None else f"{run['had_text']:.0%}",
        )
    console.print(table)
    notes = ["", "Cost counts cache reads and writes, summaries, hidden rounds and re-reads."]
    notes.append("Edits are folds/prunes/compactions.")
    if file_edits := runs[0]["file_edits"]:
        notes.append(f"Had text: of {file_edits:,} changes to files, those whose old lines were in view.")
        notes.append("For each of the others, the model is billed for reading the file again.")
    notes += [] if priced else ["No price is known, so it is in tokens at the plain input price."]
    if window and runs[0]["largest_request"] > window:
        notes.append("With no proxy, this conversation would not have fitted its window.")
    played = {run["mode"] for run in runs}
    notes += [f"Assumed for {mode}: {rule}." for mode, rule in _RULES.items() if mode in played]
    notes += [
        f"{terminal.one_line(run['name'])}: {run['refused']:,} requests did not fit, and are not in its cost."
        for run in runs
        if run["refused"]
    ]
    console.print("\n".join([*notes, "A replay cannot show how an edit would have changed the model's work."]))
