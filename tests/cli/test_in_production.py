"""What an operator sees of a real process: its log, its metrics, its tenants and its pools of keys."""

import json
from hashlib import sha256

import aiohttp
import pytest

from proxy.protocols import PROTOCOLS
from proxy.simulation.agent import Agent
from proxy.simulation.provider import Provider
from tests.cli.serving import run
from tests.rig import prose, until
from tests.servers import RawUpstream, Served, replying, response
from tests.store.logs import files_hold

CHAT = PROTOCOLS["chat"]
KEY = "sk-a-key-that-is-quoted"


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


def exchanges(served):
    return [line for line in map(json.loads, served.log.splitlines()) if line["event"] == "exchange"]


async def test_each_request_leaves_one_line_and_one_count_and_no_key(http, tmp_path):
    answer = json.dumps({"choices": [{"message": {"role": "assistant", "content": "Hi."}}]}).encode()
    refusal = json.dumps({"error": {"message": f"Slow down, {KEY}."}}).encode()
    async with RawUpstream(replying(response(answer))) as upstream, Served(http, tmp_path, upstream.url) as served:
        agent = Agent(http, served.url, CHAT, stream=False, key=KEY, model="m1", headers={"x-request-id": "theirs"})
        agent.say("Hello.")
        assert (await agent.post(agent.body()))[0] == 200
        upstream.script = replying(response(refusal, b"429 Too Many Requests", b"X-Request-Id: req_7"))
        assert (await agent.post(agent.body()))[0] == 429
        assert (await http.get(f"{served.url}/v1/models?key={KEY}")).status == 429
        await until(lambda: len(exchanges(served)) == 3)
        metrics = await (await http.get(f"{served.url}/_tailfold/metrics")).text()
    answered, refused, relayed = exchanges(served)
    assert (answered["level"], answered["status"], answered["client_request"]) == ("info", 200, "theirs")
    assert (refused["level"], refused["model"], refused["upstream_request"]) == ("warning", "m1", "req_7")
    assert refused["conversation"] and refused["request"]
    assert (relayed["status"], relayed["path"], relayed["upstream_request"]) == (429, "/v1/models", "req_7")
    assert f'tailfold_exchanges_total{{model="m1",status="429",upstream="{upstream.url}"}} 1.0' in metrics
    assert files_hold(tmp_path, "Slow down") and not files_hold(tmp_path, KEY)


async def test_a_pool_of_keys_has_one_conversation_and_a_tenant_can_be_forgotten(http, tmp_path):
    keys = ["sk-one", "sk-two", "sk-three"]
    pools = json.dumps({"gateway": {"sha256": [sha256(key.encode()).hexdigest() for key in keys]}})
    async with Provider() as provider, Served(http, tmp_path, provider.url, TAILFOLD_KEY_POOLS=pools) as served:
        for tenant in ("acme", "other"):
            agent = Agent(http, served.url, CHAT, headers={"x-tailfold-scope": tenant})
            for agent.key in keys * 2:
                agent.say(f"The plans of {tenant}: {prose(100)}")
                await agent.ask()
        assert [seen.headers["authorization"] for seen in provider.answered] == [f"Bearer {key}" for key in keys * 4]
        assert len({line["conversation"] for line in exchanges(served)}) == 2
        assert await run("forget", "--scope", "acme", "--data-dir", tmp_path / "data") == (
            0,
            "Forgot 1 conversation.\n",
        )
        assert files_hold(tmp_path, "plans of other") and not files_hold(tmp_path, "plans of acme")
