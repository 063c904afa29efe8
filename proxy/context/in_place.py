"""Asking for a summary in place: as one more message of the conversation, so that the prompt cache pays for it."""

from msgspec import Struct

from proxy.context import marks
from proxy.context.actions import Summarize
from proxy.context.digest import hides_summary
from proxy.context.outgoing import Changes, fields_for, may_ask_for_usage, messages_for
from proxy.context.prompt import prompt, tagged
from proxy.context.situation import Situation
from proxy.context.transcript import instructions
from proxy.context.view import appended
from proxy.protocols.message import Message
from proxy.protocols.protocol import Envelope
from proxy.protocols.request import body_of, frame_of

_SMALL_SPACE = 24_000  # tokens; with less, the output limit is just the summary's size
_LEAST_LIMIT, _USUAL_LIMIT, _ROOM_TO_THINK = 16, 4096, 16_000  # tokens
_OUTPUT_SHARE = 4  # the reply takes at most one in so many of the free tokens
_USABLE_WINDOW = 0.98  # the rest allows for the estimate's error
_TEMPLATE_TOKENS = 64


class InPlace(Struct, frozen=True):
    """A request for a summary that repeats the view up to a depth."""

    depth: int
    question: str
    limit: int  # on the output; 0 leaves it to the provider
    size: int


def in_place(situation: Situation, wanted: Summarize) -> InPlace | None:
    """Return how to ask, or None when the summary has to be asked for apart from the conversation."""
    envelope, room, view = situation.envelope, wanted.room, situation.view
    if envelope.constrained or envelope.hosted or situation.history.prefilled or situation.policy.summarizer.model:
        return None
    standing = view.layout.compaction
    unseen = tagged("previous-summary", standing.summary) if standing and hides_summary(standing) else ""
    asked = instructions(room.summary, wanted.focus, splits_turn=wanted.cut.splits_turn)
    question = prompt("in_place", instructions=f"{unseen}\n{asked}".strip())
    limit = _output_limit(envelope, wanted)
    reply = min(limit or room.summary, room.summary) + _TEMPLATE_TOKENS
    # Showing the model all that is cached costs less than showing it only what is folded.
    least_depth = max(wanted.cut.depth, view.layout.cut)
    for depth in (wanted.cached_depth, least_depth):
        size = situation.scale.size(situation.setup_weight + view.weight_before(view.index(depth)) + len(question))
        if depth >= least_depth and size + reply <= room.window * _USABLE_WINDOW and _may_ask_at(situation, depth):
            return InPlace(depth, question, limit, size)
    return None


def in_place_messages(situation: Situation, asked: InPlace) -> list[Message]:
    protocol, view = situation.protocol, situation.view
    messages = messages_for(situation, view.messages(asked.depth), situation.served)
    return appended(protocol, marks.marked_prefix(situation, messages), asked.question)


def in_place_body(situation: Situation, asked: InPlace) -> bytes:
    protocol = situation.protocol
    fields = fields_for(situation, Changes(situation.served, asked.limit))
    fields = protocol.for_summary(fields, usage=may_ask_for_usage(situation))
    return body_of(frame_of(protocol, fields), in_place_messages(situation, asked))


def _may_ask_at(situation: Situation, depth: int) -> bool:
    if situation.protocol.takes_user_after_result(situation.model):
        return True
    return all(message.role != "tool" for message in situation.view.messages(depth)[-1:])


def _output_limit(envelope: Envelope, wanted: Summarize) -> int:
    """Leave a model room to think, within a limit that it is known to accept."""
    room = wanted.room
    if room.space < _SMALL_SPACE:
        return max(_LEAST_LIMIT, room.summary)
    if not envelope.limit:
        return 0
    return min(
        max(envelope.limit, _USUAL_LIMIT), envelope.thinking_budget + _ROOM_TO_THINK, room.space // _OUTPUT_SHARE
    )
