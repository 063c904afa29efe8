"""An operator, at the admin API and at the command line."""

import contextlib
import io
import json
import sys
from unittest import mock

from proxy.cli import main
from proxy.server.access import admin_token
from proxy.simulation.provider import Fail, Say

HOSTILE = (
    "<img src=x onerror=alert(1)><script>alert(2)</script> **bold** [link](javascript:alert(3)) [red]rich[/red] "
    "\x1b[2J\x1b]0;title\x07\x9b31m\r\u202eevil :smile: \ud83d"
)


class Api:
    def __init__(self, rig):
        self.rig, self.url = rig, f"{rig.url}/_tailfold/api"
        self.token = admin_token(rig.folder)
        self.headers = {"Authorization": f"Bearer {self.token}"}

    @property
    def latest(self):
        """The route of the most recently active conversation."""
        return f"conversations/{self.rig.store.conversations()[0].id}"

    async def call(self, method, route, **more):
        async with self.rig.http.request(method, f"{self.url}/{route}", **{"headers": self.headers} | more) as answer:
            return answer.status, await answer.json()

    async def get(self, route, **query):
        status, value = await self.call("GET", route, params=query)
        assert status == 200, value
        return value

    async def post(self, route, **body):
        status, value = await self.call("POST", route, json=body)
        assert status in (200, 202), value
        return value


def refuse_records(rig):
    """Have the provider refuse every view with a record, so that the proxy takes its edits back."""
    refusal = Fail(400, {"error": {"message": "That request is not valid."}})
    rig.provider.script = lambda seen: refusal if "<conversation-record>" in seen.text else Say("Done.")


def tailfold(folder, *arguments):
    """Run a command in this process. Return what it wrote, or raise SystemExit with its complaint."""
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    argv = ["tailfold", *map(str, arguments), "--data-dir", str(folder)]
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(output):
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise
    output.flush()
    return output.buffer.getvalue().decode()


def as_json(folder, *arguments):
    return json.loads(tailfold(folder, *arguments, "--json"))
