"""The records of the log. Their encoding is part of the store's format: add fields only with defaults.

A depth counts the messages before a message on its path. Asides, such as reasoning items and
reminders, do not count: they share the depth of the message that follows them.
"""

import logging
from functools import lru_cache
from random import getrandbits
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from proxy.log.beliefs import NO_BELIEFS, Beliefs
from proxy.log.edits import ContextEdit, Edit, Record
from proxy.protocols.message import Stop
from proxy.protocols.usage import Usage
from proxy.protocols.wire import MISSHAPEN, dumps, fingerprint, loads, storable, utf8

EntryKind = Literal[
    "message",
    "aside",
    "setup",
    "reply",
    "output",
    "edit",
    "bill",
    "directive",
    "label",
    "foreign",
    "alignment",
    "revision",
]
Purpose = Literal["client", "compaction", "prune", "branch"]
T = TypeVar("T")
_TENANT_PREFIX = 100  # characters; with a hash after them the name is still short enough to stand for itself


class Entry(Struct, frozen=True, gc=False):
    """One row of the log.

    kind       id                         parent                data
    message    hash(parent, normal form)  the message before    the wire item
    aside      the next message or reply  -                     the wire item
    setup      hash of the whole setup    "POSITION:FIELD"      a piece of the system prompt or the tools
    reply      ordered by time            the request's tip     ReplyRecord
    output     its reply                  its answer's key or - a wire item that the client was sent
    alignment  its reply                  the reply before      Alignment: how the two requests' histories differ
    revision   its reply                  the message           the wire item, as this request worded it
    edit       hash(anchor, edit before)  its anchor            Edit
    bill       ordered by time            the tip at that time  Bill, for a summary
    directive  ordered by time            the conversation      Directive
    label      ordered by time            the labelled entry    a JSON string; the parent of a name is the conversation
    foreign    hash(its id in the file)   the message it became a record of an imported file, as it came
    """

    kind: EntryKind
    id: str
    parent: str
    time: float
    data: bytes
    key: str = ""  # entries with one key share their data, which is stored once


class Meter(Struct, frozen=True, array_like=True, gc=False):
    """The last input size that a provider reported on a path and that can be trusted."""

    tokens: int
    weight: int  # of the request that it counted
    depth: int  # how many messages that request had
    moves: int  # how many edits had moved the view
    model: str
    setup_weight: int


class Window(Struct, frozen=True, omit_defaults=True):
    """How many tokens a model reads at most, and who says so."""

    tokens: int
    source: Literal["config", "overflow", "guess", "server", "catalogue"]
    truncates: bool = False  # the server cuts a longer prompt in silence
    holds_output: bool = False  # the provider refuses a prompt that leaves no room for the output limit

    @property
    def stated(self) -> bool:
        return self.source in ("config", "overflow", "server")


class Bill(Struct, frozen=True, array_like=True, gc=False):
    """What one call to a model cost."""

    purpose: Purpose
    model: str
    usage: Usage
    reported: bool  # by the provider; else estimated
    units: float  # in tokens at the plain input price
    dollars: float | None


class ReplyRecord(Record, frozen=True):
    id: str
    anchor: str
    depth: int  # of the anchor
    time: float
    model: str
    status: int
    stop: Stop
    setup: str
    history_tokens: int  # estimated: what the model would have been sent with no proxy
    view_tokens: int
    seconds: float
    bills: tuple[Bill, ...] = ()
    baseline: Bill | None = None  # estimated: the same request with no proxy
    echo: str = ""
    edit: str = ""  # the last edit on its path
    session: str = ""  # a hash of the client's session id
    attempts: int = 1
    window: int = 0
    why: str = ""  # what was done to the view, or why nothing was
    recalls: int = 0  # calls with which the model took text back from the log
    repeats: int = 0  # calls that the agent made again after their result had left the view
    error: str = ""  # the provider's message, if it refused
    # What the next request on the path carries on from:
    meter: Meter | None = None
    beliefs: Beliefs = NO_BELIEFS
    reread_cost: int = field(default=0, name="rent")  # in units: of what a prune could have taken, since the last
    last_directive: str = field(default="", name="heard")  # that was carried out
    focus: str | None = None  # of a compaction that the model has asked for


