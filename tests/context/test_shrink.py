import pytest
from msgspec.structs import replace

from proxy.context.actions import Apply, Drafts, Leave, Need, ShortenRecalls, Summarize
from proxy.context.shrink import STEPS, shrink
from proxy.context.windows import Known
from proxy.log.edits import Compaction, Fold, HiddenRound, Prune
from proxy.protocols.message import echo_of
from proxy.protocols.wire import loads
from tests.context.outcomes import chat, compacted, falling_back, guessing, measured, question, recalling
from tests.histories import answer
from tests.situations import CHAT, after, answered_before, going_on, situation, talk, text, work

RESERVE, REFUSED = Need("window", "in reserve"), Need("overflow", "refused")
STUBS = {"pruning": {"mode": "agent-message"}}
NO_PRUNING, NO_COMPACTION = {"pruning": {"mode": "off"}}, {"compaction": {"enabled": False}}


def heavy(now):
    return now, Need("payload", "refused", body_bytes=now.weight)


def steps(window, *sizes, **more):
    return situation(work(*sizes), window=window, **more)


def with_record(window, *messages, summary=3000):
    """A record with a long summary, written when there was room; then these messages in a smaller window."""
    now = going_on(compacted(chat(30_000), summary=text(summary)), messages)
    return replace(now, known=Known(advertised=window))


def with_recalled_page(window):
    now, reply = situation(window=window, settings=NO_PRUNING), answer(CHAT, "Found it.").messages
    items = [loads(one.raw) for one in (*recalling(now, text(6000)).hidden, *reply)]
    return going_on(after(now, HiddenRound(echo_of(reply), items)), [*reply, CHAT.user("And?")])


def in_reserve():
    return measured(answered_before(chat(85_000, window=100_000, tools=False)))


def offers(now, need):
    return {action.step: action for action in shrink(now, need)}


def kind_of(action):
    return type(action.change if isinstance(action, Apply) else action)


# The step that comes first, in a situation made for it.
FIRST = {
    "leave it if shrinking is off": (lambda: heavy(steps(0, 9000, settings=NO_PRUNING | NO_COMPACTION)), Leave),
    "leave a heavy user message": (lambda: heavy(question(9000)), Leave),
    "prune for a limit on bytes": (lambda: heavy(steps(0, 3000, 3000, 300)), Prune),
    "halve heavy results": (lambda: heavy(steps(0, 9000)), Prune),
    "leave it if nothing could fit": (lambda: (question(9000, window=8000), REFUSED), Leave),
    "cut results that could never fit": (lambda: (steps(8000, 2000, 9000), RESERVE), Prune),
    "fold what is old": (lambda: (steps(20_000, *[1500] * 12), RESERVE), Fold),
    "prune what is old": (lambda: (steps(20_000, *[1500] * 12, settings=STUBS), RESERVE), Prune),
    "wait for the background summary": (lambda: (in_reserve(), RESERVE), Leave),
    "compact": (lambda: (chat(18_000, window=20_000), RESERVE), Summarize),
    "leave it if it can be sent": (lambda: (steps(20_000, 1000, 16_000), RESERVE), Leave),
    "prune what is recent": (lambda: (steps(20_000, 2000, 18_000, settings=NO_COMPACTION | STUBS), REFUSED), Prune),
    "shorten what was just recalled": (
        lambda: (recalling(situation(window=8000), text(9000)), REFUSED),
        ShortenRecalls,
    ),
    "cut new results": (lambda: (guessing(steps(0, 9000), 8000), REFUSED), Prune),
}
# The steps that have their turn once those before them have failed.
LATER = {
    "prune recalled pages that were answered": (lambda: with_recalled_page(5000), Prune),
    "tighten the record": (lambda: with_record(4000), Compaction),
    "drop the summary to spare new results": (lambda: with_record(20_000, *work(17_500), summary=2000), Compaction),
    "compact all but the newest user message": (lambda: steps(8000, 9000, settings=NO_PRUNING), Summarize),
    "drop the summary": (lambda: with_record(4000), Compaction),
    "empty the record": (lambda: with_record(4000), Compaction),
}


def test_every_step_has_a_case_and_the_last_resorts_come_last():
    assert sorted(step.name for step in STEPS) == sorted([*FIRST, *LATER])
    assert [step.last_resort for step in STEPS] == sorted(step.last_resort for step in STEPS)


