import pytest
from msgspec.structs import replace

from proxy.context import progress
from proxy.context.actions import Apply
from proxy.context.judge import judge, with_verdict
from proxy.context.lessons import Outgrown, TrialFailed, TrialPassed, Upheld
from proxy.context.outgoing import body_for, changes_for
from proxy.context.trials import guess_test, guess_test_is_due, next_in_net
from proxy.context.verdicts import Continue, Deliver, Retry, Tried, Try
from proxy.context.windows import Known
from proxy.log.edits import ContextEdit, Undo
from tests.context.outcomes import (
    PICTURE,
    chat,
    compacted,
    falling_back,
    guessing,
    kinds,
    pruned,
    recalling,
    refused,
    said,
)
from tests.histories import answer
from tests.situations import CHAT, MESSAGES, after, going_on, situation, talk, work

AGAIN, MARKERS, TOOLS = "the same again", "without markers and options", "without added tools"
OWN, WHOLE = "the client's own bytes", "the whole history without thinking"
RECORD, BARE = "only record and tail", "only record and tail, with no additions"
INVALID, NO_FIGURE, BAD_IMAGE = "Invalid request.", "The prompt is too long.", "Could not process image"
FIRST, SEND = Tried(), Retry("")
MANUAL_THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def edited(protocol=CHAT, **more):
    return pruned(situation(work(3000, 3000, 3000, protocol=protocol), protocol, **more))


def thinking(now):
    return going_on(now, [*answer(MESSAGES, "So.", thinking="Hm.").messages, MESSAGES.user("And?")])


def forms(now, cause="unexplained", tried=()):
    found = {}
    while trial := next_in_net(now, cause, frozenset([*tried, *found])):
        found[trial.name] = trial
    return found


def with_picture(**more):
    return situation([*talk(900), CHAT.message({"role": "user", "content": [PICTURE]}), *talk(900, 900)], **more)


NETS = {
    "tools were added": (edited, [AGAIN, TOOLS, OWN, RECORD, BARE]),
    "an option too": (lambda: edited(fields={"stream": True}), [AGAIN, MARKERS, TOOLS, OWN, RECORD, BARE]),
    "only markers": (
        lambda: after(chat(9000, MESSAGES), ContextEdit(marks_cache=True)),
        [AGAIN, MARKERS, OWN, RECORD, BARE],
    ),
    "nothing was added": (lambda: edited(tools=False), [AGAIN, OWN, RECORD]),
    "additions are off already": (lambda: falling_back(edited(), "no additions"), [AGAIN, OWN, RECORD]),
    "the history cannot fit": (lambda: edited(window=7000), [AGAIN, TOOLS, RECORD, BARE]),
    "it just might": (lambda: edited(window=8800), [AGAIN, TOOLS, OWN, RECORD, BARE]),
    "but would be cut": (lambda: edited(known=Known(advertised=8800, truncates=True)), [AGAIN, TOOLS, RECORD, BARE]),
    "only a guess is against it": (lambda: guessing(edited(), 7000), [AGAIN, TOOLS, OWN, RECORD, BARE]),
    "a guess of truncation": (lambda: guessing(edited(), 7000, truncates=True), [AGAIN, TOOLS, RECORD, BARE, OWN]),
    "compaction is off": (lambda: edited(settings={"compaction": {"enabled": False}}), [AGAIN, TOOLS, OWN]),
}


@pytest.mark.parametrize(("build", "names"), NETS.values(), ids=NETS)
def test_the_net_tries_each_form_that_could_help_once(build, names):
    assert list(forms(build())) == names


def test_thinking_goes_with_the_tools_that_its_signature_covers():
    bound, manual = thinking(edited(MESSAGES)), thinking(edited(MESSAGES, fields=MANUAL_THINKING))
    for now, cause in ((bound, "unexplained"), (manual, "signature")):
        assert forms(now, cause)["without added tools or thinking"].edit.drops_thinking
    assert TOOLS in forms(manual) and WHOLE not in forms(manual) and WHOLE in forms(manual, "signature")
    assert WHOLE not in forms(thinking(edited(MESSAGES, window=7000)), "signature")


def test_without_the_recall_tool_what_left_the_view_comes_back_if_it_fits():
    asked_for = pruned(situation(work(3000, 3000, 3000)), "manual")
    edits = [forms(now)[TOOLS].edit for now in (edited(), edited(window=9500), asked_for)]
    assert (edits[0].change, *edits[1:]) == (Undo(0), None, None)


