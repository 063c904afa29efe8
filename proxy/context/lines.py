"""How the record and the stubs describe what has left the view: a call, a result, the model's own text.

They are written as a report. A model that is shown lines that look like calls writes its next call as text.
"""

import re
from typing import Any

from proxy.context.files import touches
from proxy.context.names import fitting, output_of
from proxy.context.prompt import without_delimiters
from proxy.protocols.message import Part, without_reminders
from proxy.protocols.wire import dumps, json_object

_FIRST_WORDS = 70  # characters of a result
_FIRST_WORDS_OF_LISTING = 45  # once its line numbers are gone, these say as much
_LINE_NUMBER = re.compile(r"^ *\d+(?:\u2192|\t *(?=\D))", re.MULTILINE)  # Claude Code, and `nl`
_WHOLE_RESULT = 160  # a result up to this is given whole
_VALUE, _QUESTION = 60, 600  # characters of an argument, and of all that was asked of the user
_WHAT_RAN = frozenset({"command", "cmd", "pattern", "query", "url", "code", "subject"})
_COMMAND = 110  # characters of an argument that says what ran
_SHORT_SUBJECT = 24  # characters
_LONGEST_PATH = 300
_MOST_ARGUMENTS = 4
_CAPTIONS = frozenset(
    {"description", "activeForm", "justification", "timeout", "yield_time_ms", "max_output_tokens", "workdir"}
)
_LONGEST_TOOL_NAME = 64
_EDGES = 300, 100  # characters at a result's start and end in which its exit code is looked for
# It opens a line, a tag or a field. In the middle of a sentence it is more likely a file's own text.
_EXIT = re.compile(
    r"(?:^[\[(]?(?:Error: )?(?:(?:The )?(?:Process|Command) (?:\w+ with )?)?|<|[{,] ?\")"
    r"(?:exit(?:ed)?(?: with)?[ _]?(?:code|status)|returncode)\W{0,3}?(-?\d{1,3})\b",
    re.IGNORECASE | re.MULTILINE,
)
_BLANKS_ALLOWED_FOR = 4  # times its length: how much of a text is read for its opening, whose blanks are squeezed
_TROUBLE = re.compile(r"\n[ \t]{0,8}(?:\w*Error\b|error[:\[]|ERROR\b|FAIL|--- FAIL|fatal:|panic:|E  )[^\n]{0,140}")
_TROUBLE_REACH, _TROUBLE_REACH_FAILED = 600, 6000  # characters at a result's end
_MOST_TROUBLE = 2


def tool_name(call: Part | None) -> str:
    return one_line(call.name[:_LONGEST_TOOL_NAME]) if call else "a tool"


def deed(call: Part | None, subject: str, *, question: bool = False) -> str:
    """Tell the model what it did. A small one takes a bare "read on a.py" for something still to do."""
    if question and subject:
        return f'you asked the user "{subject}"'
    return f"you used {tool_name(call)} on {subject}" if subject else f"you used {tool_name(call)}"


def subject_of(call: Part, *, question: bool = False) -> str:
    """Say what a call was about: its paths and commands, and nothing of its long arguments."""
    arguments = json_object(call.text)
    if "*** " in call.text and (patched := touches(call)):
        return one_line(", ".join(dict.fromkeys(path for path, _ in patched)))
    if arguments is None:
        return opening(call.text, _COMMAND)
    if question:
        return opening(" / ".join(_strings(arguments)), _QUESTION)
    values = [_value(key, value) for key, value in arguments.items() if key not in _CAPTIONS]
    return ", ".join([value for value in values if value][:_MOST_ARGUMENTS])


def ending_of(result: Part) -> str:
    """Say how a call ended, if there is evidence. No sign of failure is no sign of success."""
    text = result.text
    edges = f"{text[: _EDGES[0]]}\n{text[-_EDGES[1] :]}"
    code = _EXIT.search(edges) if "xit" in edges or "returncode" in edges else None
    if code and (code[1] != "0" or not result.failed):
        return f"exit {code[1]}"
    return "failed" if result.failed else ""


def gist_of(result: Part, subject: str = "") -> str:
    """Give a short result whole. Of a long one, give its size, its first words and its last errors."""
    text = without_reminders(output_of(result)).strip()
    if len(subject) > _SHORT_SUBJECT:  # the line has just named it
        text = text.replace(subject, "\u2026")
    attached = f"{len(result.media)} attached; " if result.media else ""
    if len(text) <= _WHOLE_RESULT:
        return f'{attached}"{one_line(text)}"' if text else f"{attached}no text"
    first = _first_words(text)
    reach = _TROUBLE_REACH if ending_of(result) in ("", "exit 0") else _TROUBLE_REACH_FAILED
    errors = dict.fromkeys(one_line(line) for line in _TROUBLE.findall("\n" + text[-reach:])[-_MOST_TROUBLE:])
    later = "".join(f'; later "{line}"' for line in errors if line not in first)
    lines = text.count("\n") + 1
    size = f"{lines} lines" if lines > 1 else f"{len(text):,} characters"
    return f'{attached}{size}: "{first}"{later}'


def _first_words(text: str) -> str:
    start = text[: _BLANKS_ALLOWED_FOR * _FIRST_WORDS]
    bare, numbers = _LINE_NUMBER.subn("", start)
    if numbers > 1 and text[0].isdigit():  # a listing of a file
        return opening(bare + text[len(start) : 2 * len(start)], _FIRST_WORDS_OF_LISTING)
    return opening(text, _FIRST_WORDS)


def mentions(names: list[str], budget: int, known: set[str]) -> str:
    """Return the names that are not in view yet, which `known` gains. Of too many, the shortest buy the most."""
    fresh = [name for name in names if name not in known]
    if sum(map(len, fresh)) + len(fresh) > budget:
        fresh = fitting(sorted(fresh, key=len), budget)
    known.update(fresh)
    return " ".join(fresh)


def opening(text: str, most: int) -> str:
    """Return the start of a text on one line."""
    line = one_line(text[: _BLANKS_ALLOWED_FOR * most])
    if len(line) <= most and len(text) <= _BLANKS_ALLOWED_FOR * most:
        return line
    return (line[:most].rpartition(" ")[0] or line[:most]) + " \u2026"


def one_line(text: str) -> str:
    """Keep text from passing for a line or a tag of the record's own. All else stays exact, since it may be copied."""
    return without_delimiters(" ".join(text.split()))


def _value(key: str, value: Any) -> str:
    if isinstance(value, list) and key in _WHAT_RAN:
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        text = dumps(value).decode()
        if value is None or value is False or len(text) + len(key) > _VALUE:
            return ""
        return one_line(f"{key} {text}")
    if key in _WHAT_RAN:
        return opening(value, _COMMAND)
    is_path = len(value) <= _LONGEST_PATH and "\n" not in value and (" " not in value or "path" in key.lower())
    return one_line(value) if is_path or len(value) <= _VALUE else ""


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [text for key, item in value.items() if key != "description" for text in _strings(item)]
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
