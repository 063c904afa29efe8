"""What stands in the view for a pruned or cut result, or for an attachment."""

from proxy.context.lines import ending_of, gist_of, mentions, one_line, tool_name
from proxy.context.names import names_in
from proxy.context.prompt import ends_of
from proxy.protocols.message import Part, attached_notes

_NAMES_SHARE = 0.05  # of the original's length ...
_FEWEST_NAMES, _MOST_NAMES = 120, 1200  # ... within these bounds, in characters
_BRACKETS = str.maketrans({"[": "(", "]": ")", "<": "\u2039", ">": "\u203a"})
_CUT_NOTICE = 200  # weight
_LEAST_SHARE = 3  # beside attachments or long reminders, the text of a cut result gets one in so many of its room


def result_stub(part: Part, call: Part | None, ref: str, names: list[str], known: set[str], summary: str = "") -> str:
    """Say what ran, how it began and ended, and the names likely to be needed again. `known` gains those."""
    head = f"{opening_of(ref)} {_inert(tool_name(call))} {ending_of(part)}".rstrip()
    if summary:
        return f"{head}. {_inert(one_line(summary))}]"
    gist = _inert(gist_of(part))
    known.update(names_in(gist))
    named = mentions(names, min(max(int(len(part.text) * _NAMES_SHARE), _FEWEST_NAMES), _MOST_NAMES), known)
    return f"{head}, {gist}; names: {named}]" if named else f"{head}, {gist}]"


def media_stub(ref: str) -> str:
    return f"{opening_of(ref)} an attachment]"


def opening_of(ref: str) -> str:
    return f"[pruned {ref}:"


def head_and_end(part: Part, ref: str, weight: int, *, recall: bool) -> str:
    """Cut a result that cannot fit to about this weight, counting the reminders after it, which the view puts back."""
    notes = attached_notes(part)
    text = part.text.rstrip().removesuffix(notes) if notes else part.text
    weight = max(weight - len(notes), weight // _LEAST_SHARE)
    if part.media:
        keep = min(len(text), weight // _LEAST_SHARE)
    else:
        keep = min(len(text), max(0, (weight - _CUT_NOTICE) * len(part.text) // part.weight))
    head, end = ends_of(text, keep)
    left = f"{len(text) - len(head) - len(end):,} characters"
    if part.media:
        left += f" and {len(part.media)} attachments"
    how = f' Read it with context_tree_query(ids=["{ref}"], offset={len(head)}), or search it.' if recall else ""
    return f"{head}\n[cut {ref}: {left} did not fit the context window.{how}]\n{end}"


def _inert(text: str) -> str:
    """Keep a tool's text from closing the stub, or passing for another."""
    return text.translate(_BRACKETS)
