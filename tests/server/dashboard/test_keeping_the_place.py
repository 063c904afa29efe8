"""Neither the agent's next request nor the reader's own steps take away what is being read."""

import pytest

from proxy.reports.directives import queue
from proxy.simulation.provider import Say
from tests.reports.large import write_conversation
from tests.reports.operating import Api
from tests.server.dashboard.visiting import CHAT, press, top_of, visit

pytestmark = pytest.mark.real


async def test_the_page_follows_a_conversation_live_and_across_a_restart(start, page, expect):
    rig = await start()
    await visit(page, rig, conversation=False)
    await expect(page.locator("#live")).to_have_text("Live")
    agent = rig.agent(CHAT)
    await rig.work(agent, 2)
    await page.get_by_role("link", name="rewrite the importer").click()
    await expect(page.locator(".why")).to_contain_text("No edit: ")
    await page.get_by_label("Focus of the summary").fill("half typed")
    await rig.restart()
    await rig.ask(agent, Say("A fresh answer."))
    await expect(page.locator(".side.answer")).to_contain_text("A fresh answer.")
    await expect(page.get_by_label("Focus of the summary")).to_have_value("half typed")
    await expect(page.locator("#live")).to_have_text("Live")
    queue(rig.store, rig.store.conversations()[0], rig.clock(), "prune")  # as another process would, with no event
    await expect(page.get_by_text("prune: queued")).to_be_visible()
    rig.store.forget([rig.store.conversations()[0].id])
    await expect(page.get_by_role("heading", name="Nothing to show")).to_be_visible()
    await expect(page.get_by_text("A fresh answer.")).to_have_count(0)


async def test_a_click_counts_though_requests_come_between_its_press_and_its_release(start, page, expect):
    rig = await start()
    agent = rig.agent(CHAT)
    await rig.work(agent, 3)
    await visit(page, rig)
    row = page.locator("[data-depth='2']")
    await row.get_by_role("button").hover()
    await page.mouse.down()
    async with page.expect_response("**/sides?*"):
        await rig.work(agent, 1)
    await page.wait_for_timeout(200)
    await page.mouse.up()
    await expect(row.get_by_role("button")).to_have_text("Close")


async def test_the_list_keeps_its_order_under_the_pointer(start, page, expect):
    rig = await start()
    older, newer = (rig.agent(CHAT, model=name) for name in ("older", "newer"))
    for agent in (older, newer):
        await rig.talk(agent, 1, 100)
    await visit(page, rig, conversation=False)
    await page.locator("td a").first.hover()
    await older.ask()
    await expect(page.locator("td.requests")).to_have_text(["1", "2"])
    await page.mouse.move(0, 0)
    await expect(page.locator("td.model")).to_have_text(["older", "newer"])


@pytest.mark.parametrize("reading", ["opened", "selected"])
async def test_what_is_being_read_stays_while_the_agent_goes_on(start, page, expect, reading):
    rig = await start()
    agent, api = rig.agent(CHAT), Api(rig)
    first, *_ = (await rig.work(agent, 8)).values()
    await visit(page, rig)
    row = page.locator("[data-depth='2']")
    if reading == "opened":
        await press(row, "Show all")
        await expect(row).to_contain_text(first.splitlines()[-1])
    else:
        await row.locator(".text").last.dblclick()
    await expect(page.get_by_role("button", name="Follow the latest")).to_have_attribute("aria-pressed", "false")
    before = (await top_of(row), await row.inner_text(), await page.evaluate("String(getSelection())"))
    await api.post(f"{api.latest}/compact")
    await rig.work(agent, 3)
    await expect(page.get_by_role("heading", name="Request 8 of 11")).to_be_attached()
    top, *rest = (await top_of(row), await row.inner_text(), await page.evaluate("String(getSelection())"))
    assert (top, *rest) == (pytest.approx(before[0], abs=1), *before[1:])
    await press(page, "Follow the latest")
    await expect(page.get_by_role("heading", name="Request 11 of 11")).to_be_visible()


async def test_paging_back_and_reload_keep_the_place(start, page, expect):
    rig = await start()
    write_conversation(rig.store, "long", 200, 600)
    await visit(page, rig)
    first = page.locator(".rows .side").first
    row = page.locator(f"[data-depth='{await first.get_attribute('data-depth')}']")
    await page.get_by_role("button", name="Earlier").hover()
    top = await top_of(row)
    await press(page, "Earlier")
    await expect(page.locator(".rows .side")).to_have_count(80)
    assert await top_of(row) == pytest.approx(top, abs=1)
    opened = page.locator("[data-depth='340']")
    await press(opened, "Open the original")
    await expect(opened.get_by_role("button")).to_have_text("Close")
    await page.mouse.wheel(0, 120)
    await page.wait_for_timeout(500)
    top = await top_of(opened)

    async def away_and_back():
        await page.locator(".brand").dispatch_event("click")
        await expect(page.get_by_role("heading", name="Conversations", exact=True)).to_be_in_viewport()
        await page.go_back()

    for step in (page.reload, away_and_back):
        await step()
        await expect(opened.get_by_role("button")).to_have_text("Close")
        assert await top_of(opened) == pytest.approx(top, abs=1)


async def test_a_page_stays_small_however_long_the_conversation(start, page, expect):
    rig, sizes = await start(), []
    write_conversation(rig.store, "long", 5000, 300)
    page.on("response", lambda response: sizes.append(int(response.headers.get("content-length", 0))))
    await visit(page, rig)
    await expect(page.get_by_role("heading", name="Request 5,001 of 5,001")).to_be_visible()
    for start_at in range(9921, 9700, -40):
        await press(page, "Earlier")
        await expect(page.locator(".rows .side").first).to_have_attribute("data-depth", str(start_at))
    assert await page.locator(".rows .side").count() == 200
    assert await page.locator("*").count() < 6000
    assert max(sizes) < 200_000
