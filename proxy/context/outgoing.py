"""The body that goes upstream: the client's own bytes, until something has to differ."""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from proxy.context import marks
from proxy.context.served import declarations, tools_holder, tools_weight
from proxy.context.situation import Situation
from proxy.log.edits import Undo
from proxy.protocols.message import Message
from proxy.protocols.protocol import Protocol
from proxy.protocols.request import body_of, frame_of
from proxy.protocols.wire import Json, loads

MOST_HIDDEN_ROUNDS = 3
_LEAST_OUTPUT = 16  # tokens; OpenAI refuses a lower limit
_MOST_MARGIN = 2000  # tokens that a lowered output limit leaves for the estimate's error ...
_MARGIN_SHARE = 50  # ... or one in so many of a small window


class Changes(Struct, frozen=True, gc=False):
    """What differs in a request besides its history."""

    tools: tuple[str, ...] = ()
    limit: int = 0
    usage: bool = False  # ask for usage in the stream
    no_calls: bool = False
    counts_only: bool = False  # ask for no reply to speak of, only for the usage
    setup_marker: marks.SetupMarker = "as it is"


NO_CHANGES = Changes()


def changes_for(situation: Situation, served_rounds: int) -> Changes:
    untouched = not (situation.view.layout.edits or situation.served or situation.output_refused)
    if untouched or not situation.edits_allowed or _as_it_came(situation):
        return NO_CHANGES
    tools = () if crowded_by_tools(situation) else situation.served
    usage = adds_usage_option(situation)
    last_round = bool(tools) and served_rounds >= MOST_HIDDEN_ROUNDS
    if last_round and situation.envelope.calls == "required":  # the client needs a call, so it has to be one of its own
        tools, last_round = (), False
    return Changes(tools, lowered_limit(situation), usage, last_round, setup_marker=marks.setup_marker(situation))


def crowded_by_tools(situation: Situation) -> bool:
    """Return whether a request that nothing could shrink further would fit if it were not for the added tools."""
    window = situation.window
    if window is None or not window.stated or situation.size <= window.tokens:
        return False
    return situation.size - window.tokens <= situation.scale.tokens_in(tools_weight(situation.served))


def lacks_usage(situation: Situation) -> bool:
    """Return whether the client asks for a stream that will not say how much was read."""
    fields = situation.envelope.fields
    return situation.protocol.with_usage(fields) is not fields


def may_ask_for_usage(situation: Situation) -> bool:
    return not situation.known.refuses_usage_option and not situation.beliefs.fallback


def adds_usage_option(situation: Situation) -> bool:
    return situation.view.layout.shrunk and may_ask_for_usage(situation) and lacks_usage(situation)


def intercepted(situation: Situation) -> tuple[str, ...]:
    """Return the tools whose calls the proxy answers. A model may go on calling one that is no longer declared."""
    if situation.beliefs.fallback != "no additions":
        return situation.served
    return replace(situation, beliefs=replace(situation.beliefs, fallback="")).served


def lowered_limit(situation: Situation) -> int:
    """Return the output limit that still fits the window, or 0 to leave the client's own."""
    window = situation.window
    if window is None or not (situation.output_refused or (situation.view.layout.shrunk and window.holds_output)):
        return 0
    left = output_room(situation, window.tokens)
    return left if _LEAST_OUTPUT <= left < situation.envelope.limit else 0


def output_room(situation: Situation, window: int) -> int:
    return window - situation.size - min(window // _MARGIN_SHARE, _MOST_MARGIN) - _LEAST_OUTPUT


def body_for(situation: Situation, changes: Changes) -> bytes | None:
    """Return the body to send, or None when it is the client's own."""
    envelope = situation.envelope
    differs = _is_edited(situation) or situation.hidden or changes != NO_CHANGES
    if not differs or not situation.edits_allowed or _as_it_came(situation):
        return None
    marked = marks.marked_view(situation)
    if changes not in envelope.frames:
        envelope.frames.clear()
        envelope.frames[changes] = frame_of(situation.protocol, fields_for(situation, changes))
    return body_of(envelope.frames[changes], [*messages_for(situation, marked, changes.tools), *situation.hidden])


def fields_for(situation: Situation, changes: Changes) -> Json:
    protocol, fields = situation.protocol, situation.envelope.fields
    if changes.tools and tools_holder(situation.envelope, situation.history) is None:
        fields = protocol.with_tools(fields, declarations(changes.tools))
    if changes.setup_marker == "added":
        fields = protocol.with_setup_marker(fields, marks.EPHEMERAL)
    elif changes.setup_marker == "borrowed":
        fields = protocol.without_first_marker(fields)
    if changes.limit:
        fields = protocol.with_limit(fields, changes.limit)
    if changes.no_calls:
        fields = protocol.without_calls(fields)
    if changes.counts_only:
        return protocol.for_count(fields)
    return protocol.with_usage(fields) if changes.usage else fields


def messages_for(situation: Situation, messages: list[Message], tools: tuple[str, ...]) -> list[Message]:
    """Add the served tools where the history, and not the envelope, declares the client's."""
    holder = tools_holder(situation.envelope, situation.history) if tools else None
    if holder is None:
        return messages
    return [*messages[:holder], _extended(situation.protocol, messages[holder], tools), *messages[holder + 1 :]]


def _is_edited(situation: Situation) -> bool:
    """Once the safety net has undone every edit, the provider gets the very bytes that it has proved to take."""
    layout = situation.view.layout
    if situation.beliefs.fallback != "no edits":
        return bool(layout.edits)
    standing = (one for one in layout.edits if one.id not in layout.undone and not isinstance(one.change, Undo))
    return bool(layout.thinking_from) or any(standing)


def _as_it_came(situation: Situation) -> bool:
    return situation.trial is not None and situation.trial.own_bytes


@lru_cache(64)  # the message lasts from request to request, and is large
def _extended(protocol: Protocol, holder: Message, tools: tuple[str, ...]) -> Message:
    return protocol.message(protocol.with_tools(loads(holder.raw), declarations(tools)))
