"""The `tailfold` command: one module a command, imported only when it is the one that runs."""

import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from proxy.cli.terminal import safe
from proxy.config_checks import ConfigError
from proxy.store import StoreError

# A module NAME_command has a function `command`, and may have SETTINGS for typer's context.
_SUFFIX = "_command"


def main() -> None:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_root)
    modules = [found.name for found in iter_modules(__path__) if found.name.endswith(_SUFFIX)]
    commands = {module.removesuffix(_SUFFIX).replace("_", "-"): module for module in modules}
    for name in [name for name in commands if sys.argv[1:2] == [name]] or commands:
        module = import_module(f"{__name__}.{commands[name]}")
        app.command(name, context_settings=getattr(module, "SETTINGS", None))(module.command)
    try:
        app(prog_name="tailfold")
    except (ConfigError, StoreError) as fault:
        sys.exit(safe(f"tailfold: {fault}"))  # it may quote a file


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tailfold {version('tailfold')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A transparent proxy that keeps LLM agents running past the context window."""
