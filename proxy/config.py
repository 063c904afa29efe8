"""Settings: flags override `TAILFOLD_*` variables, which override the file."""

import ipaddress
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

import msgspec
import platformdirs
from msgspec import Meta, Struct, field, inspect

Mode = Literal["auto", "agent-message", "every-turn", "on-context-tag", "agentic-auto", "manual", "off"]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]  # a timer cannot be set to YAML's `.inf`
Key = tuple[str, ...]

_PREFIX = "TAILFOLD_"
_MIB = 1 << 20
_TYPO = 0.85  # likeness from which a variable is a misspelled setting; Kubernetes sets others with our prefix
_DEEPEST_KEY = 6  # levels; no setting lies deeper, and a YAML alias can nest without end
_YAML_ADVICE = (
    ("'\\t'", "a tab; indent with spaces"),
    ("alias", 'a value or a glob that starts with * needs quotes, as in "*-mini"'),
    ("for the tag", "a value that starts with ! needs quotes"),
    ("mapping values", "check the indentation, and that a plain space follows each colon here and on the line above"),
)


class ConfigError(Exception):
    """A setting is wrong. The message names its key, and where it was set."""


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Proactive(Section, frozen=True):
    ratio: Annotated[float, Meta(ge=0, le=1)] = 0.6
    max_tokens: Count = 400_000


class Compaction(Section, frozen=True):
    enabled: bool = True
    reserve_tokens: Count = 16_384
    keep_recent_tokens: Count = 20_000
    proactive: Proactive = Proactive()
    branch_summaries: bool = False


class Pruning(Section, frozen=True):
    mode: Mode = "auto"
    batching: Literal["turn", "agent-message"] = "turn"
    summaries: Literal["auto", "extract", "model"] = "auto"
    max_chars_per_result: Count = 8000
    protect_recent_tokens: Count = 7500
    protect_tools: tuple[str, ...] = ()
    protect_paths: tuple[str, ...] = ()


class Origins(Section, frozen=True):
    """For agents that the built-in table does not know."""

    user_tools: tuple[str, ...] = ()  # whose results are the user's words
    output_patterns: tuple[str, ...] = ()  # of user messages that are a tool's output


class Summarizer(Section, frozen=True):
    model: str | None = None
    base_url: str | None = None
    protocol: Literal["chat", "messages", "responses"] | None = None
    api_key_env: str | None = None
    thinking: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    timeout: Seconds = 180


class Limits(Section, frozen=True):
    body_bytes: Positive = 256 * _MIB
    in_flight_bytes: Positive = 1024 * _MIB
    event_bytes: Positive = 64 * _MIB
    messages: Positive = 200_000
    json_values: Positive = 5_000_000
    nesting: Annotated[int, Meta(gt=0, le=400)] = 200
    silence_seconds: Seconds = 3600
    hook_seconds: Seconds = 10


class KeyPool(Section, frozen=True):
    sha256: tuple[Annotated[str, Meta(pattern="^[0-9a-f]{64}$")], ...] = ()  # of each key, so that no setting holds one


class Policy(Section, frozen=True):
    """The settings that can differ from one model to the next."""

    context_window: Positive | None = None
    compaction: Compaction = Compaction()
    pruning: Pruning = Pruning()
    summarizer: Summarizer = Summarizer()
    origins: Origins = Origins()


