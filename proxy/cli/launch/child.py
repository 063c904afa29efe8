"""The agent's process. To a shell, a terminal or a supervisor, the launcher behaves as the agent alone would.

The two share a process group, so that pipelines and job control work. A signal sent to the group, as the terminal's
are, reaches the agent by itself; one sent to the launcher alone is passed on. Agents count their Ctrl-Cs, so none may
arrive twice. A third process in the group, the witness, tells the two kinds apart.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

_PASSED_ON = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "WINCH", "TSTP", "TTIN", "TTOU", "CONT")
# It keeps every signal pending, and says whether it has the one asked about. Should the launcher be killed outright,
# it kills the agent too, as that signal would have.
_WITNESS = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(flush=True)
agent = sys.stdin.readline()
for line in sys.stdin:
    print(int(line) in signal.sigpending() and signal.sigwait([int(line)]) > 0, flush=True)
if agent:
    os.kill(int(agent), signal.SIGKILL)
"""


async def run_child(command: Sequence[str], environ: Mapping[str, str]) -> int:
    """Return the exit status, or the negated number of the signal that ended it. Raises OSError if it cannot start."""
    if sys.platform == "win32":  # where the console sends Ctrl-C to both
        signal.signal(signal.SIGINT, lambda *_: None)
        return await asyncio.to_thread(subprocess.call, command, env=environ)
    loop = asyncio.get_running_loop()
    numbers = [signal.Signals[f"SIG{name}"] for name in _PASSED_ON]
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    child: subprocess.Popen[bytes] | None = None
    with _Witness() as witness:

        def pass_on(number: int) -> None:
            if child and child.returncode is None and not witness.got(number):
                with suppress(ProcessLookupError):
                    os.kill(child.pid, number)

        for number in numbers:  # uvloop's `add_signal_handler` may report a signal twice when another follows at once
            signal.signal(number, lambda got, _: loop.call_soon_threadsafe(pass_on, got))
        try:
            child = subprocess.Popen(command, env=environ, close_fds=False)  # `<(...)` hands it descriptors
            witness.tell(child.pid)
            while os.WIFSTOPPED(status := (await asyncio.to_thread(os.waitpid, child.pid, os.WUNTRACED))[1]):
                _stop(os.WSTOPSIG(status))
            child.returncode = os.waitstatus_to_exitcode(status)
            return child.returncode
        finally:
            for number in numbers:
                signal.signal(number, signal.SIG_IGN)  # a late Ctrl-C must not cut off the log's last write


def end_like(status: int) -> NoReturn:
    """Die of the signal that the agent died of: a shell ends a loop on that, and not on an exit status of 130."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(128 - status if status < 0 else status)


def _stop(number: int) -> None:
    """Stop as the agent has, so that the shell takes the terminal back. Returns on `fg` or `bg`."""
    if number == signal.SIGSTOP:
        return signal.raise_signal(number)
    handler = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.signal(number, handler)


class _Witness:
    def __enter__(self) -> "_Witness":
        command = [sys.executable, "-I", "-S", "-c", _WITNESS]
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._read_line()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def tell(self, number: int) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % number)

    def got(self, number: int) -> bool:
        self.tell(number)
        return self._read_line() == b"True\n"

    def _read_line(self) -> bytes:
        assert self._process.stdout
        return self._process.stdout.readline()
