import pytest

from proxy.context.tokens import Scale, count_pieces, refined, scale_of
from proxy.log.entries import Meter
from proxy.protocols import PROTOCOLS

CHAT = PROTOCOLS["chat"]


@pytest.mark.parametrize(("word", "lowered"), [("abcde ", False), ("abcdefghijk ", True)])
def test_a_count_lowers_a_calibrated_estimate_only_when_it_is_clearly_lower(word, lowered):
    old, new = CHAT.user("abcd " * 2000), CHAT.user(word * 2000)
    scale, weight = Scale(1 / 3, old.weight // 3, old.weight), old.weight + new.weight
    size = refined(scale, weight, [old], [new], count_pieces).size(weight)
    assert (size < scale.size(weight)) == lowered


@pytest.mark.parametrize(
    ("meter", "scale"),
    [
        (None, Scale()),
        (Meter(9000, 36_000, 3, 0, "m", 0), Scale(1 / 4, 9000, 36_000)),
        (Meter(9000, 36_000, 3, 1, "m", 0), Scale(1 / 4)),
        (Meter(9000, 36_000, 3, 0, "other", 0), Scale(1 / 3)),
        (Meter(9000, 900_000, 3, 0, "m", 0), Scale(1 / 8, 9000, 900_000)),
        (Meter(900, 300, 3, 0, "m", 0), Scale(1 / 2, 900, 300)),
    ],
    ids=["no count", "a count", "of another view", "by another model", "of repetitive text", "mostly of a template"],
)
def test_a_providers_count_is_used_as_far_as_it_holds(meter, scale):
    assert scale_of(meter, "m", 0) == scale
