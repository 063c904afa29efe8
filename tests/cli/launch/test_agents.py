"""Where each agent's key would go. A pointed URL is spelled `proxy(URL)` here."""

import json

import pytest

from proxy.cli.launch.agents import point
from proxy.cli.launch.launch import Launch
from proxy.config_checks import ConfigError

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
OTHER, LOCAL = "https://other.example/v1", "http://localhost:8080"
BOTH_KEYS = {"OPENAI_API_KEY": "a", "ANTHROPIC_API_KEY": "b"}
MINE = f'model_provider = "mine"\n[model_providers.mine]\nbase_url = "{OTHER}"\n'


@pytest.fixture
def pointed(tmp_path, monkeypatch):
    """Files are named from the home, and the agent starts in its `project` folder."""
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    (home / "project").mkdir(parents=True)
    scratch.mkdir()
    monkeypatch.chdir(home / "project")

    def launched(*command, upstream=None, files=None, **environ):
        for name, text in (files or {}).items():
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).write_bytes((text if isinstance(text, str) else json.dumps(text)).encode())
        before = {path: path.is_file() and path.read_bytes() for path in home.rglob("*")}
        environ["HOME"] = str(home)
        point(launch := Launch(command[0], list(command[1:]), environ, upstream, "proxy({})".format, scratch))
        assert {path: path.is_file() and path.read_bytes() for path in home.rglob("*")} == before
        return launch

    return launched


def test_each_variable_that_is_set_leads_where_it_did_and_the_others_stay_unset(pointed):
    environ = pointed("mine", OPENAI_API_BASE=OTHER, ANTHROPIC_BASE_URL=LOCAL, **BOTH_KEYS).environ
    assert (environ["OPENAI_API_BASE"], environ["ANTHROPIC_BASE_URL"]) == (f"proxy({OTHER})/v1", f"proxy({LOCAL})")
    assert "OPENAI_BASE_URL" not in environ


@pytest.mark.parametrize(
    ("upstream", "environ", "names"),
    [
        (OPENAI, BOTH_KEYS, {"OPENAI_BASE_URL"}),
        (ANTHROPIC + "/v1", BOTH_KEYS, {"ANTHROPIC_BASE_URL"}),
        (OTHER, BOTH_KEYS, {"OPENAI_BASE_URL"}),
        ("https://other.example/anthropic", BOTH_KEYS, {"ANTHROPIC_BASE_URL"}),
        ("https://other.example", {"ANTHROPIC_AUTH_TOKEN": "b"}, {"ANTHROPIC_BASE_URL"}),
        (LOCAL, {}, {"OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"}),
        (LOCAL + "/v1", {"ANTHROPIC_BASE_URL": ANTHROPIC}, {"OPENAI_BASE_URL"}),
    ],
)
def test_an_upstream_gets_only_the_requests_of_the_api_that_it_stands_for(pointed, upstream, environ, names):
    changed = pointed("mine", upstream=upstream, **environ).environ
    assert {name for name, url in changed.items() if "BASE_URL" in name and f"proxy({upstream})" in url} == names


@pytest.mark.parametrize(
    ("command", "given", "cause"),
    [
        (["mine"], BOTH_KEYS, "pass --upstream"),
        (["mine"], BOTH_KEYS | {"upstream": "https://other.example"}, "set OPENAI_BASE_URL or ANTHROPIC_BASE_URL"),
        (["claude"], {"upstream": OPENAI}, "--upstream is OpenAI's"),
        (["claude"], {"CLAUDE_CODE_USE_BEDROCK": "1"}, "CLAUDE_CODE_USE_BEDROCK"),
        (["claude"], {"CLAUDE_CODE_USE_MANTLE": "yes"}, "CLAUDE_CODE_USE_MANTLE"),
        (["claude"], {"CLAUDE_CODE_USE_ANTHROPIC_AWS": " On"}, "CLAUDE_CODE_USE_ANTHROPIC_AWS"),
        (["claude"], {"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "true"}, "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"),
        (["claude"], {"files": {"project/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": OTHER}}}}, "project"),
        (["claude"], {"files": {".claude/settings.json": "{oops"}}, r"settings\.json: not valid"),
        (["claude", "--settings", "missing.json"], {}, "missing.json is not a file"),
        (["codex"], {"upstream": ANTHROPIC}, "--upstream is Anthropic's"),
        (["codex"], {"OPENAI_API_KEY": "a"}, "how Codex is logged in"),
        (["codex", "exec"], {"OPENAI_BASE_URL": OTHER, "CODEX_API_KEY": "a"}, "OPENAI_BASE_URL"),
        (["codex", "--oss"], {}, "--local-provider"),
        (["codex", "-c", "model_provider=amazon-bedrock"], {}, "cannot be pointed"),
        (["aider"], {"files": {"project/.env": "OPENAI_API_BASE=${HOST}/v1"}}, "built from other variables"),
        (["aider"], {"files": {".aider.conf.yml": "api-key: [secret"}}, r"yml: not valid \(it is not YAML\)"),
        (["opencode", "--pure"], {}, "--pure"),
    ],
)
def test_it_names_the_cause_rather_than_guess(pointed, command, given, cause):
    with pytest.raises(ConfigError, match=cause):
        pointed(*command, **given)


