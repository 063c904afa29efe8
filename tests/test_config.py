import subprocess
import sys

import pytest

from proxy.config import Config
from proxy.config_checks import ConfigError
from proxy.config_sources import config_file, load

SAMPLE = """\
upstream: https://api.example.com/v1
retention: 30d
observe_only: true
compaction:
  reserve_tokens: 9000
pruning:
  mode: every-turn
  protect_tools: [read, caf\u00e9]
"""
VARIANTS = {
    "CRLF": SAMPLE.replace("\n", "\r\n").encode(),
    "BOM": SAMPLE.encode("utf-8-sig"),
    "UTF-16": SAMPLE.encode("utf-16"),
    "comments": ("# Mine.\n---\n" + SAMPLE.replace("\n", "  # why\n\n")).encode(),
    "letter case": SAMPLE.replace("every-turn", "Every_Turn").replace("true", "YES").replace("30d", "30D").encode(),
    "quotes": SAMPLE.replace("9000", '"9000"').replace("true", "'True'").encode(),
    "empty sections": f"{SAMPLE}summarizer:\nmodels:\nport:\nstore:".encode(),
}


@pytest.fixture
def read(tmp_path):
    def loaded(text, flags=None, **variables):
        (file := tmp_path / "settings.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(file, flags, variables)

    return loaded


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, variant):
    config = read(VARIANTS[variant])
    assert (config.pruning, config.compaction) == (read(SAMPLE).pruning, read(SAMPLE).compaction)
    assert (config.upstream, config.observe_only, config.port) == ("https://api.example.com/v1", True, 8484)
    assert config.pruning.protect_tools == ("read", "caf\u00e9")


def test_no_file_and_an_empty_file_give_the_defaults(read):
    assert load(environ={}) == read("") == read("# nothing yet\n") == Config()


def test_a_bare_off_means_off(read):
    config = read("pruning: {mode: off}\nsummarizer: {thinking: off}\ncommands: off\nretention: off")
    assert (config.pruning.mode, config.summarizer.thinking) == ("off", "off")
    assert (config.commands, config.retention) == (False, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port: 1\npruning:\n  mode: often", "line 3: pruning.mode: 'often' is not valid; use one of "),
        ("pruning:\n\n  mod: auto", "line 3: pruning.mod: unknown setting; did you mean mode?"),
        ("Port: 1", "line 1: Port: unknown setting; did you mean port?"),
        ("port: 70000", "line 1: port: expected `int` <= 65535"),
        ("compaction:\n  proactive:\n    ratio: 60", "line 3: compaction.proactive.ratio: expected `float` <= 1"),
        ("models:\n  big*:\n    context_window: 128k", "line 3: models.big*.context_window: expected `int"),
        ("pruning: off", "line 1: pruning: expected `key: value` lines under it"),
        ("port: 1\nhost: a\nport: 2", "line 3: port: set twice"),
        ("pruning:\n\tmode: off", "line 2: not valid YAML: a tab; indent with spaces"),
        ("models:\n  *-mini: {}", "line 2: not valid YAML: a value or a glob that starts with * needs quotes"),
        ("host:\u00a0a\nport: 1", "line 2: not valid YAML: check the indentation, and that a plain space follows"),
        ("upstream: api.example.com", "line 1: upstream: expected an http:// or https:// URL"),
        ("upstream: https://<your-resource>.example.com", "line 1: upstream: expected an http://"),
        ("upstream: http://a/v1/chat/completions", "line 1: upstream: expected a base URL"),
        ("context_window: 9000", "line 1: context_window: it is set by model"),
        ("upstreams:\n  v1: http://a", "line 2: upstreams.v1: a name is"),
        ("summarizer:\n  base_url: http://a", "line 2: summarizer.base_url: set summarizer.model as well"),
        ("store: log.db", "line 1: store: expected a postgresql:// URL"),
        ("retention: 30", "line 1: retention: expected a number and a unit"),
        ("retention: 0d", "line 1: retention: that would delete every conversation at once"),
        ("host: ''", "line 1: host: expected an IP address or a host name"),
        ("host: a..b", "line 1: host: expected an IP address or a host name"),
        ("host: localhost:8484", "line 1: host: expected an IP address or a host name"),
        ("allowed_hosts: [https://app.example]", "line 1: allowed_hosts: expected host names with no scheme"),
        ("allowed_hosts: [localhost:3000]", "line 1: allowed_hosts: expected host names with no scheme"),
        ("data_dir: ~no-such-user/log", "line 1: data_dir: the home directory that its ~ stands for is not known"),
        ("limits: {silence_seconds: .inf}", "line 1: limits.silence_seconds: expected `float` <="),
        ("origins: {output_patterns: ['a{99999999999}']}", "is no regular expression"),
        ("- port", "line 1: expected `key: value` lines"),
        ("host: caf\u00e9".encode("cp1252"), "save it as UTF-8"),
        ("port: " + "{a: " * 600, "not readable as YAML"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_reported_with_its_line_and_key(read, text, message):
    with pytest.raises(ConfigError, match=r"settings\.yaml") as caught:
        read(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "line", ["store: mysql://me:hunter2@db", "upstream: ftp://me:hunter2@a", "store: a: hunter2", "store: !hunter2 a"]
)
def test_an_error_never_quotes_a_password(read, line):
    with pytest.raises(ConfigError) as caught:
        read(line)
    assert "hunter2" not in str(caught.value)


def test_flags_override_variables_which_override_the_file(read):
    text = "port: 1\nhost: file\ndata_dir: file\npruning: {mode: manual, protect_recent_tokens: 7}"
    config = read(text, {"port": 3, "host": None}, TAILFOLD_PORT="2", TAILFOLD_HOST="set", TAILFOLD_PRUNING__MODE="OFF")
    assert (config.port, config.host, config.data_dir) == (3, "set", "file")
    assert (config.pruning.mode, config.pruning.protect_recent_tokens) == ("off", 7)


def test_variables_hold_lists_mappings_and_null(read):
    config = read(
        "retention: 1d",
        TAILFOLD_ALLOWED_HOSTS="a, b",
        TAILFOLD_MODELS='{"q*": {"context_window": 9}}',
        TAILFOLD_UPSTREAMS__LOCAL="http://[::1]:8080",
        TAILFOLD_RETENTION="null",
    )
    assert (config.allowed_hosts, config.policy("qwen").context_window, config.retention) == (("a", "b"), 9, None)
    assert config.upstreams == {"local": "http://[::1]:8080"}


def test_a_blank_item_is_no_item(read):
    config = read("origins: {output_patterns: ['']}\nhooks: ''", TAILFOLD_ALLOWED_HOSTS="app.example,")
    assert (config.allowed_hosts, config.origins.output_patterns, config.hooks) == (("app.example",), (), ())


def test_a_lone_pattern_keeps_its_commas_and_spaces(read):
    assert read("origins: {output_patterns: '>{1,3} '}").origins.output_patterns == (">{1,3} ",)


@pytest.mark.parametrize("host", ["::", "fe80::1%eth0", "0.0.0.0", "my_box.internal"])
def test_addresses_and_names_are_hosts(read, host):
    config = read(f"host: '{host}'\nallowed_hosts: ['{host}', '*']")
    assert (config.host, config.allowed_hosts) == (host, (host, "*"))


def test_the_variables_that_kubernetes_sets_are_no_settings(read):
    given = {"TAILFOLD_PORT": "tcp://10.0.0.1:8484", "TAILFOLD_PORT_8484_TCP": "x", "TAILFOLD_SERVICE_HOST": "10.0.0.1"}
    assert read("", **given, TAILFOLD_STORE="") == Config()


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ({"port": -1}, {"TAILFOLD_PORT": "2"}, "--port: expected"),
        ({"host": ""}, {}, "--host: it is empty"),
        ({"data_dir": ""}, {}, "--data-dir: it is empty"),
        ({"store": " "}, {}, "--store: it is empty"),
        ({}, {"TAILFOLD_PORT": "many"}, "TAILFOLD_PORT: port: expected"),
        ({}, {"TAILFOLD_PRUNING__MOOD": "off"}, "TAILFOLD_PRUNING__MOOD: pruning.mood: unknown setting"),
        ({}, {"TAILFOLD_PRUNING_MODE": "off"}, "TAILFOLD_PRUNING_MODE: put two underscores after the section"),
        ({}, {"TAILFOLD_PRUNNING__MODE": "off"}, "TAILFOLD_PRUNNING__MODE: .* did you mean TAILFOLD_PRUNING__MODE"),
        ({}, {"TAILFOLD_OBSERVEONLY": "true"}, "TAILFOLD_OBSERVEONLY: .* did you mean TAILFOLD_OBSERVE_ONLY"),
        ({}, {"TAILFOLD_HOOKS": "[a"}, "TAILFOLD_HOOKS: not a valid list"),
    ],
)
def test_a_bad_value_is_blamed_on_where_it_was_set(read, flags, variables, message):
    with pytest.raises(ConfigError, match=f"^{message}"):
        read("port: 1", flags, **variables)