class Config(Section, frozen=True):
    upstream: str | None = None
    upstreams: dict[str, str] = field(default_factory=dict)
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8484
    allowed_hosts: tuple[str, ...] = ()
    data_dir: str | None = None
    store: str | None = None
    retention: str | None = None
    key_pools: dict[str, KeyPool] = field(default_factory=dict)
    shutdown_grace_seconds: Annotated[float, Meta(ge=0, le=600)] | None = None
    observe_only: bool = False
    tools: Literal["after-first-edit", "always", "never"] = "after-first-edit"
    commands: bool = True
    command_settings: bool = False
    cache_markers: bool = True
    hooks: tuple[str, ...] = ()
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    compaction: Compaction = Compaction()
    pruning: Pruning = Pruning()
    summarizer: Summarizer = Summarizer()
    origins: Origins = Origins()
    limits: Limits = Limits()
    models: dict[str, Policy] = field(default_factory=dict)  # by glob, each complete with what it inherits

    def policy(self, model: str) -> Policy:
        """Return the settings of the first glob that matches the model, else the general ones."""
        for glob, policy in self.models.items():
            if model == glob or fnmatchcase(model.lower(), glob.lower()):  # a name may hold brackets, as in [1m]
                return policy
        return Policy(None, self.compaction, self.pruning, self.summarizer, self.origins)

    @property
    def address(self) -> str:
        """The address at which this machine reaches the proxy."""
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)

    def url_at(self, port: int) -> str:
        return f"http://[{self.address}]:{port}" if ":" in self.address else f"http://{self.address}:{port}"

    @property
    def directory(self) -> Path:
        return Path(self.data_dir).expanduser() if self.data_dir else platformdirs.user_data_path("tailfold")


_DEFAULTS = Config()


def config_file(named: Path | None, environ: Mapping[str, str] = os.environ) -> Path:
    """Return the file to read. It is never looked for in the working directory, where a stranger could plant one."""
    return Path(os.path.expanduser(named or environ.get("TAILFOLD_CONFIG") or _default_file()))


def load(
    named: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
    *,
    defaults: Mapping[str, Any] | None = None,
) -> Config:
    """Each overrides the one before: a command's own defaults, the file, the environment, the flags."""
    path = config_file(named, environ)
    origins: dict[Key, str] = {}
    values = _read_file(path, origins) if os.path.exists(path) or path != _default_file() else {}
    values = {**(defaults or {}), **values}
    for name in sorted(name for name in environ if name.startswith(_PREFIX)):
        key, text = tuple(name.removeprefix(_PREFIX).lower().split("__")), environ[name]
        section, _, rest = key[0].partition("_")
        if rest in getattr(getattr(_DEFAULTS, section, None), "__struct_fields__", ()):
            raise ConfigError(f"{name}: put two underscores after the section: {_PREFIX}{section.upper()}__...")
        if (close := get_close_matches(key[0], Config.__struct_fields__, 1, _TYPO)) not in ([], [key[0]]):
            meant = _PREFIX + "__".join((*close, *key[1:])).upper()
            raise ConfigError(f"{name}: unknown setting; did you mean {meant}?")
        # Kubernetes sets TAILFOLD_PORT=tcp://... for a Service named tailfold.
        if key[0] in Config.__struct_fields__ and text and not text.startswith("tcp://"):
            values = overlay(values, _nested(key, _read_variable(name, text)))
            origins = {known: at for known, at in origins.items() if known[: len(key)] != key} | {key: name}
    for name, value in (flags or {}).items():
        if isinstance(value, str) and not value.strip():  # as from a variable that is not set
            raise ConfigError(f"{_flag(name)}: it is empty; give a value, or leave the flag out")
        if value is not None:
            values[name], origins[(name,)] = value, _flag(name)
    return from_values(values, origins)


