import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from rich.text import Text
from typer import Exit, Option

from proxy.cli import process, terminal
from proxy.cli.opening import opened
from proxy.cli.options import ConfigFile, DataDir, StoreUrl
from proxy.config import Config
from proxy.config_checks import ConfigError
from proxy.config_sources import config_file, load
from proxy.context.prices import Prices
from proxy.context.windows import window_of
from proxy.log.entries import Window, decode
from proxy.protocols import PROTOCOLS
from proxy.store import Store, StoreError
from proxy.summaries.hooks import Hooks
from proxy.upstream import vocabulary
from proxy.upstream.caller import Caller, caller_of
from proxy.upstream.catalogue import look_up
from proxy.upstream.discovery import Answer, Discovery
from proxy.upstream.http import Client
from proxy.upstream.models import WINDOW_FACT, Model
from proxy.upstream.target import Upstream

Grade = Literal["ok", "note", "FAIL"]
_STYLES = {"ok": "green", "note": "yellow", "FAIL": "bold red"}
_SOURCES = {
    "config": "from the config",
    "overflow": "learned from an overflow error",
    "guess": "learned from a request that was too large (an estimate)",
    "server": "from the server",
    "catalogue": "from the catalogue (genai-prices)",
}
_MOST_NAMES = 5
_SHORTEST_KEY = 8  # characters; a shorter one is a placeholder, such as `ollama`


def command(
    upstream: Annotated[
        str | None, Option(help="Check only this base URL, or this name from `upstreams`.", show_default="all")
    ] = None,
    models: Annotated[list[str] | None, Option("--model", help="A model to find the window of. Repeatable.")] = None,
    api_key_env: Annotated[
        str | None, Option(metavar="VARIABLE", help="The variable that holds the upstream's key.", show_default="none")
    ] = None,
    messages: Annotated[bool, Option("--messages", help="Ask as a client of Anthropic's API would.")] = False,
    clear: Annotated[bool, Option("--clear", help="Forget every window that was learned from a provider.")] = False,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
) -> None:
    """Check the config, the store and the upstreams, and say where a model's window comes from."""
    process.start_logging("error")
    report, flags = _Report(_key_in(api_key_env)), {"data_dir": data_dir, "store": store}
    try:
        settings = load(config, flags)
        if upstream and upstream not in settings.upstreams:
            settings = load(config, flags | {"upstream": upstream})
    except ConfigError as fault:
        report.add("FAIL", "config", str(fault))
        raise Exit(1) from None
    urls = (
        [settings.upstreams.get(upstream, upstream)] if upstream else [settings.upstream, *settings.upstreams.values()]
    )
    upstreams = [Upstream(url) for url in dict.fromkeys(urls) if url]
    if report.key and len(upstreams) > 1:
        sys.exit("tailfold: a key belongs to one upstream, and there are several; choose it with --upstream")
    _check_config(report, settings, config_file(config))
    _check_vocabulary(report)
    with ExitStack() as stack:
        log = _check_store(report, settings, stack)
        if log:
            _check_learned(report, log, clear=clear)
        if not upstreams and not clear:
            report.add("FAIL", "upstream", "not set; pass --upstream with the base URL that your agent had before")
        for one in upstreams:
            asyncio.run(_UpstreamCheck(report, settings, log, one, messages=messages).run(models or ()))
    raise Exit(int(report.failed))


class _Report:
    def __init__(self, key: str) -> None:
        self.key, self.failed = key, False
        self._console = terminal.console()

    def add(self, grade: Grade, topic: str, text: str) -> None:
        self.failed |= grade == "FAIL"
        if len(self.key) >= _SHORTEST_KEY:  # a server may echo it
            text = text.replace(self.key, "***")
        line = Text.assemble((f"{grade:<5}", _STYLES[grade]), f"{topic:<11}", terminal.one_line(text, 600))
        self._console.print(line, soft_wrap=True)


def _key_in(variable: str | None) -> str:
    """No message here repeats the name: it may be the key itself, given by mistake."""
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not key:
        sys.exit("tailfold: --api-key-env takes the name of a variable, such as OPENAI_API_KEY; that one is not set")
    if not (key.isascii() and key.isprintable()):
        sys.exit("tailfold: the variable that --api-key-env names holds a character that no key has; set it again")
    return key


def _check_config(report: _Report, settings: Config, file: Path) -> None:
    source = str(file) if os.path.exists(file) else f"defaults, variables and flags; there is no {file}"
    report.add("ok", "config", source)
    try:
        Hooks(settings.hooks, settings.limits.hook_seconds)
    except ConfigError as fault:
        report.add("FAIL", "config", str(fault))
    names = {one.summarizer.api_key_env for one in (settings.policy(""), *settings.models.values())}
    if any(name and not os.environ.get(name, "").strip() for name in names):
        report.add(
            "FAIL", "config", "the variable that summarizer.api_key_env names is not set, so summaries would fail"
        )


def _check_vocabulary(report: _Report) -> None:
    if vocabulary.is_cached():
        report.add("ok", "vocabulary", f"in {vocabulary.cached_file().parent}")
    else:
        report.add("note", "vocabulary", "not cached, so estimates are rougher; run `tailfold fetch-vocabulary`")


