"""A path's edits, folded into one description of its view."""

from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.config import overlay
from proxy.log.edits import BranchSummary, Compaction, ContextEdit, Edit, HiddenRound, Prune
from proxy.protocols.wire import Json


class Layout(Struct, frozen=True):
    edits: tuple[Edit, ...] = ()
    compaction: Compaction | None = None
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
    shrunk: bool = False
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def cut(self) -> int:
        return self.compaction.cut if self.compaction else 0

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
                return replace(new, stubs=merged, pruned_through=through, settled=settled, shrunk=True)
            case Compaction(cut):
                kept = {at: texts for at, texts in self.stubs.items() if at >= cut}
                through = max(cut, self.pruned_through)
                new = replace(new, stubs=kept, pruned_through=through, settled=(through,), shrunk=True)
                return replace(new, compaction=change, basis=edit.id)
            case HiddenRound():
                return replace(new, rounds={**self.rounds, depth: (change, *self.rounds.get(depth, ()))})
            case BranchSummary(text):
                return new._noted(depth, text)
            case ContextEdit(target, replacement, note, command, settings):
                if target is not None:
                    stubs = {at: texts for at, texts in self.stubs.items() if at != target}
                    new = replace(new, replaced={**self.replaced, target: replacement}, stubs=stubs, basis=edit.id)
                commands = self.commands | {depth} if command else self.commands
                return replace(new._noted(depth, note), commands=commands, settings=overlay(self.settings, settings))

    def _noted(self, depth: int, text: str) -> "Layout":
        return replace(self, notes={**self.notes, depth: (*self.notes.get(depth, ()), text)}) if text else self


def first_changed(layout: Layout, edit: Edit) -> int:
    """Return the least depth at which the edit can change the view."""
    change, depth = edit.change, edit.depth
    if isinstance(change, Compaction):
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
