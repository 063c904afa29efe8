"""What a reader does in the browser."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager

from proxy.cli.browser import link
from proxy.protocols import PROTOCOLS
from tests.cli.serving import FROM_CHECKOUT, ROOT
from tests.reports.operating import Api

CHAT = PROTOCOLS["chat"]
NARROW = {"width": 400, "height": 800}


async def visit(page, rig, conversation=True):
    """Open the most recently active conversation, or the list."""
    own = rig.store.conversations()[0].id if conversation else ""
    await page.goto(link(rig.url, Api(rig).token, own))
    await page.locator(".page").wait_for()


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def search(page, text):
    await page.get_by_label("Search all messages").fill(text)
    await page.keyboard.press("Enter")


async def top_of(locator):
    return round((await locator.bounding_box())["y"])


@asynccontextmanager
async def running(*arguments, **variables):
    """Run a command that serves the dashboard. Yield its process, what it has said, and the link that it printed."""
    kept = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")}
    process = await asyncio.create_subprocess_exec(
        *FROM_CHECKOUT, *arguments, env=kept | variables, cwd=ROOT, stdout=asyncio.subprocess.PIPE
    )
    try:
        said = await asyncio.wait_for(process.stdout.readuntil(b"\nhttp://"), 120)
        yield process, said.decode(), "http://" + (await process.stdout.readline()).decode().strip()
    finally:
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGINT)
        await asyncio.wait_for(process.wait(), 60)
