"""An edit as pi's records: those that give pi the same context, then one that describes the edit for an import."""

from collections.abc import Callable, Iterator
from itertools import takewhile

import msgspec

from proxy.export.pi.content import blocks_of
from proxy.export.pi.records import EDIT, Edited, Extra
from proxy.export.pi.steps import Step, Version
from proxy.export.pi.tree import Node, Records
from proxy.log.edits import BranchSummary, Compaction, ContextEdit, Edit, HiddenRound, Prune
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json

COVERED = {"tailfold": Extra(covered=True)}


def write_edit(records: Records, protocol: Protocol, after: Node, edit: Edit, abandoned: str | None) -> Node:
    """`abandoned` is the last record of the branch that a branch summary is about."""
    node, change = after.child(), edit.change
    records.go_to(node)
    target: str | None = None
    stubs: dict[str, dict[str, str]] = {}
    rest: Json = {} if isinstance(change, Prune) else msgspec.to_builtins(change)

    def effect(kind: str, **fields: object) -> None:
        records.write(node, edit.id, edit.time, kind, fields | COVERED)

    def revise(held: Node, step: Step, revision: Callable[[Version], Version]) -> None:
        old = records.version(held, step)
        held.versions.append((node, new := revision(old)))
        for record, (_, before), (_, parts) in zip(step.records, step.pieces(old), step.pieces(new), strict=False):
            if list(parts) != list(before):
                effect("context_edit", targetId=record, replacement={"content": blocks_of(parts)[0]})
                if isinstance(change, Prune):
                    pairs = zip(parts, before, strict=True)
                    stubs[record] = {part.key: part.text for part, was in pairs if part is not was}

    match change:
        case Prune(planned):
            for held, step in {held: step for depth in sorted(planned) for held, step in _at(records, depth)}.items():
                revise(held, step, lambda old: step.pruned(old, planned))  # noqa: B023 - called at once
        case Compaction(cut, text):
            target = next((step.records[0] for _, step in records.steps(cut)), None)
            effect(
                "compaction",
                summary=text,
                firstKeptEntryId=target or records.next_id(node, edit.id),
                tokensBefore=edit.tokens_before,
                details={"readFiles": change.read, "modifiedFiles": change.modified},
            )
        case HiddenRound():
            node.rounds = (change, *node.rounds)
        case BranchSummary(text):
            effect("branch_summary", fromId=abandoned or node.record, summary=text)
        case ContextEdit(depth, replacement, note, command):
            for held, step in list(_at(records, depth)) if depth is not None else ():
                assert depth is not None
                target, rest["target"] = step.records[0], depth - step.depths[0]
                revise(held, step, lambda old: step.replaced(protocol, old, depth, replacement))  # noqa: B023
            if note:
                effect("custom_message", customType="tailfold.note", content=note, display=True)
            for _, step in list(_at(records, edit.depth)) if command else ():
                hide(records, node, step, edit.time)
            node.command |= command
    sizes = edit.tokens_before, edit.tokens_after
    told = Edited(edit.kind, edit.reason, *sizes, edit.drops_thinking, target, stubs, rest)  # type: ignore[arg-type]
    node.anchor = records.custom(node, edit.id, edit.time, EDIT, told)
    return node


def hide(records: Records, node: Node, step: Step, time: float) -> None:
    for record in step.records:
        records.write(node, record, time, "context_edit", {"targetId": record, "replacement": None} | COVERED)


def _at(records: Records, depth: int) -> Iterator[tuple[Node, Step]]:
    return takewhile(lambda found: found[1].depths[0] <= depth, records.steps(depth))
