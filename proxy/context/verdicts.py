"""What an attempt came to, and what the exchange is to do about it."""

from typing import Literal

from msgspec import Struct

from proxy.context.actions import Apply, Need, Trial
from proxy.context.outgoing import Changes
from proxy.protocols.message import Part, Reply


class Answered(Struct, frozen=True):
    """The provider gave a reply."""

    reply: Reply
    sent_on: bool = False  # the client has a part of it already
    least_tokens: int = 0  # by our own count of the request, if `judge.wants_count` asked for one
    stage: Literal["whole", "head", "count"] = "whole"  # or the head of a stream, or the reply to a request for a count


class Failed(Struct, frozen=True):
    """The provider gave an error, as a status or inside a 200."""

    status: int
    body: bytes
    request: bytes
    changes: Changes
    changed: bool = False  # the request was not the client's own bytes
    sent_on: bool = False


Outcome = Answered | Failed


class Tried(Struct, frozen=True):
    """What this exchange has tried so far."""

    retries: int = 0
    vague_overflows: int = 0  # refusals that named no limit
    served_rounds: int = 0
    remedies: frozenset[str] = frozenset()  # those that get only one try


class Deliver(Struct, frozen=True):
    """Give the client the outcome as it is."""


class Refuse(Struct, frozen=True):
    """Withhold an answer to a part of the prompt, and tell the client why."""


class Serve(Struct, frozen=True):
    """Answer the model's calls of the proxy's tools."""

    calls: list[Part]
    again: bool  # then ask the model again; else the client has a call to answer, or the rounds are used up


class Retry(Struct, frozen=True):
    """Send the request again, if the need can be met."""

    remedy: str
    need: Need | None = None
    edit: Apply | None = None  # to make first
    otherwise: "Deliver | Refuse | Retry" = Deliver()


class Continue(Struct, frozen=True):
    """Make room, and have the model go on from where the client's stream has got to."""

    remedy: str
    need: Need


class Try(Struct, frozen=True):
    """Send the request in another form."""

    trial: Trial


Verdict = Deliver | Refuse | Serve | Retry | Continue | Try
