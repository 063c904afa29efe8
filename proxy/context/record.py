"""The record as the model sees it: the blocks that stand for all that has been folded or summarized.

A block stores the lines that the proxy wrote, and only points at what it quotes. Quotes are taken from the request at
hand, so a rule that the agent has changed is shown as it now is.
"""

from collections.abc import Sequence

from proxy.context.layout import Layout
from proxy.context.prompt import clipped, prompt, tagged
from proxy.log.edits import Compaction, Fold, Line, Quote
from proxy.log.history import History
from proxy.protocols.markers import without_mark
from proxy.protocols.message import REMINDERS, Message, attached_notes
from proxy.protocols.portable import user_message
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import Json


def record_messages(protocol: Protocol, history: History, layout: Layout) -> list[Message]:
    """Return one user message for each block, the oldest first."""
    messages = []
    for block in layout.blocks:
        media = [one for line in block.lines if isinstance(line, Quote) for one in _media(history, layout, line)]
        messages.append(user_message(protocol, [block_text(history, layout, block), *media]))
    return messages


def record_text(history: History, layout: Layout) -> str:
    return "\n\n".join(block_text(history, layout, block) for block in layout.blocks)


def block_text(history: History, layout: Layout, block: Compaction | Fold) -> str:
    if isinstance(block, Compaction) and block.text:  # it was stored whole
        return block.text
    return prompt("record", body=lines_text(history, layout, block.lines))


def lines_text(history: History, layout: Layout, lines: Sequence[Line]) -> str:
    shown = [line if isinstance(line, str) else quote_text(history, layout, line) for line in lines]
    return "\n".join(filter(None, shown))


def quote_text(history: History, layout: Layout, quote: Quote) -> str:
    """Return a quote in its tag, or "" if the request no longer holds anything for it."""
    text = quoted(history, layout, quote)
    return tagged(quote.label, clipped(text, quote.most) if quote.most else text, f' ref="m{quote.depth}"')


def quoted(history: History, layout: Layout, quote: Quote) -> str:
    if quote.depth in layout.replaced:
        return (layout.replaced[quote.depth] or "") if quote.what in ("message", "words", "part") else ""
    messages = messages_at(history, quote.depth)
    # A message of nothing but reminders shares its depth with the next one, which may be the model's.
    sent = [message for message in messages if message.role in ("user", "tool")]
    match quote.what:
        case "message":
            texts = [message.text for message in sent]
        case "words":
            texts = [message.words for message in sent]
        case "notes":
            texts = [note for message in sent for note in REMINDERS.findall(message.text)]
        case "attached":
            texts = list(dict.fromkeys(attached_notes(part) for message in sent for part in message.parts))
        case "part":
            texts = [part.text for message in messages for part in message.parts if part.key == quote.key][:1]
        case "media":
            texts = []
    return "\n".join(filter(None, texts))


def messages_at(history: History, depth: int) -> list[Message]:
    """Return the message at a depth with the asides before it, or nothing if the client has stopped sending it."""
    return history.messages[history.start(depth) : history.start(depth + 1)]


def _media(history: History, layout: Layout, quote: Quote) -> list[Json]:
    """A quote with a key is of the attachments inside that result."""
    if quote.what != "media" or quote.depth in layout.replaced:
        return []
    parts = [part for message in messages_at(history, quote.depth) for part in message.parts]
    wanted = [part for part in parts if (part.key == quote.key if quote.key else part.kind == "media")]
    return [without_mark(block) for part in wanted for block in part.media]
