import pytest

from proxy.config_checks import from_values
from proxy.context.room import room_for


def room(window, fixed=2000, ceiling=0, **proactive):
    return room_for(window, fixed, from_values({"compaction": {"proactive": proactive}}).policy("m"), ceiling)


def test_a_large_window_follows_the_settings():
    large = room(200_000)
    assert (large.limit, large.early, large.tail, large.protected) == (183_616, 120_000, 20_000, 7500)


@pytest.mark.parametrize("window", [2048, 4096, 8192, 32_768])
def test_in_a_small_one_a_record_and_its_tail_stay_out_of_the_reserve(window):
    small = room(window, 500)
    assert small.fixed + small.summary + small.instructions + small.tail <= small.limit < window


@pytest.mark.parametrize(
    ("built", "early"),
    [
        (room(None), 400_000),
        (room(1_000_000, ceiling=180_000), 180_000),
        (room(200_000, max_tokens=50_000), 50_000),
        (room(20_000), None),
        (room(200_000, ratio=0), None),
        (room(200_000, max_tokens=100), None),
    ],
)
def test_a_summary_starts_early_only_where_it_can_pay(built, early):
    assert built.early == early or (early is None and built.early > built.window)


def test_a_low_ceiling_asks_for_a_small_view():
    assert room(1_000_000, max_tokens=30_000).tail == room(50_000).tail == 12_000
