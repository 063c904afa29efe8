"""Paths as the providers' SDKs build them: through the proxy, each must arrive as it would have without it."""

import anthropic
import openai
import pytest

from proxy.simulation.provider import Provider

ASKED = {"model": "small", "messages": [{"role": "user", "content": "Hello."}]}
VERSION = {"api_key": "made-up", "api_version": "2025-04-01-preview"}


async def chat(client):
    async with client:
        await client.chat.completions.create(**ASKED)


async def responses(client):
    async with client:
        await client.responses.create(model="small", input="Hello.")


async def messages(client):
    async with client:
        await client.messages.create(**ASKED, max_tokens=9)


def unverified(sdk):
    """Loading the certificate authorities would take most of each test's time."""
    return {"http_client": sdk.DefaultAsyncHttpxClient(verify=False, trust_env=False)}


def plain(url):
    return openai.AsyncOpenAI(base_url=url, api_key="made-up", **unverified(openai))


def azure(url):
    return openai.AsyncAzureOpenAI(azure_endpoint=url, **VERSION, **unverified(openai))


def deployed(url):
    return openai.AsyncAzureOpenAI(azure_endpoint=url, azure_deployment="mine", **VERSION, **unverified(openai))


def claude(url):
    return anthropic.AsyncAnthropic(base_url=url, api_key="made-up", **unverified(anthropic))


@pytest.mark.parametrize("name", ["", "/work"], ids=["default", "named"])
@pytest.mark.parametrize(
    ("client", "ask", "before", "upstream", "after"),
    [
        (plain, chat, "/v1", "", "/v1"),
        (plain, chat, "/api/v1", "/api/v1/", ""),
        (plain, chat, "", "/.", "/v1"),
        (plain, responses, "/backend-api/codex", "/backend-api/codex", "/v1"),
        (plain, chat, "/v1beta/openai/", "/v1beta/openai/", "/v1"),
        (plain, chat, "/v1beta/openai/", "", "/v1beta/openai/"),
        (plain, chat, "/v1beta/openai/", "/v1beta/openai/", "/v1beta/openai/"),
        (plain, responses, "/openai/v1/", "/openai/v1", "/v1"),
        (plain, responses, "/openai/v1/", "", "/openai/v1"),
        (plain, chat, "/openai/deployments/mine", "/openai/deployments/mine", "/v1"),
        (azure, chat, "", "", ""),
        (azure, chat, "", "/openai", ""),
        (azure, chat, "", "/openai/v1", ""),
        (azure, chat, "/gateway", "/gateway", ""),
        (azure, responses, "", "", ""),
        (deployed, chat, "", "", ""),
        (deployed, responses, "", "", ""),
        (claude, messages, "", "/v1", ""),
        (claude, messages, "/anthropic", "/anthropic", ""),
    ],
)
async def test_a_request_is_managed_and_arrives_where_it_would_have(start, name, client, ask, before, upstream, after):
    rig = await start()
    url = rig.provider.url
    named = {"upstream": None, "upstreams": {"work": url + upstream}}
    rig.service.configure(rig.config(**(named if name else {"upstream": url + upstream})))
    await ask(client(url + before))
    await ask(client(rig.url + name + after))
    direct, proxied = rig.provider.seen
    assert proxied.path == direct.path
    assert len(rig.store.conversations()) == 1


async def test_an_azure_deployment_that_names_no_model_is_folded_under_its_own_name(start):
    rig = await start({"models": {"mine": {"context_window": 4000}}}, window=4000)
    history = [{"role": role, "content": f"{at} " * 900} for at in range(9) for role in ("user", "assistant")][:-1]
    path = "/openai/deployments/mine/chat/completions?api-version=2025-04-01-preview"
    async with rig.http.post(rig.url + path, json={"messages": history}, headers={"api-key": "made-up"}) as response:
        assert response.status == 200
    assert rig.provider.summaries and not rig.provider.overflows
    assert {(seen.path, seen.headers["api-key"]) for seen in rig.provider.seen} == {(path, "made-up")}


async def test_named_upstreams_keep_their_requests_and_their_conversations_apart(start, protocol):
    rig = await start()
    async with Provider() as second:
        rig.service.configure(rig.config(upstreams={"second": second.url}))
        agent = rig.agent(protocol)
        await agent.ask()
        agent.url += "/second"
        agent.say("And you?")
        await agent.ask()
    assert (len(rig.provider.seen), len(second.seen), len(rig.store.conversations())) == (1, 1, 2)


async def test_a_misspelled_name_gets_a_list_of_the_names_and_sends_the_key_nowhere(start, protocol):
    rig = await start()
    rig.service.configure(rig.config(upstreams={"second": "http://second.invalid"}))
    agent = rig.agent(protocol)
    agent.url += "/secnod"
    status, body = await agent.post(agent.body())
    assert status == 404 and b"/second" in body
    assert not rig.provider.seen


async def test_a_generation_route_that_is_only_relayed_is_noted_once(start, logged):
    rig = await start()
    rig.service.configure(rig.config(upstreams={"second": "http://second.invalid"}))
    gemini = "/v1beta/models/one:streamGenerateContent"
    for path in ("/api/chat", "/api/chat", "/api/show", "/v1/embeddings", gemini):
        async with rig.http.post(rig.url + path, json=ASKED) as response:
            assert "no such route" in await response.text()  # the provider's own answer
    notes = [line for line in logged.getvalue().splitlines() if "route_not_managed" in line]
    assert len(notes) == 2 and "/api/chat" in notes[0]


async def test_a_managed_route_behind_a_prefix_is_relayed_with_a_note(start, logged):
    rig = await start()
    await messages(claude(f"{rig.url}/anthropic"))
    assert rig.provider.seen[-1].path == "/anthropic/v1/messages"
    assert "route_not_managed" in logged.getvalue()


async def test_a_pruning_header_that_names_no_mode_is_refused_with_the_choices(start):
    rig = await start()
    async with rig.http.post(f"{rig.url}/v1/chat/completions", json=ASKED, headers={"x-tailfold-pruning": "x"}) as got:
        assert got.status == 400 and "every-turn" in await got.text()
    assert not rig.provider.seen
