"""The log, for commands that work whether or not the server runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from proxy.config import Config
from proxy.config_sources import load
from proxy.log.entries import Conversation
from proxy.reports.faults import Unfit
from proxy.store import Store, StoreError, open_store
from proxy.store.search import NotFound, find

ConversationId = Annotated[str, Argument(metavar="ID", help="A conversation's id, or the start of it.")]
ALL = 1 << 40  # what `--limit 0` stands for
AsJson = Annotated[bool, Option("--json", help="Write JSON.")]


def configured(config: Path | None, data_dir: str | None, store: str | None) -> Config:
    return load(config, {"data_dir": data_dir, "store": store})


@contextmanager
def opened(config: Config, *, create: bool = False) -> Iterator[Store]:
    """Yield the store, ready for use. Unless `create` is set, a mistyped directory is an error, not a new log."""
    with closing(open_store(config)) as store:
        if not create and not config.store:
            _check_exists(Path(store.database.name))
        store.open()
        try:
            yield store
        except (NotFound, Unfit) as fault:
            raise StoreError(str(fault)) from None


def _check_exists(file: Path) -> None:
    advice = "give --data-dir or --store as `tailfold serve` has them"
    try:
        file.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"there is no log in {file.parent} yet; {advice}") from None
    except OSError as fault:
        raise StoreError(
            f"{file} cannot be read: {fault.strerror}; run this as the proxy's user, and {advice}"
        ) from None


def conversation_in(store: Store, start: str) -> Conversation:
    """Return the conversation with this id, or the only one whose id starts so."""
    try:
        return find(store, start)
    except NotFound as fault:
        raise StoreError(f"{fault}; `tailfold list` shows the ids") from None