def from_values(values: Mapping[str, Any], origins: Mapping[Key, str] | None = None) -> Config:
    """Check settings as a user typed them."""
    try:
        given = dict(values)
        if (kept := given.get("retention")) is not None:  # a bare number or `off` is not text to YAML
            given["retention"] = None if str(kept).lower() in ("false", "off", "never") else str(kept)
        clean = _checked(inspect.type_info(Config), Config, given, ())
        general = {name: clean[name] for name in Policy.__struct_fields__ if name in clean}
        clean["models"] = {glob: overlay(general, own) for glob, own in clean.get("models", {}).items()}
        config = msgspec.convert(clean, Config)
        _check_meaning(config)
    except _Wrong as wrong:
        key, problem = wrong.args
        known = [at for size in range(len(key), 0, -1) if (at := (origins or {}).get(key[:size]))]
        named = [] if known[:1] == [_flag(key[0])] else [".".join(key)]
        raise ConfigError(": ".join([*known[:1], *named, problem])) from None
    return config


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        merged[key] = overlay(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return merged


def mode_named(word: str) -> Mode | None:
    """Read a pruning mode from a request's header. Raises ValueError for a word that names none."""
    if not word:
        return None
    modes: tuple[Mode, ...] = get_args(Mode)
    for mode in modes:
        if mode == word.strip().lower():
            return mode
    raise ValueError(f"x-tailfold-pruning: {_one_of(modes)}")


def seconds_in(duration: str) -> float:
    """Read a duration such as `30d`."""
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", duration.strip().lower())):
        raise ValueError("expected a number and a unit (s, m, h, d or w), such as 30d")
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[found[2]]


class _Wrong(Exception):
    """A key, and what is wrong with its value."""


def _default_file() -> Path:
    return platformdirs.user_config_path("tailfold") / "config.yaml"


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _nested(key: Key, value: Any) -> Any:
    return {key[0]: _nested(key[1:], value)} if key else value


def _read_variable(name: str, text: str) -> Any:
    if not text.startswith(("[", "{")):
        return None if text == "null" else text
    import yaml

    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{name}: not a valid list or mapping; write it as [a, b] or {{a: b}}") from None


def _read_file(path: Path, origins: dict[Key, str]) -> dict[str, Any]:
    import yaml  # which a start with no file is spared

    def note(node: yaml.Node | None, above: Key) -> None:
        for name, value in node.value if isinstance(node, yaml.MappingNode) and len(above) < _DEEPEST_KEY else ():
            key, at = (*above, str(name.value)), f"{path}, line {name.start_mark.line + 1}"
            if key in origins:
                raise ConfigError(f"{at}: {'.'.join(key)}: set twice; merge it with the one at {origins[key]}")
            origins[key] = at
            note(value, key)

    try:
        data = path.read_bytes()
        note(yaml.compose(data, yaml.SafeLoader), ())
        values = yaml.safe_load(data)
    except OSError as fault:
        raise ConfigError(f"{path}: cannot be read: {fault.strerror}") from None
    except yaml.MarkedYAMLError as fault:  # its own text would quote the line, which may hold a password
        line = fault.problem_mark.line + 1 if fault.problem_mark else 1
        advice = next((advice for sign, advice in _YAML_ADVICE if sign in f"{fault.context} {fault.problem}"), "")
        raise ConfigError(f"{path}, line {line}: not valid YAML: {advice or fault.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{path}: not readable as YAML; save it as UTF-8 text") from None
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path}, line 1: expected `key: value` lines")
    return values or {}


def _checked(kind: inspect.Type, annotation: Any, value: Any, key: Key) -> Any:
    if isinstance(kind, inspect.StructType | inspect.DictType):
        if not isinstance(value, dict | None):
            raise _Wrong(key, "expected `key: value` lines under it")
        given = {str(name): item for name, item in (value or {}).items()}
        if isinstance(kind, inspect.DictType):
            return {name: _checked(kind.value_type, str, item, (*key, name)) for name, item in given.items()}
        kinds = {one.name: one.type for one in kind.fields}
        annotations = {one.name: one.type for one in msgspec.structs.fields(kind.cls)}
        for name in given.keys() - kinds.keys():
            if name == "context_window":
                raise _Wrong((*key, name), 'it is set by model, as in models: {"*": {context_window: 32768}}')
            close = get_close_matches(name.lower(), kinds, 1)
            raise _Wrong((*key, name), "unknown setting; " + (f"did you mean {close[0]}?" if close else _one_of(kinds)))
        return {
            name: _checked(kinds[name], annotations[name], item, (*key, name))
            for name, item in given.items()
            if item is not None or isinstance(kinds[name], inspect.UnionType)
        }
    if value is None and isinstance(kind, inspect.UnionType):
        return None
    return _scalar(kind.types[0] if isinstance(kind, inspect.UnionType) else kind, annotation, value, key)


