"""The ways in which a client sends a message again in other words, and still means the same message."""

import re
from collections.abc import Callable, Sequence
from typing import AnyStr

from proxy.protocols.message import Message, without_reminders

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
CLOCK = re.compile(
    r"(?<!\d)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\b)?"  # 9:41 pm, 21:41:07.123
    r"|\b\d{4}[-/.\u5e74]\d\d?[-/.\u6708]\d\d?|\b\d\d?[-/.]\d\d?[-/.]\d{4}"  # 2031-03-09, 9.3.2031
    rf"|\b{_MONTH}\s+{_DAY}\b|\b{_DAY}\s+{_MONTH}"  # March 9, 9 Mar
    r"|\b(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
    r"|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b",  # seconds or milliseconds since 1970
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d+")
_LONGEST_FIELD = 200  # characters: a counter, a request id or a line of status, which a template fills in


def is_trimmed(old: Message, new: Message) -> bool:
    """Return whether it only lost something: retrieved text, a status, a reminder of the format, an image."""
    return _is_contained(old, new, str)


def is_trimmed_and_redated(old: Message, new: Message) -> bool:
    return _is_contained(old, new, _undated)


def _is_contained(old: Message, new: Message, reading: Callable[[str], str]) -> bool:
    if not _is_same_step(old, new):
        return False
    keys = {part.key for part in old.parts}
    whole = reading(_text(old))
    changed = [part for part in new.parts if part.key and part.key not in keys]
    if any(part.media or part.kind not in ("text", "result") for part in changed):
        return False
    return all(_holds(whole, reading(without_reminders(part.text))) for part in changed)


def is_redated(old: Message, new: Message) -> bool:
    """Return whether only a date or a time of day differs."""
    if not _is_same_but_for_text(old, new):
        return False
    before, after = _differing_lines(_text(old), _text(new))
    return _undated(before) == _undated(after)


def is_refilled(old: Message, new: Message) -> bool:
    """Return whether it looks like one template with other values. So does another user's message, however."""
    if not _is_same_but_for_text(old, new):
        return False
    before, after = _text(old), _text(new)
    if _DIGITS.sub("0", before) == _DIGITS.sub("0", after):
        return True
    same = sum(common_ends(before, after))
    differing = max(len(before), len(after)) - same
    return differing <= min(same, _LONGEST_FIELD)


def is_elided(old: Message, new: Message) -> bool:
    """Return whether the client has put a placeholder where a tool's result was."""
    results = new.of("result")
    named = bool(results) and all(part.call_id for part in results)
    return named and _is_same_step(old, new) and new.words == old.words and 2 * new.weight <= old.weight


def common_ends(one: AnyStr, other: AnyStr) -> tuple[int, int]:
    """Return the lengths of the start and of the end that two texts share."""
    start = common_start(one, other)
    return start, common_start(one[start:][::-1], other[start:][::-1])


def _is_same_step(old: Message, new: Message) -> bool:
    """What the model wrote is the evidence for everything else, so it has to come back as it was."""
    return old.role == new.role != "assistant" and _call_ids(old) == _call_ids(new)


def _is_same_but_for_text(old: Message, new: Message) -> bool:
    return _is_same_step(old, new) and _attachments(old) == _attachments(new)


def _call_ids(message: Message) -> set[str]:
    return {part.call_id for part in message.parts if part.call_id}


def _attachments(message: Message) -> list[object]:
    return [part.media or part.key for part in message.parts if part.media or part.kind == "other"]


def _text(message: Message) -> str:
    return "\n".join([without_reminders(part.text) for part in message.parts if part.kind in ("text", "result")])


def _undated(text: str) -> str:
    return CLOCK.sub("\0", text)


def common_start(one: Sequence[object], other: Sequence[object]) -> int:
    """Return how many items open both. It compares slices, which is far quicker than a loop."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if one[low:middle] == other[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _differing_lines(one: str, other: str) -> tuple[str, str]:
    """Leave out the lines that are the same in both, since searching them would be slow."""
    ones, others = one.split("\n"), other.split("\n")
    if len(ones) != len(others):
        return one, other
    pairs = [pair for pair in zip(ones, others, strict=True) if pair[0] != pair[1]]
    return "\n".join([pair[0] for pair in pairs]), "\n".join([pair[1] for pair in pairs])


def _holds(whole: str, piece: str) -> bool:
    """Return whether the piece is in the text, and not as a part of a word: "row 1" is not in "row 12"."""
    piece = piece.strip()
    at = whole.find(piece)
    while piece and at >= 0:
        end = at + len(piece)
        if not _is_one_word(whole[at - 1 : at], piece[0]) and not _is_one_word(piece[-1], whole[end : end + 1]):
            return True
        at = whole.find(piece, end)
    return not piece


def _is_one_word(left: str, right: str) -> bool:
    return (left + right).isascii() and left.isalnum() and right.isalnum()
