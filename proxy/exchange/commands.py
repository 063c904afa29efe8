"""Carrying out `/compact` and `/pruner`: final user messages that the proxy answers itself."""

from contextlib import suppress

from proxy.context.actions import Apply, Order
from proxy.context.commands import NOT_ALLOWED, Command, is_allowed, report, setting, stats
from proxy.exchange.editor import Editor
from proxy.log.edits import ContextEdit
from proxy.log.entries import Totals
from proxy.protocols.wire import Json
from proxy.store import StoreError


async def carry_out(editor: Editor, command: Command) -> str:
    """Do what the command says, leave it out of later views, and return the answer."""
    settings: Json = {}
    if not is_allowed(editor.situation, command):
        answer = NOT_ALLOWED
    elif command.verb == "compact":
        answer = await _shrink(editor, Order("compact", focus=command.argument), "Compacted")
    elif command.verb == "now":
        answer = await _shrink(editor, Order("prune"), "Pruned")
    elif command.verb == "stats":
        answer = stats(await _totals(editor))
    elif change := setting(editor.situation, command):
        settings, answer = change
    else:
        answer = report(editor.situation, command.verb, editor.place.conversation)
    served = editor.situation.served
    if editor.place.history.tip_depth not in editor.situation.view.layout.commands:
        await editor.insist(Apply(ContextEdit(command=True, settings=settings), "command", drops_thinking=False))
    if editor.situation.served != served and editor.situation.envelope.binds_thinking:
        await editor.insist(Apply(ContextEdit(), "tools changed"))  # a signature covers the tools too
    return answer


async def _shrink(editor: Editor, order: Order, done: str) -> str:
    before = editor.situation.size
    edited = await editor.follow(order)
    if edited:
        return f"{done}: about {before:,} tokens became {editor.situation.size:,}."
    return f"There is nothing to {order.action}."


async def _totals(editor: Editor) -> Totals | None:
    runtime, place = editor.runtime, editor.place
    if await runtime.credentials.accepted(place.caller):
        with suppress(StoreError):
            found = await runtime.store.call(lambda store: store.conversation(place.conversation))
            return found.totals if found else None
    return None
