"""Where each part of a conversation comes from. The wire role does not settle it, so one table does.

The user's words and the agent's standing instructions stay in view word for word. What the model wrote and what tools
returned may leave it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from proxy.config import Policy
from proxy.context.files import plain_name, shown_by_shell, touches
from proxy.context.view import Item, Original, View
from proxy.protocols.message import Message, Part

Origin = Literal["user", "instructions", "model", "tool", "proxy"]
STAYS = ("user", "instructions")


class Piece(Struct, frozen=True, gc=False):
    """A part of a message, with its origin."""

    depth: int
    message: Message
    part: Part
    origin: Origin
    call: Part | None = None  # that a result answers
    label: str = ""  # what the record calls it, if it stays
    topic: str = ""  # a later piece on the same topic replaces it


class Rule(Struct, frozen=True):
    """Recognizes a call whose arguments, or whose result, are more than tool traffic."""

    label: str
    origin: Origin
    keeps: Literal["call", "result", "both"]
    applies: Callable[[Part, str, Policy], bool]  # to a call and the start of its result
    topic: Callable[[Part], str] = lambda call: ""


_QUESTION_TOOLS = frozenset(
    {
        "askuserquestion",  # Claude Code
        "requestuserinput",  # Codex
        "question",  # opencode
        "askuser",  # Gemini CLI, Copilot, pi's extensions
        "askfollowupquestion",  # Cline, Roo Code
        "askhuman",
        "human",  # LangChain
        "userinput",  # smolagents
        "clarify",  # Hermes
    }
)
_REFUSAL = re.compile(
    r"\W{0,3}(Error: )?("
    r"The user doesn't want to (proceed|take this action)"  # Claude Code: "... the user said: use pnpm"
    r"|The user (rejected permission|denied this operation|has declined)"  # opencode, Cline: "... feedback: ..."
    r"|Permission (for this tool use was|to use \S+ has been) denied"  # Claude Code
    r"|User (rejected|denied|declined)\b"  # LangChain's human in the loop
    r")"
)
_SKILL_TOOLS = frozenset({"skill", "activateskill", "loadskill", "useskill", "skillview"})  # opencode, Gemini CLI, ...
_RULE_FILE = re.compile(r"(?:^|[/\\])(?:SKILL|AGENTS|CLAUDE|GEMINI)\.md$")  # pi reads a skill with `read`
_PLAN_TOOLS = frozenset({"exitplanmode", "planexit"})  # Claude Code, opencode
_TODO_TOOLS = frozenset(
    {"todowrite", "updateplan", "writetodos", "updatetodolist"}
)  # Claude Code, Codex, LangChain, Roo
_RESULT_START = 200  # characters that a rule sees


def _named(names: Iterable[str], call: Part) -> bool:
    return any(fnmatchcase(call.name, glob) for glob in names)


def _files_read(call: Part) -> list[str]:
    return [path for path, modified in touches(call) if not modified] or shown_by_shell(call)


def _reads_rules(call: Part) -> bool:
    return ".md" in call.text and any(_RULE_FILE.search(path) for path in _files_read(call))


def _any_protected(paths: Iterable[str], policy: Policy) -> bool:
    """A glob matches the whole path, or its end: `PLAN.md` matches `/work/PLAN.md`."""
    globs, plain = policy.pruning.protect_paths, [path.replace("\\", "/") for path in paths]
    return any(fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}") for path in plain for glob in globs)


def _reads_protected(call: Part, policy: Policy) -> bool:
    return bool(policy.pruning.protect_paths) and _any_protected(_files_read(call), policy)


def _modifies_protected(call: Part, policy: Policy) -> bool:
    if not policy.pruning.protect_paths:
        return False
    return _any_protected([path for path, modifies in touches(call) if modifies], policy)


RULES = (
    Rule("user-answer", "user", "result", lambda call, result, policy: bool(_REFUSAL.match(result))),
    Rule("user-answer", "user", "result", lambda call, result, policy: plain_name(call.name) in _QUESTION_TOOLS),
    Rule("user-answer", "user", "result", lambda call, result, policy: _named(policy.origins.user_tools, call)),
    Rule(
        "skill",
        "instructions",
        "result",
        lambda call, result, policy: plain_name(call.name) in _SKILL_TOOLS,
        topic=lambda call: call.key,
    ),
    Rule(
        "rules-file",
        "instructions",
        "result",
        lambda call, result, policy: _reads_rules(call),
        topic=lambda call: call.key,  # the same call: another may have read another part of the file
    ),
    Rule(
        "plan",
        "instructions",
        "both",
        lambda call, result, policy: plain_name(call.name) in _PLAN_TOOLS,
        topic=lambda call: "plan",
    ),
    Rule(
        "todo-list",
        "instructions",
        "call",
        lambda call, result, policy: plain_name(call.name) in _TODO_TOOLS,
        topic=lambda call: "todo",
    ),
    Rule("kept", "instructions", "result", lambda call, result, policy: _named(policy.pruning.protect_tools, call)),
    Rule(
        "kept",
        "instructions",
        "result",
        lambda call, result, policy: _reads_protected(call, policy),
        topic=lambda call: call.key,
    ),
    Rule("kept", "instructions", "call", lambda call, result, policy: _modifies_protected(call, policy)),
)

# Agents without tool calls have the model write a call as text, and send its output back as a user message.
_XML_CALL = re.compile(
    r"</\w+>\s*</(?!\w*(?:question|completion|answer|respon))\w+_\w+>\Z"  # Cline: "</path>\n</read_file>"
    r"|</(?:tool_call|function_calls|function)>\Z"  # Hermes, OpenHands
)
_POSSIBLE_CALL = re.compile(r"```|</\w+>|^Action ?:|^Calling tools:", re.MULTILINE)  # mini-swe-agent, smolagents
_OUTPUT = re.compile(
    r"\s*(?:"
    r"\[(?!ask_followup_question|attempt_completion|plan_mode)[^\n]{1,400}\] Result:"  # Cline, Roo Code
    r"|(?:Call id: \S+\s+)?(?:Observation|OBSERVATION)\b"  # ReAct, smolagents, SWE-agent
    r"|<(?:returncode|output|warning|exception|observation|tool_response|tool_result|function_results)>"
    r"|EXECUTION RESULT|exitcode: -?\d|New Terminal Output:"  # OpenHands, AutoGen, Terminus
    r"|(?:Command |Tool )?[Oo]utput:\s|Exit (?:code|status):? -?\d"
    r")"
)
_USERS_OWN = re.compile(r"<(?:feedback|answer|user_message|task)>")  # Cline puts what was typed beside a result
_CALL_END, _TAGS_END = 2000, 160  # characters of an answer in which its call, and the closing tags, are looked for


def pieces(originals: Iterable[Original | Item], policy: Policy) -> Iterator[Piece]:
    """Yield every part with its origin. A result's origin depends on its call, so start where an answer does."""
    calls: dict[str, Part] = {}
    answer = ""  # the model's latest text, until the user has replied to it
    for original in originals:
        depth, message = original.depth, original.source if isinstance(original, Item) else original.message
        default = _default_origin(message, answer, policy, ours=original.ours)
        if message.role != "system":
            answer = message.text if message.role == "assistant" or default != "tool" else answer
            answer = "" if default == "user" else answer
        for part in message.parts:
            if part.kind == "call":
                calls[part.call_id] = part
            call = calls.get(part.call_id) if part.kind in ("call", "result") else None
            if call and not original.ours:
                yield _by_rules(depth, message, part, call, policy)
            else:
                origin: Origin = "tool" if part.kind == "result" else default
                yield Piece(depth, message, part, origin, call, "user-message" if origin == "user" else "")


