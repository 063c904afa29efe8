"""Who writes a standalone summary, with which credential, and which of the client's fields go with it."""

import os
from urllib.parse import quote

from msgspec import Struct, field
from multidict import CIMultiDict
from yarl import URL

from proxy.config import Summarizer
from proxy.protocols import PROTOCOLS
from proxy.protocols.errors import Refusal
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json
from proxy.upstream.caller import Caller
from proxy.upstream.target import Upstream


class NoSummary(Exception):
    """The message says why, and holds no text of the conversation."""

    def __init__(self, cause: str, refusal: Refusal | None = None, *, silent: bool = False) -> None:
        super().__init__(cause)
        self.refusal, self.silent = refusal, silent


class Writer(Struct, frozen=True):
    """The model that writes standalone summaries, and how to reach it."""

    protocol: Protocol
    upstream: Upstream
    url: str
    headers: dict[str, str]
    model: str
    thinking: str | None
    like: Json  # the client's request, if this provider is known to accept its form
    routing: Json = field(default_factory=dict)  # its fields that say where the text may go, and who pays
    asks_usage: bool = True

    @property
    def caller(self) -> Caller:
        path, scope = URL(self.url, encoded=True).raw_path, f"summarizer:{self.upstream.name}"
        return Caller(self.protocol, self.upstream, path, "", CIMultiDict(self.headers), scope, "")


def writer_for(caller: Caller, model: str, fields: Json, settings: Summarizer) -> Writer:
    """The client's credential goes only to the client's own upstream."""
    upstream = Upstream(settings.base_url) if settings.base_url else caller.upstream
    elsewhere = upstream.name != caller.upstream.name
    usual = "messages" if upstream.origin.endswith(".anthropic.com") else "chat"
    protocol = PROTOCOLS[settings.protocol or (usual if elsewhere else caller.protocol.name)]
    name, same_route = settings.model or model, not elsewhere and protocol is caller.protocol
    headers: dict[str, str] = {"authorization": upstream.authorization} if upstream.authorization else {}
    if settings.api_key_env:
        key = os.environ.get(settings.api_key_env, "").strip()
        if not key:
            raise NoSummary(f"summarizer.api_key_env names {settings.api_key_env}, which is not set")
        headers |= protocol.credential(key)
    elif upstream.origin == caller.upstream.origin:
        headers |= {header.lower(): value for header, value in caller.for_new_body(follow_up=True).items()}
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if key and not same_route:
            headers = protocol.credential(key) | headers
    path = caller.path if same_route else upstream.route(protocol.path)
    if same_route and caller.model and settings.model:
        path = path.replace(f"/deployments/{caller.model}/", f"/deployments/{quote(name, safe='')}/")
    url = str(upstream.url(path, caller.query if same_route else ""))
    routing = caller.protocol.routing(fields, protocol) if upstream.origin == caller.upstream.origin else {}
    return Writer(protocol, upstream, url, headers, name, settings.thinking, fields if same_route else {}, routing)
