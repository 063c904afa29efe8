"""What stands in the view for a pruned or cut result, or for an attachment."""

from proxy.context.lines import ending_of, gist_of, mentions, one_line, tool_name
from proxy.context.names import names_in
from proxy.protocols.message import Part, attached_notes

_NAMES_SHARE = 0.05  # of the original's length ...
_FEWEST_NAMES, _MOST_NAMES = 120, 1200  # ... within these bounds, in characters
_BRACKETS = str.maketrans({"[": "(", "]": ")", "<": "\u2039", ">": "\u203a"})
_CUT_NOTICE = 200  # weight


def result_stub(part: Part, call: Part | None, ref: str, names: list[str], known: set[str], summary: str = "") -> str:
    """Say what ran, how it began and ended, and the names likely to be needed again. `known` gains those."""
    head = f"[pruned {ref}: {_inert(tool_name(call))} {ending_of(part)}".rstrip()
    if summary:
        return f"{head}. {_inert(one_line(summary))}]"
    gist = _inert(gist_of(part))
    known.update(names_in(gist))
    named = mentions(names, min(max(int(len(part.text) * _NAMES_SHARE), _FEWEST_NAMES), _MOST_NAMES), known)
    return f"{head}, {gist}; names: {named}]" if named else f"{head}, {gist}]"


def media_stub(ref: str) -> str:
    return f"[pruned {ref}: an attachment]"


def head_and_end(part: Part, ref: str, weight: int, *, recall: bool) -> str:
    """Cut a result that cannot fit to about this weight."""
    text = part.text.rstrip().removesuffix(attached_notes(part)) if attached_notes(part) else part.text
    if part.media:
        keep = min(len(text), weight // 3)
    else:
        keep = min(len(text), max(0, (weight - _CUT_NOTICE) * len(part.text) // part.weight))
    head, end = text[: keep * 2 // 3], text[len(text) - keep // 3 :]
    left = f"{len(text) - len(head) - len(end):,} characters"
    if part.media:
        left += f" and {len(part.media)} attachments"
    how = f' Read it with context_tree_query(ids=["{ref}"], offset={len(head)}), or search it.' if recall else ""
    return f"{head}\n[cut {ref}: {left} did not fit the context window.{how}]\n{end}"


def _inert(text: str) -> str:
    """Keep a tool's text from closing the stub, or passing for another."""
    return text.translate(_BRACKETS)