def _scalar(kind: inspect.Type, annotation: Any, value: Any, key: Key) -> Any:
    if isinstance(kind, inspect.LiteralType):
        if isinstance(value, list | dict):
            raise _Wrong(key, _one_of(kind.values))
        word = "off" if value is False else str(value).strip().lower().replace("_", "-")  # YAML's `off` is false
        if word not in kind.values:
            raise _Wrong(key, f"{value!r} is not valid; {_one_of(kind.values)}")
        return word
    if isinstance(kind, inspect.VarTupleType):
        value = _items(value, key)
    elif isinstance(value, str):
        value = value.strip()
        if isinstance(kind, inspect.BoolType):
            value = {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as fault:
        raise _Wrong(key, str(fault).replace("Expected", "expected")) from None


def _items(value: Any, key: Key) -> Any:
    """Read a list, or names with commas between them. An empty item would match what nobody meant it to."""
    if isinstance(value, str) and key[-1] == "output_patterns":  # commas and spaces are part of a pattern
        value = [value]
    elif isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    return [item for item in value if item != ""] if isinstance(value, list) else value


def _one_of(names: Any) -> str:
    return "use one of " + ", ".join(map(str, names))


def _check_meaning(config: Config) -> None:
    _check_hosts(config)
    _check_upstreams(config)
    _check_patterns(config)
    _check_storage(config)


def _check_hosts(config: Config) -> None:
    if not _is_address(config.host) and not _is_host_name(config.host):
        raise _Wrong(("host",), "expected an IP address or a host name, such as 127.0.0.1, with no port")
    for name in config.allowed_hosts:
        if "/" in name or name.count(":") == 1:  # an IPv6 address has more colons
            raise _Wrong(("allowed_hosts",), "expected host names with no scheme or port, such as app.example.com")


def _check_upstreams(config: Config) -> None:
    summarizers = {(): config.summarizer} | {("models", glob): own.summarizer for glob, own in config.models.items()}
    urls: dict[Key, str | None] = {("upstream",): config.upstream}
    urls |= {("upstreams", name): url for name, url in config.upstreams.items()}
    urls |= {(*above, "summarizer", "base_url"): one.base_url for above, one in summarizers.items()}
    for key, url in urls.items():
        if url is not None and not _is_http(url):
            raise _Wrong(key, "expected an http:// or https:// URL, such as https://api.openai.com/v1")
        if url and urlsplit(url).path.rstrip("/").endswith("/chat/completions"):
            raise _Wrong(key, "expected a base URL; leave out /chat/completions")
    for name in config.upstreams:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name) or name == "v1":
            raise _Wrong(("upstreams", name), "a name is letters, digits, dots and dashes, and not v1")
    for above, summarizer in summarizers.items():
        if summarizer.base_url and not summarizer.model:
            raise _Wrong((*above, "summarizer", "base_url"), "set summarizer.model as well")


def _check_patterns(config: Config) -> None:
    policies = {(): config.origins} | {("models", glob): own.origins for glob, own in config.models.items()}
    for above, origins in policies.items():
        for pattern in origins.output_patterns:
            try:
                re.compile(pattern)
            except (re.error, OverflowError) as fault:
                raise _Wrong(
                    (*above, "origins", "output_patterns"), f"{pattern!r} is no regular expression: {fault}"
                ) from None


def _check_storage(config: Config) -> None:
    if os.path.expanduser(config.data_dir or "").startswith("~"):
        raise _Wrong(("data_dir",), "the home directory that its ~ stands for is not known; give the full path")
    if config.store and not config.store.startswith(("postgresql://", "postgres://")):
        raise _Wrong(("store",), "expected a postgresql:// URL; leave it out for SQLite in data_dir")
    try:
        if not seconds_in(config.retention or "1d"):
            raise ValueError("that would delete every conversation at once; write `off` to keep them all")
    except ValueError as fault:
        raise _Wrong(("retention",), str(fault)) from None


def _is_http(url: str) -> bool:
    if not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and port != 0 and (_is_address(host) or _is_host_name(host))


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_host_name(host: str) -> bool:
    try:
        return bool(re.fullmatch(rb"[\w.%-]+", host.encode("idna")))
    except UnicodeError:
        return False
