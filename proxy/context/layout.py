"""A path's edits, worked into one description of its view."""

from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.config import overlay
from proxy.log.edits import BranchSummary, Change, Compaction, ContextEdit, Edit, Fold, HiddenRound, Prune, Shrink, Undo
from proxy.protocols.wire import Json


class Layout(Struct, frozen=True):
    """What a path's edits come to. `view.build_view` turns it into messages."""

    edits: tuple[Edit, ...] = ()
    blocks: tuple[Compaction | Fold, ...] = ()  # of the record, the oldest first; only that one can be a compaction
    stubs: dict[int, dict[str, str]] = field(default_factory=dict)
    replaced: dict[int, str | None] = field(default_factory=dict)
    notes: dict[int, tuple[str, ...]] = field(default_factory=dict)
    rounds: dict[int, tuple[HiddenRound, ...]] = field(default_factory=dict)
    commands: frozenset[int] = frozenset()
    settings: Json = field(default_factory=dict)
    thinking_from: int = 0  # thinking at a lesser depth is dropped
    pruned_through: int = 0
    settled: tuple[int, ...] = ()  # depths before which the two latest shrinks left nothing to change
    moves: int = 0  # edits after which a request did not extend the one before
    basis: str = ""  # the last edit that outdates a summary written before it
    shrunk: bool = False  # ever: the served tools stay declared even when that is undone
    shrunk_at: int = 0  # the depth of the request at which text last left the view
    marks_cache: bool = False
    undone: frozenset[str] = frozenset()  # ids of edits that no longer apply
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def cut(self) -> int:
        """Return the depth at which the record ends and the tail starts."""
        return self.blocks[-1].cut if self.blocks else 0

    @property
    def compaction(self) -> Compaction | None:
        first = self.blocks[0] if self.blocks else None
        return first if isinstance(first, Compaction) else None

    @property
    def head(self) -> str:
        return self.edits[-1].id if self.edits else ""

    def leads_to(self, edits: Sequence[Edit]) -> bool:
        known = len(self.edits)
        return known <= len(edits) and (not known or edits[known - 1].id == self.head)

    def then(self, edit: Edit) -> "Layout":
        change, depth = edit.change, edit.depth
        new = replace(
            self,
            edits=(*self.edits, edit),
            thinking_from=depth + 1 if edit.drops_thinking else self.thinking_from,
            moves=self.moves + (first_changed(self, edit) < depth or edit.drops_thinking or isinstance(change, Prune)),
            counts={**self.counts, edit.kind: self.counts.get(edit.kind, 0) + 1},
        )
        match change:
            case Prune(stubs, through):
                merged = self.stubs | {at: self.stubs.get(at, {}) | texts for at, texts in stubs.items()}
                settled = (*self.settled[-1:], through) if through > self.pruned_through else self.settled
                through = max(through, self.pruned_through)
                new = replace(new, stubs=merged, pruned_through=through, settled=settled)
                return replace(new, shrunk=True, shrunk_at=depth)
            case Fold():
                return new._with_blocks((*self.blocks, change), depth)
            case Compaction(cut):
                later = tuple(block for block in self.blocks if block.cut > cut)
                return replace(new._with_blocks((change, *later), depth), basis=edit.id)
            case Undo():
                return new._without(change, edit)
            case HiddenRound():
                return replace(new, rounds={**self.rounds, depth: (change, *self.rounds.get(depth, ()))})
            case BranchSummary(text):
                return new._noted(depth, text)
            case ContextEdit(target, replacement, note, command, settings):
                if target is not None:
                    stubs = {at: texts for at, texts in self.stubs.items() if at != target}
                    new = replace(new, replaced={**self.replaced, target: replacement}, stubs=stubs, basis=edit.id)
                commands = self.commands | {depth} if command else self.commands
                new = replace(new, marks_cache=self.marks_cache or change.marks_cache)
                return replace(new._noted(depth, note), commands=commands, settings=overlay(self.settings, settings))

    def _with_blocks(self, blocks: tuple[Compaction | Fold, ...], depth: int) -> "Layout":
        cut = blocks[-1].cut
        stubs = {at: texts for at, texts in self.stubs.items() if at >= cut or at in blocks[-1].kept}
        new = replace(self, blocks=blocks, stubs=stubs, pruned_through=max(cut, self.pruned_through))
        return replace(new, settled=(new.pruned_through,), shrunk=True, shrunk_at=depth)

    def _without(self, undo: Undo, edit: Edit) -> "Layout":
        """Work the layout out again from the edits that still apply."""
        undone = self.undone | {one.id for one in self.edits[undo.since :] if _is_undone_by(undo, one.change)}
        left = layout_of([one for one in self.edits if one.id not in undone and not isinstance(one.change, Undo)])
        thinking_from = left.thinking_from if undo.everything and not edit.drops_thinking else self.thinking_from
        left = replace(left, edits=self.edits, counts=self.counts, moves=self.moves, undone=undone, basis=edit.id)
        return replace(left, shrunk=self.shrunk, thinking_from=thinking_from)

    def _noted(self, depth: int, text: str) -> "Layout":
        return replace(self, notes={**self.notes, depth: (*self.notes.get(depth, ()), text)}) if text else self


def _is_undone_by(undo: Undo, change: Change) -> bool:
    if isinstance(change, ContextEdit):  # what someone has asked for stays
        return undo.everything and not (change.target is not None or change.note or change.command)
    return isinstance(change, Shrink) or (undo.everything and isinstance(change, HiddenRound))


def first_changed(layout: Layout, edit: Edit) -> int:
    """Return the least depth at which the edit can change the view."""
    change, depth = edit.change, edit.depth
    if isinstance(change, Compaction | Fold | Undo):
        return -1
    if isinstance(change, Prune):
        depth = min(change.stubs, default=depth)
    elif isinstance(change, ContextEdit) and change.target is not None:
        depth = change.target
    return min(depth, layout.thinking_from) if edit.drops_thinking else depth


def layout_of(edits: Sequence[Edit], earlier: Layout | None = None) -> Layout:
    layout = earlier if earlier and earlier.leads_to(edits) else Layout()
    for edit in edits[len(layout.edits) :]:
        layout = layout.then(edit)
    return layout
