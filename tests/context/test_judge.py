import pytest
from msgspec.structs import replace

from proxy.context.actions import Need, Trial
from proxy.context.judge import judge, wants_count, with_verdict
from proxy.context.lessons import (
    Blank,
    Cached,
    Counted,
    Guessed,
    NoRoomForOutput,
    NoUsageOption,
    Outgrown,
    Overflowed,
    Stated,
)
from proxy.context.refusals import MOST_RETRIES, VAGUE
from proxy.context.served import RECALL
from proxy.context.verdicts import Answered, Continue, Deliver, Refuse, Retry, Serve, Tried, Try
from proxy.context.windows import SMALLEST_REAL, Known
from proxy.log.beliefs import Beliefs
from proxy.log.entries import Window
from proxy.protocols.message import Reply, Usage
from tests.context.outcomes import (
    chat,
    compacted,
    falling_back,
    guessing,
    kinds,
    measured,
    pruned,
    question,
    refused,
    said,
)
from tests.histories import answer
from tests.situations import MESSAGES, RESPONSES, going_on, situation, talk, work

FIRST, SPENT = Tried(), Tried(retries=MOST_RETRIES)
TOO_LONG = "prompt is too long: {} tokens > {} maximum"
NO_FIGURE = "The prompt is too long."
NO_OUTPUT = "input and max_tokens exceed the context limit: {} + {} > {}"
SIGNATURE = "Invalid `signature` in `thinking` block"
JSON_ONLY = {"response_format": {"type": "json_object"}}


def rows(table):
    return pytest.mark.parametrize("row", table.values(), ids=table)


# Replies


@rows(
    {
        "a count is kept": ({}, said(9100), [Counted(9100, whole=True)]),
        "no usage": ({}, said(0), []),
        "an implausible count": ({}, said(300_000), []),
        "the same over a stated window": ({"window": 50_000}, said(300_000), []),
        "a stream's head is no count": ({}, said(9100, stage="head"), []),
        "a cache write": ({}, said(9100, written=9000), [Cached(), Counted(9100, whole=True)]),
        "one empty reply": ({}, said(9100, words=""), [Blank(True), Counted(9100)]),
        "the end of empty ones": ({"beliefs": Beliefs(blanks=1)}, said(0), [Blank(False)]),
        "more than is listed": ({"known": Known(listed=8000)}, said(9100), [Outgrown(9100), Counted(9100, True)]),
        "over the window, by request": ({"window": 9000, "fields": {"transforms": ["x"]}}, said(9100), None),
        "a request that is only logged": ({"passive": True, "window": 8000}, said(9100), []),
    }
)
def test_an_ordinary_reply_is_delivered(row):
    more, outcome, lessons = row
    expected = [Counted(9100, whole=True)] if lessons is None else lessons
    assert judge(chat(9000, **more), outcome, FIRST) == (Deliver(), expected)


@rows(
    {
        "counted over a stated window": (
            {"window": 8000},
            said(9100),
            [Counted(9100), Overflowed("usage", 9100)],
            8000,
        ),
        "no room to begin": ({}, said(6000, 0, "length", ""), [Guessed(6000), Overflowed("length", 6000)], 6000),
        "the same at a stated window": (
            {"window": 6000},
            said(6000, 0, "length", ""),
            [Overflowed("length", 6000)],
            6000,
        ),
        "read too little": (
            {},
            said(4000, least_tokens=6000),
            [Guessed(4000, truncates=True), Overflowed("truncation", 4000)],
            4000,
        ),
        "and stopped at the window": (
            {"fields": {"max_tokens": 900}},
            said(4000, 96, "length", least_tokens=6000),
            [Guessed(4096, truncates=True), Overflowed("truncation", 4000)],
            4096,
        ),
        "which confirms the metadata": (
            {"window": 8000},
            said(4000, least_tokens=6000),
            [Stated(Window(8000, "server", truncates=True)), Overflowed("truncation", 4000)],
            8000,
        ),
        "less than any window": (
            {},
            said(900, least_tokens=6000),
            [Guessed(SMALLEST_REAL, truncates=True), Overflowed("truncation", 900)],
            SMALLEST_REAL,
        ),
    }
)
def test_an_answer_to_a_part_of_the_prompt_is_asked_for_again_or_withheld(row):
    more, outcome, taught, window = row
    now = chat(9000, **more)
    verdict, lessons = judge(now, outcome, FIRST)
    assert lessons[-len(taught) :] == taught
    assert verdict == Retry("truncation", Need("truncation", "refused", window), otherwise=Refuse())
    assert judge(now, outcome, SPENT)[0] == Refuse()
    assert judge(now, replace(outcome, sent_on=True), FIRST) == (Deliver(), lessons)


