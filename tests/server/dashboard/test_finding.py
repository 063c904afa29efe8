"""Finding a conversation in the list, and a message by its words."""

import json

import pytest

from proxy.protocols.message import Result
from proxy.simulation.provider import Say
from tests.reports.large import write_conversation
from tests.rig import prose
from tests.server.dashboard.visiting import CHAT, NARROW, press, search, top_of, visit

pytestmark = pytest.mark.real


async def test_the_list_shows_amounts_and_sorts_by_every_column(start, page, expect):
    rig = await start()
    for name, steps in (("b", 30), ("c", 60), ("a", 1)):
        write_conversation(rig.store, name, steps)
    await visit(page, rig, conversation=False)

    async def has_order(names):
        await expect(page.locator("td.title a")).to_have_text([f"Task {name}: rewrite the importer." for name in names])

    for column, order in (("Saved", "cba"), ("Saved", "abc"), ("Cost", "cba"), ("Conversation", "abc")):
        await press(page, column)
        await has_order(order)
    await page.reload()
    await has_order("abc")
    await expect(page.locator("td.cost").last).to_contain_text("K tok")
    for header in await page.locator("th").all():
        await header.get_by_role("button").click()
        await expect(page.locator("th[aria-sort]")).to_have_text(await header.inner_text())


async def test_a_scope_narrows_the_list_and_its_sums(start, page, expect):
    rig = await start()
    for scope in ("acme", "acme", "globex"):
        await rig.agent(CHAT, headers={"x-tailfold-scope": scope}).ask()
    await visit(page, rig, conversation=False)
    await page.get_by_label("Scope", exact=True).select_option("acme")
    await expect(page.locator("td.scope")).to_have_text(["acme", "acme"])
    await expect(page.locator(".tile .value").first).to_have_text("2")


async def test_back_returns_to_the_same_page_of_the_list(start, page, expect):
    rig = await start()
    for number in range(120):
        write_conversation(rig.store, f"n{number}", 1, 100)
    await visit(page, rig, conversation=False)
    await press(page, "Next page")
    await expect(page.get_by_text("Page 2")).to_be_attached()
    await expect(page.locator("tbody a").first).to_be_in_viewport()
    chosen = page.get_by_role("link", name=await page.locator("tbody a").nth(40).inner_text())
    await chosen.hover()
    top = await top_of(chosen)
    await chosen.click()
    await expect(page.locator(".rows")).to_be_attached()
    await page.go_back()
    await expect(page.get_by_text("Page 2")).to_be_attached()
    assert await top_of(chosen) == top
    await page.get_by_label("Filter conversations").fill("TASK N77: ")
    await expect(page.locator("tbody tr")).to_have_count(1)


async def test_a_hit_opens_its_own_message_after_a_rewind(start, page, expect):
    rig = await start()
    agent = rig.agent(CHAT)
    await rig.talk(agent, 1, 100)
    agent.history[2:] = [CHAT.user("Find the needle.")]
    await agent.ask()
    await visit(page, rig)
    await search(page, "needle")
    await expect(page.locator(".hits li")).to_have_count(1)
    await page.route("**/api/search?*", lambda route: None)  # the hit is clicked as it was found
    agent.history[2:] = [CHAT.user("Something else.")]
    await agent.ask()
    await page.locator(".hits a").click()
    await expect(page.locator(".side[aria-current]")).to_contain_text("Find the needle.")


async def test_a_hit_in_a_closing_developer_message_opens_that_message(start, page, expect):
    rig = await start()
    agent = rig.agent(CHAT)
    agent.history.append(CHAT.message({"role": "developer", "content": "Mind the needle."}))
    await agent.ask()
    del agent.history[1]
    agent.say("Go on.")
    await agent.ask()
    await visit(page, rig)
    await search(page, "needle")
    await page.locator(".hits a").click()
    await expect(page.locator("[data-depth='0'] mark").last).to_be_in_viewport()


@pytest.mark.parametrize("size", [{"width": 1300, "height": 900}, NARROW], ids=["wide", "narrow"])
async def test_a_hit_opens_with_its_words_marked_and_in_sight(start, page, expect, size):
    rig = await start()
    agent = rig.agent(CHAT)
    (call,) = (await rig.ask(agent, Say(calls=[("read", json.dumps({"path": "Größe.txt"}))]))).calls
    agent.give(Result(call.call_id, f"{prose(9000)} a Needle (x+1) in the haystack {prose(9000)}"))
    await rig.talk(agent, 25, 100)
    await page.set_viewport_size(size)
    await visit(page, rig)
    for text, marked in (
        (" haystack  (X+1) needle ", "Needle"),
        ('"the haystack"', "the haystack"),
        ("größe", "Größe"),
    ):
        await search(page, text)
        await expect(page.locator(".hits li")).to_have_count(1)
        await page.locator(".hits a").click()
        mark = page.locator(".side[aria-current] mark:visible").first
        await expect(mark).to_have_text(marked)
        await expect(mark).to_be_in_viewport()
    await search(page, '"haystack the"')
    await expect(page.get_by_text("No message holds that text.")).to_be_visible()


async def test_the_same_search_finds_what_is_there_now(start, page, expect):
    rig = await start()
    await visit(page, rig, conversation=False)
    await page.clock.install()  # so that only searching again can renew the results
    await page.reload()
    await page.clock.pause_at(rig.clock() + 60)
    for count in (1, 2):
        await rig.agent(CHAT).ask()
        await search(page, "importer")
        await expect(page.locator(".hits li")).to_have_count(count)
    rig.store.forget([one.id for one in rig.store.conversations()])
    await search(page, "importer")
    await expect(page.get_by_text("No message holds that text.")).to_be_visible()


async def test_results_go_on_past_a_thousand_and_say_where_they_end(start, page, expect):
    rig = await start()
    write_conversation(rig.store, "long", 1020, 100)
    await visit(page, rig)
    await page.goto(f"{rig.url}/_tailfold/#/search?text=src/file_&offset=950")
    await expect(page.get_by_text("951 to 1,000, the newest first. There are more.")).to_be_visible()
    await expect(page.get_by_label("Search all messages")).to_have_value("src/file_")
    await press(page, "Next page")
    await expect(page.get_by_text("1,001 to 1,020, the newest first. That is all.")).to_be_in_viewport()
