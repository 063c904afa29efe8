"""The edits that an imported record stands for. A record names its target, and an edit has that message's depth."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from proxy.config import Policy
from proxy.export.pi.content import text_in
from proxy.export.pi.growth import Placed
from proxy.export.pi.records import Edited, Place, Record
from proxy.log.edits import BranchSummary, Change, Compaction, ContextEdit, Fold, HiddenRound, Prune, Quote
from proxy.protocols.protocol import Protocol

Find = Callable[[str | None], list[Placed]]
_HIDDEN = "[removed]"


def theirs(record: Record, find: Find, depth: int) -> Iterator[Change]:
    """Yield the edits for a record that pi wrote at this depth."""
    if record.type == "compaction":
        kept = find(record.first_kept_entry_id)
        yield Compaction(kept[0].depth if kept else depth + 1, record.summary, record.summary)
    elif record.type == "branch_summary":
        yield BranchSummary(record.summary, record.summary, "")
    else:
        text = text_in(record.replacement.content) if record.replacement else None
        for placed in find(record.target_id):
            if results := placed.message.of("result"):
                yield Prune({placed.depth: {part.key: text or _HIDDEN for part in results}})
            elif text is None or not placed.message.of("call") or placed.message.of("text"):
                yield ContextEdit(placed.depth, text)


def ours(protocol: Protocol, told: Edited, find: Find, hidden: Callable[[str], bool], depth: int) -> Change:
    """Return the edit that was exported. Raises one of MISSHAPEN for one that no view could apply."""
    fields, target = {**told.change, "type": told.kind}, find(told.target)
    if told.kind == "prune":
        fields |= {"stubs": _stubs(told, find, hidden), "through": 0}
    elif told.kind in ("fold", "compaction"):
        fields["cut"] = target[0].depth if target else depth + 1
    elif told.kind == "context_edit":
        offset = min(max(0, fields.get("target") or 0), len(target) - 1)  # an answer may be several messages
        fields["target"] = target[offset].depth if target else None
    change: Change = msgspec.convert(fields, Change)
    if isinstance(change, Fold | Compaction):
        return _moved(change, told.places, find)
    if isinstance(change, ContextEdit):
        msgspec.convert(change.settings, Policy)
    if isinstance(change, HiddenRound):
        for item in change.items:
            protocol.message(item)
    return change


def _moved(block: Fold | Compaction, places: Sequence[Place], find: Find) -> Fold | Compaction:
    """Point a block at its messages as they were imported, and leave out what it says of those that were lost."""
    found = {place: placed for place in places if (placed := find(place.record))}
    depths = {place.depth: placed[min(place.offset, len(placed) - 1)].depth for place, placed in found.items()}
    lines = [
        replace(line, depth=depths[line.depth]) if isinstance(line, Quote) else line
        for line in block.lines
        if not isinstance(line, Quote) or line.depth in depths
    ]
    carried = [depths[depth] for depth in block.carried if depth in depths]
    kept = [depths[depth] for depth in block.kept if depth in depths]
    return replace(block, lines=tuple(lines), carried=tuple(carried), kept=tuple(kept))


def _stubs(told: Edited, find: Find, hidden: Callable[[str], bool]) -> dict[int, dict[str, str]]:
    stubs: dict[int, dict[str, str]] = {}
    for record, texts in told.stubs.items():
        places = find(record)
        for placed in places[:1] if hidden(record) else places:
            parts = [part for part in placed.message.parts if part.key in texts]
            if own := texts if hidden(record) else {part.key: texts[part.key] for part in parts}:
                stubs.setdefault(placed.depth, {}).update(own)
    return stubs
