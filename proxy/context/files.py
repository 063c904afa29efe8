"""Which files a conversation has read and modified, going by each agent's file tools."""

import re
from collections.abc import Iterable

from proxy.protocols.message import Message, Part
from proxy.protocols.wire import json_object

# By tool name, in lower case and without underscores.
_READERS = frozenset({"read", "readfile", "view", "viewfile", "viewimage", "notebookread", "cat", "openfile"})
_OVERWRITERS = frozenset({"write", "writefile", "createfile", "writetofile", "deletefile"})
_WRITERS = _OVERWRITERS | frozenset(
    {"edit", "multiedit", "notebookedit", "editfile", "patch", "replace"}
    | {"strreplace", "strreplaceeditor", "strreplacebasededittool", "searchreplace"}
)
_RANGE_KEYS = ("offset", "limit", "view_range", "start_line", "end_line")
_PATH_KEYS = ("path", "file_path", "filePath", "notebook_path", "target_file", "filename", "file")
# Codex and opencode send patches as text: on lines of their own, or, in Codex's `exec` tool, inside a string literal.
_HEADING = r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): "
_PRINTS = re.compile(r"(?:^|[\s;&|('\"])(?:cat|sed|nl|head|tail) ([^|;&<>\n]{1,400}+)(?![<>])")
_ERRORS_ASIDE = re.compile(r" 2>(?:&1|\s?/dev/null)")
_COMMAND_KEYS = ("cmd", "command", "commands")
# Codex's `exec` tool takes a script that may run several commands: `tools.exec_command({cmd: "cat SKILL.md"})`.
_COMMAND_IN_SCRIPT = re.compile(r"""\b(?:cmd|command)["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\])*+)\1""")
_PATH = re.compile(r"(?<![^\s'\"])[\w./~@-]*\w\.[A-Za-z]\w{0,9}(?![^\s'\"])")
_LONGEST_COMMAND = 8000  # characters; a longer one writes a file
LONGEST_PATH = 400
_PATCHED = re.compile(rf"(?m)^{_HEADING}([^\n\r]{{1,400}})|{_HEADING}((?:[^\n\r\"`\\]|\\\\){{1,400}})")


def files_touched(messages: Iterable[Message]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the files that were only read, and those that were modified, each with the latest first."""
    touched: dict[str, bool] = {}
    for message in messages:
        for part in message.parts:
            for path, modified in touches(part) if part.kind == "call" else ():
                touched[path] = touched.pop(path, False) or modified
    latest = list(reversed(touched))
    return tuple(path for path in latest if not touched[path]), tuple(path for path in latest if touched[path])


def files_read(call: Part) -> list[str]:
    return [path for path, modified in touches(call) if not modified] or shown_by_shell(call)


def shown_by_shell(call: Part) -> list[str]:
    """Return the files that a shell command prints, as Codex reads them: `sed -n '1,80p' src/a.py`."""
    printed = [words for command in shell_commands(call) for words in _PRINTS.findall(_ERRORS_ASIDE.sub("", command))]
    return [path for words in printed for path in _PATH.findall(words)]


def shell_commands(call: Part) -> list[str]:
    if len(call.text) > _LONGEST_COMMAND:
        return []
    arguments = json_object(call.text)
    if arguments is None:
        return [command.replace("\\n", "\n").replace("\\", "") for _, command in _COMMAND_IN_SCRIPT.findall(call.text)]
    key = next((key for key in _COMMAND_KEYS if arguments.get(key)), None)
    if key is None or plain_name(call.name) in _WRITERS:  # an editor's `command` is "view" or "create"
        return []
    if not isinstance(arguments[key], list):
        return [str(arguments[key])]
    words = [str(word) for word in arguments[key]]
    return words if key == "commands" else [" ".join(words)]


def outdates_writes(call: Part) -> bool:
    """Return whether a call shows or replaces the whole of its file, so that no earlier write of it is needed."""
    name = plain_name(call.name)
    return name in _OVERWRITERS or (name in _READERS and (json_object(call.text) or {}).keys().isdisjoint(_RANGE_KEYS))


def plain_name(tool: str) -> str:
    """Return a tool's name as the tables have it: without its server's prefix, in lower case, with no underscores."""
    return tool.lower().rpartition("__")[2].replace("_", "").replace("-", "")


def touches(call: Part) -> list[tuple[str, bool]]:
    """Return the files that a call names, and whether it modifies each."""
    name = plain_name(call.name)
    if name in _READERS or name in _WRITERS:
        arguments = json_object(call.text) or {}
        modified = name in _WRITERS and arguments.get("command") != "view"
        paths = [
            path for key in _PATH_KEYS if isinstance(path := arguments.get(key), str) and 0 < len(path) <= LONGEST_PATH
        ]
        if paths:
            return [(paths[0], modified)]
    if "*** " not in call.text:
        return []
    values = (json_object(call.text) or {"input": call.text}).values()
    texts = [one for value in values for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
    found = [pair for text in texts for pair in _PATCHED.findall(text)]
    return [((line or literal.replace("\\\\", "\\")).strip(), True) for line, literal in found]
