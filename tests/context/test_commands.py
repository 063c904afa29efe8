import pytest

from proxy.context.commands import Command, command_in, is_allowed, report, setting, stats
from proxy.log.entries import Totals
from tests.context.outcomes import PICTURE, chat, compacted, pruned
from tests.histories import step
from tests.situations import CHAT, situation, work


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("/compact", Command("compact", "")),
        (" /compact keep\nthe  schema ", Command("compact", "keep the schema")),
        ("<system-reminder>Be brief.</system-reminder>/pruner", Command("", "")),
        ("/pruner Prune-On auto", Command("prune-on", "auto")),
        ("/pruner compact", Command("help", "")),
        ("/pruner is a command, I think", None),
        ("/compacted", None),
        ("What does /compact do?", None),
        ("/compact " + "x" * 5000, None),
    ],
)
def test_only_a_whole_message_is_a_command(text, command):
    assert command_in(situation(task=text)) == command


def test_no_command_comes_from_a_tool_with_an_image_or_against_the_settings():
    with_picture = CHAT.message({"role": "user", "content": [{"type": "text", "text": "/compact"}, PICTURE]})
    others = [situation(step(CHAT, "/compact")), situation([with_picture])]
    others += [situation([CHAT.message({"role": "assistant", "content": "/compact"})])]
    others += [situation(task="/compact", settings=one) for one in ({"commands": False}, {"observe_only": True})]
    assert not any(map(command_in, others))


def test_settings_and_costs_are_the_owners():
    verbs = [Command(verb, "") for verb in ("compact", "now", "status", "off", "stats")]
    assert [is_allowed(situation(), one) for one in verbs] == [True, True, True, False, False]
    assert all(is_allowed(situation(settings={"command_settings": True}), one) for one in verbs)


@pytest.mark.parametrize(
    ("verb", "argument", "changed"),
    [
        ("model", "small", {"summarizer": {"model": "small"}}),
        ("model", "default", {"summarizer": {"model": None}}),
        ("model", "", {}),
        ("max-chars", "900", {"pruning": {"max_chars_per_result": 900}}),
        ("max-chars", "-1", {}),
        ("on", "", {"pruning": {"mode": "auto"}}),
        ("off", "", {"pruning": {"mode": "off"}}),
        ("prune-on", "Manual", {"pruning": {"mode": "manual"}}),
        ("prune-on", "often", {}),
    ],
)
def test_a_setting_changes_only_for_a_valid_argument(verb, argument, changed):
    assert setting(situation(settings={"pruning": {"mode": "off"}}), Command(verb, argument))[0] == changed


@pytest.mark.parametrize(
    ("build", "verb", "words"),
    [
        (situation, "", "Window: not known yet"),
        (lambda: situation(window=8000), "status", "8,000 tokens (from: server)"),
        (situation, "settings", "pruning.protect_tools: []"),
        (situation, "tree", "Nothing is out of view."),
        (lambda: pruned(situation(work(900, 900))), "tree", "m2: read result, 2,700 characters"),
        (lambda: pruned(situation(work(*[400] * 63))), "tree", "(2 earlier stubs)"),
        (lambda: compacted(chat(9000)), "tree", "m0 to m19: in the record"),
        (situation, "what", "/compact"),
    ],
)
def test_a_report_says_what_is_so(build, verb, words):
    assert words in report(build(), verb, "c1")


def test_money_is_named_only_where_prices_are_known():
    totals = {"units": 50, "baseline_units": 100, "dollars": 1.0, "baseline_dollars": 2.0}
    assert "50% of the cost with no proxy ($1.00 against $2.00)" in stats(Totals(**totals))
    assert "$" not in stats(Totals(**totals, unpriced=1)) and "no figures" in stats(None)
