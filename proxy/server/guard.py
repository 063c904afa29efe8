"""Keeps web pages out: a page can send requests to loopback, directly or by pointing its own name there."""

import ipaddress
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from proxy.config import Config


def refusal(headers: Mapping[str, str], config: Config) -> str | None:
    """Return why a request must be refused, or None."""
    host, origin = headers.get("host", ""), headers.get("origin")
    if not _is_ours(host, config.host, config.allowed_hosts):
        return "the Host header names another site; if it is a name of this proxy, add it to allowed_hosts"
    if origin is not None:
        site = origin.partition("://")[2].lower()
        named = tuple(glob for glob in config.allowed_hosts if glob != "*")  # any Host is one thing, any page another
        if site != host.lower() and not _is_allowed(_name(site), named):
            return "requests from web pages are refused; to let a site in, add its host name to allowed_hosts"
    elif headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return "requests from web pages are refused"
    return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@lru_cache(256)
def _is_ours(host: str, bound: str, allowed: tuple[str, ...]) -> bool:
    """Accept the names that no stranger can point at this machine: addresses, and names outside the public DNS."""
    name = _name(host.lower())
    try:
        ipaddress.ip_address(name)
    except ValueError:
        private = "." not in name or name.endswith((".localhost", ".internal", ".svc", ".cluster.local"))
        local = name in ("", "localhost", bound.lower()) or name.endswith((".localhost", ".internal"))
        return local or (private and not is_loopback(bound)) or _is_allowed(name, allowed)
    return True


def _is_allowed(name: str, allowed: tuple[str, ...]) -> bool:
    """An `Origin` of `null`, which any page can send from a sandboxed frame, has no name."""
    return bool(name) and any(fnmatchcase(name, glob.lower()) for glob in allowed)


def _name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].rstrip(".")
