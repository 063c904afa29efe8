"""An agent's own compaction: it asks for a summary, and starts a new history with it. This is the evidence of one."""

import re
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from proxy.log.history import History, digest
from proxy.protocols.message import Message

# How a history opens after a compaction. A sub-agent shares its session, so asking for a summary is not enough.
_PREAMBLES = re.compile(
    r"continued from a previous conversation"  # Claude Code
    r"|history before this point was compacted"  # pi
    r"|another language model started to solve this problem"  # Codex
    r"|what did we do so far\?"  # opencode
    r"|\A\W*(?:(?:here|this) is a )?summary of (?:the|our) (?:\w+ )?(?:conversation|session|work)"  # LangChain
    r"|\A\W*(?:previous )?(?:conversation|session) summary",
    re.IGNORECASE,
)
_SEALED = "compaction"  # the item that OpenAI's own compaction gives Codex
_ASKS = re.compile(r"summar|hand-?o(?:ver|ff)|compact|checkpoint|recap|so far", re.IGNORECASE)
_BREAKS = re.compile(r"[\n.:;!?<>\u3002]")
_PREAMBLE_REACH, _SUMMARY_REACH = 400, 200_000  # characters
_OPENING = 200  # messages; Codex keeps all that the user said before its summary
_SHORTEST_SENTENCE, _SHORTEST_SUMMARY = 12, 40  # characters
_MOST_SENTENCES, _PRINT_LENGTH = 16, 12


class Link(Struct, frozen=True, array_like=True):
    """Says that the paths through one message go on from an earlier history."""

    anchor: str
    depth: int  # of the anchor
    conversation: str  # of the earlier history
    tip: str


def link_on(history: History, links: Sequence[Link]) -> Link | None:
    held = [link for link in links if history.holds(link.anchor, link.depth)]
    return max(held, key=lambda link: link.depth, default=None)


def asks_for_summary(history: History) -> bool:
    unanswered = takewhile(lambda message: message.role != "assistant", reversed(history.messages[history.lead :]))
    return any(_ASKS.search(message.words) for message in unanswered)


def prints_of(summary: str) -> list[str]:
    """Return hashes of the last sentences of a reply. Claude Code drops an analysis that comes before them."""
    sentences = _sentences(summary[-_SUMMARY_REACH:])
    if sum(map(len, sentences)) < _SHORTEST_SUMMARY:
        return []
    return [_print(sentence) for sentence in sentences[len(sentences) // 2 :][-_MOST_SENTENCES:]]


def opening_of(history: History, start: int) -> list[Message]:
    """Return the messages, from a depth on, among which a summary would be: up to and with the first answer.

    opencode's summary is that answer. A later one is only a reply that a fork has in common with its original.
    """
    at = history.start(start)
    opening = history.messages[at : at + _OPENING]
    answers = (index for index, message in enumerate(opening) if message.role == "assistant" and message.normal)
    return opening[: next(answers, len(opening)) + 1]


def prints_in(opening: Sequence[Message]) -> set[str]:
    text = "\n".join([message.text for message in opening])
    return {
        _print(sentence) for sentence in _sentences(text[:_SUMMARY_REACH] + text[_SUMMARY_REACH:][-_SUMMARY_REACH:])
    }


def holds_summary(found: set[str], prints: Sequence[str]) -> bool:
    """An agent may reword a heading, or run its own words into the last line."""
    return 2 * len(found.intersection(prints)) > len(set(prints))


def has_preamble(opening: Sequence[Message]) -> bool:
    if any(part.kind == "other" and part.name == _SEALED for message in opening for part in message.parts):
        return True
    return any(_PREAMBLES.search(one.words[:_PREAMBLE_REACH]) for one in opening if one.role != "assistant")


def _sentences(text: str) -> list[str]:
    return [sentence for piece in _BREAKS.split(text) if len(sentence := piece.strip()) >= _SHORTEST_SENTENCE]


def _print(sentence: str) -> str:
    return digest(sentence)[:_PRINT_LENGTH]
