"""Who is behind a message in the user's role. Agents use it for tools' output and for notes of their own too."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice, takewhile

from msgspec import Struct

from proxy.config import Policy
from proxy.context.call_rules import Origin
from proxy.protocols.message import Message


class Sender(Struct, frozen=True, gc=False):
    origin: Origin
    label: str = ""  # the tag in which the record quotes it


USER, TOOL = Sender("user", "user-message"), Sender("tool")
_SKILL, _RULES = Sender("instructions", "skill"), Sender("instructions", "rules-file")
_NOTE, _MIXED = Sender("instructions", "agent-note"), Sender("instructions", "kept")

# What agents write in the user's role, by how it starts.
OPENINGS = (
    ("Base directory for this skill:", _SKILL),  # Claude Code, after its Skill tool
    ("<skill>", _SKILL),  # Codex
    ("# AGENTS.md instructions for ", _RULES),  # Codex
    ("<environment_context>", _NOTE),  # Codex
    ("<subagent_notification>", _NOTE),  # Codex
    ("<task-notification>", _NOTE),  # Claude Code, with the output of a background task
    ("<bash-stdout>", _NOTE),  # Claude Code, for a command that the user ran
    ("<local-command-stdout>", _NOTE),  # Claude Code
    ("Attached image(s) from tool result:", TOOL),  # pi and opencode, where a result cannot hold an image
    ("Attached media from tool result:", TOOL),  # opencode
    ("Attachments of the tool result above:", TOOL),  # tailfold, in a history that it has imported
)
_ELEMENT_NAME = re.compile(r"<([\w-]+)>")

# Agents without tool calls have the model write a call as text, and send its output back as a user message.
_VERBS = "read|write|edit|replace|insert|apply|create|delete|execute|run|search|find|list|get|fetch|use|access|browser"
_XML_CALL = re.compile(
    rf"</\w+>\s*</(?:{_VERBS})_\w+>\Z"  # Cline: "</path>\n</read_file>"; an answer may end "</final_report>"
    r"|</(?:tool_call|function_calls|function)>\Z"  # Hermes, OpenHands
)
_REACT_CALL, _REACT_END = "\nAction Input", "Final Answer"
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
LOOK_BACK = 24  # messages before one that have a bearing on who sent it


def sender_of(message: Message, earlier: Iterable[Message], policy: Policy) -> Sender:
    """Say who is behind a user's message, or the text beside a result. `earlier` goes from the nearest back."""
    if sender := _by_opening(message):
        return sender
    if message.role != "user" or not _is_output(message.text, earlier, policy):
        return USER
    # It holds both the user's words and output, or is a file that happens to have such a tag.
    return _MIXED if _USERS_OWN.search(message.text) else TOOL


def _by_opening(message: Message) -> Sender | None:
    """An agent may join its own text to what the user typed, and then the message is the user's."""
    senders = [_opens(part.text.strip()) for part in message.of("text") if part.key]
    return senders[0] if senders and all(senders) else None


def _opens(text: str) -> Sender | None:
    for opening, sender in OPENINGS:
        if text.startswith(opening):
            goes_on = _ELEMENT_NAME.match(opening) and not text.endswith(">")
            return None if goes_on or (sender is TOOL and text != opening) else sender
    return None


def _is_output(text: str, earlier: Iterable[Message], policy: Policy) -> bool:
    """What comes first after a plain call is its output. Anything else has to look like output too."""
    spoken = [message for message in islice(earlier, LOOK_BACK) if message.role != "system"]
    others = list(takewhile(lambda message: message.role == "user", spoken))
    if len(others) == len(spoken) or spoken[len(others)].role != "assistant":
        return False
    if any(_compiled(pattern).match(text) for pattern in policy.origins.output_patterns):
        return True
    answer = spoken[len(others)].text[-_CALL_END:].rstrip()
    if not others and (answer.rfind(_REACT_CALL) > answer.rfind(_REACT_END) or _XML_CALL.search(answer[-_TAGS_END:])):
        return True
    # To a model that makes real calls, "Output: ..." after a fenced command comes from a user who ran it by hand.
    makes_real_calls = any(message.role == "tool" for message in spoken)
    return not makes_real_calls and bool(_OUTPUT.match(text) and _POSSIBLE_CALL.search(answer))


@lru_cache(64)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)
