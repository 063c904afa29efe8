"""Rules that only some providers have, by name. Each reads the JSON of a request, and yields what it objects to."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby, pairwise

from proxy.protocols.wire import Json, loads

_MOST_TOOLS = 128
REASONED = "r"  # ends the id of an item that came after a reasoning item: `fc_7_1r` belongs to `rs_7_0`


def _same_strictness(body: Json) -> Iterator[str]:
    if len({bool(tool.get("function", tool).get("strict")) for tool in body.get("tools") or ()}) > 1:
        yield "all tools must have the same value for `strict`"


def _few_tools(body: Json) -> Iterator[str]:
    if (count := len(body.get("tools") or ())) > _MOST_TOOLS:
        yield f"Invalid 'tools': array too long. At most {_MOST_TOOLS} are allowed, and there are {count}"


def _cited_sources(body: Json) -> Iterator[str]:
    """A citation names its source by its place among those of its kind."""
    sources = {"document": 0, "search_result": 0}
    for block in _blocks(body["messages"]):
        if block["type"] in sources:
            sources[block["type"]] += 1
        for citation in block.get("citations") or () if block["type"] == "text" else ():
            for kind, count in sources.items():
                if citation.get(f"{kind}_index", -1) >= count:
                    yield f"a citation has an invalid {kind} index"


def _system_between_turns(body: Json) -> Iterator[str]:
    said = [message["role"] for message in body["messages"] if message["role"] != "system" or message.get("content")]
    for before, after in pairwise(["", *(role for role, _ in groupby(said))]):
        if after == "system" and before != "user":
            yield "a system message must follow a user's turn"
        if before == "system" and after != "assistant":
            yield "a system message must precede an assistant's turn, or be last"


def _declared_references(body: Json) -> Iterator[str]:
    declared = {tool.get("name") for tool in body.get("tools") or ()}
    for block in _blocks(body["messages"]):
        if block["type"] == "tool_reference" and block["tool_name"] not in declared:
            yield f"the tool reference {block['tool_name']} names no declared tool"


def _reasoning_with_its_items(body: Json) -> Iterator[str]:
    ids = [str(item.get("id") or "") for item in _items(body)]
    for own, following in pairwise([*ids, ""]):
        if own.startswith("rs_") and _reasoning_of(following) != own:
            yield f"the reasoning item {own} lacks its required following item"
        if (needed := _reasoning_of(own)) and needed not in ids:
            yield f"the item {own} lacks its required reasoning item {needed}"


def _reasoning_of(item_id: str) -> str:
    pieces = item_id.split("_")
    return f"rs_{pieces[1]}_0" if len(pieces) == 3 and item_id.endswith(REASONED) else ""


def _loaded_tools(body: Json) -> Iterator[str]:
    """A deferred tool exists from the `tool_search_output` that loads it."""
    unloaded = {tool.get("name") for tool in body.get("tools") or () if tool.get("defer_loading")}
    searches = set()
    for item in _items(body):
        if item.get("type") == "tool_search_call":
            searches.add(item.get("call_id"))
        elif item.get("type") == "tool_search_output":
            unloaded -= {tool.get("name") for tool in item["tools"]}
            if item.get("call_id") not in searches:
                yield "a tool_search_output lacks its call"
        elif item.get("type") == "function_call" and item["name"] in unloaded:
            yield f"the tool {item['name']} is called before it is loaded"


def _no_channel(body: Json) -> Iterator[str]:
    if any("channel" in message for message in body["messages"]):
        yield "the property 'channel' of a message is unsupported"


def _no_user_after_tool(body: Json) -> Iterator[str]:
    if ("tool", "user") in pairwise(message["role"] for message in body["messages"]):
        yield "a message of the role 'user' cannot follow one of the role 'tool'"


def _system_only_first(body: Json) -> Iterator[str]:
    if any(message["role"] == "system" for message in body["messages"][1:]):
        yield "a system message must be the first message"


def _reasoning_comes_back(body: Json) -> Iterator[str]:
    if any(message.get("tool_calls") and not message.get("reasoning_content") for message in body["messages"]):
        yield "a message with calls must bring its `reasoning_content` back"


# By name: the protocols that a rule holds on, and the rule.
QUIRKS: dict[str, tuple[tuple[str, ...], Callable[[Json], Iterator[str]]]] = {
    "strict_tools": (("chat",), _same_strictness),  # Cerebras
    "128_tools": (("chat", "responses"), _few_tools),  # OpenAI
    "citations": (("messages",), _cited_sources),  # Anthropic
    "system_place": (("messages",), _system_between_turns),  # Anthropic
    "tool_reference": (("messages",), _declared_references),  # Anthropic
    "reasoning_ids": (("responses",), _reasoning_with_its_items),  # OpenAI
    "tool_search": (("responses",), _loaded_tools),  # OpenAI
    "channel": (("chat",), _no_channel),  # Groq, which streams the field itself
    "user_after_tool": (("chat",), _no_user_after_tool),  # Mistral
    "late_system": (("chat",), _system_only_first),  # Qwen's template
    "reasoning_content": (("chat",), _reasoning_comes_back),  # DeepSeek, Kimi
}

# The others would refuse what many clients send.
USUAL = frozenset(QUIRKS.keys() - {"user_after_tool", "late_system", "reasoning_content"})


def objections(names: Collection[str], protocol: str, body: bytes) -> Iterator[str]:
    rules = [rule for protocols, rule in (QUIRKS[name] for name in sorted(names)) if protocol in protocols]
    fields = loads(body) if rules else {}
    for rule in rules:
        yield from rule(fields)


def _items(body: Json) -> list[Json]:
    return body["input"] if isinstance(body["input"], list) else []


def _blocks(holders: list[Json]) -> Iterator[Json]:
    """Yield the blocks of these messages in order, those inside results included."""
    for holder in holders:
        for block in holder["content"] if isinstance(holder.get("content"), list) else ():
            yield block
            if block["type"] == "tool_result":
                yield from _blocks([block])
