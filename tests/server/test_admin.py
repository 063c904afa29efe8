import asyncio
import json

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.wire import loads
from proxy.simulation.provider import Fail, Say
from tests.reports.large import write_conversation
from tests.reports.operating import Api, tailfold
from tests.rig import RULE, Rig

CHAT = PROTOCOLS["chat"]


async def working(start, protocol=CHAT, steps=4, settings=None, **provider):
    rig = await start(settings, **provider)
    agent = rig.agent(protocol)
    results = await rig.work(agent, steps)
    return rig, Api(rig), agent, list(results.values())


async def states(api):
    return [one["state"] for one in (await api.get(api.latest))["directives"]]


async def test_conversations_are_listed_newest_first_in_pages_and_by_a_filter(start):
    rig = await start()
    for model in ("first", "ΔΕΎΤΕΡΟ", "third"):
        await rig.agent(CHAT, model=model).ask()
    api = Api(rig)
    pages = [await api.get("conversations", **query) for query in ({"limit": 2}, {"offset": 2}, {"filter": "δεύτερο"})]
    found = [([one["model"] for one in page["conversations"]], page["more"]) for page in pages]
    assert found == [(["third", "ΔΕΎΤΕΡΟ"], True), (["first"], False), (["ΔΕΎΤΕΡΟ"], False)]


async def test_the_view_at_each_request_is_what_the_provider_got(start, protocol):
    rig = await start(window=12_000)
    agent, api = rig.agent(protocol), Api(rig)
    await rig.work(agent, 12, thinking="The next file.")
    await rig.talk(agent, 12)
    assert {edit.kind for edit in rig.edits()} == {"fold", "compaction"}
    for number, seen in enumerate(rig.provider.answered, 1):
        view = await api.get(f"{api.latest}/view", request=number)
        parts = [[part.text for part in protocol.message(item).parts] for item in view["messages"]]
        assert parts == [[part.text for part in message.parts] for message in seen.messages]
    assert await api.get(f"{api.latest}/view") == view
    assert view["setup"]["tools"] == loads(agent.body())["tools"]


async def test_a_rewind_shows_as_a_branch_of_the_tree(start):
    _, api, agent, _ = await working(start)
    del agent.history[3:]
    agent.say("Try another way.")
    await agent.ask()
    tree = await api.get(f"{api.latest}/tree")
    branches = [(one["parent"], one["first"], one["last"], one["current"]) for one in tree["branches"]]
    assert branches == [(None, 0, 6, False), (1, 3, 3, True)]
    last = tree["messages"][-1]
    assert (last["parent"], last["preview"]) == (tree["messages"][2]["id"], "Try another way.")
    left = await api.get(f"{api.latest}/sides", message=tree["messages"][4]["id"])
    assert (left["messages"], left["start"]) == (7, 4)


async def test_a_prune_waits_for_the_next_request_and_stubs_sit_beside_their_originals(start, protocol):
    rig, api, agent, results = await working(start, protocol)
    assert await api.post(f"{api.latest}/prune") == await api.post(f"{api.latest}/prune")
    assert (await states(api), rig.edits()) == (["queued"], [])
    await agent.ask()
    assert await states(api) == ["done"]
    assert results[0] not in rig.view
    rows = (await api.get(f"{api.latest}/sides", clip=0))["rows"]
    pruned = [row for row in rows if row["state"] == "pruned"]
    assert [row["log"][0]["parts"][0]["text"] for row in pruned] == results[:3]
    for row in pruned:
        (stub,) = row["view"][0]["parts"]
        assert stub["stub"]
        assert stub["text"] in rig.view
    assert {row["state"] for row in rows} == {"pruned", "whole"}


async def test_a_compaction_takes_its_focus_and_opens_to_its_originals(start, protocol):
    rig, api, agent, results = await working(start, protocol, 8)
    await api.post(f"{api.latest}/compact", focus="the codec's timeouts")
    await agent.ask()
    assert "the codec's timeouts" in next(seen.text for seen in rig.provider.seen if seen.purpose)
    sides = await api.get(f"{api.latest}/sides")
    assert sides["start"] == sides["cut"] > 0
    assert sides["summary"][0]["parts"][0]["text"] in rig.view
    assert sides["answer"][0]["parts"][0]["text"] == "Done."
    folded = (await api.get(f"{api.latest}/sides", start=0, limit=sides["cut"], clip=0))["rows"]
    assert {row["state"] for row in folded} == {"folded"}
    assert results[0] in [row["log"][0]["parts"][0]["text"] for row in folded]
    assert "summary stays" in (await api.post(f"{api.latest}/edits", message="m0", replacement=None))["warning"]


async def test_another_replica_carries_out_what_one_was_asked(start):
    rig, api, agent, _ = await working(start)
    await api.post(f"{api.latest}/prune")
    async with Rig(rig.http, rig.folder, {"upstream": rig.provider.url}, {}) as other:
        agent.url = other.url
        await agent.ask()
    assert await states(api) == ["done"]


