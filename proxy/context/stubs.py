"""What stands in the view for a pruned result or attachment."""

import re

from proxy.context.names import fitting
from proxy.protocols.message import REMINDER, REMINDERS, Part

NAMES_SHARE = 0.1  # of the original's weight
_NAMES_LEAST, _NAMES_MOST = 300, 2400
_EXIT = re.compile(r"(?:exit(?:ed)?(?: with)? (?:code|status)|returncode)\W{0,3}(-?\d{1,3})\b", re.IGNORECASE)
_TROUBLE = re.compile(r"\n[ \t]{0,8}(?:\w*Error\b|error[:\[]|ERROR\b|FAIL|--- FAIL|fatal:|panic:|E  )[^\n]{0,140}")
_UNSAFE = str.maketrans({"[": "(", "]": ")", "\n": " ", "\r": " ", "<": "\u2039", ">": "\u203a"})


def result_stub(part: Part, tool: str, ref: str, names: list[str], known: set[str], summary: str | None = None) -> str:
    """Say what ran, how it ended, and the facts likely to be needed again. `known` gains the names that it shows."""
    text = REMINDERS.sub("", part.text) if REMINDER in part.text else part.text
    edges = text if len(text) <= 400 else f"{text[:300]}\n{text[-100:]}"
    code = _EXIT.search(edges) if "xit" in edges or "returncode" in edges else None
    failed = part.failed or bool(code and code[1] != "0")
    # Many agents report a failure as plain text, so no sign of one is no sign of success.
    ending = " failed" if failed else ""
    if code and (code[1] != "0" or not failed):
        ending = f" exit {code[1]}"
    attached = f", {len(part.media)} attached" if part.media else ""
    head = f"[pruned {ref}: {_inert(tool[:64])}{ending}, {text.count(chr(10)) + 1} lines{attached}"
    if summary is not None:
        return f"{head}. {_inert(summary)}]"
    trouble = [line.strip() for line in _TROUBLE.findall("\n" + text[-6000 if failed else -600 :])[-2:]]
    if failed and not trouble:
        trouble = [text.strip()[-160:]]
    return "; ".join([head, *map(_inert, dict.fromkeys(trouble)), *_mentions(names, len(text), known)]) + "]"


def media_stub(ref: str) -> str:
    return f"[pruned {ref}: an attachment]"


def head_and_end(part: Part, ref: str, weight: int, *, recall: bool) -> str:
    """Cut a result that cannot fit to about this weight."""
    text = part.text
    keep = max(0, int((weight - 200) * len(text) / part.weight)) if not part.media else min(len(text), weight // 3)
    head, end = text[: keep * 2 // 3], text[len(text) - keep // 3 :]
    how = f' Read it with context_tree_query(ids=["{ref}"], offset={len(head)}), or search it.' if recall else ""
    left = f"{len(text) - len(head) - len(end):,} characters" + f" and {len(part.media)} attachments" * bool(part.media)
    return f"{head}\n[cut {ref}: {left} did not fit the context window.{how}]\n{end}"


def _mentions(names: list[str], size: int, known: set[str]) -> list[str]:
    """Return the names that are not in view yet. When they are too many, the shortest buy the most."""
    fresh = [name for name in names if name not in known]
    budget = min(max(int(size * NAMES_SHARE), _NAMES_LEAST), _NAMES_MOST, size // 2)
    if sum(map(len, fresh)) + len(fresh) > budget:
        fresh = fitting(sorted(fresh, key=len), budget)
    known.update(fresh)
    return [" ".join(fresh)] if fresh else []


def _inert(text: str) -> str:
    """Keep a tool's text from closing the stub, or passing for another."""
    return text if text.isidentifier() else text.translate(_UNSAFE)