def test_the_clients_own_bytes_stay_its_own_after_that_trial():
    now = recalling(edited(fields={"stream": True}))
    trying = progress.on_trial(now, forms(now)[OWN])
    later = going_on(replace(trying, trial=None, before_trial=None), work(100))
    assert [body_for(one, changes_for(one, 0)) for one in (trying, later)] == [None, None]
    assert body_for(pruned(later), changes_for(later, 0))


def test_the_last_form_has_neither_stubs_nor_additions():
    now = edited(fields={"stream": True})
    trying = progress.on_trial(now, forms(now)[BARE])
    body = body_for(trying, changes_for(trying, 0))
    assert trying.view.layout.compaction and b"context_tree_query" not in body and b"stream_options" not in body


def test_a_refused_attachment_is_taken_out_if_it_is_not_the_users_newest():
    newest = situation([*talk(900), CHAT.message({"role": "user", "content": [PICTURE]})])
    off = {"pruning": {"mode": "off"}}
    assert list(forms(with_picture(), "attachment")) == ["without old attachments"]
    assert list(forms(with_picture(settings=off), "attachment")) == [RECORD]
    assert not forms(newest, "attachment") and not forms(chat(9000, settings=off), "attachment")
    assert OWN in forms(edited(), "attachment", [AGAIN])


def test_a_refused_attachment_that_was_recalled_is_taken_out_of_the_hidden_round():
    now = recalling(edited(), media=(PICTURE,))
    (trial,) = forms(now, "attachment").values()
    assert [one.role for one in progress.on_trial(now, trial).hidden] == ["assistant", "tool"]


def trying(name, now=None):
    """Return a situation on trial, and what has been tried by then."""
    now, tried = now or edited(), FIRST
    for trial in forms(now).values():
        tried = with_verdict(tried, Try(trial))
        if trial.name == name:
            return progress.on_trial(now, trial), tried


REFUSALS = {
    "the same error": (TOOLS, INVALID, 400, OWN),
    "the provider is busy": (TOOLS, "Slow down", 429, Deliver()),
    "the client's own fault": (OWN, INVALID, 400, Deliver()),
    "too large": (OWN, NO_FIGURE, 400, RECORD),
    "an image that an edit took out": (OWN, BAD_IMAGE, 400, RECORD),
    "thinking signed over a view": (OWN, "Invalid `signature` in `thinking` block", 400, WHOLE),
    "nothing is left": (BARE, INVALID, 400, Deliver()),
}


@pytest.mark.parametrize(("name", "message", "status", "expected"), REFUSALS.values(), ids=REFUSALS)
def test_a_refused_trial_leaves_no_trace(name, message, status, expected):
    now, tried = trying(name)
    verdict, lessons = judge(now, refused(now, message, status), tried)
    assert (verdict.trial.name if isinstance(verdict, Try) else verdict, lessons) == (expected, [TrialFailed()])
    assert progress.learned(now, TrialFailed()) is now.before_trial
    assert judge(now, refused(now, message, status, sent_on=True), tried) == (Deliver(), [TrialFailed()])


def test_the_client_is_not_told_that_a_history_which_was_not_its_request_is_too_large():
    now, tried = trying(OWN, edited(settings={"compaction": {"enabled": False}}))
    assert judge(now, refused(now, NO_FIGURE), tried) == (SEND, [TrialFailed()])


def test_an_answer_to_the_clients_own_bytes_is_withheld_on_evidence_and_not_on_a_guess():
    (stated, tried), (unknown, _) = trying(OWN, edited(window=8800)), trying(OWN)
    assert judge(stated, said(9400), tried) == (SEND, [TrialFailed()])
    verdict, lessons = judge(unknown, said(4000, least_tokens=8000), tried)
    assert (verdict, kinds(lessons)) == (Deliver(), ["TrialPassed", "Guessed", "Overflowed"])


def test_a_trial_passes_with_a_whole_answer_and_not_at_a_streams_head():
    now, tried = trying(TOOLS)
    assert judge(now, said(0), tried) == (Deliver(), [TrialPassed()])
    assert judge(now, said(now.size, stage="head"), tried) == (Deliver(), [])


def test_a_form_that_is_only_too_large_has_passed():
    now, tried = trying(TOOLS)
    verdict, lessons = judge(now, refused(now, NO_FIGURE), tried)
    assert verdict.need and kinds(lessons) == ["TrialPassed", "Guessed", "Overflowed"]


# The test of a guess


def shrunk_on_a_guess(tokens=8000, more=None, reason="overflow", **guess):
    return guessing(compacted(chat(9000, **(more or {})), reason), tokens, **guess)


