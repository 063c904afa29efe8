"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

ConfigFile = Annotated[
    Path | None, Option("--config", help="The settings file.", show_default="in your config directory")
]
DataDir = Annotated[
    str | None, Option("--data-dir", help="Where the log is kept.", show_default="in your data directory")
]
Port = Annotated[int | None, Option(help="The port that the proxy listens on.", show_default="8484")]
Scope = Annotated[
    str | None,
    Option("--scope", metavar="NAME", help="Only the conversations that came with this x-tailfold-scope header."),
]
StoreUrl = Annotated[str | None, Option("--store", help="A postgresql:// URL to keep the log in, instead of SQLite.")]
UpstreamUrl = Annotated[str | None, Option("--upstream", help="The base URL that your agent had before.")]
