"""Answers to the model's calls of the tools that the proxy serves."""

from collections.abc import Sequence
from typing import Any

from proxy.context.recall import recall
from proxy.exchange.outgoing import COMPACT, RECALL
from proxy.exchange.planning import prune_as_asked
from proxy.exchange.scene import Scene
from proxy.protocols.message import Message, Part, Result
from proxy.protocols.wire import Json, json_object
from proxy.tasks import offload

_PAGE = 48_000  # characters
_USAGE = 'Give {"ids": ["m12"]} to read, {"query": "text"} to search, and "offset" as a whole number to go on.'


async def answer(scene: Scene, calls: Sequence[Part], *, alone: bool) -> list[Result]:
    """Answer each call. What is recalled has to fit the window, so the calls share one page."""
    page = max(400, min(_PAGE, scene.path.scale.weight_of(scene.room().space // 4)) // len(calls))
    results = []
    for call in calls:
        arguments = json_object(call.text.strip() or "{}")
        if arguments is None:
            results.append(Result(call.call_id, "The arguments are not a JSON object. Call again with one.", True))
        elif call.name == RECALL:
            results.append(await _recall(scene, call.call_id, arguments, page, alone=alone))
        elif call.name == COMPACT:
            scene.path.focus = str(arguments.get("instructions") or "")[:4000]
            results.append(Result(call.call_id, "The conversation will be compacted when this turn ends. Carry on."))
        else:
            before = scene.path.size
            pruned = await prune_as_asked(scene, call.name)
            text = f"Pruned about {max(0, before - scene.path.size):,} tokens." if pruned else "Nothing needed pruning."
            results.append(Result(call.call_id, f"{text} Carry on."))
    return results


def resendable(scene: Scene, message: Message) -> Message:
    """Empty the arguments of a served call that are not JSON: servers refuse them in every later request."""
    broken = [call for call in message.of("call") if call.name in scene.tools and json_object(call.text) is None]
    return scene.path.protocol.rewrite(message, {call.slot: "{}" for call in broken}) if broken else message


async def _recall(scene: Scene, call_id: str, arguments: Json, page: int, *, alone: bool) -> Result:
    path = scene.path
    ids, query, offset = (
        _ids(arguments.get("ids") or arguments.get("id")),
        arguments.get("query") or "",
        arguments.get("offset") or 0,
    )
    if ids is None or not isinstance(query, str) or not (str(offset).isdecimal() and len(str(offset)) < 12):
        return Result(call_id, f"Those arguments do not fit. {_USAGE}", True)
    view = path.view
    found = await offload(path.history.weight, lambda: recall(path.protocol, view, ids[:50], query, int(offset), page))
    scene.runtime.events.emit(
        "recall", path.conversation, "missed" if found.failed else "found", characters=len(found.text)
    )
    result = Result(call_id, found.text, found.failed, found.media)
    if not alone and len(path.protocol.results([result])) > 1:  # attachments would come between a call and its result
        return Result(call_id, f"{found.text}\n[To see the attachments, call this tool with no other beside it.]")
    return result


def _ids(value: Any) -> list[str] | None:
    if isinstance(value, str):  # small models send a list as text
        return [one for part in value.split(",") if (one := part.strip(" []\"'"))]
    values = value if isinstance(value, list) else [] if value is None else [value]
    return [str(one) for one in values] if all(isinstance(one, str | int) for one in values) else None
