"""A conversation's page shows what took place."""

import re

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.simulation.agent import Refused
from proxy.simulation.provider import Fail, Say
from tests.reports.operating import HOSTILE, Api, refuse_records
from tests.rig import prose
from tests.server.dashboard.visiting import CHAT, NARROW, press, search, visit

pytestmark = pytest.mark.real


def summary_with(words):
    return lambda _: Say(f"## Goal\nRewrite the importer.\n## Progress\n{prose(600)}\n## Next Steps\n{words}")


async def test_the_buttons_work_and_stubs_and_summaries_open_to_their_originals(start, page, expect, protocol):
    rig = await start({"pruning": {"mode": "manual"}})
    agent = rig.agent(protocol)
    first, *_ = (await rig.work(agent, 8)).values()
    last_line = first.splitlines()[-1]
    await visit(page, rig)
    prune = page.get_by_role("button", name="Prune")
    await expect(prune).to_have_accessible_description(re.compile("used tool results.*next request"))
    await prune.click()
    await expect(page.get_by_text("prune: queued")).to_be_visible()
    await rig.talk(agent, 6)
    await expect(page.get_by_text("prune: done")).to_be_visible()
    pruned = page.locator("[data-state=pruned]").first
    await expect(pruned.locator(".stub")).to_contain_text("[pruned m")
    await expect(pruned).not_to_contain_text(last_line)
    await press(pruned, "Open the original")
    await expect(pruned).to_contain_text(last_line)

    await page.get_by_label("Focus of the summary").fill("the codec's quirks")
    await press(page, "Compact")
    await expect(page.get_by_text("compact: queued")).to_be_visible()
    await agent.ask()
    assert any("the codec's quirks" in seen.text for seen in rig.provider.seen if seen.purpose)
    await page.locator(".outcomes li", has_text="compact: done").get_by_role("link").click()
    await press(page, "Open the originals")
    folded = page.locator("[data-state=folded]", has_text=first.splitlines()[0])
    await press(folded, "Show all")
    await expect(folded).to_contain_text(last_line)


async def test_a_fold_leads_to_its_steps_beside_their_lines_in_the_record(start, page, expect, protocol):
    rig = await start(window=12_000)
    results = await rig.work(rig.agent(protocol), 22)
    first, second, *_ = (edit.change.cut for edit in rig.edits("fold"))
    await visit(page, rig)
    await press(page, f"fold m{first}\u2013m{second - 1}")
    await expect(page.locator(".rows .side").first).to_have_attribute("data-depth", str(first))
    row = page.locator("[data-state=folded]", has=page.locator("[data-role=tool]")).first
    await press(row, "Show all")
    await expect(row.get_by_role("button", name="Close").first).to_be_visible()
    assert await row.locator("[data-role=tool] .text").text_content() in results.values()
    assert await row.locator("[data-role=record] .text").text_content() in rig.view


async def test_an_edit_that_was_taken_back_is_not_shown_as_standing(start, page, expect):
    rig = await start()
    agent, api = rig.agent(CHAT), Api(rig)
    await rig.work(agent, 8)
    await api.post(f"{api.latest}/compact")
    await rig.talk(agent, 1, 100)
    await visit(page, rig)
    await expect(page.get_by_text("compact: done")).to_be_visible()
    refuse_records(rig)
    await agent.ask()
    await expect(page.get_by_text("compact: undone")).to_be_visible()
    await expect(page.locator("[data-state=record]")).to_have_count(0)
    await page.locator(".edits .undone", has_text="compaction").click()
    await expect(page.locator(".why")).to_contain_text("taken back later")
    await expect(page.locator("[data-state=record]")).to_be_visible()


async def test_a_conversation_that_cannot_be_managed_says_what_to_do(start, page, expect):
    rig = await start()
    await rig.agent(PROTOCOLS["responses"], fields={"conversation": "conv_1"}).ask()
    await visit(page, rig)
    await expect(page.locator(".subject")).to_contain_text(re.compile("Not managed.*use previous_response_id"))


