"""Where settings come from: flags override `TAILFOLD_*` variables, which override the file."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import platformdirs

from proxy.config import Config, overlay
from proxy.config_checks import ConfigError, Key, flag_for, from_values

_PREFIX = "TAILFOLD_"
_TYPO = 0.85  # likeness from which a variable is a misspelled setting; Kubernetes sets others with our prefix
_DEEPEST_KEY = 6  # levels; no setting lies deeper, and a YAML alias can nest without end
_YAML_ADVICE = (
    ("'\\t'", "a tab; indent with spaces"),
    ("alias", 'a value or a glob that starts with * needs quotes, as in "*-mini"'),
    ("for the tag", "a value that starts with ! needs quotes"),
    ("mapping values", "check the indentation, and that a plain space follows each colon here and on the line above"),
)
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
            raise ConfigError(f"{flag_for(name)}: it is empty; give a value, or leave the flag out")
        if value is not None:
            values[name], origins[(name,)] = value, flag_for(name)
    return from_values(values, origins)


def _default_file() -> Path:
    return platformdirs.user_config_path("tailfold") / "config.yaml"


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