def test_claude_code_goes_to_anthropic_unless_it_was_told_otherwise(pointed):
    launch = pointed("/opt/bin/claude", "-p", "hi", OPENAI_BASE_URL=OTHER)
    assert (launch.environ["ANTHROPIC_BASE_URL"], launch.arguments) == (f"proxy({ANTHROPIC})", ["-p", "hi"])


def test_a_base_url_in_claude_codes_settings_is_followed_and_overridden_with_the_users_own_flag_kept(pointed):
    files = {".claude/settings.json": "\ufeff" + json.dumps({"env": {"ANTHROPIC_BASE_URL": OTHER}})}
    launch = pointed("claude", '--settings={"model": "m"}', "-p", files=files, ANTHROPIC_BASE_URL=LOCAL)
    assert launch.arguments == ["--settings", str(launch.scratch / "settings.json"), "-p"]
    written = json.loads((launch.scratch / "settings.json").read_text())
    assert written == {"model": "m", "env": {"ANTHROPIC_BASE_URL": f"proxy({OTHER})"}}
    assert pointed("claude", "--setting-sources", "project").environ["ANTHROPIC_BASE_URL"] == f"proxy({ANTHROPIC})"


@pytest.mark.parametrize(
    ("arguments", "files", "key", "url"),
    [
        ([], {".codex/auth.json": {"OPENAI_API_KEY": "a"}}, "openai_base_url", OPENAI),
        (
            [],
            {".codex/auth.json": {"auth_mode": "chatgpt"}},
            "openai_base_url",
            "https://chatgpt.com/backend-api/codex",
        ),
        ([], {".codex/config.toml": f'openai_base_url = "{OTHER}"'}, "openai_base_url", OTHER),
        ([], {".codex/config.toml": "\ufeff" + MINE.replace("\n", "\r\n")}, "model_providers.mine.base_url", OTHER),
        (["-p", "work"], {".codex/work.config.toml": MINE}, "model_providers.mine.base_url", OTHER),
        (
            ["exec", "-c", f"model_providers.mine.base_url={LOCAL}"],
            {".codex/config.toml": MINE},
            "model_providers.mine.base_url",
            LOCAL,
        ),
    ],
)
def test_codex_is_given_one_more_setting_after_its_own(pointed, arguments, files, key, url):
    given = pointed("codex", *arguments, files=files).arguments
    at = len(arguments) if "-c" in arguments else 0
    assert given == [*arguments[:at], "-c", f'{key}="proxy({url})/v1"', *arguments[at:]]


def test_codex_with_a_local_provider_is_pointed_by_its_variable(pointed):
    environ = pointed("codex", "--oss", "--local-provider", "ollama").environ
    assert environ["CODEX_OSS_BASE_URL"] == "proxy(http://localhost:11434/v1)/v1"


@pytest.mark.parametrize(
    ("arguments", "files", "url"),
    [
        ([], {"project/.env": f"\ufeffexport OPENAI_API_BASE='{OTHER}' # mine\r\n#OPENAI_API_BASE=x\r\n"}, OTHER),
        ([], {".aider.conf.yml": f"set-env:\n- OPENAI_API_BASE={OTHER}", ".env": "OPENAI_API_BASE=x"}, OTHER),
        (["--openai-api-base", OTHER], {".aider.conf.yml": "openai-api-base: x"}, OTHER),
    ],
)
def test_aider_is_pointed_where_its_last_word_on_each_provider_led(pointed, arguments, files, url):
    given = pointed("aider", *arguments, "--", "a.py", files=files, OPENAI_API_BASE=LOCAL).arguments
    variables = dict(word.split("=", 2)[1:] for word in given if word.startswith("--set-env="))
    assert variables["OPENAI_BASE_URL"] == f"proxy({url})/v1"
    assert given[-2:] == ["--", "a.py"]


def test_where_aiders_files_name_no_base_url_it_is_pointed_by_the_setting_that_any_other_overrides(pointed):
    launch = pointed("aider", "a.py", ANTHROPIC_API_BASE=LOCAL)
    assert launch.arguments == ["a.py"] and "OPENAI_BASE_URL" not in launch.environ
    assert launch.environ["OPENAI_API_BASE"] == f"proxy({OPENAI})/v1"
    assert launch.environ["ANTHROPIC_API_BASE"] == f"proxy({LOCAL})"


def test_pi_and_opencode_load_the_plug_in_beside_their_own(pointed):
    assert pointed("pi", "-p", "hi").arguments[::2] == ["--extension", "-p"]
    assert pointed("pi", "install", "x").arguments == ["install", "x"]
    environ = pointed("opencode", OPENCODE_CONFIG_CONTENT='{"plugin": ["mine"], "model": "m"}').environ
    settings = json.loads(environ["OPENCODE_CONFIG_CONTENT"])
    assert (settings["model"], settings["plugin"][0], settings["plugin"][1][-12:]) == ("m", "mine", "/tailfold.js")


def test_an_http_proxy_is_kept_out_of_the_way_to_the_private_one(pointed):
    environ = pointed("claude", HTTPS_PROXY="http://corp.example", NO_PROXY="intranet").environ
    assert environ["NO_PROXY"] == "intranet,127.0.0.1" and "no_proxy" not in environ
