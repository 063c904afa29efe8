"""Codex, which takes its provider from layers of TOML and, for OpenAI's own, from how the user logged in."""

import json
import tomllib
from pathlib import Path
from typing import Any

from proxy.cli.launch.launch import Launch, Unsure, read, section
from proxy.cli.launch.variables import OPENAI, through
from proxy.config import overlay
from proxy.config_checks import ConfigError

_SUBSCRIPTION = "https://chatgpt.com/backend-api/codex"
_LOCAL_PROVIDERS = {"ollama": 11434, "lmstudio": 1234}


def point_codex(launch: Launch) -> None:
    home = Path(launch.environ.get("CODEX_HOME") or launch.home / ".codex")
    settings = _settings(launch, home)
    name = str(settings.get("model_provider", "openai"))
    if "--oss" in launch.arguments[: launch.end_of_flags]:
        name = str(launch.flag("--local-provider") or settings.get("oss_provider") or "")
        if not name:
            raise Unsure("cannot tell which local server Codex will use", "add --local-provider after --oss")
    if name in _LOCAL_PROVIDERS:
        usual = f"http://localhost:{launch.environ.get('CODEX_OSS_PORT') or _LOCAL_PROVIDERS[name]}/v1"
        upstream = launch.upstream or launch.environ.get("CODEX_OSS_BASE_URL") or usual
        launch.environ["CODEX_OSS_BASE_URL"] = through(launch, OPENAI, upstream)
        return
    if name == "openai":
        key, own = "openai_base_url", settings.get("openai_base_url")
    elif (provider := section(settings, "model_providers", name)) and "." not in name:
        key, own = f"model_providers.{name}.base_url", provider.get("base_url")
    else:
        raise ConfigError(
            f"Codex's provider {name!r} cannot be pointed elsewhere; "
            f"define it under [model_providers] in {home / 'config.toml'}, with no dot in its name"
        )
    url = through(launch, OPENAI, launch.upstream or str(own or _by_login(launch, home, settings)))
    # The last -c wins, and those after a subcommand displace all those before it.
    after = max((place.stop for place, _ in launch.flags("-c", "--config")), default=0)
    launch.insert(after, "-c", f"{key}={json.dumps(url)}")


def _settings(launch: Launch, home: Path) -> dict[str, Any]:
    """A project's .codex/config.toml is left out, as Codex takes no provider from it."""
    files = [Path("/etc/codex/config.toml")]
    if "--ignore-user-config" not in launch.arguments[: launch.end_of_flags]:
        files.append(home / "config.toml")
        files += [home / f"{profile}.config.toml"] if (profile := launch.flag("-p", "--profile")) else []
    settings: dict[str, Any] = {}
    for file in files:
        settings = overlay(settings, read(file, tomllib.loads))
    for _, assignment in launch.flags("-c", "--config"):
        key, _, text = assignment.partition("=")
        value: Any
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # Codex takes what is not TOML for a string
            value = text.strip().strip("\"'")
        for name in reversed(key.strip().split(".")):
            value = {name: value}
        settings = overlay(settings, value)
    return settings


def _by_login(launch: Launch, home: Path, settings: dict[str, Any]) -> str:
    if OPENAI.url(launch.environ):
        raise Unsure("OPENAI_BASE_URL or OPENAI_API_BASE is set, but Codex's own settings name no base URL")
    if launch.environ.get("CODEX_API_KEY") and {"exec", "e"} & set(launch.arguments):
        return OPENAI.home
    login = read(home / "auth.json", json.loads) if settings.get("cli_auth_credentials_store", "file") == "file" else {}
    mode = login.get("auth_mode") or ("apikey" if login.get("OPENAI_API_KEY") else login.get("tokens") and "chatgpt")
    if mode == "apikey":
        return OPENAI.home
    if mode == "chatgpt" and "chatgpt_base_url" not in settings:
        return _SUBSCRIPTION
    raise Unsure(
        "cannot tell how Codex is logged in",
        f"pass --upstream {OPENAI.home} for an API key, or --upstream {_SUBSCRIPTION} for a ChatGPT plan",
    )
