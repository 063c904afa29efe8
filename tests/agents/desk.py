"""Where a real agent works: an empty environment, a scratch home, a made-up key and a small project."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from typing import NamedTuple

import pytest

from proxy.config_checks import from_values
from proxy.store import open_store

KEY = "sk-made-up-0000"
_PATIENCE = 300  # seconds


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def tool(name):
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no {name}; source .ci/setup/agents.sh")
    return found


class Desk:
    def __init__(self, folder):
        self.home, self.project, self.data = folder / "home", folder / "project", folder / "data"
        for one in (self.home, self.project, folder / "tmp"):
            one.mkdir()
        subprocess.run(["git", "init", "-q", self.project], check=True)
        self.environ = {"HOME": str(self.home), "PATH": os.environ["PATH"], "TMPDIR": str(folder / "tmp")}
        self.environ |= {"LANG": "C.UTF-8", "NO_COLOR": "1", "TAILFOLD_DATA_DIR": str(self.data)}
        self.written = {}

    def write(self, name, content):
        """Put one of the user's own files in the home."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self.written[path] = content if isinstance(content, str) else json.dumps(content)
        path.write_text(self.written[path])

    async def run(self, *command, proxied=True, flags=(), typed=""):
        launcher = (sys.executable, "-m", "proxy.cli", "run", *flags, "--") if proxied else ()
        child = await asyncio.create_subprocess_exec(
            *launcher,
            tool(command[0]),
            *command[1:],
            cwd=self.project,
            env=self.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            out, err = await asyncio.wait_for(child.communicate(typed.encode()), _PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        return Outcome(child.returncode, out.decode(errors="replace"), err.decode(errors="replace"))

    def logged(self):
        """Each conversation with its tree, the longest first."""
        with closing(open_store(from_values({"data_dir": str(self.data)}))) as store:
            return [(one, store.tree(one)) for one in sorted(store.conversations(), key=lambda one: -one.messages)]

    def events(self, name):
        lines = map(json.loads, (self.data / "run.log").read_text().splitlines())
        return [line for line in lines if line["event"] == name]