def _check_store(report: _Report, settings: Config, stack: ExitStack) -> Store | None:
    try:
        store = stack.enter_context(opened(settings, create=True))
        store.facts.put("probe", b"", 0)
    except StoreError as fault:
        report.add("FAIL", "store", str(fault))
        return None
    report.add("ok", "store", f"{store.database.name} can be written")
    return store


def _check_learned(report: _Report, store: Store, *, clear: bool) -> None:
    """List the windows that were learned, on any key. A running proxy notices within a second that one is cleared."""
    learned = store.facts.starting(WINDOW_FACT)
    for name, value in learned.items():
        model, window = name.split(":", 2)[2:] or ["a model"], decode(value, Window)
        if clear:
            store.facts.put(name, b"", 0)
        state = "cleared" if clear else "`tailfold doctor --clear` forgets it"
        report.add("note", "learned", f"{model[0]}: {window.tokens:,} tokens, {_SOURCES[window.source]}; {state}")
    if clear and not learned:
        report.add("ok", "learned", "there was nothing to clear")


class _UpstreamCheck:
    def __init__(
        self, report: _Report, settings: Config, store: Store | None, upstream: Upstream, *, messages: bool
    ) -> None:
        self._report, self._settings, self._store, self._upstream = report, settings, store, upstream
        self._messages = messages or upstream.origin.endswith(".anthropic.com")

    async def run(self, models: Sequence[str]) -> None:
        caller, client = self._caller(), Client()
        discovery = Discovery(client, self._upstream, caller.headers, "", messages=self._messages)
        try:
            listing = await discovery.models()
            self._judge(listing, discovery.models_path)
            names = listing.names
            if not models and len(names) != 1 and listing.status:
                some = f", such as {', '.join(names[:_MOST_NAMES])}" if names else ""
                self._report.add("note", "model", f"to see a window, name a model with --model{some}")
            only_listed = names if len(names) == 1 else []
            for name in models or only_listed:
                model = Model(caller.scope, name, look_up(name, self._upstream.name))
                if listing.status:
                    model.hear(await discovery.ask(name))
                if self._store:
                    model.adopt(self._store.facts.get(model.fact))
                if names and not listing.lists(name) and not model.server.window:
                    self._report.add("note", "model", f"{name}: not among those that the server lists")
                self._describe(name, model)
        finally:
            await client.close()

    def _caller(self) -> Caller:
        """Present the key as an agent would, since what the proxy has learned is kept by credential."""
        protocol, key = PROTOCOLS["messages" if self._messages else "chat"], self._report.key
        headers = protocol.credential(key) if key else {}
        return caller_of(self._store.open() if self._store else b"", protocol, self._upstream, "", "", headers)

    def _judge(self, listing: Answer, path: str) -> None:
        status = listing.status
        grade: Grade = "FAIL"
        if not status:
            finding = listing.fault
        elif status in (401, 403) and (self._report.key or self._upstream.authorization):
            finding = f"refuses the key ({status}); check that it is this provider's"
        elif status in (401, 403):
            grade, finding = "note", "answers, and wants a key; name the variable that holds it with --api-key-env"
        elif 300 <= status < 400:
            finding = f"redirects ({status}), which the proxy does not follow; give the final URL"
        elif status >= 500:
            finding = f"answers {status}; it is down or still starting"
        elif listing.body is None:
            grade, finding = "note", f"has no list of models at {path} ({status}); check the base URL"
        else:
            grade, finding = "ok", f"lists {terminal.counted(len(listing.names), 'model')}"
        self._report.add(grade, "upstream", f"{self._upstream.name}: {finding}")

    def _describe(self, name: str, model: Model) -> None:
        add, configured, stated = self._report.add, self._settings.policy(name).context_window, model.server.window
        if window := window_of(model.known(), configured):
            add("ok", "window", f"{name}: {_worded(window, model)}")
        else:
            add("note", "window", f"{name}: unknown until its first overflow; or set context_window under `models`")
        if configured and 0 < stated < configured:
            add("note", "window", f"{name}: the config says {configured:,}, but the server only {stated:,}; lower it")
        prices = model.known().prices
        add("ok" if prices.dollars else "note", "prices", f"{name}: {_priced(prices)}")


def _worded(window: Window, model: Model) -> str:
    facts = [f"{window.tokens:,} tokens, {_SOURCES[window.source]}"]
    if window.truncates:
        facts.append("it would drop a longer prompt's oldest messages in silence")
    if model.server.one_slot:
        facts.append("background summaries give way to requests")
    return "; ".join(facts)


def _priced(prices: Prices) -> str:
    if prices.dollars is None:
        return "unknown, so savings are shown in tokens"
    rates = {"input": 1.0, "cache read": prices.read, "cache write": prices.write, "output": prices.output}
    listed = ", ".join(f"{name} ${prices.dollars * 1e6 * share:.4g}" for name, share in rates.items())
    return f"{listed} a million tokens, from the catalogue"
