"""Programs that take their base URL from the environment, as the providers' SDKs do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from proxy.cli.launch.launch import Launch, Unsure, host_of, is_local
from proxy.config_checks import ConfigError


class Api(NamedTuple):
    name: str
    variables: tuple[str, ...]  # that hold its base URL; the first one set wins
    keys: tuple[str, ...]
    home: str  # where its clients go when nothing is set
    endings: tuple[str, ...] = ()  # of the base URLs under which other providers serve it

    def url(self, environ: Mapping[str, str]) -> str | None:
        return next((url for name in self.variables if (url := environ.get(name))), None)


OPENAI = Api(
    "OpenAI",
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ("OPENAI_API_KEY",),
    "https://api.openai.com/v1",
    ("/v1", "/openai"),
)
ANTHROPIC = Api(
    "Anthropic",
    ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "https://api.anthropic.com",
    ("/anthropic",),
)
_APIS = (OPENAI, ANTHROPIC)


def point_variables(launch: Launch) -> None:
    """Leave alone a variable that is not set: the program may load another company's URL into it from a file."""
    environ = launch.environ
    named = stands_for(launch.upstream, _APIS, environ) if launch.upstream else []
    if not named and not any(api.url(environ) for api in _APIS):
        raise Unsure(
            f"cannot tell which provider {launch.program} uses: OPENAI_BASE_URL and ANTHROPIC_BASE_URL are not set"
        )
    for api in _APIS:
        for name in api.variables:
            if url := launch.upstream if api in named else environ.get(name):
                environ[name] = through(launch, api, url)


def through(launch: Launch, api: Api, url: str) -> str:
    """Return the base URL that takes this API's clients to `url` through the proxy."""
    other = next((one for one in _APIS if one is not api and host_of(one.home) == host_of(url)), None)
    if other and url == launch.upstream and api.url(launch.environ) != url:
        raise ConfigError(
            f"--upstream is {other.name}'s, but {launch.program} would send it a key meant for {api.name}'s API; "
            "leave it out, or give the base URL that the agent had before"
        )
    if api is ANTHROPIC:  # LiteLLM also takes the whole route for a base URL
        return launch.point(url.removesuffix("/v1/messages"))
    return launch.point(url) + "/v1"


def stands_for(upstream: str, apis: Sequence[Api], environ: Mapping[str, str]) -> list[Api]:
    """Return the APIs whose requests, and so whose keys, --upstream is meant to get."""
    path = urlsplit(upstream).path.rstrip("/")
    by_host = [api for api in apis if host_of(upstream) in (host_of(api.home), host_of(api.url(environ) or ""))]
    by_path = [api for api in apis if path.endswith(api.endings)]
    in_use = [api for api in apis if any(environ.get(name) for name in (*api.variables, *api.keys))]
    if is_local(upstream):  # it is no other company, and local servers speak several APIs
        meant = by_path or in_use
        return [api for api in apis if api in meant or (api in _APIS and not api.url(environ))]
    by_both = [api for api in by_host if api in by_path]
    if meant := by_both or by_host or by_path or (in_use if len(in_use) == 1 else []):
        return meant
    raise Unsure(
        f"cannot tell whether {host_of(upstream)} is to get the OpenAI key or the Anthropic one",
        "set OPENAI_BASE_URL or ANTHROPIC_BASE_URL to it instead of passing --upstream",
    )
