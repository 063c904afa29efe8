"""The body that goes upstream: the client's own bytes, until something has to differ."""

from collections.abc import Sequence
from functools import cache

from msgspec import Struct

from proxy.config import Config, Policy
from proxy.context.prompt import prompt
from proxy.context.view import with_cache_marks
from proxy.journal.path import Path
from proxy.protocols.message import Message, Tool
from proxy.protocols.request import body_of, frame_of
from proxy.protocols.wire import Json, dumps, loads

RECALL, COMPACT, PRUNE, CHECKPOINT = "context_tree_query", "compact_context", "context_prune", "context_checkpoint"
_BY_MODE = {"agentic-auto": PRUNE, "on-context-tag": CHECKPOINT}


class Changes(Struct, frozen=True, gc=False):
    """What differs in a request besides its history."""

    tools: tuple[str, ...] = ()
    limit: int = 0
    usage: bool = False  # ask for usage in the stream
    no_calls: bool = False


def client_tools(path: Path) -> frozenset[str]:
    holder = _holder(path)
    if holder is None:
        return path.envelope.tools
    memo = vars(path.history.messages[holder])
    if "declared" not in memo:
        memo["declared"] = path.protocol.declared(path.history.messages[holder])
    declared: frozenset[str] = memo["declared"]
    return declared


def can_serve(path: Path, config: Config) -> bool:
    """Return whether the proxy may add tools. After a prefill, a hidden round could not be told from its echo."""
    return (
        config.tools != "never"
        and not path.envelope.constrained
        and not path.history.prefilled
        and bool(client_tools(path))
    )


def served_tools(path: Path, config: Config, policy: Policy) -> tuple[str, ...]:
    driven = _BY_MODE.get(policy.pruning.mode)
    layout = path.view.layout
    if not (layout.shrunk or layout.rounds or driven or config.tools == "always") or not can_serve(path, config):
        return ()
    names = (RECALL, COMPACT if policy.compaction.enabled else None, driven)
    return tuple(name for name in names if name and name not in client_tools(path))


@cache
def tools_weight(names: tuple[str, ...]) -> int:
    return sum(len(dumps(tool)) + 40 for tool in _tools(names))


def fields_for(path: Path, changes: Changes) -> Json:
    protocol, fields = path.protocol, path.envelope.fields
    if changes.tools and _holder(path) is None:
        fields = protocol.with_tools(fields, _tools(changes.tools))
    if changes.limit:
        fields = protocol.with_limit(fields, changes.limit)
    if changes.no_calls:
        fields = protocol.without_calls(fields)
    return protocol.with_usage(fields) if changes.usage else fields


def messages_for(path: Path, messages: list[Message], tools: Sequence[str]) -> list[Message]:
    """Add the served tools where the history, and not the envelope, declares the client's."""
    if tools and (holder := _holder(path)) is not None:
        memo, names = vars(messages[holder]), tuple(tools)
        if memo.get("with") != names:
            item = path.protocol.with_tools(loads(messages[holder].raw), _tools(names))
            memo.update({"with": names, "extended": path.protocol.message(item)})
        messages[holder] = memo["extended"]
    return messages


def body_for(path: Path, changes: Changes) -> bytes | None:
    """Return the body to send, or None when it is the client's own."""
    if not path.view.layout.edits and changes == Changes() and not path.pending:
        return None
    marked = with_cache_marks(path.protocol, path.view, len(path.envelope.marks))
    messages = messages_for(path, marked, changes.tools) + path.pending
    frames = vars(path.envelope)  # an envelope lasts from request to request
    if frames.get("changes") != changes:
        frames.update(changes=changes, frame=frame_of(path.protocol, fields_for(path, changes)))
    return body_of(frames["frame"], messages)


def _holder(path: Path) -> int | None:
    if path.envelope.tools:
        return None
    lead = path.history.messages[: path.history.lead]
    return next((at for at, message in enumerate(lead) if message.parts and message.parts[0].kind == "tools"), None)


@cache
def _tools(names: tuple[str, ...]) -> list[Tool]:
    specs = loads(prompt("tools"))
    return [
        Tool(name, specs[name]["description"], {"type": "object", "properties": specs[name]["properties"]})
        for name in names
    ]
