"""The calls whose arguments, or whose result, are more than tool traffic. The first row that applies decides.

Any tool can print any text, so a wording alone may keep a result in view, and never makes it the user's words.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from proxy.config import Policy
from proxy.context.files import files_read, plain_name, shell_commands, touches
from proxy.protocols.message import Part
from proxy.protocols.wire import json_object

Origin = Literal["user", "instructions", "model", "tool", "proxy"]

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
_LONGEST_REFUSAL = 8000  # characters; a longer result with no error flag is a log that happens to start like one
_SKILL_TOOLS = frozenset({"skill", "activateskill", "loadskill", "useskill", "skillview"})  # opencode, Gemini CLI, ...
_RULE_FILE = re.compile(r"(?<![\w.-])(?:SKILL|AGENTS|CLAUDE|GEMINI)\.md(?![\w.])")  # pi reads a skill with `read`
_NEXT_COMMAND = re.compile(r"&&|\|\||[;\n]")
_PRINTS_NOTHING_FOREIGN = re.compile(r"\s*(?:(?:cd|pwd|echo|printf|true)\b|$)")
_PLAN_TOOLS = frozenset({"exitplanmode", "planexit"})  # Claude Code, opencode
# In the first sentence. Claude Code: "User has approved your plan."
_APPROVAL = re.compile(r"[^.:\n]{0,60}?(?<!not )(?<!n't )\b(?:approved|accepted)\b", re.IGNORECASE)
_PLAN_FOLLOWS = "## Approved Plan"  # Claude Code, which goes on with the plan as the user has edited it
# Claude Code, Codex, LangChain, Roo Code
_TODO_TOOLS = frozenset({"todowrite", "updateplan", "writetodos", "updatetodolist"})
_TASK_CREATED = re.compile(r"Task #(\w+) created")  # Claude Code's TaskCreate, which adds one item to its list
_TASK_ENDS = ("completed", "deleted")


class Use(Struct, frozen=True, gc=False):
    """A call and its result, as a rule sees them."""

    call: Part
    tool: str  # its plain name
    result: str  # empty while there is none
    failed: bool
    policy: Policy

    def argument(self, name: str) -> object:
        return (json_object(self.call.text) or {}).get(name)


class Rule(Struct, frozen=True):
    name: str
    applies: Callable[[Use], bool]
    to: Literal["call", "result"]
    origin: Origin
    label: str  # the tag in which the record quotes it
    topic: Callable[[Use], str] = lambda use: ""
    # What it does to the earlier pieces on its topic. A second read may bring only "unchanged" or "already loaded".
    replaces: Literal["all", "if as full", "none"] = "all"


def rule_for(kind: str, call: Part, result: Part | None, policy: Policy) -> tuple[Rule, str] | None:
    """Return the rule for a call or for its result, with the topic."""
    text, failed = (result.text, result.failed) if result else ("", False)
    use = Use(call, plain_name(call.name), text, failed, policy)
    for rule in RULES:
        if rule.to == kind and rule.applies(use):
            return rule, rule.topic(use)
    return None


def _is_refused(use: Use) -> bool:
    return bool(_REFUSAL.match(use.result)) and (use.failed or len(use.result) <= _LONGEST_REFUSAL)


def _took_place(use: Use) -> bool:
    return not use.failed and not _is_refused(use)


def _is_named(use: Use, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(use.call.name, glob) for glob in globs)


def _is_answer(use: Use) -> bool:
    return (use.tool in _QUESTION_TOOLS or _is_named(use, use.policy.origins.user_tools)) and not use.failed


def _reads_rules(use: Use) -> bool:
    return bool(_RULE_FILE.search(use.call.text)) and any(map(_RULE_FILE.search, files_read(use.call)))


def _reads_only_rules(use: Use) -> bool:
    if use.failed or not _reads_rules(use) or not all(map(_RULE_FILE.search, files_read(use.call))):
        return False
    commands = [one for script in shell_commands(use.call) for one in _NEXT_COMMAND.split(script)]
    return all(_RULE_FILE.search(command) or _PRINTS_NOTHING_FOREIGN.match(command) for command in commands)


def _is_approved_plan(use: Use) -> bool:
    return use.tool in _PLAN_TOOLS and _took_place(use) and bool(_APPROVAL.match(use.result))


def _only_the_call_has_the_plan(use: Use) -> bool:
    plan = use.argument("plan") if _is_approved_plan(use) else None
    return isinstance(plan, str) and plan not in use.result and _PLAN_FOLLOWS not in use.result


def _updates_task(use: Use) -> bool:
    return use.tool == "taskupdate" and _took_place(use)


def _rewords_task(use: Use) -> bool:
    return _updates_task(use) and bool(use.argument("subject") or use.argument("description"))


def _task(use: Use) -> str:
    created = _TASK_CREATED.match(use.result)
    return f"task {created[1] if created else use.argument('taskId')}"


def _is_protected(paths: Iterable[str], policy: Policy) -> bool:
    """A glob matches the whole path, or its end: `PLAN.md` matches `/repo/PLAN.md`."""
    globs, plain = policy.pruning.protect_paths, [path.replace("\\", "/") for path in paths]
    return any(fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}") for path in plain for glob in globs)


def _reads_protected(use: Use) -> bool:
    return bool(use.policy.pruning.protect_paths) and _is_protected(files_read(use.call), use.policy)


def _modifies_protected(use: Use) -> bool:
    if not use.policy.pruning.protect_paths or not _took_place(use):
        return False
    return _is_protected([path for path, modifies in touches(use.call) if modifies], use.policy)


def _same_call(use: Use) -> str:
    """Another call may have read another part of the same file."""
    return use.call.key


RULES = (
    Rule(
        "a refusal that the agent flags", lambda use: use.failed and _is_refused(use), "result", "user", "user-answer"
    ),
    Rule("an answer to a question", _is_answer, "result", "user", "user-answer"),
    Rule("what reads like a refusal", _is_refused, "result", "instructions", "kept"),
    Rule(
        "a skill",
        lambda use: use.tool in _SKILL_TOOLS and not use.failed,
        "result",
        "instructions",
        "skill",
        _same_call,
        "if as full",
    ),
    Rule("a file of rules", _reads_only_rules, "result", "instructions", "rules-file", _same_call, "if as full"),
    Rule("rules among other output", _reads_rules, "result", "instructions", "kept", _same_call, "if as full"),
    Rule("an approved plan", _only_the_call_has_the_plan, "call", "instructions", "plan", lambda use: "plan"),
    Rule("a plan's approval", _is_approved_plan, "result", "instructions", "plan", lambda use: "plan"),
    Rule("any other reply to a plan", lambda use: use.tool in _PLAN_TOOLS, "result", "instructions", "kept"),
    Rule(
        "a to-do list",
        lambda use: use.tool in _TODO_TOOLS and _took_place(use),
        "call",
        "instructions",
        "todo-list",
        lambda use: "todo",
    ),
    Rule(
        "a new task",
        lambda use: use.tool == "taskcreate" and bool(_TASK_CREATED.match(use.result)),
        "call",
        "instructions",
        "todo-item",
        _task,
    ),
    Rule(
        "a task's end",
        lambda use: _updates_task(use) and use.argument("status") in _TASK_ENDS,
        "call",
        "model",
        "",
        _task,
    ),
    Rule("a change to a task", _rewords_task, "call", "instructions", "todo-item", _task, "none"),
    Rule(
        "a protected tool",
        lambda use: _is_named(use, use.policy.pruning.protect_tools),
        "result",
        "instructions",
        "kept",
    ),
    Rule("a read of a protected file", _reads_protected, "result", "instructions", "kept", _same_call, "if as full"),
    Rule("a change to a protected file", _modifies_protected, "call", "instructions", "kept"),
)
