"""A history is aligned with the path that it continues, and with no other."""

import random

import pytest

from proxy.log.alignment import Answered, Evidence, align, choose, last_answers
from proxy.log.history import identify
from proxy.log.rewording import is_redated, is_refilled, is_trimmed
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import echo_of
from tests.journal import habits

CHAT = PROTOCOLS["chat"]
UNIQUE, SHARED = Evidence(unique=True), Evidence(unique=False)


def said(text):
    return CHAT.message({"role": "assistant", "content": text})


def chat(turns, task="Plan the orchard, and use tabs."):
    messages = [CHAT.user(task)]
    for turn in range(turns):
        messages += [said(f"Answer {turn}: plant the pears along the north wall of it."), CHAT.user(f"Row {turn}?")]
    return messages


def aligned(before, after, evidence=UNIQUE):
    return align("root", after, next(last_answers(after)), Answered("c", "r", identify("root", before)), evidence)


@pytest.mark.parametrize(
    ("rule", "old", "new", "expected"),
    [
        (is_redated, "It is 9:59 am, Monday.\nGo.", "It is 10:00 PM, Tuesday.\nGo.", True),
        (is_redated, "now=2031-03-09T21:41:07.123Z", "now=2031-03-10T00:00:00.001Z", True),
        (is_redated, "Today is March 31, 2031.", "Today is April 1, 2031.", True),
        (is_redated, "ts 1930000000123", "ts 1930000004567", True),
        (is_redated, "My account is 1207.", "My account is 5583.", False),
        (is_redated, "At 9:00, use tabs.", "At 9:01, use spaces.", False),
        (is_trimmed, "<docs>Pears.</docs>\nQuestion: what grows?\nAnswer:", "what grows?", True),
        (is_trimmed, "What of row 12", "What of row 1", False),
        (is_trimmed, "this is it", "hi", False),
        (is_trimmed, "What grows?", "What grows? Be brief.", False),
        (is_refilled, "Step 9 of 40. Plan it. 812 tokens left.", "Step 10 of 40. Plan it. 77 tokens left.", True),
        (is_refilled, "Plan the orchard.", "Sell the harbour.", False),
    ],
)
def test_rewordings(rule, old, new, expected):
    assert rule(CHAT.user(old), CHAT.user(new)) is expected


def test_a_history_that_only_grows_is_the_plain_path():
    grown = chat(6)
    assert aligned(chat(5), grown) == identify("root", grown)


def test_dropped_messages_keep_their_ids_and_depths():
    whole = chat(9)
    history = aligned(whole[:-2], [whole[0], *whole[7:]])
    assert history.ids == identify("root", whole).ids
    assert history.depths == [0, *range(7, 19)]
    assert (history.alignment.changes.dropped, history.alignment.repeated) == ((1, 2, 3, 4, 5, 6), whole[0].weight)


@pytest.mark.parametrize(
    "change",
    [
        lambda messages: [CHAT.user("Plan the orchard, and use spaces."), *messages[1:]],
        lambda messages: [*messages[:12], CHAT.user("Row 99?"), *messages[13:]],
        lambda messages: [*messages[:12], CHAT.user("Row"), *messages[13:]],
        lambda messages: [*messages[:11], said("Something else."), *messages[12:]],
        lambda messages: [*messages[:12], *messages[14:]],
        lambda messages: [*messages[:-5], *messages[-3:]],
        lambda messages: [*messages[:-3], CHAT.user("Another question?"), *messages[-2:]],
        lambda messages: [CHAT.user("A summary of what came before."), *messages[-8:]],
        lambda messages: messages[-3:],
    ],
    ids=[
        "task edited",
        "question edited",
        "question redacted",
        "answer edited",
        "exchange deleted",
        "last exchange deleted",
        "last question replaced",
        "compacted by the agent",
        "too little in common",
    ],
)
def test_any_other_difference_is_not_aligned(change):
    assert aligned(chat(11), change(chat(12))) is None


def test_a_template_with_other_values_is_aligned_only_by_an_answer_that_nobody_else_got():
    before, after = chat(0, "My account is 1207."), chat(1, "My account is 5583.")
    assert aligned(before, after) and not aligned(before, after, SHARED)


@pytest.mark.parametrize("seed", range(12))
def test_users_whose_conversations_are_nearly_the_same_never_share_a_path(seed):
    """Each has a secret first question. From there on they say and hear the same few things, fork and rewind."""
    random_, log, paths = random.Random(seed), {}, {}
    habit = [habits.sliding, habits.retrieved_text, habits.time_in_the_first_message, habits.status_message][seed % 4]
    histories = [[CHAT.user(f"My account is {number}.")] for number in range(3)]
    for number in range(150):
        whole = random_.choice(histories)
        if len(whole) > 3 and random_.random() < 0.05:
            histories.append(whole := [*whole[: -2 * random_.randint(1, len(whole) // 2 - 1) - 1], CHAT.user("No.")])
        sent = habit(CHAT, whole, number, 5) if habit is habits.sliding else habit(CHAT, whole, number)
        history = identify("root", sent)
        if answer := next(last_answers(sent), None):
            found = log[echo_of(sent[answer.start : answer.stop])]
            history = choose("root", sent, answer, found, Evidence(len(found) == 1)) or history
        if history.alignment:  # all that the path holds before what was sent has to be this history's own
            known = paths[history.ids[history.depths[answer.start] - 1]]
            assert [one.normal for one in whole[:-2]][-len(known) :] == known
        first_seen = [one.normal for one in whole][-len(history.ids) :]
        paths.setdefault(history.tip, first_seen)
        reply = said(f"The usual answer, which is long enough to be telling: {random_.randrange(3 + seed * 3)}.")
        log.setdefault(echo_of([reply]), []).append(Answered("c", str(number), history))
        whole += [reply, CHAT.user(random_.choice(["Go on.", "Why?"]))]
    assert any(one.history.alignment for found in log.values() for one in found)
