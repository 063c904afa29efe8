"""What `/compact` and `/pruner` mean, and the words of their answers."""

import re
from itertools import groupby
from operator import attrgetter
from typing import get_args

from msgspec import Struct

from proxy.config import Mode
from proxy.context.prompt import prompt
from proxy.context.refs import ref_of, refs_at
from proxy.context.situation import Situation
from proxy.log.entries import Totals
from proxy.protocols.wire import Json

_COMMAND = re.compile(r"/compact(?:\s+(?s:.*))?|/pruner(?:[ \t]+\S+){0,2}")
_LONGEST = 4000  # characters
_LAST_PARTS = 3  # of a message, in which a command is looked for: agents put their reminders first
_FOR_OWNERS = ("model", "max-chars", "on", "off", "prune-on", "settings", "stats")
NOT_ALLOWED = "That command is turned off here. Whoever runs the proxy can allow it with `command_settings: true`."
_TREE_LINES = 60
_LONGEST_MODEL, _MOST_DIGITS = 200, 9


class Command(Struct, frozen=True):
    verb: str  # "compact", or the word after /pruner
    argument: str


def command_in(situation: Situation) -> Command | None:
    """Return the command that a request ends with. Text beside a tool's result is never one."""
    last = situation.history.last
    if last.role != "user" or not situation.config.commands or not situation.edits_allowed:
        return None
    if not any("/compact" in part.text or "/pruner" in part.text for part in last.parts[-_LAST_PARTS:]):
        return None
    words = last.words.strip()
    if len(words) > _LONGEST or not _COMMAND.fullmatch(words) or any(part.kind != "text" for part in last.parts):
        return None
    name, _, rest = " ".join(words.split()).partition(" ")
    if name == "/compact":
        return Command("compact", rest)
    verb, _, argument = rest.partition(" ")
    return Command("help" if verb.lower() == "compact" else verb.lower(), argument)


def is_allowed(situation: Situation, command: Command) -> bool:
    """An app's end user can type a command too, so by default one can neither change settings nor read costs."""
    return situation.config.command_settings or command.verb not in _FOR_OWNERS


def setting(situation: Situation, command: Command) -> tuple[Json, str] | None:
    """Return the settings that a command changes, and its answer; None if it is not such a command."""
    configured, argument = situation.config.policy(situation.model), command.argument
    match command.verb:
        case "model" if not argument:
            return {}, "Name a model: /pruner model NAME, or /pruner model default."
        case "model":
            model = configured.summarizer.model if argument == "default" else argument[:_LONGEST_MODEL]
            answer = f"This conversation's summaries now come from {model or 'its own model'}."
            return {"summarizer": {"model": model}}, answer
        case "max-chars" if not argument.isdecimal() or len(argument) > _MOST_DIGITS:
            return {}, "Give a whole number: /pruner max-chars 8000. With 0 there is no limit."
        case "max-chars":
            answer = f"The summarizer now sees up to {argument} characters of a result."
            return {"pruning": {"max_chars_per_result": int(argument)}}, answer
        case "on":
            return _mode("auto" if configured.pruning.mode == "off" else configured.pruning.mode)
        case "off":
            return _mode("off")
        case "prune-on":
            return _mode(argument.lower())
    return None


def report(situation: Situation, verb: str, conversation: str) -> str:
    match verb:
        case "" | "status":
            return _status(situation, conversation)
        case "settings":
            return _settings(situation)
        case "tree":
            return _tree(situation)
    return prompt("commands")


def stats(totals: Totals | None) -> str:
    if totals is None or not totals.baseline_units:
        return "There are no figures for this conversation yet."
    money = "" if totals.unpriced else f" (${totals.dollars:.2f} against ${totals.baseline_dollars:.2f})"
    return (
        f"{totals.requests} requests used {totals.input + totals.output:,} tokens, "
        f"{totals.summary_tokens:,} of them for summaries. With no proxy: about {totals.baseline_tokens:,}.\n"
        f"At cache prices that is about {totals.units / totals.baseline_units:.0%} of the cost with no proxy{money}."
    )


def _mode(mode: str) -> tuple[Json, str]:
    if mode not in get_args(Mode):
        return {}, f"Name a mode: /pruner prune-on {' | '.join(get_args(Mode))}"
    return {"pruning": {"mode": mode}}, f"This conversation's pruning mode is now {mode}."


def _status(situation: Situation, conversation: str) -> str:
    window, counts = situation.window, situation.view.layout.counts
    known = f"{window.tokens:,} tokens (from: {window.source})" if window else "not known yet"
    return (
        f"Conversation {conversation}. Pruning mode: {situation.policy.pruning.mode}.\n"
        f"The history is about {situation.history_size:,} tokens, and the model sees about {situation.size:,}.\n"
        f"Window: {known}.\n"
        f"So far: {counts.get('fold', 0)} folds, {counts.get('prune', 0)} prunes "
        f"and {counts.get('compaction', 0)} compactions."
    )


def _settings(situation: Situation) -> str:
    pruning, lines = situation.policy.pruning, []
    for name in pruning.__struct_fields__:
        value = getattr(pruning, name)
        lines.append(
            f"pruning.{name}: [{', '.join(value)}]" if isinstance(value, tuple) else f"pruning.{name}: {value}"
        )
    return "\n".join([*lines, f"summarizer.model: {situation.policy.summarizer.model or 'null'}"])


def _tree(situation: Situation) -> str:
    layout, lines = situation.view.layout, []
    tools: dict[str, str] = {}
    for depth, items in groupby(situation.view.items, attrgetter("depth")):
        messages, stubs = [item.source for item in items], layout.stubs.get(depth, ())
        for part in (part for message in messages for part in message.parts):
            if part.kind == "call":
                tools[part.call_id] = part.name
            elif part.key in stubs:
                what = f"{tools[part.call_id]} result" if part.call_id in tools else part.kind
                ref = ref_of(depth, part, refs_at(depth, messages))
                lines.append(f"{ref}: {what}, {len(part.text):,} characters")
    folded = [f"m0 to m{layout.cut - 1}: in the record"] if layout.cut else []
    earlier = [f"({len(lines) - _TREE_LINES} earlier stubs)"] if len(lines) > _TREE_LINES else []
    return "\n".join(folded + earlier + lines[-_TREE_LINES:]) or "Nothing is out of view."
