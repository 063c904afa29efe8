import gc
import sys
from typing import Annotated

from msgspec.structs import astuple, replace
from typer import Argument

from proxy.cli.opening import configured, opened
from proxy.cli.options import ConfigFile, DataDir, StoreUrl
from proxy.cli.session_files import report, session_in
from proxy.cli.terminal import one_line
from proxy.context.prices import Prices
from proxy.export.pi.exporting import session_lines
from proxy.export.pi.importing import Imported, conversation_id, imported
from proxy.export.pi.reading import Problem, Session
from proxy.log.entries import Entry, Totals
from proxy.log.history import digest
from proxy.log.tree import Tree
from proxy.protocols import PROTOCOLS
from proxy.protocols.wire import Json, loads
from proxy.store import Store, StoreError


def command(
    file: Annotated[str, Argument(help="A session of pi's (version 1 to 3) or an export; - for standard input.")],
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Add a session file to the log, and print its conversation's id."""
    gc.disable()  # all that is built is needed until the end
    settings, session = configured(config, data_dir, store), session_in(file)
    with opened(settings, create=True) as log:
        conversation, added, problems = take_in(log, session)
    report(file, problems)
    print(f"Imported {added:,} records." if added else "Nothing in the file is new to the log.", file=sys.stderr)
    print(conversation)


def take_in(store: Store, session: Session) -> tuple[str, int, list[Problem]]:
    """Return the conversation's id, how many records it has gained, and what is wrong with the file."""
    own = conversation_id(session.header)
    known = store.conversation(own)
    stored = store.entries(own) if known else []
    if known and not any(entry.kind == "foreign" for entry in stored):  # it was exported from this log
        exported = {loads(line)["id"] for line in session_lines(known, Tree(PROTOCOLS[known.protocol], stored))}
        if all(str(record.get("id")) in exported for _, record in session.records if record["type"] == "message"):
            return own, 0, session.problems
        own = digest("continued", own)[:12]  # pi has gone on with it, and the agent that began it may as well
        known, stored = store.conversation(own), store.entries(own)
    result = alone = imported(session, own, Prices().bill)
    had = {(entry.kind, entry.id) for entry in stored}
    if known:
        if (changed := _first_change(alone, stored)) is not None:
            raise StoreError(
                f"record {one_line(changed, 40)} differs from the one that was imported before, and the log changes"
                f" no record; run `tailfold forget {own}`, then import the file again"
            )
        if all((entry.kind, entry.id) in had for entry in alone.entries if entry.kind == "foreign"):
            return own, 0, alone.problems
        earlier = [loads(entry.data) for entry in stored if entry.kind == "foreign"]
        result = imported(_after(session, earlier), own, Prices().bill, PROTOCOLS[known.protocol])
    entries = [entry for entry in result.entries if (entry.kind, entry.id) not in had]
    sums = [astuple(result.totals[entry.id]) for entry in entries if entry.kind in ("reply", "edit", "bill")]
    summary = replace(result.conversation, totals=Totals(*map(sum, zip(*sums, strict=True))))
    names = [entry for entry in entries if entry.kind == "label" and entry.parent == own][-1:] if known else []
    if entries and not store.append(summary, [entry for entry in entries if entry not in names]):
        raise StoreError(f"another import of conversation {own} came first; run the command again")
    for name in names:
        store.annotate(own, name, title=summary.title)
    return own, sum(entry.kind == "foreign" and entry.id != "header" for entry in entries), alone.problems


def _after(session: Session, earlier: list[Json]) -> Session:
    """Put the records of an earlier import first."""
    held = {record["id"] for record in earlier[1:]}
    new = [(line, record) for line, record in session.records if str(record.get("id")) not in held]
    return Session(earlier[0], [(0, record) for record in earlier[1:]] + new, session.problems)


def _first_change(alone: Imported, stored: list[Entry]) -> str | None:
    """Return the id of a record that the log has in another form, as after a damaged file has been repaired."""
    held = {entry.id: entry.data for entry in stored if entry.kind == "foreign" and entry.id != "header"}
    given = (entry for entry in alone.entries if entry.kind == "foreign" and entry.id in held)
    return next((loads(entry.data)["id"] for entry in given if loads(entry.data) != loads(held[entry.id])), None)