def test_truncation_never_suggests_less_than_has_fitted_and_corrects_a_low_estimate():
    now = going_on(measured(chat(6000), 6000), talk(3000))
    assert judge(now, said(3500, least_tokens=8000), FIRST)[1][0] == Guessed(6000, truncates=True)
    assert judge(chat(7000, window=8000), said(4000, least_tokens=6000), FIRST)[1][0] == Counted(8800)


@pytest.mark.parametrize("now", [question(9000), chat(1500)], ids=["nothing could be dropped", "a small request"])
def test_no_answer_is_withheld_for_a_window_smaller_than_any_model_has(now):
    for outcome in (said(700, least_tokens=1000), said(700, 0, "length", "", sent_on=True)):
        verdict, lessons = judge(now, outcome, SPENT)
        assert verdict == Deliver() and "Guessed" not in kinds(lessons)


@rows(
    {
        "an unknown window": (9000, {}, True),
        "near a known one": (9000, {"window": 9500}, True),
        "far from it": (9000, {"window": 90_000}, False),
        "more has been read": (9000, {"known": Known(read_whole=20_000)}, False),
        "too small for any window": (1000, {}, False),
    }
)
def test_a_second_empty_reply_may_be_an_overflow_and_is_delivered_if_nothing_helps(row):
    tokens, more, retried = row
    verdict, lessons = judge(chat(tokens, beliefs=Beliefs(blanks=1), **more), said(0, words=""), FIRST)
    if retried:
        assert (verdict.remedy, verdict.otherwise, kinds(lessons)) == (VAGUE, Deliver(), ["Guessed", "Overflowed"])
    else:
        assert (verdict, lessons) == (Deliver(), [Blank(True)])


def test_the_real_request_follows_a_count_whatever_came_of_it():
    now = chat(9000)
    assert judge(now, said(9100, 1, "length", stage="count"), FIRST) == (Retry(""), [Counted(9100, whole=True)])
    assert judge(now, refused(now, NO_FIGURE, counts_only=True), FIRST) == (Retry(""), [])


def test_the_request_is_counted_only_for_suspect_usage():
    assert [wants_count(chat(9000), said(read)) for read in (0, 3000, 9000)] == [False, True, False]


LENGTH = Need("length stop", "unsendable")


@rows(
    {
        "unseen": ({}, {}, FIRST, Retry("length stop", LENGTH)),
        "half streamed": ({}, {"sent_on": True}, FIRST, Continue("length stop", LENGTH)),
        "inside a call": ({}, {"sent_on": True, "calls": ["read"]}, FIRST, Deliver()),
        "inside a JSON value": (JSON_ONLY, {"sent_on": True}, FIRST, Deliver()),
        "for the second time": ({}, {}, Tried(remedies=frozenset({"length stop"})), Deliver()),
        "with no retry left": ({}, {}, SPENT, Deliver()),
    }
)
def test_a_reply_that_the_window_cut_off_is_completed_where_it_can_be(row):
    fields, more, tried, expected = row
    verdict, lessons = judge(chat(9000, fields=fields), said(9100, 700, "length", **more), tried)
    assert (verdict, lessons[1:]) == (expected, [Guessed(9800), Overflowed("length", 9800)])


def test_a_length_stop_suggests_no_window_that_is_tiny_or_stated():
    tiny = judge(chat(600), said(700, 100, "length"), FIRST)
    stated = judge(chat(9000, window=9800), said(9100, 700, "length"), FIRST)
    assert (tiny[0], stated[0]) == (Deliver(), Retry("length stop", LENGTH))
    assert kinds(tiny[1]) == kinds(stated[1]) == ["Counted", "Overflowed"]


@rows(
    {
        "alone": ({}, {}, FIRST, True),
        "beside the client's": ({}, {"calls": [RECALL, "read"]}, FIRST, False),
        "in the last round": ({}, {}, Tried(served_rounds=3), False),
        "cut off": ({}, {"stop": "length"}, FIRST, False),
        "after a formatted answer": (JSON_ONLY, {}, FIRST, False),
        "before one": (JSON_ONLY, {"words": ""}, FIRST, True),
    }
)
def test_a_call_of_our_tool_is_served(row):
    fields, more, tried, again = row
    verdict, _ = judge(pruned(situation(work(900, 900), fields=fields)), said(0, **{"calls": [RECALL], **more}), tried)
    assert ([call.name for call in verdict.calls], verdict.again) == ([RECALL], again)