async def test_messages_are_replaced_hidden_and_added_in_the_view_alone(start, protocol):
    rig, api, agent, results = await working(start, protocol)
    first, second = [one for one in (await api.get(f"{api.latest}/tree"))["messages"] if one["role"] == "tool"][:2]
    await api.post(f"{api.latest}/edits", message=first["id"][:10], replacement="A shorter result.")
    await api.post(f"{api.latest}/edits", message=f"m{second['depth']}", replacement=None)
    await api.post(f"{api.latest}/messages", text="Mind the staging freeze.")
    await rig.work(agent, 2)
    assert [text in rig.view for text in results] == [False, False, True, True]
    assert rig.view.count("A shorter result.") == rig.view.count("Mind the staging freeze.") == 1
    assert await states(api) == ["done"] * 3
    changed = [row for row in (await api.get(f"{api.latest}/sides", clip=0))["rows"] if row["state"] != "whole"]
    assert [row["state"] for row in changed] == ["replaced", "hidden", "added to"]
    assert changed[1]["log"][0]["parts"][0]["text"] == results[1]


async def test_hidden_rounds_and_commands_are_shown_for_what_they_are(start, protocol):
    rig, api, agent, results = await working(start, protocol)
    await agent.ask()
    agent.say("/pruner now")
    await agent.ask()
    agent.say("What did the first file hold?")
    await rig.ask(agent, Say(calls=[("context_tree_query", {"query": results[0][:30]})]), Say("Prose."))
    agent.say("Thanks.")
    await agent.ask()
    rows = (await api.get(f"{api.latest}/sides"))["rows"]
    assert [row["state"] for row in rows[-5:]] == ["command", "command", "whole", "hidden round", "whole"]
    assert rows[-2]["view"][0]["parts"][0]["name"] == "context_tree_query"


async def test_a_directive_that_came_to_nothing_says_why(start):
    rig, api, agent, _ = await working(start, steps=1)
    await api.post(f"{api.latest}/prune")
    await rig.work(agent, 3)
    await api.post(f"{api.latest}/prune")
    del agent.history[3:]
    agent.say("Another way.")
    await agent.ask()
    assert await states(api) == ["nothing to do", "branch left"]


async def test_a_command_does_not_pass_for_the_outcome_of_an_earlier_directive(start):
    rig, api, agent, _ = await working(start, steps=1)
    await api.post(f"{api.latest}/prune")
    await rig.work(agent, 6)
    await agent.ask()
    agent.say("/compact")
    await agent.ask()
    assert (len(rig.edits("compaction")), await states(api)) == (1, ["nothing to do"])


async def test_a_compaction_without_its_summary_says_so_also_when_an_older_one_stands(start):
    rig, api, agent, _ = await working(start, steps=8)
    for _ in range(2):
        await api.post(f"{api.latest}/compact")
        await rig.work(agent, 6)
        rig.provider.summarize = lambda _: Fail(400, CHAT.error(400, "No credit."))
    first, second = (await api.get(api.latest))["directives"]
    assert (first["state"], first["request"], second["state"]) == ("done", 9, "no summary")
    assert "400" in second["outcome"]
    assert second["outcome"] in tailfold(rig.folder, "show", api.latest.rpartition("/")[2])


async def test_a_report_lists_as_much_as_is_asked_for_and_counts_the_rest(start):
    rig = await start()
    api, own = Api(rig), f"conversations/{write_conversation(rig.store, 'long', 100, 2000)}"
    report = await api.get(own, requests=2, edits=1)
    assert report["counts"] == {"requests": 101, "edits": 10, "branches": 1}
    assert [one["number"] for one in report["requests"]] + [one["request"] for one in report["edits"]] == [
        100,
        101,
        101,
    ]
    chart = await api.get(f"{own}/chart", points=20)
    assert (len(chart["points"]) <= 22, chart["marks"]["prune"]) == (True, list(range(11, 102, 10)))
    rows = (await api.get(f"{own}/sides", message="m6", before=4, limit=5, whole="2,message"))["rows"]
    parts = {row["depth"]: row["log"][0]["parts"][0] for row in rows if row["state"] == "pruned"}
    assert {at: len(part["text"]) == part["characters"] for at, part in parts.items()} == {2: True, 4: False, 6: True}


async def test_labels_and_names_are_kept_and_move_no_view(start):
    rig, api, agent, _ = await working(start)
    await api.post(f"{api.latest}/name", name=" The importer,\n again ")
    for message, label in (("m1", "first"), ("m2", "second"), ("m1", "")):
        await api.post(f"{api.latest}/labels", message=message, label=label)
    await agent.ask()
    report = await api.get(api.latest)
    assert report["conversation"]["title"] == "The importer, again"
    assert [(one["depth"], one["label"]) for one in report["labels"]] == [(2, "second")]
    assert rig.provider.answered[-1].extends(rig.provider.answered[-2])


