import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import call_part, text_part
from proxy.protocols.splice import Splice
from proxy.protocols.usage import Usage

MESSAGES = PROTOCOLS["messages"]


@pytest.mark.parametrize("last", [Usage(5000, 0, 5000, 9), Usage(5000, 5000, 0, 9), Usage(5000, 4000, 900, 9)])
def test_a_client_that_passes_over_counts_of_zero_is_told_the_last_rounds_input(last):
    rounds = [
        MESSAGES.compose("m", [call_part(0, "a", "served", {})], Usage(3000, 2000, 700, 5), "calls", "1"),
        MESSAGES.compose("m", [text_part(0, "Found.")], last, "end", "2"),
    ]
    splice, sent = Splice(MESSAGES, 1 << 20), b""
    splice.stream.hidden = ("served",)
    for body in rounds:
        splice.begin()
        sent += splice.feed(b"".join(MESSAGES.events(body))) + splice.release()
        sent += splice.bridge() if body is rounds[0] else splice.finish(MESSAGES.merge(rounds, ("served",)))
    told = Splice.of(MESSAGES, sent).reply().usage  # our own reader is such a client
    assert (told.input, told.output) == (5000, 14) and abs(told.cached - last.cached) <= 2
