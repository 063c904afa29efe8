"""Who is asking, and where the request is going."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b, sha256
from urllib.parse import parse_qsl, quote

from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from proxy.config import KeyPool
from proxy.log.entries import tenant_named
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import dumps, utf8
from proxy.upstream.http import NOT_SENT, end_to_end, readable_encodings
from proxy.upstream.target import Upstream

_CREDENTIAL_ENDINGS = (
    "authorization",
    "api-key",
    "apikey",
    "subscription-key",
    "virtual-key",
    "auth-token",
    "access-token",
)
_SESSION_HEADERS = ("x-claude-code-session-id", "session-id", "session_id", "x-session-id")
_INITIATOR = "x-initiator"  # Copilot bills each request in which this says "user"
_SHORTEST_SECRET = 8  # characters; local servers are given keys such as "x" or "none", which are also words
_ONCE_ONLY = ("content-encoding", "idempotency-key", "content-md5", "content-digest")


class Caller(Struct, frozen=True):
    """Holds the credential, in memory only, for as long as work on its behalf goes on."""

    protocol: Protocol
    upstream: Upstream
    path: str  # at the upstream
    query: str
    headers: CIMultiDict[str]  # to send on
    scope: str  # the upstream, the credential and the tenant, as a keyed hash
    session: str  # the upstream, the tenant and the client's session id, as a keyed hash; or ""
    model: str = ""  # where the path names it, as Azure's does
    tenant: str = ""  # from x-tailfold-scope, as the log keeps it
    pruning_mode: str = ""  # from x-tailfold-pruning, unchecked
    pool: str = ""  # like `scope`, but the same for every key of a pool; "" if the key is in none

    @property
    def url(self) -> URL:
        return self.upstream.url(self.path, self.query)

    @property
    def root(self) -> str:
        return f"{self.pool or self.scope}{self.protocol.name}"

    @property
    def needs_events(self) -> bool:
        """Codex counts only events, not comments, as signs of life."""
        return "codex" in (self.headers.get("originator", "") + self.headers.get("user-agent", "")).lower()

    def without_secrets(self, text: str) -> str:
        """Return text from the upstream, which may quote the credential that it refused, fit to be kept."""
        secrets = _secrets(self.headers, self.url.raw_query_string) | {self.upstream.authorization or ""}
        pieces = {piece for secret in secrets for piece in (secret, quote(utf8(secret)), *secret.split()[1:])}
        for piece in sorted(pieces, key=len, reverse=True):
            if len(piece) >= _SHORTEST_SECRET:
                text = text.replace(piece, "***")
        return text

    def for_new_body(self, purpose: str = "", *, follow_up: bool = False) -> CIMultiDict[str]:
        """Return the headers for a body that the proxy wrote.

        A `purpose` marks the request as the proxy's own. A `follow_up` goes on with a turn that the user has paid for.
        """
        headers = self.headers.copy()
        for name in _ONCE_ONLY:
            headers.popall(name, None)
        if purpose:
            headers.update({"x-tailfold-purpose": purpose, "content-type": "application/json"})
        if (purpose or follow_up) and headers.get(_INITIATOR, "").lower() == "user":
            headers[_INITIATOR] = "agent"
        return headers


def caller_of(
    key: bytes,
    protocol: Protocol,
    upstream: Upstream,
    path: str,
    query: str,
    given: Mapping[str, str],
    model: str = "",
    *,
    pools: Mapping[str, KeyPool] | None = None,
) -> Caller:
    headers = end_to_end(given, NOT_SENT)
    if accepted := headers.get("accept-encoding"):
        headers["Accept-Encoding"] = readable_encodings(accepted)
    secrets = _secrets(headers, query)
    tenant = given.get("x-tailfold-scope", "")
    place = f"{upstream.name}\0{tenant}\0"
    session = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
    scope = _keyed(key, place + "\0".join(sorted(secrets)))
    session = session and _keyed(key, f"\0{place}{session}")[:16]
    pruning_mode = given.get("x-tailfold-pruning", "")
    pool = _pool(key, place, secrets, pools) if pools else ""
    return Caller(
        protocol, upstream, path, query, headers, scope, session, model, tenant_named(tenant), pruning_mode, pool
    )


def _pool(key: bytes, place: str, secrets: set[str], pools: Mapping[str, KeyPool]) -> str:
    """Only a listed key gives way to its pool's name: the upstream, the tenant and any other secret still count."""
    digests = {sha256(utf8(secret)).hexdigest() for secret in secrets}
    names = sorted(name for name, pool in pools.items() if digests.intersection(pool.sha256))
    if not names:
        return ""
    others = digests.difference(*[pools[name].sha256 for name in names])
    return _keyed(key, dumps([place, names, sorted(others)]).decode())


def _secrets(headers: CIMultiDict[str], query: str) -> set[str]:
    secrets = {value.removeprefix("Bearer ") for name, value in headers.items() if _is_credential(name)}
    if query:
        secrets |= {value for name, value in parse_qsl(query) if name in ("key", "token") or _is_credential(name)}
    return secrets or set(headers.getall("cookie", ()))  # only as a last resort, since cookies come and go


@lru_cache(512)
def _is_credential(name: str) -> bool:
    return name.lower().replace("_", "-").endswith(_CREDENTIAL_ENDINGS)


def _keyed(key: bytes, text: str) -> str:
    return blake2b(utf8(text), digest_size=16, key=key).hexdigest()
