"""Which files a conversation has read and modified, going by each agent's file tools."""

import re
from collections.abc import Iterable

from proxy.protocols.message import Message, Part
from proxy.protocols.wire import json_object

# By tool name, in lower case and without underscores.
_READERS = frozenset({"read", "readfile", "view", "viewfile", "viewimage", "notebookread", "cat", "openfile"})
_WRITERS = frozenset(
    {"write", "edit", "multiedit", "notebookedit", "writefile", "editfile", "createfile", "patch", "replace"}
    | {"strreplace", "strreplaceeditor", "strreplacebasededittool", "searchreplace", "writetofile", "deletefile"}
)
_RANGE_KEYS = ("offset", "limit", "view_range", "start_line", "end_line")
_PATH_KEYS = ("path", "file_path", "filePath", "notebook_path", "target_file", "filename", "file")
# Codex and opencode send patches as text: on lines of their own, or, in Codex's `exec` tool, inside a string literal.
_HEADING = r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): "
_PRINTS = re.compile(r"(?:^|[\s;&|('\"])(?:cat|sed|nl|head|tail) ([^|;&<>\n]{1,400}+)(?![<>])")
_PATH = re.compile(r"(?<![^\s'\"])[\w./~@-]*\w\.[A-Za-z]\w{0,9}(?![^\s'\"])")
_LONGEST_COMMAND = 2000  # characters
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


def shown_by_shell(call: Part) -> list[str]:
    """Return the files that a shell command prints, as Codex reads them: `sed -n '1,80p' src/a.py`."""
    arguments = (json_object(call.text) or {}) if len(call.text) <= _LONGEST_COMMAND else {}
    command = arguments.get("cmd") or arguments.get("command") or ""
    text = " ".join(map(str, command)) if isinstance(command, list) else str(command)
    return [path for words in _PRINTS.findall(text) for path in _PATH.findall(words)]


def reads_whole(call: Part) -> bool:
    return plain_name(call.name) in _READERS and (json_object(call.text) or {}).keys().isdisjoint(_RANGE_KEYS)


def plain_name(tool: str) -> str:
    """Return a tool's name as the tables have it: without its server's prefix, in lower case, with no underscores."""
    return tool.lower().rpartition("__")[2].replace("_", "").replace("-", "")


def touches(call: Part) -> list[tuple[str, bool]]:
    """Return the files that a call names, and whether it modifies each."""
    name = plain_name(call.name)
    if name in _READERS or name in _WRITERS:
        arguments = json_object(call.text) or {}
        modified = name in _WRITERS and arguments.get("command") != "view"
        paths = [path for key in _PATH_KEYS if isinstance(path := arguments.get(key), str) and 0 < len(path) <= 400]
        if paths:
            return [(paths[0], modified)]
    if "*** " not in call.text:
        return []
    values = (json_object(call.text) or {"input": call.text}).values()
    texts = [one for value in values for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
    found = [pair for text in texts for pair in _PATCHED.findall(text)]
    return [((line or literal.replace("\\\\", "\\")).strip(), True) for line, literal in found]