@pytest.mark.parametrize("name", FIRST)
def test_the_gentlest_step_that_helps_comes_first(name):
    build, kind = FIRST[name]
    now, need = build()
    actions = list(shrink(now, need))
    assert (actions[0].step, kind_of(actions[0])) == (name, kind)
    assert kind is not Leave or len(actions) == 1
    assert name not in offers(replace(now, failed=frozenset({name})), need)


@pytest.mark.parametrize("name", LATER)
def test_a_harsher_step_is_on_offer_for_a_refused_request(name):
    build, kind = LATER[name]
    now = build()
    action = offers(now, REFUSED)[name]
    assert kind_of(action) is kind and (kind is Summarize or after(now, action).size < now.size)


def test_each_harsher_record_is_smaller():
    now = with_record(4000)
    sizes = [offers(now, REFUSED)[name].tokens_after for name in ("tighten the record", "drop the summary")]
    assert now.size > sizes[0] > sizes[1] >= offers(now, REFUSED)["empty the record"].tokens_after


def test_unread_text_is_given_up_only_for_a_request_that_is_surely_too_large():
    guessed = guessing(steps(0, 9000), 8000)
    assert not offers(guessed, RESERVE)
    assert "cut new results" in offers(guessing(guessed, 8000, truncates=True), RESERVE)
    assert "cut new results" not in offers(steps(20_000, 3000, 300), REFUSED)


def test_an_estimate_gets_the_benefit_of_the_doubt_that_a_refusal_does_not():
    now = going_on(chat(3000, window=8000), [CHAT.user(text(9000))])
    assert next(shrink(now, RESERVE)).step == "compact"
    assert next(shrink(now, REFUSED)).step == "leave it if nothing could fit"


def test_a_result_that_has_been_cut_is_not_cut_again():
    now = steps(8000, 2000, 9000)
    cut = after(now, next(shrink(now, RESERVE)))
    assert cut.size < 8000 and "cut results that could never fit" not in offers(cut, RESERVE)
    assert "halve heavy results" not in offers(steps(0, 80), Need("payload", "refused", body_bytes=100))


def test_the_summary_goes_before_a_new_result_only_if_that_is_known_to_be_enough():
    now = with_record(20_000, *work(17_500), summary=2000)
    assert "drop the summary to spare new results" not in offers(guessing(replace(now, known=Known()), 20_000), REFUSED)


@pytest.mark.parametrize(
    "changes",
    [
        {"drafts": Drafts(paused=True)},
        {"known": Known(advertised=100_000, one_slot=True)},
        {"meter": None},
        {"last": None},
    ],
    ids=["the summarizer is down", "it has one slot", "the size is a guess", "a first request"],
)
def test_a_summary_is_not_left_to_the_background_when(changes):
    assert next(shrink(replace(in_reserve(), **changes), RESERVE)).step == "compact"


def test_nor_when_the_reply_would_have_no_room():
    assert next(shrink(measured(in_reserve(), 95_000), RESERVE)).step == "compact"
    assert next(shrink(in_reserve(), Need("length stop", "unsendable"))).step == "compact"


def test_the_settings_choose_the_means():
    def kinds(settings, need=REFUSED):
        return {kind_of(action) for action in shrink(steps(20_000, *[1500] * 14, settings=settings), need)}

    assert kinds(NO_PRUNING) == kinds(NO_PRUNING, Need("payload", "refused", body_bytes=60_000)) == {Summarize}
    assert kinds(NO_COMPACTION) == {Fold, Prune}
    tight = replace(with_record(4000), config=situation(settings=NO_COMPACTION).config)
    assert not offers(tight, REFUSED)


def test_where_edits_were_refused_a_summary_is_tried_before_stubs():
    def first(settings):
        return next(shrink(falling_back(steps(20_000, *[1500] * 14, settings=settings), "no edits"), REFUSED)).step

    assert (first({}), first(NO_COMPACTION)) == ("compact", "prune what is old")


def test_a_prune_that_would_soon_need_another_gives_way_to_a_summary():
    now = situation([*work(1000), *talk(*[1700] * 10)], window=20_000, settings=STUBS)
    assert next(shrink(now, RESERVE)).step == "compact"


def test_a_need_may_name_a_smaller_window_than_is_known():
    action = next(shrink(chat(18_000, window=200_000), Need("overflow", "refused", 10_000)))
    assert action.room.window == 10_000
    now, need = heavy(chat(18_000))
    assert 13_000 < next(shrink(now, need)).room.window < 14_500
