import socket
from http.client import HTTPException
from typing import Annotated
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from msgspec.structs import replace
from typer import Argument, Option

from proxy.cli import process, terminal
from proxy.cli.browser import LINK_NOTE, link, open_aside, open_link
from proxy.cli.opening import opened
from proxy.cli.options import ConfigFile, DataDir, Port, StoreUrl
from proxy.config import Config
from proxy.config_checks import ConfigError
from proxy.config_sources import load
from proxy.server.access import VARIABLE, admin_token, issue


def command(
    conversation: Annotated[str, Argument(metavar="[ID]", help="A conversation to open it on.")] = "",
    port: Port = None,
    url: Annotated[str | None, Option(help="The proxy's address, if it is not on this machine.")] = None,
    opens: Annotated[bool, Option("--open/--no-open", help="Start a browser, besides printing the link.")] = True,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Open the dashboard in a browser: the running proxy's, or else one of its own on the log."""
    settings = load(config, {"data_dir": data_dir, "port": port, "store": store})
    place = quote(conversation, safe="", errors="replace")
    if url is None and port is None and not _is_listening(settings):
        if not conversation and _is_unused(settings):
            return _show_demo(opens)
        return process.run(_serve_alone(settings, place, opens))
    url = url or settings.url_at(settings.port)
    if not url.startswith(("http://", "https://")):
        raise ConfigError("--url: expected an http:// or https:// URL, such as http://127.0.0.1:8484")
    url = url.rstrip("/").removesuffix("/_tailfold").removesuffix("/v1")
    token = admin_token(settings.directory)
    _try_ticket(url, token)
    _print_link(url, token, place)
    if opens:
        open_link(link(url, token, place))


def _is_listening(settings: Config) -> bool:
    try:
        socket.create_connection((settings.address, settings.port), timeout=3).close()
    except OSError:
        return False
    return True


def _is_unused(settings: Config) -> bool:
    """Return whether no log was named, and the usual place has none yet."""
    return not (settings.data_dir or settings.store or any(settings.directory.glob("*.db")))


def _show_demo(opens: bool) -> None:
    from proxy.cli.demo_command import play

    terminal.write(b"No agent has used tailfold yet, so this shows the demo. For your own: tailfold run -- AGENT\n\n")
    play(dashboard=True, opens=opens)


async def _serve_alone(settings: Config, place: str, opens: bool) -> None:
    """For users of `tailfold run`, whose proxies have no known port and end with their agents."""
    from proxy.cli.launch.switchboard import Switchboard

    with opened(settings):  # a mistyped directory must not become a new log
        pass
    process.start_logging("error")
    signals = process.stop_signals()
    # It has no upstream, and looking at the log must neither delete from it nor run a hook.
    async with Switchboard(replace(settings, retention=None, hooks=()), None).service as service:
        token = admin_token(settings.directory)
        terminal.write(f"No proxy is on port {settings.port}, so this command serves the page until Ctrl-C.\n".encode())
        _print_link(service.url, token, place)
        if opens:
            open_aside(link(service.url, token, place))
        await signals.get()


def _print_link(url: str, token: str, place: str) -> None:
    terminal.write(terminal.safe(f"{LINK_NOTE}\n{link(url, token, place)}\n").encode())


def _try_ticket(url: str, token: str) -> None:
    """Fail here, where the cause can be named, rather than in the browser."""
    try:
        request = Request(f"{url}/_tailfold/api/session", b"")
        request.add_unredirected_header("Authorization", f"Bearer {issue(token, 'ticket')}")
        build_opener(ProxyHandler({})).open(request, timeout=10).close()
    except HTTPError as fault:
        advice = {
            401: f"it has another admin token; give its --data-dir, or set {VARIABLE} as it has it",
            403: "add that host name to its allowed_hosts",
            503: "it cannot reach its store or its admin token; see its log",
        }.get(fault.code, "it does not seem to be tailfold; check --port or --url")
        raise ConfigError(f"{url} answered HTTP {fault.code}: {advice}") from None
    except (OSError, HTTPException, ValueError) as fault:
        cause = terminal.one_line(str(getattr(fault, "reason", fault)))
        raise ConfigError(f"no proxy answers at {url} ({cause}); start `tailfold serve`, or give --port") from None
