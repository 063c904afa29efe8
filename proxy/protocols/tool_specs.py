"""Declarations of tools, and the choice among them, as far as the protocols agree."""

from collections.abc import Sequence
from typing import Any, Literal

from proxy.protocols.wire import Json

_TOOL_CREDENTIALS = ("authorization", "headers", "server_url")

# Which tools the model may call: any or none, as it likes; any, but one it must; none that the proxy adds; and the
# same, for a request whose replies the proxy could not even splice.
Calls = Literal["free", "required", "closed", "unspliceable"]


def tool_names(tools: Any) -> frozenset[str]:
    return frozenset(
        str((tool.get("function") or tool.get("custom") or tool).get("name") or tool.get("type"))
        for tool in tools or ()
    )


def calls_for(choice: object) -> Calls:
    """Read a `tool_choice` in its short form. Any other names the tools that may be called."""
    if choice in (None, "auto"):
        return "free"
    return "required" if choice in ("required", "any") else "closed"


def strict_schema(schema: Json) -> Json:
    """Strict mode wants every property required, so each may be null instead."""
    properties = {name: {**one, "type": [one["type"], "null"]} for name, one in schema["properties"].items()}
    return {**schema, "properties": properties, "required": list(properties), "additionalProperties": False}


def without_credentials(tools: Sequence[Json]) -> list[Json]:
    """A tool that the provider runs, such as an MCP server, may be declared with a token, also in its URL."""
    return [{key: value for key, value in tool.items() if key not in _TOOL_CREDENTIALS} for tool in tools]


def without_deferred(setup: Json) -> Json:
    """A deferred tool is not part of the prompt until a search has loaded it."""
    tools = setup.get("tools")
    if not isinstance(tools, list):
        return setup
    return {**setup, "tools": [tool for tool in tools if not tool.get("defer_loading")]}
