from typing import Annotated

from typer import Option

from proxy.cli import tables, terminal
from proxy.cli.opening import ALL, AsJson, configured, opened
from proxy.cli.options import ConfigFile, DataDir, Scope, StoreUrl
from proxy.reports.listing import COLUMNS, listing

_SCREEN = 30


def command(
    limit: Annotated[
        int | None, Option(min=0, max=ALL, help="How many to list; 0 for all.", show_default="30; all with --json")
    ] = None,
    containing: Annotated[str, Option("--filter", help="Only those whose id, title or model holds this text.")] = "",
    sort: Annotated[str, Option(metavar="COLUMN", help=f"One of: {', '.join(COLUMNS)}.")] = "active",
    reverse: Annotated[bool, Option("--reverse", help="The smallest figure first, or names from Z to A.")] = False,
    scope: Scope = None,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """List conversations, with what each cost and saved."""
    most = _SCREEN if limit is None and not as_json else limit or ALL
    with opened(configured(config, data_dir, store)) as log:
        found = listing(log, most, containing=containing, sort=sort.lower(), reverse=reverse, scope=scope)
    if as_json:
        return terminal.write_json(found["conversations"])
    with tables.page() as page:
        if not found["conversations"]:
            return page.line("No conversation matches." if containing or scope is not None else "No conversations yet.")
        tables.conversations(page, found["conversations"], sort.lower())
        if found["more"]:
            page.line(("There are more; --limit 0 lists them all.", "dim"))
