import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.usage import Usage
from proxy.simulation.provider import Say
from proxy.upstream.catalogue import look_up
from tests.reports.operating import Api, as_json, tailfold

PRICED = "claude-sonnet-4-5"


async def long_run(rig, agent):
    await rig.work(agent, 16)
    await rig.ask(agent, Say(calls=[("context_tree_query", {"ids": ["m2", "m3"]})]), Say("Found."))
    agent.say("Go on.")
    await rig.talk(agent, 14)


async def test_stats_agree_with_the_providers_own_bill(start, protocol, stream):
    rig = await start(window=14_000, prices=look_up(PRICED, "").prices)
    await long_run(rig, rig.agent(protocol, stream, model=PRICED))
    assert {edit.kind for edit in rig.edits()} >= {"fold", "compaction", "hidden_round"}
    saved, bill = as_json(rig.folder, "stats")["savings"], rig.provider.totals
    ours = [saved["usage"][name] for name in ("input", "cache_read", "output", "summaries")]
    assert ours == pytest.approx([bill.input, bill.cached, bill.output, bill.summary_tokens], rel=0.02)
    assert saved["cost"]["actual"] == pytest.approx(bill.units, rel=0.02)
    assert saved["dollars"]["actual"] == pytest.approx(bill.dollars, rel=0.02)
    assert (saved["basis"], saved["usage"]["estimated"]) == ("dollars", 0)
    own = as_json(rig.folder, "stats", rig.store.conversations()[0].id)
    assert own["savings"] == saved == (await Api(rig).get("stats"))["savings"]
    assert own["hidden_round_tokens"] > 0 < own["beyond_window"]


async def test_a_provider_with_no_cache_is_not_credited_with_one(start):
    rig = await start({"pruning": {"mode": "every-turn"}}, report=lambda _, used: Usage(used.input, output=used.output))
    await rig.work(rig.agent(PROTOCOLS["chat"]), 10)
    saved = as_json(rig.folder, "stats")["savings"]
    assert saved["edits"] > 5
    assert saved["cost"]["saved"] == saved["tokens"]["saved"] > 0


async def test_a_loss_is_shown_as_a_loss(start):
    rig = await start()
    agent = rig.agent(PROTOCOLS["messages"])
    await rig.talk(agent, 6)
    own = rig.store.conversations()[0].id
    tailfold(rig.folder, "compact", own)
    await agent.ask()
    report = as_json(rig.folder, "stats")
    assert report["savings"]["cost"]["saved"] < 0
    assert [one["id"] for one in report["largest_losses"]] == [own]
    for command in (["stats"], ["stats", own], ["list"], ["show", own]):
        assert "% loss" in tailfold(rig.folder, *command)


async def test_a_conversation_left_alone_saves_nothing_and_says_why(start):
    rig = await start()
    await rig.work(rig.agent(PROTOCOLS["chat"]), 3)
    own = rig.store.conversations()[0].id
    report = as_json(rig.folder, "stats", own)
    assert (report["savings"]["saved_share"], report["savings"]["dollars"]) == (0, None)
    assert report["why"] == [{"why": "under 16,000 tokens", "requests": 3}]
    for command in (["stats"], ["stats", own], ["show", own]):
        assert "under 16,000 tokens" in tailfold(rig.folder, *command)


async def test_usage_that_no_provider_reported_is_called_an_estimate(start):
    rig = await start(window=100_000, advertised=True)
    await rig.work(rig.agent(PROTOCOLS["chat"], fields={"stream_options": {"include_usage": False}}), 3)
    usage = as_json(rig.folder, "stats")["savings"]["usage"]
    assert usage["reported"] == 0
    assert usage["estimated"] == pytest.approx(rig.provider.totals.input + rig.provider.totals.output, rel=0.15)
    assert "tokens (estimated)" in tailfold(rig.folder, "show", rig.store.conversations()[0].id)


async def test_money_says_what_it_leaves_out(start):
    rig = await start()
    for model in (PRICED, "unlisted"):
        await rig.agent(PROTOCOLS["chat"], model=model).ask()
    assert as_json(rig.folder, "stats")["savings"]["basis"] == "cost"
    assert "Money leaves out 1 call with no known price" in tailfold(rig.folder, "stats")


async def test_recalls_and_repeated_calls_stand_beside_the_saving(start, protocol):
    rig = await start({"pruning": {"mode": "every-turn"}})
    agent = rig.agent(protocol)
    first, *_ = (await rig.work(agent, 4)).values()
    read = next(call for message in agent.history for call in message.of("call"))
    recall = Say(calls=[("context_tree_query", {"ids": ["m4"]})])
    (call,) = (await rig.ask(agent, recall, Say(calls=[(read.name, read.text)]))).calls
    agent.give(Result(call.call_id, first))
    await rig.talk(agent, 2, 100)
    assert "The price of pruning: 1 recall, 1 repeated call." in tailfold(rig.folder, "stats")
    assert rig.service.runtime.events.counts["repeat", ""] == 1


async def test_a_scope_has_its_own_figures(start):
    rig = await start()
    for scope, steps in (("north", 2), ("south", 3)):
        await rig.work(rig.agent(PROTOCOLS["chat"], headers={"x-tailfold-scope": scope}), steps)
    found = [as_json(rig.folder, "stats", "--scope", scope)["savings"]["requests"] for scope in ("north", "west")]
    assert found == [2, 0]
