from functools import partial

import pytest

from tests.installed import installed
from tests.store.conftest import cluster  # noqa: F401

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
_PATIENCE = 30_000  # milliseconds


@pytest.fixture(params=["sqlite-streamed", "sqlite-whole", "postgres-streamed"])
def start(start, request):
    """As elsewhere, but on either store, and with agents that stream or do not."""
    engine, replies = request.param.split("-")

    async def started(settings=None, **provider):
        store = request.getfixturevalue("cluster").new_database() if engine == "postgres" else None
        rig = await start({"store": store, **(settings or {})}, **provider)
        rig.agent = partial(rig.agent, stream=replies == "streamed")
        return rig

    return started


@pytest.fixture
def expect():
    from playwright.async_api import expect

    expect.set_options(timeout=_PATIENCE)
    return expect


@pytest.fixture
async def page():
    """A tab. A script's fault, a breach of the policy, a dialog or a request to another host fails the test."""
    from playwright.async_api import async_playwright

    chromium, faults = installed("TAILFOLD_TEST_CHROMIUM", "browser.sh"), []

    def on_console(line):
        if line.type == "error" and not line.text.startswith(("Failed to load", "Blocked script execution")):
            faults.append(line)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        tabs = await browser.new_context(viewport={"width": 1300, "height": 900})
        tabs.set_default_timeout(_PATIENCE)
        tabs.on("weberror", lambda fault: faults.append(fault.error))
        tabs.on("dialog", lambda dialog: faults.append(dialog))
        tabs.on("console", on_console)
        tabs.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request))
        yield await tabs.new_page()
        await browser.close()
    assert not faults
