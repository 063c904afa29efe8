"""Edits: the entries that change a view. Their encoding is part of the store's format: new fields need defaults."""

from typing import Literal

from msgspec import Struct, field

from proxy.protocols.wire import Json


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class Prune(Record, frozen=True, tag="prune"):
    stubs: dict[int, dict[str, str]]  # by depth, then by the key of the part
    through: int = 0  # the next prune starts at this depth


class Quote(Struct, frozen=True, array_like=True, gc=False):
    """Points at something in the history that the record shows word for word."""

    depth: int
    # A message's text as it came; that less its reminders; those alone; the reminders after a result; one part; images.
    what: Literal["message", "words", "notes", "attached", "part", "media"]
    label: str = ""  # the tag that it stands in
    key: str = ""  # of the part
    most: int = 0  # characters; 0 is all


Line = str | Quote


class Fold(Record, frozen=True, tag="fold"):
    """Takes whole steps out of the view, and adds a block to the record."""

    cut: int  # the depth at which the tail starts; the block starts where the one before it ended
    lines: tuple[Line, ...]
    carried: tuple[int, ...] = ()  # depths whose system messages stay
    kept: tuple[int, ...] = ()  # depths of steps that stay whole, since later messages depend on them
    apart: bool = False  # the block is a message of its own, for a provider that caches by message


class Compaction(Record, frozen=True, tag="compaction"):
    """Puts one block, with a summary, in place of all before the cut: messages and older blocks alike."""

    cut: int
    text: str  # the whole block, where it was imported or stored as text; else it is made of `lines`
    summary: str = ""  # that a model or a hook wrote
    read: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()
    carried: tuple[int, ...] = ()
    lines: tuple[Line, ...] = ()
    kept: tuple[int, ...] = ()
    apart: bool = False
    failure: str = ""  # why it has no new summary


class Undo(Record, frozen=True, tag="undo"):
    """Takes back the prunes, folds and compactions from one edit on. They stay in the log."""

    since: int  # that edit's sequence number
    everything: bool = False  # hidden rounds and cache markers too


class ContextEdit(Record, frozen=True, tag="context_edit"):
    target: int | None = None  # the depth of a message to replace
    replacement: str | None = None  # None hides it
    note: str = ""  # a custom message, shown after the anchor
    command: bool = False  # the anchor is a command: it and its answer are left out
    settings: Json = field(default_factory=dict)  # for this conversation, from here on
    marks_cache: bool = False  # from here on, the proxy places the cache markers that the client does not


class HiddenRound(Record, frozen=True, tag="hidden_round"):
    echo: str  # of the reply that the client got
    items: list[Json]  # what took place instead


class BranchSummary(Record, frozen=True, tag="branch_summary"):
    text: str
    summary: str
    abandoned: str  # the tip of the branch that was left


Shrink = Prune | Fold | Compaction
Change = Prune | Fold | Compaction | Undo | ContextEdit | HiddenRound | BranchSummary


class Edit(Record, frozen=True):
    id: str
    anchor: str
    depth: int  # of the anchor
    previous: str  # the edit before it on its path, or ""
    sequence: int
    time: float
    reason: str
    change: Change
    drops_thinking: bool = False
    tokens_before: int = 0
    tokens_after: int = 0
    last_directive: str = field(default="", name="heard")  # that was carried out

    @property
    def kind(self) -> str:
        return str(self.change.__struct_config__.tag)