async def test_bad_calls_name_their_cause_and_change_nothing(start):
    rig, api, _, _ = await working(start, PROTOCOLS["responses"])
    own, before = api.latest, rig.store.entries(rig.store.conversations()[0].id)
    for method, route, body, status, cause in [
        ("GET", "nothing", None, 404, "conversations/ID/view"),
        ("GET", "conversations/zzz", None, 404, "no conversation"),
        ("GET", "conversations/%00'", None, 404, "no conversation"),
        ("GET", "events?conversation=zzz", None, 404, "no conversation"),
        ("GET", "conversations?limit=-1", None, 400, "limit: expected a whole number"),
        ("GET", "conversations?sort=title;", None, 400, "choose one of active"),
        ("GET", f"{own}/sides?request=1&message=m4", None, 404, "the last is m0"),
        ("GET", "search?text=+", None, 400, "give the text"),
        ("GET", f"{own}/view?request=99", None, 404, "has 4"),
        ("GET", f"{own}/sides?message=m99", None, 404, "the last is m9"),
        ("GET", f"{own}/compact", None, 405, "use POST"),
        ("POST", f"{own}/compact", b"focus=x", 400, "send a JSON object"),
        ("POST", f"{own}/compact", b'{"fokus": "x"}', 400, "with focus"),
        ("POST", f"{own}/compact", json.dumps({"focus": "x" * 5000}), 400, "shorten it"),
        ("POST", f"{own}/messages", b"[" * 100_000, 400, "send a JSON object"),
        ("POST", f"{own}/messages", b" " * ((1 << 20) + 1), 413, "1 MiB"),
        ("POST", f"{own}/messages", b'{"text": " "}', 400, "empty"),
        ("POST", f"{own}/edits", b'{"message": "m0"}', 400, "replacement"),
        ("POST", f"{own}/edits", b'{"message": "m2", "replacement": "x"}', 400, "can only be hidden"),
        ("POST", f"{own}/name", b'{"name": "\xff"}', 400, "UTF-8"),
    ]:
        got, answer = await api.call(method, route, data=body and _chunks(body))
        assert (got, cause in answer["error"]) == (status, True), answer
    assert rig.store.entries(rig.store.conversations()[0].id) == before


async def _chunks(body):
    yield body if isinstance(body, bytes) else body.encode()


async def test_nothing_is_queued_while_only_observing(start):
    _, api, _, _ = await working(start, settings={"observe_only": True})
    status, answer = await api.call("POST", f"{api.latest}/prune")
    assert (status, "observe_only" in answer["error"]) == (400, True)


async def test_an_unchanged_conversation_is_not_sent_again(start):
    rig, api, agent, _ = await working(start)
    url = f"{api.url}/{api.latest}"
    async with rig.http.get(url, headers=api.headers) as first:
        headers = api.headers | {"If-None-Match": first.headers["ETag"]}
    async with rig.http.get(url, headers=headers) as second:
        assert second.status == 304
    await agent.ask()
    async with rig.http.get(url, headers=headers) as third:
        assert len((await third.json())["requests"]) == 5


@pytest.mark.parametrize("only_one", [False, True])
async def test_events_tell_what_was_done_and_hold_no_message(start, only_one):
    rig, api, agent, _ = await working(start, steps=1, window=12_000)
    own = api.latest.rpartition("/")[2]
    async with rig.http.get(f"{api.url}/events?conversation={own * only_one}", headers=api.headers) as stream:
        assert stream.content_type == "text/event-stream"
        await rig.agent(CHAT).ask()
        await rig.work(agent, 12)
        await api.post(f"conversations/{own}/compact")
        await rig.ask(agent, Say(calls=[("context_tree_query", {"ids": ["m2"]})]), Say("Found."))
        await api.post(f"conversations/{own}/name", name="last")
        text = (await asyncio.wait_for(stream.content.readuntil(b"event: label"), 30)).decode()
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
    kinds = {event["kind"] if event["type"] == "edit" else event["type"] for event in events}
    assert kinds >= {"reply", "overflow", "fold", "queued", "compaction_start", "compaction_end", "recall"}
    assert len({event["conversation"] for event in events}) == (1 if only_one else 2)
    assert RULE not in text
    assert "river" not in text


async def test_a_stream_of_events_ends_when_the_proxy_drains(start):
    rig = await start()
    api = Api(rig)
    async with rig.http.get(f"{api.url}/events", headers=api.headers) as stream:
        await rig.service.drain()
        assert await asyncio.wait_for(stream.read(), 30) == b": listening\n\n"
    assert not rig.service.runtime.events.has_listeners
