"""The fields of a record that tailfold reads or adds. A record that does not fit these types is damaged."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from proxy.log.entries import Bill, Purpose
from proxy.protocols.message import Stop
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json

VERSION = 3
SETUP, ITEM, REPLY, EDIT, DIRECTIVE = (f"tailfold.{name}" for name in ("setup", "item", "reply", "edit", "directive"))
APIS = {"chat": "openai-completions", "messages": "anthropic-messages", "responses": "openai-responses"}
STOP_REASONS: dict[Stop, str] = {
    "refusal": "stop",
    "end": "stop",
    "calls": "toolUse",
    "length": "length",
    "error": "error",
    "aborted": "aborted",
}
TYPES = frozenset(
    {"message", "custom_message", "compaction", "branch_summary", "context_edit", "label", "session_info", "custom"}
    | {"usage", "model_change", "thinking_level_change"}
)
ROLES = frozenset({"system", "user", "assistant", "toolResult", "bashExecution", "custom"})
UNFINISHED = ("error", "aborted")  # pi leaves such an answer out of the context

Count = Annotated[int, Meta(ge=0, lt=1 << 40)]
Estimate = Annotated[float, Meta(ge=0, lt=1 << 40)] | None  # of tokens; JavaScript has one kind of number
Amount = Annotated[float, Meta(ge=0, lt=1e15)]


class Own(Struct, frozen=True, omit_defaults=True, gc=False):
    """What tailfold adds."""


class Charge(Own, frozen=True):
    purpose: Purpose
    model: str
    input: Count
    cached: Count
    written: Count
    output: Count
    reported: bool
    units: Amount
    dollars: Amount | None

    @classmethod
    def of(cls, bill: Bill) -> "Charge":
        used = bill.usage
        tokens = used.input, used.cached, used.written, used.output
        return cls(bill.purpose, bill.model, *tokens, bill.reported, bill.units, bill.dollars)

    def bill(self) -> Bill:
        usage = Usage(self.input, self.cached, self.written, self.output)
        return Bill(self.purpose, self.model, usage, self.reported, self.units, self.dollars)


class Answered(Own, frozen=True):
    """A reply record, without its place in the log."""

    model: str
    status: Count
    stop: Stop
    history_tokens: Count
    view_tokens: Count
    seconds: Amount = 0
    bills: tuple[Charge, ...] = ()
    baseline: Charge | None = None
    attempts: Count = 1
    window: Count = 0
    why: str = ""
    recalls: Count = 0
    repeats: Count = 0
    error: str = ""
    measured: tuple[Count, Count] | None = None  # the provider's count of a request, and that request's weight


class Place(Own, frozen=True, array_like=True):
    """Where the message that had a depth is in the file."""

    depth: Count
    record: str
    offset: Count  # among the messages that the record stands for


class Edited(Own, frozen=True):
    """An edit. It follows the records that have the same effect in pi, and names messages by their records."""

    kind: str
    reason: str
    tokens_before: Count = 0
    tokens_after: Count = 0
    drops_thinking: bool = False
    target: str | None = None  # the message that is replaced, or the first that a fold or a compaction keeps
    stubs: dict[str, dict[str, str]] = field(default_factory=dict)
    change: Json = field(default_factory=dict)  # its other fields
    places: tuple[Place, ...] = ()  # of the messages that a block of the record quotes or keeps


class Piece(Own, frozen=True):
    name: str
    key: str
    value: Any = None  # given where the file first has this key


class Extra(Own, frozen=True):
    """A record's `tailfold` key."""

    reply: Answered | None = None
    bill: Charge | None = None
    items: list[Json] | None = None  # the client's own messages, where pi's form of them loses something
    hidden: bool = False  # the client had `items`, and the model had a hidden round in their place
    covered: bool = False  # only pi needs this record: a neighbour tells tailfold the same


class Theirs(Struct, frozen=True, rename="camel", gc=False):
    """What pi defines. Unknown fields and types are fine."""


class Cost(Theirs, frozen=True):
    total: Amount | None = None


class Used(Theirs, frozen=True):
    input: Estimate = None
    output: Estimate = None
    cache_read: Estimate = None
    cache_write: Estimate = None
    cost: Cost | None = None


class Block(Theirs, frozen=True):
    type: str
    text: str = ""
    thinking: str = ""
    thinking_signature: str | None = None
    data: str = ""
    mime_type: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None


Content = str | list[Block] | None


class Declared(Theirs, frozen=True):
    name: str
    description: str = ""
    parameters: Json = field(default_factory=dict)


class Said(Theirs, frozen=True):
    role: str
    content: Content = None
    model: str = ""
    usage: Used | None = None
    stop_reason: str = "stop"
    tool_call_id: str = ""
    is_error: bool | None = False
    command: str = ""
    output: str | None = None
    exclude_from_context: bool | None = False
    sections: dict[str, str | None] = field(default_factory=dict)
    tools_added: tuple[Declared, ...] = ()
    tools_removed: tuple[Declared, ...] = ()


class Replacement(Theirs, frozen=True):
    content: Content = None


class Record(Theirs, frozen=True):
    type: str
    id: str
    parent_id: str | None = None
    timestamp: Any = None
    message: Said | None = None
    content: Content = None
    summary: str = ""
    first_kept_entry_id: str | None = None
    tokens_before: Estimate = None
    target_id: str | None = None
    replacement: Replacement | None = None
    label: str | None = None
    name: str | None = None
    model: str = ""
    usage: Used | None = None
    custom_type: str = ""
    data: Any = None
    tailfold: Extra | None = None


@lru_cache(8)  # the records of one request share its time
def stamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def time_in(timestamp: Any, otherwise: float) -> float:
    """pi reads a record whatever its timestamp says."""
    try:
        time = datetime.fromisoformat(timestamp).timestamp()
    except (ValueError, TypeError, OverflowError):
        return otherwise
    return time if 0 <= time < 1 << 33 else otherwise
