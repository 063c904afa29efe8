"""What a decision asks its caller to do, and the values that pass between the two."""

from typing import Literal

from msgspec import Struct, field

from proxy.context.cut import Cut
from proxy.context.room import Room
from proxy.log.beliefs import Fallback
from proxy.log.edits import Change
from proxy.protocols.message import Message

Author = Literal["model", "hook", "digest", "cancelled"]


class Draft(Struct, frozen=True):
    """A summary that has been written, and that no edit uses yet."""

    reason: str
    summary: str = ""
    by: Author = "digest"  # "digest" when nobody wrote a new one, and `summary` is the one before
    cut: int = 0  # for a compaction: the depth at which the tail starts
    stubs: dict[str, str] = field(default_factory=dict)  # for results: what to say of each, by its part's key
    abandoned: str = ""  # for a branch: the tip that was left, ...
    record: str = ""  # ... and what the model is told of it
    cause: str = ""  # why no model wrote it

    @property
    def written(self) -> bool:
        return self.by in ("model", "hook")


class Drafts(Struct, frozen=True):
    """The state of a conversation's background summaries, as far as they serve this request."""

    compaction: Draft | None = None
    branch: Draft | None = None
    stubs: dict[str, str] = field(default_factory=dict)
    begun: str | None = None  # the focus of the compaction that is being written or is ready
    paused: bool = False  # the summarizer has failed lately


class Order(Struct, frozen=True):
    """An edit that someone has asked for: the user by a command, an operator, or the model by a tool."""

    action: Literal["compact", "prune", "edit"]
    reason: str = "manual"
    focus: str = ""
    change: Change | None = None
    directive: str = ""  # its id, if it came through the store


class Need(Struct, frozen=True):
    """Why a request has to get smaller, and how badly."""

    reason: str
    urgency: Literal["in reserve", "unsendable", "refused"]
    window: int = 0  # to plan for, where that is not the known one
    body_bytes: int = 0  # of a request that was refused for its bytes or its images, not for its tokens


class Action(Struct, frozen=True, kw_only=True):
    step: str = ""  # the name of the step that proposed it


class Apply(Action, frozen=True):
    """Append an edit to the log."""

    change: Change
    reason: str
    tokens_after: int = 0  # estimated; 0 when the size stays
    drops_thinking: bool | None = None  # None leaves it to the protocol
    draft: Draft | None = None  # which the edit uses up


class Summarize(Action, frozen=True):
    """Have all before the cut summarized."""

    cut: Cut
    room: Room
    reason: str
    focus: str = ""
    cached_depth: int = 0  # the provider's cache holds the view up to here


class Discard(Action, frozen=True):
    """Give up a draft that was cancelled, has failed, or would free nothing."""

    draft: Draft


class ShortenRecalls(Action, frozen=True):
    """Replace this exchange's hidden rounds, which no edit reaches yet."""

    hidden: tuple[Message, ...]


class Recount(Action, frozen=True):
    """Refine the estimate with a tokenizer."""


class Postpone(Action, frozen=True):
    """Less can be pruned than it seemed, so start again from a lower cost of waiting."""

    reread_cost: int


class Skip(Action, frozen=True):
    """Pass over an order for which there is nothing to do."""


class Leave(Action, frozen=True):
    """Send the request as it is."""

    why: str = ""


class Trial(Struct, frozen=True):
    """Another form of the request. Nothing of it is logged unless the provider answers it."""

    name: str
    edit: Apply | None = None
    fallback: Fallback = ""
    own_bytes: bool = False
    drops_guess: bool = False
    counts_only: bool = False
    hidden: tuple[Message, ...] | None = None  # in place of this exchange's hidden rounds
