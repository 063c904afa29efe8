"""The record for people to read: the blocks that it is made of, and what it says of one message."""

import re

from proxy.context.record import quote_text
from proxy.context.view import View
from proxy.log.edits import Compaction, Fold, Quote
from proxy.protocols.wire import Json


def blocks(view: View) -> list[Json]:
    """Return, the oldest first, each block's kind and the depths that it stands for."""
    found, first = [], 0
    for block in view.layout.blocks:
        found.append({"kind": _kind(block), "first": first, "last": block.cut - 1})
        first = block.cut
    return found


def said_of(view: View, depth: int) -> str:
    """Return the record's quotes from the message at this depth, and the lines that it gives to that message."""
    block = next(block for block in view.layout.blocks if depth < block.cut)
    own_lines, said = re.compile(rf"^m{depth}\b.*", re.MULTILINE), []
    for line in block.lines:
        if not isinstance(line, Quote):
            said += own_lines.findall(line)
        elif line.depth == depth:
            said.append(quote_text(view.history, view.layout, line))
    return "\n".join(filter(None, said))


def _kind(block: Compaction | Fold) -> str:
    if isinstance(block, Fold):
        return "fold"
    return "summary" if block.summary and not block.failure else "no summary"
