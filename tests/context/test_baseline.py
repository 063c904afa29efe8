"""The estimate for no proxy, against the bill of the client's own requests sent straight to a provider."""

from itertools import pairwise

import pytest

from proxy.context.prices import Prices, Tier
from proxy.protocols import PROTOCOLS
from proxy.protocols.usage import Usage
from proxy.protocols.wire import dumps, loads
from proxy.simulation.memory import Memory
from proxy.simulation.provider import Provider, Say
from proxy.upstream.catalogue import Listing, look_up
from tests.journal import habits
from tests.reports.operating import tailfold
from tests.rig import prose

CHAT, MESSAGES, RESPONSES = (PROTOCOLS[name] for name in ("chat", "messages", "responses"))
LONG_SYSTEM = prose(9000)


class Twice:
    """Notes what an agent sends through the proxy, after `change` has had its way with it."""

    def __init__(self, rig, agent, change=lambda body: body, pause=0):
        self.rig, self.agent, self.sent = rig, agent, []
        body, ask = agent.body, agent.ask

        async def noting():
            rig.skew += pause * (len(self.sent) % 10 == 9)
            data = change(body())
            agent.body = lambda: data
            skew, reply = rig.skew, await ask()
            self.sent.append((data, skew, [part for message in reply.messages for part in message.parts]))
            return reply

        agent.ask = noting

    async def assert_honest(self):
        rig, ours = self.rig, self.rig.store.sums()[1]
        async with Provider(clock=rig.clock, prices=rig.provider.prices) as direct:
            self.agent.url = direct.url
            for body, rig.skew, parts in self.sent:
                direct.queue.append(Say(parts=parts))
                assert (await self.agent.post(body))[0] == 200
        assert ours.edits
        assert ours.baseline_tokens == pytest.approx(direct.totals.input + direct.totals.output, rel=0.02)
        assert ours.baseline_units == pytest.approx(direct.totals.units, rel=0.02)


async def long_run(rig, agent):
    await rig.work(agent, 16)
    await rig.ask(agent, Say(calls=[("context_tree_query", {"ids": ["m2", "m3"]})]), Say("Found."))
    agent.say("Go on.")
    await rig.talk(agent, 14)


@pytest.mark.parametrize("pause", [0, 4000], ids=["warm cache", "cache expires"])
async def test_a_client_that_appends(start, protocol, pause):
    rig = await start(window=14_000)
    twice = Twice(rig, rig.agent(protocol), pause=pause)
    await long_run(rig, twice.agent)
    await twice.assert_honest()


@pytest.mark.parametrize(
    "habit", [habits.retrieved_text, habits.status_message, habits.sliding, habits.time_in_the_first_message]
)
@pytest.mark.parametrize(("name", "model"), [("chat", "m"), ("messages", "m"), ("responses", "gpt-5.6-sol")])
async def test_a_client_that_does_more_than_append(start, name, model, habit):
    rig = await start(window=9000, advertised=True, model=model, prices=look_up(model, "").prices)
    agent = rig.agent(PROTOCOLS[name], False, tools=(), model=model, system=prose(3000))
    habits.Client(agent, habit)
    twice = Twice(rig, agent)
    await rig.talk(agent, 22, 3000)
    await twice.assert_honest()


async def test_a_client_with_the_time_in_its_system_prompt(start, protocol):
    rig = await start(window=9000)
    twice = Twice(rig, rig.agent(protocol, False), lambda body: body.replace(b"careful", b"%d" % len(twice.sent)))
    await rig.talk(twice.agent, 22, 3000)
    await twice.assert_honest()


def unmarking(*keys):
    def change(body):
        fields = loads(body)
        for key in keys:
            fields[key] = loads(dumps(fields[key]).replace(b',"cache_control":{"type":"ephemeral"}', b""))
        return dumps(fields)

    return change


@pytest.mark.parametrize("unmarked", [("system", "messages"), ("messages",)], ids=["nothing", "its system prompt"])
async def test_a_client_that_marks_no_more_than(start, unmarked):
    rig = await start(window=24_000)
    twice = Twice(rig, rig.agent(MESSAGES, system=LONG_SYSTEM), unmarking(*unmarked), pause=4000)
    await long_run(rig, twice.agent)
    await twice.assert_honest()


async def test_a_history_that_would_have_reached_a_dearer_tier(start, monkeypatch):
    prices = Prices(tiers=(Tier(20_000, 2, 0.2, 2.5, 4, 7.5),))
    monkeypatch.setattr("proxy.upstream.models.look_up", lambda *_: Listing(prices))
    rig = await start(window=14_000, prices=prices)
    twice = Twice(rig, rig.agent(CHAT))
    await long_run(rig, twice.agent)
    await twice.assert_honest()


async def test_the_history_does_not_jump_when_the_view_takes_more_tokens_a_byte(start):
    def report(seen, usage):
        return Usage(
            usage.input + 150 * sum(len(part.text) < 1000 for one in seen.messages for part in one.of("result"))
        )

    rig = await start({"pruning": {"mode": "manual"}}, report=report)
    agent = rig.agent(CHAT)
    await rig.work(agent, 12)
    tailfold(rig.folder, "prune", rig.store.conversations()[0].id)
    await rig.work(agent, 3)
    sizes = [reply.history_tokens for reply in rig.tree().replies.values()]
    assert rig.edits("prune")
    assert [two - one for one, two in pairwise(sizes[1:])] == pytest.approx([sizes[2] - sizes[1]] * 13, rel=0.1)


async def test_a_client_that_leaves_its_history_with_the_provider(start):
    rig = await start(window=14_000, memory=Memory())
    agent, whole, previous = rig.agent(RESPONSES, stream=False), [], {}
    for _ in range(30):
        whole.append(agent.body())
        fields = loads(whole[-1])
        fields |= {"input": fields["input"][-1:], **previous}
        rig.provider.queue[:] = [Say(prose(1500))]
        reply = RESPONSES.reply(loads((await agent.post(dumps(fields)))[1]))
        agent.history += reply.messages
        agent.say(prose(1500))
        previous = {"previous_response_id": reply.body["id"]}
    twice = Twice(rig, agent)
    answers = [message.parts for message in agent.history if message.role == "assistant"]
    twice.sent = [(body, 0, parts) for body, parts in zip(whole, answers, strict=True)]
    await twice.assert_honest()
