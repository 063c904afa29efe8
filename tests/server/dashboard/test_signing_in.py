"""The first minutes: a link, a second tab, an empty log, a wrong key, and the demo."""

import re
import signal

import pytest

from proxy.cli.browser import link
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail
from tests.cli.serving import run
from tests.reports.operating import Api
from tests.server.dashboard.visiting import CHAT, press, running, visit
from tests.servers import free_port

pytestmark = pytest.mark.real


async def test_nothing_shows_without_the_token_and_a_link_works_once(start, page, expect):
    rig = await start()
    await rig.agent(CHAT).ask()
    address = link(rig.url, Api(rig).token)
    await page.goto(address)
    await expect(page.get_by_role("link", name="rewrite the importer")).to_be_visible()
    assert page.url == f"{rig.url}/_tailfold/#/"
    assert Api(rig).token not in await page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    await press(page, "Sign out")
    await page.goto(address)
    await expect(page.get_by_text("That link was used")).to_be_visible()
    for token, shown in (("wrong", "That is not the admin token"), (Api(rig).token, "rewrite the importer")):
        await expect(page.get_by_text("rewrite the importer")).to_have_count(0)
        await page.get_by_label("Admin token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text(shown)).to_be_visible()


async def test_a_new_tab_is_signed_in_already_and_signs_out_with_the_first(start, page, expect):
    rig = await start()
    await rig.agent(CHAT).ask()
    await visit(page, rig)
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.get_by_role("heading", name="rewrite the importer")).to_be_visible()
    await press(page, "Sign out")
    await expect(other.get_by_label("Admin token")).to_be_visible()


async def test_a_page_that_the_upstream_serves_cannot_read_the_session(start, page):
    rig = await start()
    await visit(page, rig, conversation=False)
    await page.goto(f"{rig.url}/v1/models")
    assert await page.evaluate("(() => { try { return localStorage.length } catch { return 'shut' } })()") == "shut"


async def test_the_empty_page_gives_a_base_url_that_works_and_the_command(start, page, expect):
    rig = await start()
    await visit(page, rig, conversation=False)
    await expect(page.locator(".welcome")).to_contain_text("tailfold run -- claude")
    agent = rig.agent(CHAT)
    agent.url = re.search(r"OPENAI_BASE_URL=(\S+)/v1 ", await page.locator(".welcome").inner_text())[1]
    await agent.ask()
    await expect(page.get_by_role("link", name="rewrite the importer")).to_be_visible()


async def test_a_first_request_with_a_wrong_key_leaves_a_trace_and_nothing_in_the_log(start, page, expect):
    rig = await start()
    await visit(page, rig, conversation=False)
    with pytest.raises(Refused):
        await rig.ask(rig.agent(CHAT), Fail(401, CHAT.error(401, "Incorrect <b>API key</b> provided.")))
    await expect(page.locator(".refusals li")).to_have_text(re.compile("HTTP 401.*Incorrect <b>API key</b> provided"))
    assert rig.store.conversations() == []


async def test_the_demo_stays_open_answers_the_buttons_and_lets_others_in(page, expect, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    async with running("demo", "--dashboard", TMPDIR=str(scratch)) as (demo, said, address):
        await page.goto(address)
        await expect(page.locator(".tree a")).to_have_count(2)
        await press(page, "Compact")
        await expect(page.get_by_text("compact: done")).to_be_visible()
        other = await page.context.new_page()
        await other.goto(address)
        await expect(other.locator(".tree a")).to_have_count(2)
        await press(other, "Sign out")
        status, output = await run(*re.search("For another browser: tailfold (.*)", said)[1].split(), "--no-open")
        await other.goto(output.split()[-1])
        await expect(other.get_by_role("link", name="Port the ledger")).to_be_visible()
    assert (status, demo.returncode, list(scratch.iterdir())) == (0, 0, [])


async def test_before_any_agent_has_run_the_dashboard_shows_the_demo(page, expect):
    assert (await run("demo"))[0] == 0
    async with running("dashboard", TAILFOLD_PORT=str(free_port())) as (_, said, address):
        await page.goto(address)
        await expect(page.get_by_role("heading", name="Port the ledger")).to_be_visible()
    assert "this shows the demo" in said


async def test_a_frozen_proxy_is_not_shown_as_live(page, expect):
    async with running("demo", "--dashboard") as (demo, _, address):
        await page.goto(address)
        await expect(page.locator("#live")).to_have_text("Live")
        demo.send_signal(signal.SIGSTOP)
        await expect(page.locator("#live")).to_have_text("Not updating")
        demo.send_signal(signal.SIGCONT)
        await expect(page.locator("#live")).to_have_text("Live")
