import pytest

from proxy.context.lessons import Blank, Counted, Guessed, NoUsageOption, Outgrown, Stated
from proxy.context.windows import Known, confirmed, guess_from, outgrown, postponed, taught, upheld, window_of
from proxy.log.beliefs import Guess
from proxy.log.entries import Window

REFUSED_AT_64 = Window(64_000, "overflow")
GUESS = Guess(9000, 10_000)
EVIDENCE = {
    "nothing is known": (Known(), None, None, None),
    "the catalogue": (Known(listed=200_000), None, None, Window(200_000, "catalogue")),
    "metadata beats the catalogue": (Known(listed=200_000, advertised=8000), None, None, Window(8000, "server")),
    "a refusal beats metadata": (Known(advertised=8000, learned=REFUSED_AT_64), None, None, REFUSED_AT_64),
    "the config is final": (Known(learned=REFUSED_AT_64), 99_000, GUESS, Window(99_000, "config")),
    "but not above a silent server's": (
        Known(advertised=4096, truncates=True),
        99_000,
        None,
        Window(4096, "server", truncates=True),
    ),
    "below it, it is": (Known(advertised=4096, truncates=True), 3000, None, Window(3000, "config", truncates=True)),
    "the config keeps learned habits": (
        Known(learned=Window(9000, "overflow", True, True)),
        8000,
        None,
        Window(8000, "config", True, True),
    ),
    "a guess beats a larger window": (Known(listed=200_000), None, GUESS, Window(9000, "guess")),
    "and no smaller one": (Known(advertised=8000), None, GUESS, Window(8000, "server")),
    "a success is a floor under it": (Known(read_whole=30_000), None, GUESS, Window(30_000, "guess")),
    "but not under a figure": (Known(read_whole=30_000), None, Guess(9000, 1, stated=True), Window(9000, "overflow")),
    "a disproved guess binds nothing": (Known(read_whole=30_000), None, Guess(0, 10_000), None),
}


@pytest.mark.parametrize(("known", "configured", "guess", "window"), EVIDENCE.values(), ids=EVIDENCE)
def test_the_weightiest_evidence_sets_the_window(known, configured, guess, window):
    assert window_of(known, configured, guess) == window


LESSONS = {
    "a whole count raises the floor": (Known(read_whole=5), Counted(9, whole=True), Known(read_whole=9)),
    "a smaller one leaves it": (Known(read_whole=9), Counted(5, whole=True), Known(read_whole=9)),
    "an implied count is no success": (Known(), Counted(9), Known()),
    "a guess is nobody else's affair": (Known(), Guessed(9000), Known()),
    "nor is an empty reply": (Known(), Blank(True), Known()),
    "a figure is": (Known(), Stated(REFUSED_AT_64), Known(learned=REFUSED_AT_64)),
    "habits outlast a repeated figure": (
        Known(learned=Window(64_000, "overflow", True, True)),
        Stated(REFUSED_AT_64),
        Known(learned=Window(64_000, "overflow", True, True)),
    ),
    "another figure may be another backend's": (
        Known(learned=Window(9000, "overflow", holds_output=True)),
        Stated(REFUSED_AT_64),
        Known(learned=REFUSED_AT_64),
    ),
    "a success ends smaller windows": (Known(listed=8000, learned=REFUSED_AT_64), Outgrown(70_000), Known()),
    "and leaves larger ones": (
        Known(listed=99_000, learned=REFUSED_AT_64),
        Outgrown(9000),
        Known(listed=99_000, learned=REFUSED_AT_64),
    ),
    "a refused option": (Known(), NoUsageOption(), Known(refuses_usage_option=True)),
}


@pytest.mark.parametrize(("known", "lesson", "expected"), LESSONS.values(), ids=LESSONS)
def test_only_some_lessons_hold_for_the_whole_key(known, lesson, expected):
    assert taught(known, lesson) == expected


@pytest.mark.parametrize(("read_whole", "test_in"), [(0, 4), (10_000, 4), (50_000, 1)])
def test_a_guess_that_a_success_contradicts_is_tested_at_once(read_whole, test_in):
    guess = guess_from(Guessed(9000), None, Known(read_whole=read_whole), 10_000, 3)
    assert guess == Guess(9000, 10_000, since=3, test_in=test_in)


def test_a_second_sign_moves_the_guess_and_keeps_what_rests_on_it():
    earlier = Guess(9000, 10_000, since=3, strikes=2, test_in=7)
    guess = guess_from(Guessed(6000, truncates=True), earlier, Known(), 7000, 5)
    assert guess == Guess(6000, 7000, truncates=True, since=3, strikes=2, test_in=7)


def test_each_test_that_a_guess_survives_makes_the_next_rarer():
    assert [one.test_in for one in (postponed(GUESS), upheld(GUESS), upheld(upheld(GUESS)))] == [4, 16, 64]


@pytest.mark.parametrize(
    ("guess", "read", "edits", "left"),
    [(None, 9500, 1, None), (GUESS, 9000, 1, GUESS), (GUESS, 9500, 0, None), (GUESS, 9500, 1, Guess(0, 10_000))],
)
def test_an_outgrown_guess_stays_only_until_its_edits_are_undone(guess, read, edits, left):
    assert outgrown(guess, read, edits) == left


@pytest.mark.parametrize(
    ("guesses", "read_whole", "window"),
    [
        ([GUESS] * 2, 0, None),
        ([GUESS, GUESS, Guess(8000, 10_000)], 0, Window(8000, "guess")),
        ([GUESS] * 3, 9500, Window(9500, "guess")),
        ([GUESS] * 3, 10_000, None),
        ([GUESS, GUESS, Guess(0, 10_000)], 0, None),
        ([Guess(9000, 10_000, truncates=True)] * 3, 0, Window(9000, "guess", truncates=True)),
    ],
)
def test_three_guesses_that_no_success_contradicts_make_a_window(guesses, read_whole, window):
    assert confirmed(guesses, Known(read_whole=read_whole)) == window
