import pytest
from msgspec.structs import replace

from proxy.context import signs
from proxy.context.progress import recounted
from proxy.context.tokens import count_pieces
from proxy.context.windows import Known
from proxy.log.beliefs import Beliefs
from proxy.protocols.message import Reply
from proxy.protocols.usage import Usage
from tests.context.outcomes import chat, compacted, falling_back, guessing, measured, question, said
from tests.histories import answer
from tests.situations import CHAT, MESSAGES, RESPONSES, answered_before, going_on, talk, text

SILENT = Known(advertised=8000, truncates=True)
STREAM, ELASTIC = {"stream": True}, {"transforms": ["middle-out"]}


def rows(table):
    return pytest.mark.parametrize("row", table.values(), ids=table)


def grown(tokens, by, **more):
    """A request that was counted, and then one more turn."""
    return going_on(measured(chat(tokens, **more)), talk(by))


@rows(
    {
        "no window": (lambda: chat(8000), False, False),
        "far below": (lambda: chat(4000, window=8000), False, False),
        "uncounted, at the edge": (lambda: chat(7000, window=8000), True, True),
        "counted, at the edge": (lambda: grown(7000, 100, window=8000), False, False),
        "moved, with a known ratio": (lambda: compacted(measured(chat(9000, window=1500))), False, False),
        "moved, at the edge": (
            lambda: going_on(compacted(measured(chat(9000, window=8000))), talk(7000)),
            False,
            False,
        ),
        "counted by a tokenizer": (lambda: recounted(chat(7000, window=8000), count_pieces), True, True),
        "far above": (lambda: chat(20_000, window=8000), False, True),
        "above the catalogue's": (lambda: chat(9000, known=Known(listed=8000)), True, False),
        "near a window that is enforced": (lambda: guessing(chat(7000), 8000, stated=True), True, False),
        "only observed": (lambda: chat(9000, window=8000, settings={"observe_only": True}), True, False),
    }
)
def test_a_reply_is_held_back_only_where_the_request_may_be_too_large(row):
    now = row[0]()
    assert (signs.is_near_edge(now), signs.is_doubtful(now)) == row[1:]


@rows(
    {
        "a silent server, too large": (lambda: chat(9000, known=SILENT), True),
        "a silent server, small": (lambda: chat(3000, known=SILENT), False),
        "one that would say so": (lambda: chat(9000, window=8000), False),
        "a mere guess": (lambda: guessing(chat(9000), 8000, truncates=True), False),
    }
)
def test_a_request_is_stopped_beforehand_only_at_a_known_silent_server(row):
    assert signs.may_be_cut_in_silence(row[0]()) == row[1]


def streaming(tokens, **more):
    return answered_before(chat(tokens, fields=STREAM, **more))


@rows(
    {
        "an unknown window": (lambda: streaming(5000), True),
        "too small to be cut": (lambda: streaming(1000), False),
        "a first request": (lambda: chat(5000, fields=STREAM), False),
        "usage will come": (lambda: answered_before(chat(5000)), False),
        "about as much was read": (lambda: streaming(5000, known=Known(read_whole=4800)), False),
        "about as much was asked": (lambda: streaming(5000, beliefs=Beliefs(probed=4800)), False),
        "the last count was low": (
            lambda: streaming(5300, known=Known(read_whole=4000), beliefs=Beliefs(probed=4800)),
            True,
        ),
        "far from a known window": (lambda: streaming(5000, window=80_000), False),
        "near a known window": (lambda: streaming(7500, window=8000), True),
        "we add the option": (lambda: going_on(compacted(streaming(5000)), talk(5000)), False),
        "we may not add it": (
            lambda: going_on(falling_back(compacted(streaming(5000)), "no markers"), talk(5000)),
            True,
        ),
    }
)
def test_a_count_is_asked_for_where_truncation_would_go_unseen(row):
    assert signs.wants_probe(row[0]()) == row[1]


@rows(
    {
        "a third of the estimate": (lambda: chat(12_000), 4000, True),
        "a thrifty tokenizer": (lambda: chat(12_000), 7000, False),
        "less than was counted before": (lambda: grown(10_000, 2000), 8000, True),
        "a placeholder": (lambda: chat(12_000), 100, False),
        "the provider was asked to edit": (lambda: chat(12_000, fields=ELASTIC), 4000, False),
        "far below a stated window": (lambda: chat(12_000, window=80_000), 4000, False),
        "it has lately read far more": (lambda: chat(12_000, known=Known(read_whole=30_000)), 4000, False),
        "only the uncached part": (lambda: grown(10_000, 2000), 2100, False),
        "the same at a silent server": (lambda: grown(10_000, 2000, known=SILENT), 2100, True),
        "no larger than what has fitted": (lambda: measured(chat(12_000)), 9000, False),
        "a fraction of the newest message": (lambda: question(12_000), 3000, True),
        "a cached system prompt": (lambda: question(12_000), 5500, False),
        "the same, but a round window": (lambda: question(12_000), 5120, True),
    }
)
def test_low_usage_is_suspect_only_when_nothing_else_explains_it(row):
    assert signs.looks_truncated(row[0](), row[1]) == row[2]