class Directive(Record, frozen=True):
    """What an operator wants done with the next request that continues from `tip`."""

    id: str
    time: float
    tip: str
    action: Literal["compact", "prune", "edit"]
    focus: str = ""
    change: ContextEdit | None = None


class Totals(Struct, frozen=True, gc=False):
    """Sums over a conversation. Bills include summaries and hidden rounds."""

    requests: int = 0
    edits: int = 0
    input: int = 0
    cached: int = 0
    written: int = 0
    output: int = 0
    estimated: int = 0  # the tokens among these that no provider reported
    summary_tokens: int = 0  # the tokens among these that the proxy's own requests used
    units: float = 0.0
    dollars: float = 0.0
    unpriced: int = 0  # calls to models with no known price
    baseline_tokens: int = 0
    baseline_units: float = 0.0
    baseline_dollars: float = 0.0
    recalls: int = 0
    repeats: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Totals(*[one + two for one, two in pairs])


class Conversation(Struct, frozen=True):
    id: str
    protocol: str
    model: str
    title: str
    session: str
    created: float
    updated: float
    tip: str  # the last message of the latest request
    messages: int
    history_tokens: int = 0
    view_tokens: int = 0
    tenant: str = ""  # see `tenant_named`
    totals: Totals = Totals()


def tenant_named(scope: str) -> str:
    """Return what the log calls the tenant with this x-tailfold-scope: the value itself, if a column can hold it."""
    if not scope or (name := storable(scope)) == scope:
        return scope
    return f"{name[:_TENANT_PREFIX]}~{fingerprint(utf8(scope))}"


def totals_for(record: Edit | ReplyRecord) -> Totals:
    """Return what a record adds to its conversation's sums."""
    if isinstance(record, Edit):
        return Totals(edits=1)
    totals = totals_of(record.bills, record.baseline, requests=1)
    return msgspec.structs.replace(totals, recalls=record.recalls, repeats=record.repeats)


def totals_of(bills: tuple[Bill, ...], baseline: Bill | None = None, *, requests: int = 0) -> Totals:
    used = cached = written = output = estimated = own = unpriced = 0
    units = dollars = 0.0
    for bill in bills:
        usage = bill.usage
        used, cached, written = used + usage.input, cached + usage.cached, written + usage.written
        output, units, dollars = output + usage.output, units + bill.units, dollars + (bill.dollars or 0)
        estimated += 0 if bill.reported else usage.input + usage.output
        own += 0 if bill.purpose == "client" else usage.input + usage.output
        unpriced += bill.dollars is None
    base = (baseline.usage.input + baseline.usage.output, baseline.units, baseline.dollars or 0) if baseline else ()
    return Totals(requests, 0, used, cached, written, output, estimated, own, units, dollars, unpriced, *base)


def timed_id(time: float) -> str:
    """Return a new id that sorts by time."""
    return f"{int(time * 1e6):014x}{getrandbits(24):06x}"


def entry_of(record: Edit | ReplyRecord) -> Entry:
    return Entry("edit" if isinstance(record, Edit) else "reply", record.id, record.anchor, record.time, dumps(record))


def decode(data: bytes, kind: type[T]) -> T:
    value: Any = loads(data)
    return msgspec.convert(value, kind, str_keys=True)


def record_in(entry: Entry, kind: type[T]) -> T | None:
    """Return what an entry records, or None if it is damaged. The log goes on without it, and says so once."""
    try:
        record = decode(entry.data, kind)
    except MISSHAPEN:
        record = None
    misplaced = isinstance(record, Edit | ReplyRecord) and (record.id, record.anchor) != (entry.id, entry.parent)
    if record is None or misplaced:
        _report_damage(entry.kind, entry.id)
        return None
    return record


@lru_cache(4096)
def _report_damage(kind: str, entry_id: str) -> None:
    logging.getLogger("tailfold.damage").warning("the %s %a in the log is damaged, and is skipped", kind, entry_id)
