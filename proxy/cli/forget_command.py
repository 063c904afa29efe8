import math
import time
from contextlib import suppress
from typing import Annotated

from typer import Argument, BadParameter, Option

from proxy.cli import terminal
from proxy.cli.opening import configured, conversation_in, opened
from proxy.cli.options import ConfigFile, DataDir, Scope, StoreUrl
from proxy.config import seconds_in
from proxy.store import StoreError


def command(
    ids: Annotated[list[str] | None, Argument(metavar="ID", help="A conversation's id, or its start.")] = None,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Every conversation with no request for this long, such as 30d.")
    ] = None,
    scope: Scope = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the ids, and delete nothing.")] = False,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Delete conversations for good. The proxy may keep running."""
    if bool(ids) == (older_than is not None or scope is not None):
        raise BadParameter("give either an ID, or --older-than, --scope or both")
    if scope == "":  # as from a variable that is not set; it would select every conversation that has no scope
        raise BadParameter("it is empty; give the tenant's name", param_hint="--scope")
    try:
        before = math.inf if older_than is None else time.time() - seconds_in(older_than)
    except ValueError as fault:
        raise BadParameter(str(fault), param_hint="--older-than") from None
    with opened(configured(config, data_dir, store)) as log:
        if not dry_run:
            with suppress(StoreError):  # an earlier run may have been cut short, and its ids are gone by now
                log.reclaim()
        chosen = list({conversation_in(log, one).id for one in ids}) if ids else log.idle_since(before, scope)
        counted = terminal.counted(len(chosen), "conversation")
        if dry_run:
            print("\n".join([*sorted(chosen), f"Would forget {counted}."]))
            return
        log.forget(chosen)
        try:
            log.reclaim()
        except StoreError as fault:
            raise StoreError(
                f"deleted {counted}, but deleted text is still in the files: {fault}; run the command again"
            ) from None
    print(f"Forgot {counted}.")