async def test_an_open_summary_is_that_of_the_request_or_branch_that_is_shown(start, page, expect):
    rig = await start()
    agent, api = rig.agent(CHAT), Api(rig)
    await rig.talk(agent, 8)
    shared = agent.history[:-1]
    for way in ("the north way", "the south way"):
        agent.history[:] = [*shared, CHAT.user(f"Take {way}.")]
        await rig.talk(agent, 1, 10)
        rig.provider.summarize = summary_with(f"Keep to {way} now.")
        await api.post(f"{api.latest}/compact")
        await agent.ask()
    await visit(page, rig)
    record = page.locator("[data-state=record]")
    await press(record, "Show the whole record")
    await expect(record).to_contain_text("Keep to the south way now.")
    for _ in range(2):
        await press(page, "Previous")
    await expect(record).to_contain_text("Keep to the north way now.")
    await page.locator(".tree a").last.click()
    await press(record, "Show the whole record")
    await expect(record).to_contain_text("Keep to the south way now.")
    await expect(record).not_to_contain_text("Keep to the north way now.")


async def test_an_open_row_shows_what_replaced_it_at_each_request(start, page, expect):
    rig = await start()
    agent, api = rig.agent(CHAT), Api(rig)
    await rig.work(agent, 2)
    for text in ("The first replacement.", "The second replacement."):
        await api.post(f"{api.latest}/edits", message="m2", replacement=text)
        await rig.work(agent, 1)
    await visit(page, rig)
    row = page.locator("[data-depth='2']")
    await press(row, "Show all")
    await expect(row.locator(".cell").last).to_contain_text("The second replacement.")
    await press(page, "Previous")
    await expect(row.locator(".cell").last).to_contain_text("The first replacement.")
    await expect(row.get_by_role("button", name="Close").first).to_be_visible()


async def test_a_recall_shows_in_its_own_request_and_counts_as_the_price_of_pruning(start, page, expect, protocol):
    rig = await start()
    agent, api = rig.agent(protocol), Api(rig)
    first, *_ = (await rig.work(agent, 8)).values()
    await api.post(f"{api.latest}/compact")
    await rig.ask(agent, Say(calls=[("context_tree_query", {"query": first[:30]})]), Say("It held prose."))
    await visit(page, rig)
    rounds = page.locator("[data-state=rounds]")
    await expect(rounds.locator(".name").first).to_have_text("context_tree_query")
    await press(rounds, "Show all")
    await expect(rounds.locator("[data-role=tool]")).to_contain_text(first.splitlines()[0])
    await expect(page.get_by_text("It held prose.")).to_have_count(1)
    await expect(page.locator(".tile", has_text="Price of pruning")).to_contain_text("1 recall")


async def test_a_failed_summary_is_not_shown_as_done_and_no_outcome_hides_another(start, page, expect):
    rig = await start(summarize=lambda _: Fail(400, CHAT.error(400, "The summarizer is out of credit.")))
    agent = rig.agent(CHAT)
    await rig.work(agent, 8)
    await visit(page, rig)
    for action in ("Compact", "Prune"):
        await press(page, action)
        await expect(page.get_by_text(f"{action.lower()}: queued")).to_be_visible()
    await agent.ask()
    await expect(page.locator(".outcomes .chip")).to_have_text(["compact: no summary", re.compile("prune: (?!queued)")])
    for place in (".outcomes li", ".why"):
        await expect(page.locator(place).first).to_contain_text(re.compile("no new summary.*400"))
    await expect(page.get_by_text("by a summary")).to_have_count(0)


async def test_a_failed_request_shows_what_the_provider_said(start, page, expect, protocol):
    rig = await start()
    agent = rig.agent(protocol)
    await rig.talk(agent, 1, 100)
    with pytest.raises(Refused):
        await rig.ask(agent, Fail(429, protocol.error(429, "You have used up <i>your</i> quota.")))
    await visit(page, rig)
    await expect(page.locator(".failure")).to_have_text(re.compile("HTTP 429.*You have used up <i>your</i> quota"))
    await expect(page.locator(".plot .mark.failed")).to_have_attribute("d", re.compile("^M"))


async def test_the_chart_marks_every_edit_and_the_keyboard_alone_goes_through_them(start, page, expect):
    rig = await start(window=12_000)
    agent = rig.agent(CHAT)
    await rig.work(agent, 14)
    await rig.talk(agent, 12)
    report, slider = await Api(rig).get(Api(rig).latest), page.get_by_role("slider")
    await visit(page, rig)
    await expect(slider).to_have_attribute("aria-valuenow", "26")
    for kind in {edit.kind for edit in rig.edits()}:
        assert (await slider.locator(f".mark.{kind}").get_attribute("d")).count("M") == len(rig.edits(kind))
    heights = {}
    for name in ("history", "window", "view"):
        path = await slider.locator(f".line.{name}").get_attribute("d")
        heights[name] = float(re.search(r",([\d.]+)h0$", path)[1])
    assert heights["history"] < heights["window"] < heights["view"]
    for _ in range(5):  # the summary's focus and three buttons come first
        await page.keyboard.press("Tab")
    await expect(slider).to_be_focused()
    edited = report["edits"][0]["request"]
    for key, number in (("Home", 1), ("ArrowRight", 2), ("PageDown", edited)):
        await page.keyboard.press(key)
        await expect(page.get_by_role("heading", name=f"Request {number} of 26")).to_be_visible()
    await expect(page.locator(".why").first).to_contain_text(report["edits"][0]["what"])
    await page.keyboard.press("/")
    await page.keyboard.type("LEGACY_codec\n")
    await expect(page.locator("mark")).to_have_text("legacy_codec")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator("[data-depth='0']")).to_be_in_viewport()


