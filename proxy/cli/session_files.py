"""Reading a session file for a command, and saying what is wrong with it."""

import sys
from collections.abc import Sequence

from proxy.cli.terminal import one_line
from proxy.export.pi.reading import MOST_BYTES, Problem, Session, Unreadable, read_session

_MOST_SHOWN = 20


def session_in(name: str) -> Session:
    """Read a file, or standard input for `-`. End the command if nothing in it can be used."""
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb") as file:
            return read_session(file.read(MOST_BYTES + 1))
    except OSError as fault:
        sys.exit(f"tailfold: {_shown(name)}: cannot be read: {fault.strerror}")
    except Unreadable as fault:
        sys.exit(f"tailfold: {_shown(name)}: {one_line(str(fault), 400)}")


def report(name: str, problems: Sequence[Problem]) -> None:
    for problem in problems[:_MOST_SHOWN]:
        print(f"tailfold: {_shown(name)}, line {problem.line}: {one_line(problem.cause, 400)}", file=sys.stderr)
    if more := problems[_MOST_SHOWN:]:
        print(f"tailfold: {_shown(name)}: {len(more):,} more, up to line {more[-1].line}", file=sys.stderr)


def _shown(name: str) -> str:
    return "standard input" if name == "-" else one_line(name, 4096)
