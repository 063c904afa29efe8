"""Turning what a user typed into settings, or into an error that names the key and the cause."""

import ipaddress
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import inspect

from proxy.config import Config, Policy, one_of, overlay, seconds_in

Key = tuple[str, ...]


class ConfigError(Exception):
    """A setting is wrong. The message names its key, and where it was set."""


class _Wrong(Exception):
    """A key, and what is wrong with its value."""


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
        named = [] if known[:1] == [flag_for(key[0])] else [".".join(key)]
        raise ConfigError(": ".join([*known[:1], *named, problem])) from None
    return config


def flag_for(name: str) -> str:
    return "--" + name.replace("_", "-")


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
            raise _Wrong((*key, name), "unknown setting; " + (f"did you mean {close[0]}?" if close else one_of(kinds)))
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
            raise _Wrong(key, one_of(kind.values))
        word = "off" if value is False else str(value).strip().lower().replace("_", "-")  # YAML's `off` is false
        if word not in kind.values:
            raise _Wrong(key, f"{value!r} is not valid; {one_of(kind.values)}")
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
