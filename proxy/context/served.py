"""The tools that the proxy serves itself, and which of them a request gets."""

from functools import cache, lru_cache

from proxy.config import Config, Policy
from proxy.context.prompt import prompt
from proxy.context.view import View
from proxy.log.history import History
from proxy.protocols.message import Message, Tool
from proxy.protocols.protocol import Envelope, Protocol
from proxy.protocols.wire import dumps, loads

RECALL, COMPACT, PRUNE, CHECKPOINT = "context_tree_query", "compact_context", "context_prune", "context_checkpoint"
_DRIVEN_BY = {"agentic-auto": PRUNE, "on-context-tag": CHECKPOINT}  # the modes in which the model says when
_DECLARATION_WEIGHT = 40  # what a protocol puts around a tool's name, description and parameters


def tools_holder(envelope: Envelope, history: History) -> int | None:
    """Return the index of the message that declares the client's tools, where the envelope does not."""
    if envelope.tools:
        return None
    lead = history.messages[: history.lead]
    return next((at for at, message in enumerate(lead) if message.parts and message.parts[0].kind == "tools"), None)


def client_tools(protocol: Protocol, envelope: Envelope, history: History) -> frozenset[str]:
    holder = tools_holder(envelope, history)
    return envelope.tools if holder is None else _declared(protocol, history.messages[holder])


def free_slots(protocol: Protocol, envelope: Envelope) -> int | None:
    """Return how many more tools the provider will take, or None if no limit is in sight."""
    declared = len(envelope.fields.get("tools") or ())
    return protocol.most_tools - declared if 0 < declared <= protocol.most_tools else None


def wanted_tools(config: Config, policy: Policy, view: View, *, has_earlier: bool = False) -> tuple[str, ...]:
    """Return the tools that a conversation should have by now, the most useful first."""
    driven = _DRIVEN_BY.get(policy.pruning.mode)
    if not (view.layout.shrunk or view.layout.rounds or has_earlier or driven or config.tools == "always"):
        return ()
    names = (RECALL, driven, COMPACT if policy.compaction.enabled else None)
    return tuple(name for name in names if name)


@cache
def declarations(names: tuple[str, ...]) -> list[Tool]:
    specs = loads(prompt("tools"))
    return [
        Tool(name, specs[name]["description"], {"type": "object", "properties": specs[name]["properties"]})
        for name in names
    ]


@cache
def tools_weight(names: tuple[str, ...]) -> int:
    return sum(len(dumps(tool)) + _DECLARATION_WEIGHT for tool in declarations(names))


@lru_cache(64)  # the message lasts from request to request, and is large
def _declared(protocol: Protocol, holder: Message) -> frozenset[str]:
    return protocol.declared(holder)
