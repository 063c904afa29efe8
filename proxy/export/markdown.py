"""A conversation as Markdown. All that came from it is inside a code block or span, where nothing is markup."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from proxy.context.layout import Layout
from proxy.context.logged import current_view, last_reply
from proxy.context.record import block_text
from proxy.context.view import originals
from proxy.export.pi.records import stamp
from proxy.log.edits import Compaction, ContextEdit, Edit, Fold, Prune, Undo
from proxy.log.entries import Conversation
from proxy.log.history import History
from proxy.log.tree import Tree
from proxy.protocols.message import Message, Part
from proxy.protocols.wire import loads

_BACKTICKS = re.compile(r"`+")


def markdown(conversation: Conversation, tree: Tree) -> Iterator[str]:
    """Yield the paragraphs: the current branch with its originals, and each edit where it was made."""
    view, reply = current_view(tree, conversation.tip), last_reply(tree, conversation.tip)
    history, layout = view.history, view.layout
    if tree.alignment(reply):  # its client has stopped sending some messages
        history = tree.history(conversation.tip)
    branches = len(tree.messages.keys() - {entry.parent for entry in tree.messages.values()})
    yield f"# {_span(conversation.title or conversation.id)}"
    which_branch = f" This is the latest of its {branches} branches." if branches > 1 else ""
    yield (
        f"Conversation {conversation.id}, with {_span(conversation.model or 'an unknown model')},"
        f" from {stamp(conversation.created)} to {stamp(conversation.updated)}.{which_branch}"
    )
    fields, lead = tree.setup(reply.setup) if reply else ({}, [])
    texts = tree.protocol.prompt_texts(fields) + [message.text for message in lead if message.text]
    if texts:
        yield from ("## System prompt", *map(_block, texts))
    output = [tree.describe(entry) for entry in tree.outputs.get(reply.id, ())] if reply else []
    depths = history.depths + [len(history.ids)] * len(output)
    whole = History("", history.messages + output, depths, history.ids, 0, history.lead)
    labels = {entry.parent: loads(entry.data) for entry in tree.labels}
    edits, last_heading = list(reversed(layout.edits)), ""
    tools: dict[str, str] = {}
    for original in originals(tree.protocol, whole, replace(layout, replaced={})):
        while edits and edits[-1].depth < original.depth:
            yield from _edit(edits.pop(), history, layout)
        role = "tailfold" if original.ours else original.message.role.title()
        heading = f"## {role} (m{original.depth})"
        if heading != last_heading:
            last_heading = heading
            yield heading
            if original.depth < len(history.ids) and (label := labels.get(history.ids[original.depth])):
                yield f"Label: {_span(label)}"
        yield from _message(original.message, tools)
    for edit in reversed(edits):
        yield from _edit(edit, history, layout)


def _message(message: Message, tools: dict[str, str]) -> Iterator[str]:
    for part in message.parts:
        if part.kind == "call":
            tools[part.call_id] = part.name
        if caption := _caption(part, tools):
            yield caption
        if part.text:
            yield _block(part.text)
        for attachment in part.media:
            yield f"An attachment of type {_span(str(attachment.get('type')))}."


def _caption(part: Part, tools: dict[str, str]) -> str:
    if part.kind == "call":
        return f"Call of {_span(part.name)}:"
    if part.kind == "result":
        return f"{'Failure' if part.failed else 'Result'} of {_span(tools.get(part.call_id, part.call_id))}:"
    return "Thinking:" if part.kind == "thinking" and part.text else ""


def _edit(edit: Edit, history: History, layout: Layout) -> Iterator[str]:
    change, cause = edit.change, f"({_span(edit.reason)}{', later undone' if edit.id in layout.undone else ''})"
    if edit.tokens_after != edit.tokens_before:
        cause += f", from about {edit.tokens_before:,} tokens to {edit.tokens_after:,}"
    match change:
        case Prune():
            yield f"> **Prune** {cause}: {sum(map(len, change.stubs.values())):,} parts became stubs."
        case Fold():
            yield f"> **Fold** {cause}: the steps before m{change.cut} left the view, and the record gained this."
            yield _block(block_text(history, layout, change))
        case Compaction():
            yield f"> **Compaction** {cause}: from here on, the model saw this in place of all before m{change.cut}."
            yield _block(block_text(history, layout, change))
        case Undo():
            yield f"> **Undo** {cause}: what the edits marked as undone had taken out came back into view."
        case ContextEdit(target=int()):
            yield f"> **Edit** {cause}: m{change.target} was {'replaced by this' if change.replacement else 'hidden'}."
            if change.replacement:
                yield _block(change.replacement)


def _fence(text: str, least: int) -> str:
    longest = max(map(len, _BACKTICKS.findall(text)), default=0)
    return "`" * max(least, longest + 1)


def _block(text: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _span(text: str) -> str:
    line = " ".join(text.split()) or "?"
    fence, gap = _fence(line, 1), " " if "`" in line else ""
    return f"{fence}{gap}{line}{gap}{fence}"
