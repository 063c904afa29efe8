"""What the two kinds of block in the record have in common, a fold's and a compaction's."""

from collections.abc import Sequence
from itertools import pairwise

from proxy.context.prompt import prompt
from proxy.context.situation import Situation

_MOST_LISTED = 12  # refs of instructions that did not fit


def preface(*, recall: bool) -> str:
    return f"{prompt('preface')} {prompt('recall')}" if recall else prompt("preface")


def left_out(depths: Sequence[int]) -> str:
    """Say which instructions are not in view whole."""
    refs = ", ".join(f"m{depth}" for depth in depths[-_MOST_LISTED:])
    if len(depths) > _MOST_LISTED:
        refs += f" and {len(depths) - _MOST_LISTED} more"
    return prompt("left_out", refs=refs)


def may_stand_apart(situation: Situation) -> bool:
    """Return whether each block can be a message of its own, so that none is mixed with the user's.

    Some chat templates refuse two user messages in a row. Not so a provider that caches at markers, or one that has
    taken such a pair from this client.
    """
    history, last = situation.history, situation.last
    if situation.beliefs.writes_cache:
        return True
    answered = history.messages[: history.start(last.depth + 1)] if last else []
    return any(one.role == two.role == "user" for one, two in pairwise(answered))
