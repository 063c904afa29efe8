"""`/compact` and `/pruner`: final user messages that the proxy answers itself."""

import re
from contextlib import suppress
from typing import get_args

from proxy.config import Mode
from proxy.context.prompt import prompt
from proxy.context.refs import refs_at
from proxy.exchange.planning import compact_as_asked, prune_as_asked
from proxy.exchange.scene import Scene
from proxy.log.edits import ContextEdit
from proxy.log.history import History
from proxy.protocols.wire import Json
from proxy.store import StoreError

_COMMAND = re.compile(r"/compact(?:\s+(?s:.*))?|/pruner(?:[ \t]+\S+){0,2}")
_LONGEST = 4000
_TREE_LINES = 60


def command_in(history: History) -> str | None:
    """Return the command that a request ends with. Text beside a tool's result is never one."""
    last = history.last
    if last.role != "user" or not any("/compact" in part.text or "/pruner" in part.text for part in last.parts[-3:]):
        return None
    words = last.words.strip()
    plain = all(part.kind == "text" for part in last.parts)
    return words if plain and len(words) <= _LONGEST and _COMMAND.fullmatch(words) else None


async def carry_out(scene: Scene, command: str) -> str:
    """Do what the command says, leave it out of later views, and return the answer."""
    path = scene.path
    name, _, rest = " ".join(command.split()).partition(" ")
    verb, _, argument = rest.partition(" ")
    verb = verb.lower()
    settings: Json = {}
    if name == "/compact" or verb == "now":
        before = path.size
        done = await (compact_as_asked(scene, rest) if name == "/compact" else prune_as_asked(scene, "manual"))
        past, plain = ("Compacted", "compact") if name == "/compact" else ("Pruned", "prune")
        answer = f"{past}: about {before:,} tokens became {path.size:,}." if done else f"There is nothing to {plain}."
    elif verb in ("on", "off", "prune-on", "model", "max-chars"):
        settings, answer = _setting(scene, verb, argument)
    else:
        reports = {"status": _status, "": _status, "settings": _settings, "tree": _tree}
        answer = (
            await _stats(scene) if verb == "stats" else reports[verb](scene) if verb in reports else prompt("commands")
        )
    tools = scene.tools
    while path.history.tip_depth not in path.view.layout.commands:
        await scene.edit(ContextEdit(command=True, settings=settings), "command", drops_thinking=False)
    if scene.tools != tools and path.envelope.binds_thinking:  # a signature covers the tools too
        await scene.edit(ContextEdit(), "tools changed")
    return answer


def _setting(scene: Scene, verb: str, argument: str) -> tuple[Json, str]:
    configured = scene.config.policy(scene.path.model).pruning.mode
    if verb == "model":
        if not argument:
            return {}, "Name a model: /pruner model NAME, or /pruner model default."
        model = scene.config.policy(scene.path.model).summarizer.model if argument == "default" else argument[:200]
        return {
            "summarizer": {"model": model}
        }, f"This conversation's summaries now come from {model or 'its own model'}."
    if verb == "max-chars":
        if not (argument.isdecimal() and len(argument) < 10):
            return {}, "Give a whole number: /pruner max-chars 8000. With 0 there is no limit."
        return {
            "pruning": {"max_chars_per_result": int(argument)}
        }, f"The summarizer now sees up to {argument} characters of a result."
    mode = {"off": "off", "on": "auto" if configured == "off" else configured}.get(verb, argument.lower())
    if mode not in get_args(Mode):
        return {}, f"Name a mode: /pruner prune-on {' | '.join(get_args(Mode))}"
    return {"pruning": {"mode": mode}}, f"This conversation's pruning mode is now {mode}."


def _status(scene: Scene) -> str:
    path, window = scene.path, scene.window
    counts = path.view.layout.counts
    return (
        f"Conversation {path.conversation}. Pruning mode: {scene.policy.pruning.mode}.\n"
        f"The history is about {path.history_size:,} tokens, and the model sees about {path.size:,}.\n"
        f"Window: {f'{window.tokens:,} tokens (from: {window.source})' if window else 'not known yet'}.\n"
        f"So far: {counts.get('prune', 0)} prunes and {counts.get('compaction', 0)} compactions."
    )


async def _stats(scene: Scene) -> str:
    path, found = scene.path, None
    if await scene.runtime.credentials.accepted(path.caller):
        with suppress(StoreError):
            found = await scene.runtime.store.call(lambda store: store.conversation(path.conversation))
    if not found or not found.totals.baseline_units:
        return "There are no figures for this conversation yet."
    totals = found.totals
    money = "" if totals.unpriced else f" (${totals.dollars:.2f} against ${totals.baseline_dollars:.2f})"
    return (
        f"{totals.requests} requests used {totals.input + totals.output:,} tokens, "
        f"{totals.summary_tokens:,} of them for summaries. With no proxy: about {totals.baseline_tokens:,}.\n"
        f"At cache prices that is about {totals.units / totals.baseline_units:.0%} of the cost with no proxy{money}."
    )


def _settings(scene: Scene) -> str:
    pruning, model = scene.policy.pruning, scene.policy.summarizer.model
    lines = [
        f"pruning.{name}: {getattr(pruning, name)}" for name in pruning.__struct_fields__ if name != "protect_tools"
    ]
    return "\n".join(
        [*lines, f"pruning.protect_tools: [{', '.join(pruning.protect_tools)}]", f"summarizer.model: {model or 'null'}"]
    )


def _tree(scene: Scene) -> str:
    view = scene.path.view
    layout, tools, lines = view.layout, {}, []
    for item in view.items:
        stubs = layout.stubs.get(item.depth, ())
        for part in item.source.parts:
            if part.kind == "call":
                tools[part.call_id] = part.name
            if part.key in stubs:
                what = f"{tools.get(part.call_id, 'attachment')} {'arguments' if part.kind == 'call' else part.kind}"
                refs = refs_at(
                    item.depth, [one.source for one in view.items[view.index(item.depth) : view.index(item.depth + 1)]]
                )
                lines.append(f"{refs[part.key]}: {what}, {len(part.text):,} characters")
    folded = [f"m0 to m{layout.cut - 1}: folded into a summary"] if layout.cut else []
    earlier = [f"({len(lines) - _TREE_LINES} earlier stubs)"] if len(lines) > _TREE_LINES else []
    return "\n".join(folded + earlier + lines[-_TREE_LINES:]) or "Nothing is out of view."