@rows(
    {
        "as estimated": (lambda: chat(9000), 9000, True),
        "more than its bytes could make": (lambda: chat(1000), 20_000, False),
        "less than they could": (lambda: chat(9000), 1000, False),
        "which an editing provider may count": (lambda: chat(9000, fields=ELASTIC), 1000, True),
        "the cache counted twice": (lambda: grown(9000, 500), 19_000, False),
        "somewhat more than expected": (lambda: grown(9000, 100), 12_500, True),
        "dense new text": (lambda: grown(1000, 2000), 6000, True),
        "no growth": (lambda: grown(9000, 2000), 9300, False),
    }
)
def test_only_a_plausible_count_corrects_the_estimate(row):
    assert signs.calibrates(row[0](), row[1]) == row[2]


@rows(
    {
        "at a stated window": (lambda: chat(7000, window=8000), said(7500, 500, "length"), True),
        "well short of it": (lambda: chat(3000, window=8000), said(3000, 700, "length"), False),
        "at the output limit": (lambda: chat(7000, fields={"max_tokens": 700}), said(7300, 700, "length"), False),
        "a little under it": (lambda: chat(7000, fields={"max_tokens": 1000}), said(7300, 700, "length"), True),
        "at a provider's own cap": (lambda: chat(7000), said(7300, 4096, "length"), False),
        "at no round figure": (lambda: chat(7000), said(7300, 700, "length"), True),
        "below a success": (lambda: chat(7000, known=Known(read_whole=30_000)), said(7300, 700, "length"), False),
        "warming the cache": (lambda: chat(7000, fields={"max_tokens": 0}), said(7300, 0, "length", ""), False),
        "called complete, but full": (lambda: chat(7000, window=8000), said(7500, 499), True),
        "complete": (lambda: chat(7000, window=8000), said(7500, 400), False),
        "complete at a listed window": (lambda: chat(7000, known=Known(listed=8000)), said(7500, 499), False),
        "no usage, and some text": (lambda: chat(7000), said(0, 0, "length"), False),
        "no usage, and no text": (lambda: chat(7000), said(0, 0, "length", ""), True),
        "no usage, near the window": (lambda: chat(7000, window=8000), said(0, 0, "length"), True),
    }
)
def test_a_length_stop_is_the_windows_doing_only_when_no_limit_explains_it(row):
    assert signs.reply_hit_window(row[0](), row[1].reply) == row[2]


@pytest.mark.parametrize(
    ("reply", "filled"),
    [
        (said(8000, 0, "length", ""), True),
        (said(8000, 5, "length"), False),
        (said(8000, 0, "end", ""), False),
        (said(12_000, 0, "length", ""), False),
        (said(50, 0, "length", ""), False),
    ],
)
def test_a_length_stop_with_no_output_and_a_short_count_means_a_full_window(reply, filled):
    assert signs.prompt_filled_window(chat(12_000), reply.reply) == filled


def test_a_reply_is_blank_only_if_it_has_ended_with_nothing_in_it():
    replies = [said(9, words=""), said(9), said(9, words="", calls=["read"]), said(9, 0, "length", "")]
    assert [signs.is_blank(one.reply) for one in replies] == [True, False, False, False]


def test_usage_is_not_the_requests_size_once_the_provider_has_run_a_tool():
    now = chat(3000, RESPONSES, fields={"tools": [{"type": "web_search"}]})
    searched = Reply({}, [RESPONSES.message({"type": "web_search_call"})], Usage(9000), "end")
    replies = (searched, said(3000).reply, said(0).reply)
    assert [signs.counts_the_request(now, reply) for reply in replies] == [False, True, False]
    assert not signs.counts_the_request(replace(now, passive=True), said(3000).reply)


def test_a_silent_server_that_counts_just_its_window_has_cut_a_larger_request():
    cases = [(chat(9000, known=SILENT), 7990), (chat(9000, known=SILENT), 7000), (chat(9000, window=8000), 7990)]
    assert [signs.fills_window(*case) for case in cases] == [True, False, False]


def test_the_least_size_builds_on_the_providers_count_unless_thinking_may_have_been_dropped():
    counted = measured(chat(3000, MESSAGES), 9000)
    plain = going_on(counted, talk(100, protocol=MESSAGES))
    thought = going_on(counted, [*answer(MESSAGES, "So.", thinking="Hm.").messages, MESSAGES.user("And?")])
    assert 8500 < signs.least_tokens(plain, count_pieces) < 9100
    assert 1000 < signs.least_tokens(thought, count_pieces) < 3000


def test_another_models_count_says_nothing_of_what_fits():
    now = measured(question(100, protocol=CHAT), 140)
    assert [signs.fitted_before(one) for one in (now, replace(now, model="other"))] == [140, 0]
    assert signs.never_dropped(going_on(now, [CHAT.user(text(900))])) > 800