def pieces_from(view: View, index: int, policy: Policy, end: int | None = None) -> Iterator[Piece]:
    """Yield the pieces of the view's items from an index on."""
    items, first = view.items, index
    while first and items[first - 1].source.role != "assistant":
        first -= 1
    while first and items[first - 1].source.role == "assistant":
        first -= 1
    skipped = sum(len(item.source.parts) for item in items[first:index])
    for number, piece in enumerate(pieces(items[first:end], policy)):
        if number >= skipped:
            yield piece


def is_output(answer: str, message: Message, policy: Policy) -> bool:
    """Return whether a user message is a tool's output, given the text of the answer before it."""
    if not answer or message.role != "user":
        return False
    text = message.text
    if any(_compiled(pattern).match(text) for pattern in policy.origins.output_patterns):
        return True
    end = answer[-_CALL_END:].rstrip()
    sure = "\nAction Input" in end or (end.endswith(">") and _XML_CALL.search(end[-_TAGS_END:]))
    likely = _OUTPUT.match(text) and _POSSIBLE_CALL.search(end)
    return bool(sure or likely) and not _USERS_OWN.search(text)


def newest_user_message(view: View, policy: Policy) -> Item | None:
    """Return the latest message in view that the user wrote."""
    items = view.items
    for index in range(len(items) - 1, view.history.lead - 1, -1):
        item = items[index]
        if (
            item.source.role == "user"
            and not item.ours
            and not is_output(answer_before(view, index), item.source, policy)
        ):
            return item
    return None


def answer_before(view: View, index: int) -> str:
    """Return the model's text just before an item, passing over system messages."""
    index -= 1
    while index >= 0 and view.items[index].source.role == "system":
        index -= 1
    return view.items[index].source.text if index >= 0 and view.items[index].source.role == "assistant" else ""


def _default_origin(message: Message, answer: str, policy: Policy, *, ours: bool) -> Origin:
    if message.role == "assistant":
        return "model"
    if ours:
        return "proxy"
    if message.role == "system":
        return "instructions"
    return "tool" if is_output(answer, message, policy) else "user"


def _by_rules(depth: int, message: Message, part: Part, call: Part, policy: Policy) -> Piece:
    result = part.text[:_RESULT_START] if part.kind == "result" else ""
    for rule in RULES:
        if rule.keeps in (part.kind, "both") and rule.applies(call, result, policy):
            return Piece(depth, message, part, rule.origin, call, rule.label, rule.topic(call))
    return Piece(depth, message, part, "model" if part.kind == "call" else "tool", call)


@lru_cache(64)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)
