import sys
from typing import Annotated

from typer import Argument

from proxy.cli import tables, terminal
from proxy.cli.opening import AsJson, configured, conversation_in, opened
from proxy.cli.options import ConfigFile, DataDir, Scope, StoreUrl
from proxy.cli.tables import Cell, Page
from proxy.cli.terminal import counted
from proxy.protocols.wire import Json
from proxy.reports.listing import overall
from proxy.reports.overview import account
from proxy.reports.skeleton import Skeleton


def command(
    conversation: Annotated[
        str | None, Argument(metavar="[ID]", help="A conversation's id, or the start of it.", show_default="all")
    ] = None,
    scope: Scope = None,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Show what was billed, beside an estimate of the same requests with no proxy."""
    if conversation is not None and scope is not None:
        sys.exit("tailfold: give a conversation's id or --scope, not both")
    with opened(configured(config, data_dir, store)) as log:
        found = None if conversation is None else conversation_in(log, conversation)
        report = account(found, Skeleton(log, found)) if found else overall(log, scope)
    if as_json:
        return terminal.write_json(report)
    saved = report["savings"]
    with tables.page() as page:
        subject = f"Conversation {found.id}" if found else counted(report["conversations"], "conversation")
        page.line((subject, "bold"), f": {counted(saved['requests'], 'request')}, {counted(saved['edits'], 'edit')}")
        if saved["tokens"]["actual"]:
            _comparison(page, saved)
            _usage(page, report)
        if report.get("losses"):
            page.heading(f"{counted(report['losses'], 'conversation')} cost more than with no proxy")
            tables.conversations(page, report["largest_losses"])
        if report["why"]:
            page.heading(
                "Why requests made no edit" if found else "Why the latest unedited conversations were left alone"
            )
            page.table([">", ""], [[f"{one['requests']:,}", one["why"]] for one in report["why"]])


def _comparison(page: Page, saved: Json) -> None:
    rows = [_row("Tokens", saved["tokens"], "{:,.0f}"), _row("Cost, in input tokens", saved["cost"], "{:,.0f}")]
    if money := saved["dollars"]:
        rows.append(_row("Money, at list prices", money, "${:,.2f}" if money["actual"] >= 1 else "${:.4f}"))
    page.line()
    page.table(["", ">BILLED", ">NO PROXY (EST.)", ">SAVED", ">"], rows)
    if saved["edits"]:
        recalls, repeats = counted(saved["recalls"], "recall"), counted(saved["repeats"], "repeated call")
        page.line(f"The price of pruning: {recalls}, {repeats}.")
    if saved["repeats"]:
        page.line(("The agent made those calls again after their result had left the view.", "dim"))
        page.line(("Both columns include them, so the true saving is lower by what they cost.", "dim"))
    page.line(("Cost weighs cache reads, cache writes and output by their prices.", "dim"))
    if not money:
        page.line(("No price is known for the model, so it uses common terms: 0.1, 1.25 and 5.", "dim"))
    elif saved["unpriced_calls"]:
        page.line((f"Money leaves out {counted(saved['unpriced_calls'], 'call')} with no known price.", "yellow"))


def _row(name: str, figures: Json, form: str) -> list[Cell]:
    lost = figures["saved"] < 0
    difference = ("-" * lost + form.format(abs(figures["saved"])), "red" if lost else "none")
    sides = [form.format(figures[side]) for side in ("actual", "without_proxy")]
    return [name, *sides, difference, tables.saving(figures["saved_share"])]


def _usage(page: Page, report: Json) -> None:
    usage = report["savings"]["usage"]
    lines = {
        "input, at the full price": max(0, usage["input"] - usage["cache_read"] - usage["cache_write"]),
        "input, read from the cache": usage["cache_read"],
        "input, written to the cache": usage["cache_write"],
        "output": usage["output"],
        "of all these, for summaries": usage["summaries"],
        "of all these, for hidden rounds and retries": report.get("hidden_round_tokens"),
        "reported by the provider": usage["reported"],
        "estimated, where it reported none": usage["estimated"],
    }
    page.heading("Tokens billed")
    page.table([">", ""], [[f"{tokens:,}", what] for what, tokens in lines.items() if tokens is not None])
    if beyond := report.get("beyond_window"):
        page.line()
        page.line(f"With no proxy, {counted(beyond, 'request')} would not have fitted the window.")
        page.line("The estimate prices them as if they had.")
