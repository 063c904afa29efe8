"""Who may use the admin API: the holder of the admin token, and a browser that was given a ticket made from it.

A ticket goes into a link, where a process list or a browser's history can show it, so it works once and briefly.
The page trades it for a session. Both are signed with the token: any replica can check them, and a new token ends them.
"""

import hmac
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from proxy.config_checks import ConfigError
from proxy.protocols.wire import utf8
from proxy.store.sqlite import private_directory

VARIABLE, FILE = "TAILFOLD_ADMIN_TOKEN", "admin-token"
Pass = Literal["ticket", "session"]
LIFETIMES: dict[Pass, int] = {"ticket": 600, "session": 12 * 3600}  # seconds


def admin_token(directory: Path, *, create: bool = False) -> str:
    if token := os.environ.get(VARIABLE, "").strip():
        return token
    path = directory / FILE
    try:
        if create and not path.exists():
            private_directory(directory)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with suppress(FileExistsError), open(os.open(path, flags, 0o600), "w") as file:
                file.write(os.urandom(32).hex() + "\n")
        token = path.read_text("utf-8-sig").strip()
    except OSError as fault:
        advice = f"set {VARIABLE}" if create else f"give the server's --data-dir, or set {VARIABLE} as it has it"
        raise ConfigError(f"no admin token: {path}: {fault.strerror}; {advice}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"no admin token: {path} is not UTF-8 text; delete it to have a new one made") from None
    if not token:
        raise ConfigError(f"no admin token: {path} is empty; delete it to have a new one made")
    return token


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(utf8(given), utf8(expected))


def admits(token: str, given: str) -> bool:
    """Return whether this is the token, or a session that was made from it."""
    return same(given, token) or is_valid(token, "session", given)


def issue(token: str, kind: Pass) -> str:
    return _signed(token, kind, f"{int(time.time()) + LIFETIMES[kind]}.{os.urandom(8).hex()}")


def is_valid(token: str, kind: Pass, given: str) -> bool:
    claim = given.rpartition(".")[0]
    return same(given, _signed(token, kind, claim)) and time.time() < int(claim.partition(".")[0])


def _signed(token: str, kind: Pass, claim: str) -> str:
    return f"{claim}.{hmac.digest(utf8(token), utf8(f'{kind} {claim}'), 'sha256').hex()[:32]}"
