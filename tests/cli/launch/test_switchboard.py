from contextlib import asynccontextmanager

import aiohttp

from proxy.cli.launch.switchboard import Switchboard
from proxy.config_checks import from_values
from proxy.protocols import PROTOCOLS
from proxy.simulation.agent import Agent
from proxy.simulation.provider import Provider


@asynccontextmanager
async def answering(folder, upstream=None):
    board = Switchboard(from_values({"data_dir": str(folder)}), upstream)
    async with board.service, board.answering() as url, aiohttp.ClientSession() as http:
        yield http, url


async def chat(http, url, base):
    async with http.post(url, data=base) as answer:
        agent = Agent(http, await answer.text(), PROTOCOLS["chat"])
    agent.say("Hello.")
    await agent.ask()


async def test_an_upstream_stands_for_the_first_provider_and_not_for_one_that_the_agent_switches_to(tmp_path):
    async with Provider() as given, Provider() as second, answering(tmp_path, given.url) as (http, url):
        for base in ("https://first.invalid/v1", f"{second.url}/.", "https://first.invalid/v1"):
            await chat(http, url, base)
    assert [seen.path for seen in given.seen] == ["/v1/chat/completions"] * 2
    assert [seen.path for seen in second.seen] == ["/chat/completions"]


async def test_a_key_for_one_company_is_not_sent_to_an_upstream_at_another(tmp_path):
    async with (
        answering(tmp_path, "https://one.invalid/v1") as (http, url),
        http.post(url, data="https://two.invalid/v1") as answer,
    ):
        assert answer.status == 400 and "key is for two.invalid" in await answer.text()


async def test_only_whoever_has_the_secret_can_add_an_upstream_and_only_a_web_address(tmp_path):
    async with answering(tmp_path) as (http, url):
        async with http.post(url[:-1], data="https://one.invalid") as answer:
            assert answer.status == 404
        async with http.post(url, data="not a URL") as answer:
            assert answer.status == 400 and "expected an http" in await answer.text()
