"""What `show` and the API say of folds, of edits that were taken back, and of clients that do not simply append."""

import re

from proxy.context.logged import view_at
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.reports.skeleton import Skeleton
from proxy.simulation.provider import Say
from tests.journal import habits
from tests.reports.operating import Api, refuse_records, tailfold
from tests.rig import RULE, prose

CHAT = PROTOCOLS["chat"]


def text_of(messages):
    return "\n".join(part["text"] for message in messages for part in message["parts"])


async def test_a_folded_message_sits_beside_what_the_record_says_of_it(start, protocol):
    rig = await start(window=12_000)
    results, api = await rig.work(rig.agent(protocol), 22), Api(rig)
    sides = await api.get(f"{api.latest}/sides", start=0, limit=100, clip=0)
    cuts = [edit.change.cut for edit in rig.edits("fold")]
    assert len(cuts) > 1
    spans = zip([0, *cuts], cuts, strict=False)
    assert sides["blocks"] == [{"kind": "fold", "first": first, "last": cut - 1} for first, cut in spans]
    folded = sides["rows"][: sides["cut"]]
    assert {row["state"] for row in folded} == {"folded"}
    assert all(text_of(row["view"]) in rig.view for row in folded)
    assert RULE in text_of(folded[0]["view"])
    result = next(row for row in folded if text_of(row["log"]) in results.values())
    assert re.fullmatch(rf"m{result['depth']}: .*{text_of(result['log'])[:20]}.*", text_of(result["view"]))
    own = api.latest.rpartition("/")[2]
    assert f"m0 to m{cuts[0] - 1} (fold), m{cuts[0]} to" in tailfold(rig.folder, "show", own)
    assert text_of(result["view"]) in tailfold(rig.folder, "show", own, "--message", f"m{result['depth']}")


async def test_a_write_that_is_kept_through_a_fold_is_shown_as_seen(start, protocol):
    rig = await start()
    agent, api, content = rig.agent(protocol), Api(rig), prose(7000)
    (call,) = (await rig.ask(agent, Say(calls=[("write", {"path": "new.py", "content": content})]))).calls
    agent.give(Result(call.call_id, "Written."))
    await rig.work(agent, 14, 12_000)
    rig.skew += 7200  # the cache has expired, so a fold is due
    await agent.ask()
    sides = await api.get(f"{api.latest}/sides", start=0, limit=4, clip=0)
    assert (sides["kept"], [row["state"] for row in sides["rows"]]) == ([1, 2], ["folded", "kept", "kept", "folded"])
    assert text_of(sides["rows"][1]["log"]) in text_of(sides["rows"][1]["view"])
    assert text_of(sides["rows"][1]["log"]) in rig.view
    assert "m1, m2 are kept" in tailfold(rig.folder, "show", api.latest.rpartition("/")[2])


async def test_edits_that_were_taken_back_are_shown_so_and_only_from_then_on(start, protocol):
    rig = await start()
    agent, api = rig.agent(protocol), Api(rig)
    await rig.work(agent, 8)
    await api.post(f"{api.latest}/compact")
    await rig.talk(agent, 1, 100)
    refuse_records(rig)
    await agent.ask()
    report = await api.get(api.latest)
    compaction, *_, undo = report["edits"]
    assert (undo["kind"], compaction["undone_by"], undo["undone_by"]) == ("undo", undo["id"], None)
    assert [one["state"] for one in report["directives"]] == ["undone"]
    before, after = [await api.get(f"{api.latest}/sides", request=number) for number in (9, 10)]
    assert ([one["kind"] for one in before["blocks"]], after["blocks"]) == (["summary"], [])
    assert {row["state"] for row in after["rows"]} == {"whole"}
    assert "taken back: m0 to" in tailfold(rig.folder, "show", report["conversation"]["id"])


async def test_a_long_replacement_is_quoted_whole_after_a_summary(start):
    rig = await start()
    agent, api, replacement = rig.agent(CHAT), Api(rig), "Keep every one of these words. " * 60
    await rig.work(agent, 1)
    await api.post(f"{api.latest}/edits", message="m0", replacement=replacement)
    await rig.work(agent, 8)
    await api.post(f"{api.latest}/compact")
    await agent.ask()
    skeleton = Skeleton(rig.store, rig.store.conversations()[0])
    view = view_at(skeleton, skeleton.landmarks.requests[-1])
    assert view.layout.cut
    assert habits.texts(view.messages()) == habits.texts(rig.provider.answered[-1].messages)


async def test_a_message_that_the_client_has_stopped_sending_is_not_shown_as_seen(start):
    rig = await start()
    agent, api = rig.agent(CHAT), Api(rig)
    habits.Client(agent, habits.sliding)
    await rig.talk(agent, 16, 300)
    rows = (await api.get(f"{api.latest}/sides"))["rows"]
    assert [row["state"] for row in rows] == ["not sent"] * 8 + ["whole"] * 23
    assert (RULE in text_of(rows[0]["log"]), rows[0]["view"]) == (True, [])
    assert re.search("m0 +user +not sent", tailfold(rig.folder, "show", api.latest.rpartition("/")[2], "--limit", 0))
    status, answer = await api.call("POST", f"{api.latest}/edits", json={"message": "m1", "replacement": None})
    assert (status, "no longer sends" in answer["error"]) == (400, True)


async def test_a_hit_opens_the_wording_that_it_was_found_in(start):
    rig = await start()
    agent, api = rig.agent(CHAT), Api(rig)
    habits.Client(agent, habits.retrieved_text)
    await rig.talk(agent, 6, 300)
    hits = (await api.get("search", text="<documents>"))["hits"]
    assert len(hits) > 3
    for hit in hits:
        sides = await api.get(f"conversations/{hit['conversation']}/sides", message=hit["id"], limit=1)
        assert "<documents>" in text_of(sides["rows"][0]["log"])


async def test_show_says_why_a_conversation_is_not_managed_and_what_to_do(start):
    rig = await start()
    await rig.agent(PROTOCOLS["responses"], fields={"conversation": "conv_1"}).ask()
    shown = tailfold(rig.folder, "show", rig.store.conversations()[0].id)
    assert re.search("Not managed.*keeps the history in a `conversation`; use previous_response_id", shown)
