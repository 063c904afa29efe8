"""Where the proxy's cache markers go."""

import pytest
from msgspec.structs import replace

from proxy.context.marks import marked_prefix, marked_view, setup_marker, should_mark
from proxy.context.prices import Prices
from proxy.context.windows import Known
from proxy.log.beliefs import Beliefs
from proxy.log.edits import ContextEdit
from proxy.log.entries import Bill
from proxy.protocols.portable import MARK
from proxy.protocols.usage import Usage
from tests.situations import (
    CHAT,
    MESSAGES,
    RESPONSES,
    after,
    answered_before,
    folded,
    going_on,
    situation,
    stubbed,
    work,
)

HOUR = {**MARK, "ttl": "1h"}


def system(markers):
    return {"system": [{"type": "text", "text": "Rules.", "cache_control": HOUR}] * markers}


def unmarked(protocol=MESSAGES, sizes=(2500, 2500), **more):
    return answered_before(situation(work(*sizes, protocol=protocol), protocol, **more))


def ending_in_a_marker(now, mark=MARK):
    *steps, last = work(300, protocol=now.protocol)
    return going_on(now, [*steps, now.protocol.with_marker(last, {"cache_control": mark})])


def places(now):
    return [(index, *message.marks) for index, message in enumerate(marked_view(now)) if message.marks]


def twice(shrink, now):
    for _ in range(2):
        now = shrink(going_on(now, work(300, 300, protocol=now.protocol)))
    return now


CASES = {
    "a client that sends none": (unmarked, True),
    "a model that needs them on another protocol": (lambda: unmarked(CHAT, known=Known(Prices(by_marker=True))), True),
    "a provider that needs none": (lambda: unmarked(CHAT), False),
    "a short request": (lambda: unmarked(sizes=(1500, 1500)), False),
    "one answer so far": (lambda: unmarked(sizes=(5000,)), False),
    "the first request that is seen": (lambda: replace(unmarked(), last=None), False),
    "a request that is sent again": (lambda: answered_before(unmarked(), depth=4), False),
    "requests too far apart": (lambda: answered_before(unmarked(), time=-9000.0), False),
    "a marker on the system prompt": (lambda: unmarked(fields=system(1)), False),
    "a marker on a message": (lambda: ending_in_a_marker(unmarked()), False),
    "a provider that caches anyway": (
        lambda: answered_before(unmarked(), bills=(Bill("turn", "m", Usage(9, 5), True, 0.0, None),)),
        False,
    ),
    "a local server": (lambda: unmarked(known=Known(one_slot=True)), False),
    "turned off": (lambda: unmarked(settings={"cache_markers": False}), False),
    "refused before": (lambda: unmarked(beliefs=Beliefs(fallback="no additions")), False),
    "begun already": (lambda: after(unmarked(), ContextEdit(marks_cache=True)), False),
}


@pytest.mark.parametrize("name", CASES)
def test_when_the_proxy_begins_to_mark_for_the_client(name):
    made, expected = CASES[name]
    assert should_mark(made()) is expected


def test_for_such_a_client_it_marks_the_setup_the_record_and_the_end():
    now = after(unmarked(), ContextEdit(marks_cache=True))
    assert (setup_marker(now), places(now)) == ("added", [(4, MARK)])
    assert places(folded(now)) == [(0, MARK), (2, MARK)]
    assert marked_prefix(now, now.view.messages(3))[-1].marks == (MARK,)
    assert setup_marker(replace(now, beliefs=Beliefs(fallback="no additions"))) == "as it is"


def test_nothing_is_marked_before_the_first_edit_or_for_a_client_that_needs_no_cache():
    assert places(ending_in_a_marker(unmarked())) == [(6, MARK)]
    assert not places(folded(unmarked()))
    turned_off = ending_in_a_marker(folded(unmarked(settings={"cache_markers": False})))
    assert places(turned_off) == [(4, MARK)]


@pytest.mark.parametrize(("in_system", "expected"), [(2, [0, 4]), (3, [4])])
def test_the_newest_block_gets_a_free_marker_that_lives_as_long_as_the_clients_next(in_system, expected):
    now = ending_in_a_marker(twice(folded, unmarked(fields=system(in_system))), HOUR)
    assert places(now) == [(index, HOUR) for index in expected]
    if 0 in expected:
        assert marked_view(now)[0].raw.endswith(b'"ttl":"1h"}}]}') and len(marked_view(now)[0].parts) == 2


def test_a_prune_borrows_the_marker_of_the_system_prompt_for_one_request():
    now = stubbed(ending_in_a_marker(stubbed(unmarked(fields=system(2)))))
    assert (setup_marker(now), [index for index, _ in places(now)]) == ("borrowed", [2, 4, 6])
    later = going_on(now, work(9, protocol=MESSAGES))
    assert (setup_marker(later), [index for index, _ in places(later)]) == ("as it is", [4, 6])


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES], ids=["chat", "responses"])
def test_a_provider_that_reads_only_at_breakpoints_gets_one_on_the_setup_and_on_the_two_newest_blocks(protocol):
    opening = [protocol.message({"role": "system", "content": "Rules."}), protocol.user("Go.")]
    now = twice(folded, situation(opening, protocol, task="", beliefs=Beliefs(writes_cache=True)))
    assert places(now) == [(index, {"mode": "explicit"}) for index in range(3)]
    assert not places(replace(now, beliefs=Beliefs()))


def test_a_part_of_the_view_is_marked_at_its_end_if_the_clients_marker_lies_past_it():
    marked, plain = ending_in_a_marker(unmarked()), unmarked()
    assert [marked_prefix(now, now.view.messages(3))[-1].marks for now in (marked, plain)] == [(MARK,), ()]
