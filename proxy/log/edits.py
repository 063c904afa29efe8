"""Edits: the entries that change a view. Their encoding is part of the store's format: new fields need defaults."""

from msgspec import Struct, field

from proxy.protocols.wire import Json


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class Prune(Record, frozen=True, tag="prune"):
    stubs: dict[int, dict[str, str]]  # by depth, then by the key of the part
    through: int = 0  # the next prune starts at this depth


class Compaction(Record, frozen=True, tag="compaction"):
    cut: int  # the depth at which the tail starts
    text: str  # all that the model sees in place of what came before
    summary: str = ""  # the part of it that a model or a hook wrote
    read: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()
    carried: tuple[int, ...] = ()  # depths whose system messages stay


class ContextEdit(Record, frozen=True, tag="context_edit"):
    target: int | None = None  # the depth of a message to replace
    replacement: str | None = None  # None hides it
    note: str = ""  # a custom message, shown after the anchor
    command: bool = False  # the anchor is a command: it and its answer are left out
    settings: Json = field(default_factory=dict)  # for this conversation, from here on


class HiddenRound(Record, frozen=True, tag="hidden_round"):
    echo: str  # of the reply that the client got
    items: list[Json]  # what took place instead


class BranchSummary(Record, frozen=True, tag="branch_summary"):
    text: str
    summary: str
    abandoned: str  # the tip of the branch that was left


Change = Prune | Compaction | ContextEdit | HiddenRound | BranchSummary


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