def test_a_withdrawn_tool_is_still_served_and_one_never_declared_is_the_clients():
    whole, call = situation(work(900, 900)), said(0, calls=[RECALL])
    assert isinstance(judge(falling_back(pruned(whole), "no additions"), call, FIRST)[0], Serve)
    assert judge(whole, call, FIRST)[0] == Deliver()


# Refusals


@rows(
    {
        "both figures": (TOO_LONG.format(9900, 8000), {}, [Counted(9900), Stated(Window(8000, "overflow"))], 8000),
        "a window above the estimate": (
            "The prompt is too long for the context window of 12000 tokens",
            {},
            [Counted(13_200), Stated(Window(12_000, "overflow"))],
            12_000,
        ),
        "a lower bound": (
            "The maximum context length is 9500 tokens, and your prompt contains at least 9501 input tokens",
            {},
            [Counted(10_451), Stated(Window(9500, "overflow"))],
            9500,
        ),
        "against a success": (
            TOO_LONG.format(9900, 8000),
            {"known": Known(read_whole=30_000)},
            [Counted(9900), Guessed(8000, stated=True)],
            8000,
        ),
        "above the config": (
            TOO_LONG.format(9900, 8000),
            {"settings": {"models": {"m": {"context_window": 7000}}}},
            [Counted(9900), Stated(Window(8000, "overflow"))],
            7000,
        ),
        "no figure, near a stated window": (NO_FIGURE, {"window": 10_000}, [Counted(11_000)], 10_000),
    }
)
def test_an_overflow_teaches_its_figures_and_is_retried_smaller(row):
    message, more, taught, window = row
    now = chat(9000, **more)
    verdict, lessons = judge(now, refused(now, message), FIRST)
    assert (verdict.need, lessons[:-1]) == (Need("overflow", "refused", window), taught)
    assert lessons[-1].sign == "overflow" and (verdict.remedy == VAGUE) == (message == NO_FIGURE)
    assert judge(now, refused(now, message), SPENT)[0] == Deliver()
    assert judge(now, refused(now, message, sent_on=True), FIRST)[0] == Deliver()


@pytest.mark.parametrize(("earlier", "share"), [(0, 0.95), (1, 0.9), (2, 0.6), (3, 0.5), (6, 0.5)])
def test_each_overflow_with_no_figure_lowers_the_guess_further(earlier, share):
    now = chat(9000, window=100_000)
    _, lessons = judge(now, refused(now, NO_FIGURE), Tried(vague_overflows=earlier))
    assert lessons == [Guessed(int(now.size * share)), Overflowed("overflow", 0)]


def test_the_output_limit_is_lowered_while_that_leaves_useful_room():
    now = chat(9000, fields={"max_tokens": 8000})
    verdict, lessons = judge(now, refused(now, NO_OUTPUT.format(9100, 8000, 16_000)), FIRST)
    assert verdict == Retry("lower output limit")
    assert lessons[1::2] == [Stated(Window(16_000, "overflow", holds_output=True)), NoRoomForOutput()]


@pytest.mark.parametrize(("window", "otherwise"), [(10_000, Retry("lower output limit")), (9200, Deliver())])
def test_else_the_view_shrinks(window, otherwise):
    now = chat(9000, fields={"max_tokens": 8000})
    verdict, _ = judge(now, refused(now, NO_OUTPUT.format(9100, 8000, window)), FIRST)
    assert (verdict.need, verdict.otherwise) == (Need("no room for output", "unsendable", window), otherwise)


def test_a_refused_limit_that_seemed_to_fit_corrects_the_estimate():
    now = chat(3000, fields={"max_tokens": 8000})
    verdict, lessons = judge(now, refused(now, NO_OUTPUT.format(3100, 13_000, 16_000)), FIRST)
    assert (verdict, lessons[-1]) == (Retry("lower output limit"), Counted(12_000))


@pytest.mark.parametrize(("excess", "again"), [(100, True), (2000, False)])
def test_a_request_that_only_our_tools_make_too_large_goes_without_them_if_nothing_else_helps(excess, again):
    now = question(9000, settings={"tools": "always"})
    verdict, _ = judge(now, refused(now, TOO_LONG.format(9500, 9500 - excess)), FIRST)
    assert isinstance(verdict.otherwise, Retry) == again


def test_a_request_that_is_only_logged_teaches_nothing():
    now = chat(9000, passive=True)
    assert judge(now, refused(now, TOO_LONG.format(9900, 8000)), FIRST) == (Deliver(), [])


