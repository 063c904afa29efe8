"""A conversation flattened to text, for a summarizer that is asked apart from it."""

import re
from collections.abc import Iterable, Sequence

from proxy.config import Policy
from proxy.context.origins import Piece, pieces
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.view import Original
from proxy.protocols.message import Message
from proxy.protocols.wire import utf8

MOST_CHUNKS = 6
_ASKED_HEADING = re.compile(
    r"^[\s#*_\d.-]{0,8}(Goals?|Constraints|Progress|Key Decisions|Next Steps|Critical Context)\b[^\n:]{0,24}(?::|$)",
    re.IGNORECASE | re.MULTILINE,
)
_HEADING = re.compile(r"^#{1,4} +(\S.*)", re.MULTILINE)
_FEWEST_HEADINGS, _FEWEST_TRANSLATED = 2, 4
_REFUSAL = re.compile(
    r"\W*(?:I'm sorry|I am sorry|Sorry|I can(?:no|')t|I'm unable|(?:Next,? )?I(?: will|'ll)|Let me)\b"
)
_CLIPS = (2000, 600, 160)  # characters of each result, tried in turn until the transcript fits
_PROSE_TIMES = 8  # what people and the model wrote gets so many times the characters of a result
_CLIP_NOTICE = 60  # weight
_FEWEST_WORDS, _WORDS_A_TOKEN = 40, 0.4  # the latter leaves room for paths, and for a model that runs over


def turns(messages: Iterable[Message], most: int, policy: Policy) -> list[str]:
    """Write each part as a delimited turn that names its author. `most` bounds results and arguments."""
    written = []
    for piece in pieces([Original(0, message) for message in messages], policy):
        part = piece.part
        if part.kind in ("text", "call", "result"):
            is_prose = piece.stays or (part.kind == "text" and piece.origin == "model")
            text = clipped(part.text, most * _PROSE_TIMES if is_prose else most)
            text = f"{part.name} {text}" if part.kind == "call" else text
            written.append(tagged("turn", text, f' by="{_author(piece)}"'))
    return written


def _author(piece: Piece) -> str:
    part = piece.part
    if part.kind == "call":
        return "assistant's tool call"
    if piece.origin == "user":
        return "user"
    if part.kind == "result" or piece.origin == "tool":
        return "tool, failed" if part.failed else "tool"
    return "assistant" if piece.origin == "model" else "system"


def chunks(messages: Sequence[Message], weight: int, policy: Policy) -> list[str]:
    """Return the transcript in a bounded number of chunks of at most this weight. The oldest middle gives way."""
    packed: list[list[str]] = []
    for most in _CLIPS:
        packed, used = [[]], 0
        for turn in turns(messages, most, policy):
            size = len(utf8(turn))
            if size > weight:
                turn, size = clipped(turn, max(0, weight - _CLIP_NOTICE) * len(turn) // size), weight
            if used + size > weight:
                packed, used = [*packed, []], 0
            packed[-1].append(turn)
            used += size + 1
        if len(packed) <= MOST_CHUNKS:
            break
    kept = packed if len(packed) <= MOST_CHUNKS else [packed[0], *packed[1 - MOST_CHUNKS :]]
    return ["\n".join(chunk) for chunk in kept if chunk]


def looks_like_summary(text: str) -> bool:
    """Tell a summary from a refusal or the task's next step: it has the headings that were asked for."""
    if len({heading.lower() for heading in _ASKED_HEADING.findall(text)}) >= _FEWEST_HEADINGS:
        return True
    translated = [heading for heading in _HEADING.findall(text) if not heading.isascii()]
    return len(translated) >= _FEWEST_HEADINGS and len(_HEADING.findall(text)) >= _FEWEST_TRANSLATED


def looks_like_refusal(text: str) -> bool:
    """For the summary of a few results, which has no headings."""
    return bool(_REFUSAL.match(text))


def instructions(tokens: int, focus: str, *, splits_turn: bool) -> str:
    extras = [
        prompt("split_turn") if splits_turn else "",
        prompt("focus", focus=tagged("focus", focus)) if focus else "",
    ]
    return prompt(
        "sections", words=max(_FEWEST_WORDS, int(tokens * _WORDS_A_TOKEN)), extras="\n".join(filter(None, extras))
    )