GUESSES = {
    "it can be tested": (shrunk_on_a_guess, Undo(0)),
    "nothing rests on it": (lambda: shrunk_on_a_guess(since=1), None),
    "the user asked for the edit": (lambda: shrunk_on_a_guess(reason="manual"), None),
    "the history is under it": (lambda: shrunk_on_a_guess(12_000), None),
    "too near to show truncation": (lambda: shrunk_on_a_guess(9300, truncates=True), None),
    "the history fits no window": (lambda: shrunk_on_a_guess(more={"window": 9000}), "lapses"),
    "and it has been upheld": (lambda: shrunk_on_a_guess(more={"window": 9000}, strikes=2), None),
    "or would cost a wrong answer": (lambda: shrunk_on_a_guess(more={"window": 9000}, truncates=True), None),
    "it is disproved already": (lambda: progress.learned(shrunk_on_a_guess(), Outgrown(8500)), Undo(0)),
    "with nothing to undo": (lambda: shrunk_on_a_guess(0, reason="manual"), "lapses"),
    "there is none": (lambda: compacted(chat(9000)), None),
}


@pytest.mark.parametrize(("build", "expected"), GUESSES.values(), ids=GUESSES)
def test_a_guess_is_tested_by_undoing_what_rests_on_it(build, expected):
    trial = guess_test(build())
    assert (trial and (trial.edit.change if trial.edit else "lapses")) == expected
    assert trial is None or trial.drops_guess


def test_only_edits_after_one_that_was_asked_for_are_undone():
    now = going_on(compacted(going_on(compacted(chat(9000)), talk(3000, 10)), "manual"), talk(5000, 5000, 10))
    assert guess_test(guessing(compacted(now), 8000)).edit == Apply(Undo(2), "guess disproved")


def test_a_test_is_due_after_its_wait_and_a_silent_server_is_only_asked_to_count():
    observed = {"settings": {"observe_only": True}}
    cases = [shrunk_on_a_guess(), shrunk_on_a_guess(test_in=1), shrunk_on_a_guess(more=observed), chat(900)]
    assert [guess_test_is_due(now) for now in cases] == [True, False, False, False]
    assert [guess_test(shrunk_on_a_guess(truncates=one)).counts_only for one in (True, False)] == [True, False]


RESULTS = {
    "answered": (False, lambda now: said(9300), Deliver(), None),
    "refused again": (False, lambda now: refused(now, NO_FIGURE), SEND, True),
    "busy": (False, lambda now: refused(now, "Slow down", 429), SEND, False),
    "too many bytes": (False, lambda now: refused(now, "Request Entity Too Large", 413), SEND, False),
    "broken off": (False, lambda now: refused(now, "Overloaded", 529, sent_on=True), Deliver(), False),
    "empty": (False, lambda now: said(0, words=""), SEND, True),
    "cut off, unseen": (False, lambda now: said(9300, 70, "length"), SEND, True),
    "counted whole": (True, lambda now: said(9300, stage="count"), SEND, None),
    "counted short": (True, lambda now: said(7900, stage="count"), SEND, True),
    "not counted": (True, lambda now: said(0, stage="count"), SEND, False),
}


@pytest.mark.parametrize(("truncates", "outcome", "expected", "confirms"), RESULTS.values(), ids=RESULTS)
def test_a_guess_is_dropped_only_when_the_larger_request_gets_through(truncates, outcome, expected, confirms):
    before = shrunk_on_a_guess(truncates=truncates)
    now = progress.on_trial(before, guess_test(before))
    verdict, lessons = judge(now, outcome(now), FIRST)
    assert verdict == expected
    if confirms is None:
        assert lessons[0] == TrialPassed() and "Upheld" not in kinds(lessons)
    else:
        assert lessons == [TrialFailed(), Upheld(before.beliefs.guess, confirms)]


def test_a_test_keeps_a_stated_figure_and_waits_at_a_streams_head():
    now = progress.on_trial(shrunk_on_a_guess(), guess_test(shrunk_on_a_guess()))
    _, lessons = judge(now, refused(now, "prompt is too long: 9300 tokens > 8192 maximum"), FIRST)
    assert kinds(lessons) == ["TrialFailed", "Upheld", "Stated"]
    assert judge(now, said(9300, stage="head"), FIRST) == (Deliver(), [])


def test_a_sign_in_a_stream_that_the_client_has_upholds_the_guess_so_that_tests_grow_rarer():
    before = shrunk_on_a_guess()
    now = progress.on_trial(before, guess_test(before))
    verdict, lessons = judge(now, said(9300, 70, "length", sent_on=True), FIRST)
    assert isinstance(verdict, Continue) and lessons[:2] == [TrialPassed(), Upheld(before.beliefs.guess, True)]