def test_usage_that_includes_the_providers_own_tools_is_no_sign():
    now = chat(9000, RESPONSES, fields={"tools": [{"type": "web_search"}]})
    searched = Answered(Reply({}, [RESPONSES.message({"type": "web_search_call"})], Usage(3000), "end"), False, 6000)
    assert not wants_count(now, searched) and judge(now, searched, FIRST) == (Deliver(), [])


def test_a_full_window_that_is_stated_needs_no_guess():
    assert kinds(judge(chat(9000, window=6000), said(6000, 0, "length", ""), FIRST)[1]) == ["Counted", "Overflowed"]


def test_a_fallbacks_smaller_output_budget_binds_only_this_conversation():
    now = chat(9000, fields={"max_tokens": 8000}, known=Known(read_whole=60_000))
    verdict, lessons = judge(now, refused(now, NO_OUTPUT.format(9100, 8000, 16_000)), FIRST)
    assert (verdict, lessons[1]) == (Retry("lower output limit"), Guessed(16_000, stated=True))


def test_a_body_that_is_too_large_teaches_no_window():
    now = chat(9000)
    failed, lessons = refused(now, "Request Entity Too Large", 413), [Overflowed("payload", 0)]
    assert judge(now, failed, FIRST) == (Retry("payload", Need("payload", "refused", body_bytes=now.weight)), lessons)
    assert judge(now, failed, SPENT) == (Deliver(), lessons)


def test_the_usage_option_is_dropped_only_if_it_was_ours():
    whole = chat(9000, fields={"stream": True})
    ours, theirs = (judge(now, refused(now, "Unknown: stream_options"), FIRST) for now in (compacted(whole), whole))
    assert (ours, theirs) == ((Retry("without the usage option"), [NoUsageOption()]), (Deliver(), []))


def test_a_refused_signature_drops_thinking_once_and_then_goes_to_the_safety_net():
    whole = situation([*work(900, protocol=MESSAGES), *work(900, protocol=MESSAGES)], MESSAGES)
    thought = [*answer(MESSAGES, "So.", thinking="Hm.").messages, MESSAGES.user("And?")]
    now, untouched = going_on(pruned(whole), thought), going_on(whole, thought)
    verdict, _ = judge(now, refused(now, SIGNATURE), FIRST)
    assert verdict.edit.drops_thinking
    assert isinstance(judge(now, refused(now, SIGNATURE), with_verdict(FIRST, verdict))[0], Try)
    assert judge(untouched, refused(untouched, SIGNATURE), FIRST) == (Deliver(), [])


@pytest.mark.parametrize(
    ("edited", "message", "status", "tried"),
    [
        (False, "Invalid request.", 400, FIRST),
        (True, "Invalid request.", 400, SPENT),
        (True, "Slow down", 429, FIRST),
        (True, "Internal error", 500, FIRST),
        (True, "Could not process image", 400, FIRST),
    ],
)
def test_an_error_that_no_edit_could_cure_is_relayed_and_teaches_nothing(edited, message, status, tried):
    now = compacted(chat(9000)) if edited else chat(9000)
    assert judge(now, refused(now, message, status), tried) == (Deliver(), [])


def test_observing_learns_and_retries_nothing():
    now = chat(9000, window=8000, settings={"observe_only": True})
    for outcome in (said(9100), refused(now, TOO_LONG.format(9900, 8000))):
        verdict, lessons = judge(now, outcome, FIRST)
        assert verdict == Deliver() and "Overflowed" in kinds(lessons)


def test_a_guess_plans_for_itself_even_under_a_higher_floor():
    now = guessing(chat(9000, known=Known(read_whole=7000)), 8000)
    assert judge(now, said(4000, least_tokens=6000), FIRST)[0].need.window == 4000


@pytest.mark.parametrize(
    ("verdict", "tried"),
    [
        (Deliver(), FIRST),
        (Retry(""), FIRST),
        (Retry("overflow"), Tried(1, remedies=frozenset({"overflow"}))),
        (Retry(VAGUE), Tried(1, 1, remedies=frozenset({VAGUE}))),
        (Continue("length stop", LENGTH), Tried(1, remedies=frozenset({"length stop"}))),
        (Serve([], True), Tried(served_rounds=1)),
        (Try(Trial("a form")), Tried(remedies=frozenset({"a form"}))),
    ],
)
def test_every_verdict_that_asks_again_is_counted(verdict, tried):
    assert with_verdict(FIRST, verdict) == tried
