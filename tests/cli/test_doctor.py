import asyncio
import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import typer

from proxy.cli.doctor_command import command
from proxy.protocols import PROTOCOLS
from tests.cli.serving import run
from tests.upstream.mock import Mock, listing

KEY = "sk-made-up-0123456789"
ONE = {"/v1/models": listing({"id": "small", "max_model_len": 9000})}


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """Run the command in a thread, so that the test's servers can answer it. Returns its status and its output."""
    monkeypatch.setenv("THE_KEY", KEY)

    def call(settings, options):
        file, output = Path(tmp_path / "config.yaml"), io.StringIO()
        file.write_text(settings)
        try:
            with redirect_stdout(output):
                command(config=file, **options)
        except typer.Exit as ending:
            return ending.exit_code, re.sub(" +", " ", output.getvalue())
        except SystemExit as ending:
            return 1, ending.code

    return lambda settings="", **options: asyncio.to_thread(call, settings, options)


async def test_a_healthy_set_up_passes_and_no_key_is_sent_unasked():
    async with Mock(ONE) as server:
        status, output = await run("doctor", "--upstream", server.url, OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
    assert status == 0
    topics = [line.split()[1] for line in output.splitlines()]
    assert topics == ["config", "vocabulary", "store", "upstream", "window", "prices"]
    assert "small: 9,000 tokens, from the server" in output
    assert not any(KEY in str(request.headers) for request in server.seen)


async def test_it_says_where_each_window_comes_from(doctor):
    async with Mock(ONE) as server:
        settings = f"upstream: {server.url}\nmodels: {{small: {{context_window: 12000}}}}"
        status, output = await doctor(settings, models=["small", "gpt-4o", "other"])
    assert status == 0
    assert "small: 12,000 tokens, from the config" in output
    assert "the config says 12,000, but the server only 9,000" in output
    assert "gpt-4o: 128,000 tokens, from the catalogue" in output
    assert "gpt-4o: input $2.5, cache read $1.25, cache write $2.5, output $10 a million tokens" in output
    assert "other: not among those that the server lists" in output
    assert "other: unknown until its first overflow" in output


@pytest.mark.parametrize("name", ["chat", "messages"])
async def test_it_shows_the_window_that_the_proxy_learned_with_the_same_key(doctor, start, name):
    rig = await start(window=8000)
    await rig.talk(rig.agent(PROTOCOLS[name], key=KEY), 10)
    options = {"upstream": rig.provider.url, "data_dir": str(rig.folder), "messages": name == "messages"}
    assert "8,000 tokens, learned from an overflow" in (await doctor(**options, api_key_env="THE_KEY"))[1]
    assert "simulated: unknown" in (await doctor(**options))[1]


async def test_it_lists_learned_windows_without_their_key_and_clears_them_for_a_running_proxy(
    doctor, start, monkeypatch
):
    monkeypatch.setattr("proxy.upstream.models._SHARED_EVERY", 0)
    rig = await start(window=8000)
    await rig.talk(rig.agent(PROTOCOLS["chat"]), 10)
    options = {"upstream": rig.provider.url, "data_dir": str(rig.folder)}
    assert re.search("learned +simulated: 8,000 tokens", (await doctor(**options))[1])
    assert "cleared" in (await doctor(**options, clear=True))[1]
    assert "8,000" not in (await doctor(**options))[1]
    rig.provider.window = 80_000
    await rig.talk(rig.agent(PROTOCOLS["chat"]), 10)
    assert not rig.edits()


@pytest.mark.parametrize(
    ("answer", "variable", "status", "line"),
    [
        (401, None, 0, "note upstream .*wants a key"),
        (401, "THE_KEY", 1, "FAIL upstream .*refuses the key"),
        (404, None, 0, "note upstream .*no list of models at /v1/models"),
        (308, None, 1, "FAIL upstream .*redirects"),
        (503, None, 1, "FAIL upstream .*still starting"),
    ],
)
async def test_an_upstreams_answer_is_explained(doctor, answer, variable, status, line):
    async with Mock({"/v1/models": answer}) as server:
        result = await doctor(upstream=server.url, api_key_env=variable)
    assert result[0] == status
    assert re.search(line, result[1])


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ("", "FAIL upstream not set"),
        ("port: 1\nprunning: {}", "FAIL config .*line 2: prunning: unknown setting; did you mean pruning"),
        ("hooks: [no_such_module]", "FAIL config hooks: cannot load no_such_module"),
        ("summarizer: {api_key_env: NOT_SET}", "FAIL config .*summarizer.api_key_env"),
        ("data_dir: /dev/null/below", "FAIL store .*is not a directory"),
    ],
)
async def test_a_wrong_setting_fails(doctor, settings, line):
    status, output = await doctor(settings)
    assert status == 1
    assert re.search(line, output)


async def test_every_upstream_is_checked_but_a_key_goes_to_only_one(doctor):
    async with Mock(ONE) as first:
        async with Mock(ONE) as second:
            settings = f"upstreams: {{first: '{first.url}', second: '{second.url}'}}"
            assert "choose it with --upstream" in (await doctor(settings, api_key_env="THE_KEY"))[1]
            assert (await doctor(settings, api_key_env="THE_KEY", upstream="first"))[0] == 0
        assert {request.headers["authorization"] for request in first.seen} == {f"Bearer {KEY}"}
        assert not second.seen
        status, output = await doctor(settings)
    assert status == 1
    assert f"ok upstream {first.url}" in output
    assert re.search(f"FAIL upstream {second.url}: cannot connect .*refused", output)


async def test_no_credential_is_printed(doctor):
    async with Mock({"/v1/models?key=in-query": listing({"id": KEY}, {"id": "b"})}) as server:
        url = server.url.replace("//", "//user:in-login@") + "?key=in-query"
        outputs = [await doctor(upstream=url, api_key_env=name) for name in ("THE_KEY", KEY)]
    assert [status for status, _ in outputs] == [0, 1]
    assert not re.search(f"{KEY}|in-login|in-query", str(outputs))


async def test_a_servers_text_stays_text(doctor):
    async with Mock({"/v1/models": listing({"id": "\x1b]0;title\x07[red]a\nFAIL\u202e\ud83d"})}) as server:
        _, output = await doctor(upstream=server.url)
    assert r"\x1b]0;title\x07[red]a FAIL\u202e\ud83d: unknown" in output
    assert output.replace("\n", "").isprintable()
