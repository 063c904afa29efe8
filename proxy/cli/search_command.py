import re
from typing import Annotated

from typer import Argument, Option

from proxy.cli import tables, terminal
from proxy.cli.opening import ALL, AsJson, configured, conversation_in, opened
from proxy.cli.options import ConfigFile, DataDir, Scope, StoreUrl
from proxy.reports.search import search


def command(
    words: Annotated[
        list[str], Argument(metavar="WORDS", help="""In any case and any order. Write a phrase as '"two words"'.""")
    ],
    conversation: Annotated[str | None, Option("--in", metavar="ID", help="Only in this conversation.")] = None,
    limit: Annotated[int, Option(min=0, max=ALL, help="How many of the newest matches; 0 for all.")] = 20,
    scope: Scope = None,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Find the messages that hold all of some words, also those that the model no longer sees."""
    with opened(configured(config, data_dir, store)) as log:
        within = None if conversation is None else conversation_in(log, conversation)
        found = search(log, " ".join(words), limit or ALL, within, scope=scope)
    if as_json:
        return terminal.write_json(found)
    with tables.page() as page:
        if not found["hits"]:
            return page.line("No message holds that text.")
        for hit in found["hits"]:
            about = f"  {hit['role']}, {tables.ago(hit['time'])}  {terminal.one_line(hit['title'], 40)}"
            request = f" --request {hit['request']}" if hit["request"] else ""
            page.line((f"{hit['conversation']}{request} --message {hit['id']}", "cyan"), (about, "dim"))
            before, match, after = (re.sub(r"\s+", " ", hit[piece]) for piece in ("before", "match", "after"))
            before = before[-page.width // 3 :].lstrip()
            page.line("  ", before, (match, "bold yellow"), after[: max(0, page.width - 2 - len(before + match))])
        more = "There are more; --limit 0 finds them all. " * found["more"]
        page.line((f"{more}Read one with: tailfold show ID --message MESSAGE", "dim"))
