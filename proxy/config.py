"""The settings, with their types and defaults."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import platformdirs
from msgspec import Meta, Struct, field

Mode = Literal["auto", "agent-message", "every-turn", "on-context-tag", "agentic-auto", "manual", "off"]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]  # a timer cannot be set to YAML's `.inf`

_MIB = 1 << 20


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
    raise ValueError(f"x-tailfold-pruning: {one_of(modes)}")


def seconds_in(duration: str) -> float:
    """Read a duration such as `30d`."""
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", duration.strip().lower())):
        raise ValueError("expected a number and a unit (s, m, h, d or w), such as 30d")
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[found[2]]


def one_of(names: Any) -> str:
    return "use one of " + ", ".join(map(str, names))
