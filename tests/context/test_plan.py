import pytest
from msgspec.structs import replace

from proxy.context import progress
from proxy.context.actions import Apply, Discard, Draft, Drafts, Leave, Need, Order, Recount, Skip, Summarize
from proxy.context.compaction import tightened
from proxy.context.plan import BEFORE_FIRST_ATTEMPT, STEPS, due_steps, plan
from proxy.log.edits import BranchSummary, Compaction, ContextEdit, Fold, Prune
from tests.context.outcomes import chat, compacted, falling_back, measured, recalling
from tests.situations import MESSAGES, after, answered_before, situation, text, work

EVERY_TURN = {"pruning": {"mode": "every-turn"}}


def kind_of(action):
    return type(action.change if isinstance(action, Apply) else action)


def with_draft(now, reason="proactive", by="model"):
    return replace(now, drafts=Drafts(compaction=Draft(reason, "A summary.", by, cut=15)))


def with_hidden_summary():
    now = compacted(chat(30_000, window=100_000), summary=text(500))
    return replace(after(now, tightened(now, now.room.bare(100), "overflow")), edits_made=("prune",))


CASES = {
    "follow an order": (lambda: chat(9000, orders=(Order("compact"),)), Summarize),
    "add a branch summary": (lambda: chat(900, drafts=Drafts(branch=Draft("rewind", record="Tried."))), BranchSummary),
    "use a background summary": (lambda: with_draft(chat(20_000)), Compaction),
    "prune on the mode's trigger": (lambda: situation(work(900, 900), settings=EVERY_TURN), Prune),
    "fold when it pays": (lambda: answered_before(situation(work(*[3000] * 12)), time=-100_000), Fold),
    "mark the cache": (lambda: answered_before(chat(9000, MESSAGES)), ContextEdit),
    "count near the edge": (lambda: chat(18_000, window=20_000), Recount),
    "make room": (lambda: measured(chat(18_000, window=20_000)), Summarize),
    "restore the summary": (with_hidden_summary, Compaction),
}


def test_every_step_has_a_case():
    assert [step.name for step in STEPS] == list(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_step_acts_when_it_is_due_and_most_only_once(name):
    build, kind = CASES[name]
    now = build()
    action = plan(now)
    assert (action.step, kind_of(action)) == ("compact" if name == "make room" else name, kind)
    again = name in [step.name for step in due_steps(replace(now, spent=frozenset({name})))]
    assert (
        again == (name not in BEFORE_FIRST_ATTEMPT) == (name in ("follow an order", "count near the edge", "make room"))
    )
    assert isinstance(plan(replace(now, passive=True)), Leave)


def test_an_ordinary_request_is_left_alone_with_a_reason():
    now = situation(work(900, 900), window=100_000)
    assert not due_steps(now) and plan(now) == Leave("under 16,000 tokens")


@pytest.mark.parametrize(
    ("order", "sizes", "kind"),
    [
        (Order("edit", change=ContextEdit(note="Mind the tests.")), (), ContextEdit),
        (Order("prune"), (900, 900), Prune),
        (Order("prune"), (900,), Skip),
        (Order("compact"), (), Skip),
        (Order("edit"), (900, 900), Skip),
    ],
)
def test_an_order_is_followed_or_passed_over(order, sizes, kind):
    now = situation(work(*sizes), orders=(order,))
    action = plan(now)
    assert kind_of(action) is kind and not progress.acted(now, action, now).orders


def test_in_a_hidden_round_the_newest_result_has_been_read_and_can_be_pruned():
    assert kind_of(plan(recalling(situation(work(900), orders=(Order("prune"),))))) is Prune


def test_a_failed_summary_is_given_up_unless_the_model_asked_for_it():
    assert kind_of(plan(with_draft(chat(20_000), by="digest"))) is Discard
    assert kind_of(plan(with_draft(chat(20_000), "model", "digest"))) is Compaction


def test_a_refusal_is_met_whatever_the_estimate_says_and_with_no_count():
    now = progress.pressed(chat(18_000, window=20_000), Need("overflow", "refused", 20_000))
    assert plan(now).step == plan(replace(now, shrinks=20)).step == "compact"
    assert plan(progress.pressed(chat(9000), Need("window", "in reserve", 9000))).step == "compact"


def test_shrinking_by_choice_has_an_end():
    assert not due_steps(measured(chat(18_000, window=20_000, shrinks=8)))


def test_a_history_whose_edits_were_refused_stays_whole_while_it_fits():
    fits, too_large = (falling_back(measured(chat(size, window=20_000)), "no edits") for size in (18_000, 21_000))
    assert not due_steps(with_draft(fits))
    assert (plan(too_large).step, plan(with_draft(too_large)).step) == ("compact", "use a background summary")
    assert plan(measured(compacted(fits), 19_000)).step
