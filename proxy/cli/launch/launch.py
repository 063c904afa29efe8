"""What an agent is about to be started with, and the ways to read and change it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from proxy.config_checks import ConfigError
from proxy.server.guard import is_loopback


class Unsure(ConfigError):
    """There is no telling where the agent would have sent its key."""

    def __init__(self, cause: str, advice: str = "pass --upstream with the base URL that it would have used") -> None:
        super().__init__(f"{cause}; {advice}")


@dataclass
class Launch:
    program: str
    arguments: list[str]
    environ: dict[str, str]
    upstream: str | None  # as given by --upstream
    point: Callable[[str], str]  # takes a base URL, and returns the one that leads there through the proxy
    scratch: Path  # a private directory that lasts as long as the agent
    asks: bool = False  # the agent names each provider to the launcher as it comes to it

    @property
    def home(self) -> Path:
        return Path(self.environ.get("HOME") or Path.home())

    @property
    def end_of_flags(self) -> int:
        return self.arguments.index("--") if "--" in self.arguments else len(self.arguments)

    def flags(self, *names: str) -> Iterator[tuple[slice, str]]:
        """Yield where each use of a flag stands, and its value: `--flag VALUE`, `--flag=VALUE` or `-fVALUE`."""
        end = self.end_of_flags
        for at, word in enumerate(self.arguments[:end]):
            name, equals, value = word.partition("=")
            if word in names and at + 1 < end:
                yield slice(at, at + 2), self.arguments[at + 1]
            elif equals and name in names:
                yield slice(at, at + 1), value
            elif word[:2] in names and word[2:]:
                yield slice(at, at + 1), word[2:]

    def flag(self, *names: str) -> str | None:
        return next((value for _, value in reversed(list(self.flags(*names)))), None)

    def insert(self, at: int, *words: str) -> None:
        self.arguments[at:at] = words


def read(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Return one of the agent's settings files. A missing one is empty."""
    try:
        text = path.read_text("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except OSError as fault:
        raise ConfigError(f"{path}: cannot be read: {fault.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path}: not readable as text; save it as UTF-8") from None
    return parsed(text, parse, str(path))


def parsed(text: str, parse: Callable[[str], Any], origin: str) -> dict[str, Any]:
    try:
        values = parse(text) if text.strip() else None
    except ValueError as fault:
        raise ConfigError(f"{origin}: not valid ({fault}); correct it and run this again") from None
    if not isinstance(values, dict | None):
        raise ConfigError(f"{origin}: expected settings by name; correct it and run this again")
    return values or {}


def section(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        values = inner if isinstance(inner := values.get(key), dict) else {}
    return values


def up_to_repository(folder: Path) -> list[Path]:
    """Return the folder and those above it as far as its repository's root, or the folder alone outside one."""
    above = [folder, *folder.parents]
    return above[: next((at for at, one in enumerate(above) if (one / ".git").exists()), 0) + 1]


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:  # it is refused, with the cause, when the agent is pointed at it
        return ""


def is_local(url: str) -> bool:
    return is_loopback(host_of(url))
