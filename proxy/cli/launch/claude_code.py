"""Claude Code, whose settings files override its environment."""

import json
import sys
from pathlib import Path
from typing import Any

from proxy.cli.launch.launch import Launch, Unsure, parsed, read, section, up_to_repository
from proxy.cli.launch.variables import ANTHROPIC, through
from proxy.config import overlay
from proxy.config_checks import ConfigError

_URL = "ANTHROPIC_BASE_URL"
_CLOUDS = tuple(
    f"CLAUDE_CODE_USE_{cloud}"
    for cloud in ("BEDROCK", "MANTLE", "ANTHROPIC_AWS", "VERTEX", "ANTHROPIC_GOOGLE_CLOUD", "FOUNDRY")
)
_ON = ("1", "true", "yes", "on")
_MANAGED = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}


def point_claude_code(launch: Launch) -> None:
    managed = Path(_MANAGED.get(sys.platform, "/etc/claude-code")) / "managed-settings.json"
    if _URL in _variables(managed):
        raise ConfigError(f"{managed} fixes {_URL}, and no flag overrides it; ask whoever manages this machine")
    given = _given_settings(launch)
    from_files = _from_files(launch, overridden=bool(launch.upstream) or _URL in section(given, "env"))
    from_files |= section(given, "env")
    effective = launch.environ | from_files
    if cloud := next((name for name in _CLOUDS if str(effective.get(name)).strip().lower() in _ON), None):
        raise ConfigError(f"with {cloud}, Claude Code ignores {_URL}, so tailfold cannot serve it; unset it")
    upstream = launch.upstream or str(effective.get(_URL) or ANTHROPIC.home)
    launch.environ[_URL] = through(launch, ANTHROPIC, upstream)
    if _URL in from_files:
        file = launch.scratch / "settings.json"  # not inline: the user's own --settings may hold a key
        file.write_text(json.dumps(overlay(given, {"env": {_URL: launch.environ[_URL]}})))
        for place, _ in reversed(list(launch.flags("--settings"))):
            del launch.arguments[place]
        launch.insert(0, "--settings", str(file))


def _from_files(launch: Launch, *, overridden: bool) -> dict[str, Any]:
    sources = launch.flag("--setting-sources")
    wanted = ["user", "project", "local"] if sources is None else [one.strip() for one in sources.split(",")]
    moved = launch.environ.get("CLAUDE_CONFIG_DIR")
    own = Path(moved or launch.home / ".claude") / "settings.json"
    found = _variables(Path(moved or launch.home) / ".claude.json") | (_variables(own) if "user" in wanted else {})
    for folder in reversed(up_to_repository(Path.cwd())):
        for source, name in (("project", "settings.json"), ("local", "settings.local.json")):
            file = folder / ".claude" / name
            if source in wanted and file != own:
                found |= (more := _variables(file))
                # Claude Code asks before it trusts a folder, and the proxy must not follow the folder unasked.
                if _URL in more and not overridden:
                    raise Unsure(f"{file} sets {_URL}, and tailfold takes no upstream from a project's files")
    return found


def _given_settings(launch: Launch) -> dict[str, Any]:
    given = launch.flag("--settings") or "{}"
    if given.lstrip().startswith("{"):
        return parsed(given, json.loads, "--settings")
    if not Path(given).is_file():
        raise ConfigError(f"--settings: {given} is not a file")
    return read(Path(given), json.loads)


def _variables(file: Path) -> dict[str, Any]:
    return section(read(file, json.loads), "env")