async def test_a_fork_is_marked_and_leads_to_the_branch_that_was_left(start, page, expect):
    rig = await start()
    agent = rig.agent(CHAT)
    await rig.talk(agent, 2, 100)
    for words in ("The first way.", "The second way."):
        agent.history[4:] = [CHAT.user(words)]
        await agent.ask()
    await visit(page, rig)
    await expect(page.locator(".tree ul [aria-current]")).to_contain_text("The second way.")
    await expect(page.locator(".plot .mark.fork")).to_have_attribute("d", re.compile("^M"))
    await page.locator(".rows .fork", has_text="a different m4").get_by_role("link", name="The first way.").click()
    await expect(page.locator("[data-depth='4']")).to_contain_text("The first way.")
    await expect(page.locator(".tree > li > a")).to_have_attribute("aria-current", "true")


async def test_in_a_narrow_window_branches_and_every_edit_are_above_the_log_and_lead_into_it(start, page, expect):
    rig = await start()
    agent, api = rig.agent(CHAT), Api(rig)
    await rig.talk(agent, 2, 100)
    agent.history[2:] = [CHAT.user("Another way.")]
    for number in range(35):
        await rig.talk(agent, 1, 100)
        await api.post(f"{api.latest}/messages", text=f"Note {number}.")
    await agent.ask()
    await page.set_viewport_size(NARROW)
    await visit(page, rig)
    assert (await page.locator("aside").bounding_box())["y"] < (await page.locator(".moment").bounding_box())["y"]
    assert await page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
    await page.get_by_text("Edits: 35").click()
    await press(page, "Show older edits (5)")
    await expect(page.locator(".edits a")).to_have_count(35)
    await page.locator(".edits a").last.click()
    await expect(page.get_by_role("heading", name="Request 4 of 38")).to_be_in_viewport()
    await page.get_by_text("Branches: 2").click()
    await page.locator(".tree a").first.click()
    await expect(page.locator(".side[aria-current]", has_text="Go on with part")).to_be_in_viewport()


async def test_markup_in_a_message_a_tool_a_model_a_scope_or_a_label_stays_text(start, page, expect):
    rig = await start()
    markup = HOSTILE[:53]
    agent = rig.agent(CHAT, model=HOSTILE, headers={"x-tailfold-scope": markup})
    agent.history[:] = [CHAT.user(HOSTILE)]
    (call,) = (await rig.ask(agent, Say(HOSTILE, [(HOSTILE, {"path": HOSTILE})]))).calls
    agent.give(Result(call.call_id, HOSTILE))
    await rig.ask(agent, Say(HOSTILE))
    await Api(rig).post(f"{Api(rig).latest}/labels", message="m0", label=markup)

    async def stays_text(*places):
        for place in places:
            await expect(page.locator(place).first).to_contain_text(markup)
        assert await page.locator("main :is(img, script, strong, [href^=javascript])").count() == 0

    await visit(page, rig, conversation=False)
    await stays_text("td a", "td.model", "td.scope", "select")
    await page.locator("td a").click()
    await stays_text("h1", ".subject bdi", ".about .name", ".rows .text", ".answer .text", ".chip.label", ".tree a")
    await expect(page.locator(".rows .text").first).to_contain_text("\\u001b[2J")
    await search(page, f'"{markup}"')
    await stays_text("mark", "h1")
    await page.locator(".hits a").last.click()
    await stays_text(".rows mark")


async def test_the_theme_follows_the_system_until_one_is_chosen(start, page, expect):
    rig = await start()
    await visit(page, rig, conversation=False)
    light, dark = "rgb(245, 246, 247)", "rgb(15, 18, 21)"
    await expect(page.locator("body")).to_have_css("background-color", light)
    await page.emulate_media(color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", dark)
    await press(page, "Light")
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", light)
