"""When `auto` folds, and when the named modes prune."""

import pytest
from msgspec.structs import replace

from proxy.context.actions import Postpone
from proxy.context.auto import accrued_cost, fold_cut, fold_reason, fold_to, stakes, when_it_pays, why_not
from proxy.context.prices import Prices
from proxy.context.pruning import used_before
from proxy.context.triggers import named_trigger, on_trigger
from proxy.context.windows import Known
from tests.situations import (
    CHAT,
    after,
    answered_before,
    folded,
    going_on,
    says,
    situation,
    stubbed,
    talk,
    text,
    use,
    work,
)

PAID = 1 << 20  # a cost of re-reading that pays for any fold
STEP = 2000  # tokens


def searches(tokens):
    return [one for _ in range(tokens // STEP) for one in use(CHAT, "grep", {"pattern": "x"}, text(STEP))]


def pruning(**settings):
    return {"pruning": {"protect_recent_tokens": 8000, **settings}}


def case(tokens, last=(), **more):
    """So many tokens of steps before the protected tail."""
    more = {"settings": pruning(), "reread_cost": PAID} | more
    return situation([*searches(tokens + 8000), *last], **more)


READ, SHELL_READ = work(9), use(CHAT, "bash", {"command": "cat a.py"})
CEILING = pruning() | {"compaction": {"proactive": {"max_tokens": 17_000}}}
REASONS = {
    "enough to free, and paid for": (lambda: case(28_000), "pays"),
    "too little to free": (lambda: case(22_000), None),
    "not yet paid for": (lambda: case(28_000, reread_cost=6000), None),
    "just paid for": (lambda: case(28_000, reread_cost=12_000), "pays"),
    "a cache that costs nothing to write": (lambda: case(28_000, reread_cost=0, known=Known(Prices(1, 1))), "pays"),
    "in the middle of reading": (lambda: case(28_000, READ), None),
    "in the middle of reading by shell": (lambda: case(28_000, SHELL_READ), None),
    "the user has spoken since": (lambda: case(28_000, [*READ, CHAT.user("Go on.")]), "pays"),
    "deferred long enough": (lambda: case(80_000, READ), "pays"),
    "the cache has expired": (lambda: answered_before(case(12_000, reread_cost=0), time=-9000.0), "cache expired"),
    "the model has changed": (lambda: answered_before(case(12_000, reread_cost=0), model="x"), "cache expired"),
    "too little even for an expired cache": (lambda: answered_before(case(4000, task=text(9000)), time=-9000.0), None),
    "over the ceiling": (lambda: case(12_000, reread_cost=0, settings=CEILING), "threshold"),
    "only talk, which a fold keeps": (lambda: situation(talk(*[STEP] * 30), reread_cost=PAID), None),
    "no recall": (lambda: case(28_000, tools=False), None),
    "a prefill": (lambda: case(28_000, says(CHAT, "So")), None),
    "another mode": (lambda: case(28_000, settings=pruning(mode="manual")), None),
}


@pytest.mark.parametrize("name", REASONS)
def test_why_auto_folds(name):
    made, reason = REASONS[name]
    assert fold_reason(made()) == reason


def test_each_request_adds_what_it_pays_to_read_old_steps_again():
    now = case(20_000, reread_cost=50)
    assert accrued_cost(now) == pytest.approx(50 + 0.1 * 0.85 * 22_000, rel=0.1)
    assert accrued_cost(case(4000, reread_cost=50)) == 50


def test_the_first_edit_also_rewrites_the_cache_of_the_system_prompt_and_the_tools():
    system = [CHAT.message({"role": "system", "content": text(5000)}), CHAT.user("Go.")]
    first, later = (
        situation([*system, *searches(30_000)], task="", settings={"tools": tools})
        for tools in ("after-first-edit", "always")
    )
    assert stakes(first).rewritten - stakes(later).rewritten == pytest.approx(5000, rel=0.1)


def test_a_fold_knows_the_size_that_it_leaves():
    now = going_on(case(0), use(CHAT, "write", {"path": "a.py", "content": text(3000)}))
    for _ in range(2):
        now = replace(going_on(now, searches(30_000)), reread_cost=PAID)
        action = when_it_pays(now)
        now = after(now, action)
        assert action.change.kept and action.tokens_after == pytest.approx(now.size, rel=0.01)


def test_a_fold_is_put_off_when_most_of_it_would_have_to_stay():
    assert when_it_pays(case(28_000, settings=pruning(protect_tools=["grep"]))) == Postpone(PAID // 2)


@pytest.mark.parametrize(
    ("sizes", "window", "kept"),
    [([1900] * 9, 0, 4), ([7000] * 6, 0, 3), ([7000] * 6, 32_000, 2), ([9, 9, 30_000], 32_000, 1)],
    ids=["by size", "by count", "by the window", "what is new"],
)
def test_the_tail_of_a_fold(sizes, window, kept):
    now = situation(work(*sizes), window=window, settings=pruning())
    assert (len(now.history.ids) - fold_cut(now, now.room).depth) // 2 == kept


def test_the_tail_grows_when_the_model_reads_again_what_a_fold_took():
    texts, tails = [text(300) for _ in range(6)], []

    def reads(folder):
        return [one for at, result in enumerate(texts) for one in use(CHAT, "read", {"path": f"{folder}/{at}"}, result)]

    for folder in ("new", "old"):
        now = folded(situation([*reads("old"), *work(9)], settings=pruning()))
        now = going_on(now, [*reads(folder), *searches(20_000)])
        tails.append(fold_cut(now, now.room).tail // 3 // STEP)
    assert tails == [3, 6]


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (lambda: case(0, settings=pruning(mode="manual")), "manual"),
        (lambda: case(0), "under 16,000"),
        (lambda: case(12_000, tools=False), "could not recall"),
        (lambda: case(12_000), "not yet pay"),
    ],
    ids=range(4),
)
def test_it_says_why_it_left_the_view_alone(made, words):
    assert words in why_not(made())


ENDED = [*work(300, 300), *says(CHAT, "Done."), CHAT.user("Next.")]


@pytest.mark.parametrize(
    ("mode", "messages", "more", "depth"),
    [
        ("every-turn", work(300, 300), {}, 3),
        ("every-turn", work(9, 300), {}, None),
        ("every-turn", work(300, 300), {"tools": False}, None),
        ("agent-message", work(300, 300), {}, None),
        ("agent-message", ENDED, {}, 5),
        *[(mode, ENDED, {}, None) for mode in ("auto", "manual", "agentic-auto", "on-context-tag")],
    ],
    ids=range(9),
)
def test_up_to_where_a_named_mode_prunes(mode, messages, more, depth):
    now = situation(messages, settings=pruning(mode=mode), **more)
    assert named_trigger(now) == depth
    assert depth is None or named_trigger(after(now, on_trigger(now))) is None


@pytest.mark.parametrize(("stop", "depth"), [("end", 5), ("length", None), ("error", None), ("aborted", None)])
def test_a_turn_that_broke_off_has_not_ended(stop, depth):
    assert named_trigger(answered_before(situation(ENDED, settings=pruning(mode="agent-message")), stop=stop)) == depth


@pytest.mark.parametrize(("protected", "depth"), [(0, 5), (3500, 5), (5000, 3), (6500, 3), (99_000, 0)])
def test_a_result_is_protected_while_it_reaches_into_the_newer_half_of_the_protected_stretch(protected, depth):
    assert used_before(situation(work(1000, 1000, 700)).view, protected) == depth


def test_a_stub_is_not_written_again_when_its_names_have_come_into_view():
    names = " ".join(f"seed_tray_{number}" for number in range(40))
    now = stubbed(situation([*use(CHAT, "bash", {}, f"{text(3000)} {names}"), *work(9)]))
    now = replace(now, view=replace(now.view, layout=replace(now.view.layout, pruned_through=0)))
    now = going_on(now, [*says(CHAT, names), CHAT.user("Good.")])
    assert "seed_tray_1 " in now.view.layout.stubs[2].copy().popitem()[1] and stubbed(now) is now


def test_nothing_is_proposed_where_there_is_nothing_to_take():
    now = situation(use(CHAT, "ask_user", {}, text(900)) + work(9), settings=pruning(mode="every-turn"))
    assert (when_it_pays(now), fold_to(now, None, "window", PAID), on_trigger(now)) == (None, None, None)
