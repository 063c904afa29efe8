"""An edit as pi's records: those that give pi the same context, then one that describes the edit for an import."""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from proxy.context.layout import Layout, layout_of
from proxy.context.logged import last_reply
from proxy.context.record import record_text
from proxy.export.pi.content import blocks_of
from proxy.export.pi.records import EDIT, Edited, Extra, Place
from proxy.export.pi.steps import Step, Version
from proxy.export.pi.tree import Node, Records
from proxy.log.edits import BranchSummary, Compaction, ContextEdit, Edit, Fold, HiddenRound, Prune, Quote, Undo
from proxy.log.history import History
from proxy.log.tree import Tree
from proxy.protocols.wire import Json

COVERED = {"tailfold": Extra(covered=True)}


class EditWriter:
    def __init__(self, records: Records, tree: Tree, tip: str) -> None:
        self._records, self._tree, self._tip = records, tree, tip
        self._layout = Layout()  # the last that was needed, from which the next is mostly a short way

    def write(self, after: Node, edit: Edit, abandoned: str | None) -> Node:
        """`abandoned` is the last record of the branch that a branch summary is about."""
        node, change = after.child(), edit.change
        self._records.go_to(node)
        fields: Json = {} if isinstance(change, Prune) else msgspec.to_builtins(change)
        told = Edited(edit.kind, edit.reason, edit.tokens_before, edit.tokens_after, edit.drops_thinking, change=fields)
        match change:
            case Prune():
                told = replace(told, stubs=self._prune(node, edit, change))
            case Fold() | Compaction():
                self._show_record(node, edit)
                told = replace(told, target=self._first_from(change.cut), places=tuple(self._places(change)))
            case Undo():
                self._undo(node, edit)
                node.rounds = () if change.everything else node.rounds
            case HiddenRound():
                node.rounds = (change, *node.rounds)
            case BranchSummary():
                self._effect(node, edit, "branch_summary", fromId=abandoned or node.record, summary=change.text)
            case ContextEdit():
                if place := self._context_edit(node, edit, change):
                    told = replace(told, target=place.record, change=fields | {"target": place.offset})
        node.anchor = self._records.custom(node, edit.id, edit.time, EDIT, told)
        return node

    def _prune(self, node: Node, edit: Edit, prune: Prune) -> dict[str, dict[str, str]]:
        """Return the stubs, by record and then by the key of the part."""
        stubs: dict[str, dict[str, str]] = {}
        for held, step in {held: step for depth in sorted(prune.stubs) for held, step in self._at(depth)}.items():
            planned = {key: text for depth in step.depths for key, text in prune.stubs.get(depth, {}).items()}
            pruned = step.pruned(self._records.version(held, step), prune.stubs)
            for record, keys in self._revise(node, edit, held, step, pruned).items():
                stubs[record] = {key: planned[key] for key in keys if key in planned}
        return stubs

    def _context_edit(self, node: Node, edit: Edit, change: ContextEdit) -> Place | None:
        """Return where the message that it replaces is."""
        place = None
        if change.target is not None:
            place = self._place(change.target)
            for held, step in self._at(change.target):
                old = self._records.version(held, step)
                self._revise(
                    node, edit, held, step, step.replaced(self._tree.protocol, old, change.target, change.replacement)
                )
            self._show_record(node, edit)  # it may quote that message
        if change.note:
            self._effect(node, edit, "custom_message", customType="tailfold.note", content=change.note, display=True)
        if change.command:
            node.command = True
            for _, step in self._at(edit.depth):
                hide(self._records, node, step, edit.time)
        return place

    def _undo(self, node: Node, edit: Edit) -> None:
        """pi takes nothing back, but its latest compaction, and its latest edit of a message, hold."""
        self._show_record(node, edit)
        layout = self._layout_at(edit)
        for held, step in list(self._records.steps(layout.cut)):
            version = step.original()
            for depth in layout.replaced.keys() & step.depths:
                version = step.replaced(self._tree.protocol, version, depth, layout.replaced[depth])
            self._revise(node, edit, held, step, step.pruned(version, layout.stubs))

    def _show_record(self, node: Node, edit: Edit) -> None:
        """Give pi the whole record as a compaction's summary, if it is not the one that pi has."""
        layout = self._layout_at(edit)
        shown = layout.cut, record_text(self._history_at(edit), layout) if layout.blocks else ""
        if shown == node.shown:
            return
        node.shown, files = shown, layout.compaction or Compaction(0, "")
        self._effect(
            node,
            edit,
            "compaction",
            summary=shown[1],
            firstKeptEntryId=self._first_from(layout.cut) or self._records.next_id(node, edit.id),
            tokensBefore=edit.tokens_before,
            details={"readFiles": files.read, "modifiedFiles": files.modified},
        )

    def _revise(self, node: Node, edit: Edit, held: Node, step: Step, new: Version) -> dict[str, list[str]]:
        """Give a step a new version, and return the keys of the parts that differ, by record."""
        old, changed = self._records.version(held, step), {}
        held.versions.append((node, new))
        for record, (_, before), (_, parts) in zip(step.records, step.pieces(old), step.pieces(new), strict=False):
            if list(parts) != list(before):
                self._effect(node, edit, "context_edit", targetId=record, replacement={"content": blocks_of(parts)[0]})
                changed[record] = [part.key for part in parts if part not in before]
        return changed

    def _effect(self, node: Node, edit: Edit, kind: str, **fields: object) -> None:
        self._records.write(node, edit.id, edit.time, kind, fields | COVERED)

    def _layout_at(self, edit: Edit) -> Layout:
        self._layout = layout_of(self._tree.edits_to(edit.id), self._layout)
        return self._layout

    def _history_at(self, edit: Edit) -> History:
        """Return a history that leads through the edit. The record quotes the latest request, so that one is best."""
        if self._current.ids[edit.depth : edit.depth + 1] == [edit.anchor]:
            return self._current
        return self._history(edit.anchor)

    @cached_property
    def _current(self) -> History:
        return self._history(self._tip)

    def _history(self, tip: str) -> History:
        return self._tree.history(tip, last_reply(self._tree, tip))

    def _places(self, block: Fold | Compaction) -> Iterator[Place]:
        depths = {*block.carried, *block.kept, *(line.depth for line in block.lines if isinstance(line, Quote))}
        return filter(None, map(self._place, sorted(depths)))

    def _place(self, depth: int) -> Place | None:
        return next((Place(depth, step.records[0], depth - step.depths[0]) for _, step in self._at(depth)), None)

    def _first_from(self, depth: int) -> str | None:
        return next((step.records[0] for _, step in self._records.steps(depth)), None)

    def _at(self, depth: int) -> list[tuple[Node, Step]]:
        return list(takewhile(lambda found: found[1].depths[0] <= depth, self._records.steps(depth)))


def hide(records: Records, node: Node, step: Step, time: float) -> None:
    for record in step.records:
        records.write(node, record, time, "context_edit", {"targetId": record, "replacement": None} | COVERED)
