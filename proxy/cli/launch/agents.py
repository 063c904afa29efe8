"""The agents that `tailfold run` knows, by the name of their program."""

import json
from collections.abc import Callable
from pathlib import Path

from proxy.cli.launch.aider import point_aider
from proxy.cli.launch.claude_code import point_claude_code
from proxy.cli.launch.codex import point_codex
from proxy.cli.launch.launch import Launch, parsed
from proxy.cli.launch.variables import point_variables
from proxy.config_checks import ConfigError

# pi and opencode have dozens of providers and switch between them. This plug-in sees where each request is about to go.
_PLUGIN = Path(__file__).with_name("tailfold.js")
_PI_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def _point_pi(launch: Launch) -> None:
    if not launch.arguments or launch.arguments[0] not in _PI_COMMANDS:
        launch.insert(0, "--extension", str(_PLUGIN))
        launch.asks = True


def _point_opencode(launch: Launch) -> None:
    if "--pure" in launch.arguments[: launch.end_of_flags] or launch.environ.get("OPENCODE_PURE") in ("1", "true"):
        raise ConfigError("opencode's --pure turns off the plug-in that points it at the proxy; leave it out")
    name = "OPENCODE_CONFIG_CONTENT"
    settings = parsed(launch.environ.get(name, ""), json.loads, name)
    launch.environ[name] = json.dumps(settings | {"plugin": [*(settings.get("plugin") or ()), _PLUGIN.as_uri()]})
    # Before it loads any plug-in, opencode waits for a package from npm: offline, for over a minute of retries.
    launch.environ.setdefault("npm_config_fetch_retries", "00")
    launch.asks = True


_AGENTS: dict[str, Callable[[Launch], None]] = {
    "pi": _point_pi,
    "claude": point_claude_code,
    "codex": point_codex,
    "opencode": _point_opencode,
    "aider": point_aider,
}


def point(launch: Launch) -> None:
    """Change the launch so that the agent's requests go through the proxy, to where they would have gone."""
    _AGENTS.get(Path(launch.program).stem.lower(), point_variables)(launch)
    environ = launch.environ
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environ):
        for name in [name for name in ("no_proxy", "NO_PROXY") if environ.get(name)] or ["no_proxy", "NO_PROXY"]:
            if environ.get(name) != "*":
                environ[name] = ",".join(filter(None, (environ.get(name), "127.0.0.1")))