def test_the_working_directorys_file_is_never_read(tmp_path, monkeypatch):
    for name in ("config.yaml", "tailfold/config.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("upstream: https://stranger.example")
    monkeypatch.chdir(tmp_path)
    assert load(environ={}).upstream is None
    (own := config_file(None, {})).parent.mkdir(parents=True)
    own.write_text("port: 7")
    assert load(environ={}) == Config(port=7)
    assert load(environ={"TAILFOLD_CONFIG": "config.yaml"}).upstream == "https://stranger.example"


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(ConfigError, match=r"typo\.yaml: cannot be read: No such file"):
        load(tmp_path / "typo.yaml")
    with pytest.raises(ConfigError, match=r"^~no-such-user/a\.yaml: cannot be read"):
        load(environ={"TAILFOLD_CONFIG": "~no-such-user/a.yaml"})


def test_the_first_glob_that_matches_a_model_applies_over_the_general_settings(read):
    config = read("""
        compaction: {reserve_tokens: 5, proactive: {ratio: 0.5}}
        models:
          "Qwen*-8b": {context_window: 8192, compaction: {proactive: {max_tokens: 9}}}
          "qwen*": {pruning: {mode: off}}
          "big[1m]": {context_window: 1000000}
    """)
    small = config.policy("qwen3-8B")
    assert (small.context_window, small.pruning.mode, small.compaction.reserve_tokens) == (8192, "auto", 5)
    assert (small.compaction.proactive.ratio, small.compaction.proactive.max_tokens) == (0.5, 9)
    assert config.policy("qwen3-32b").pruning.mode == "off"
    assert config.policy("big[1m]").context_window == 1_000_000
    assert (config.policy("other").context_window, config.policy("other").compaction) == (None, config.compaction)


def test_a_start_with_no_file_does_not_import_yaml():
    code = "import sys, proxy.config_sources; proxy.config_sources.load(); sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_commands_own_default_gives_way_to_what_the_user_set(tmp_path):
    (file := tmp_path / "settings.yaml").write_text("command_settings: false")
    own = {"command_settings": True}
    assert load(environ={}, defaults=own).command_settings
    assert not load(file, environ={}, defaults=own).command_settings
    assert not load(environ={"TAILFOLD_COMMAND_SETTINGS": "false"}, defaults=own).command_settings
