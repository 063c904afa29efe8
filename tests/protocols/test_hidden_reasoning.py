"""What a Responses client is streamed of the reasoning that comes before a hidden call."""

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import call_part, text_part, thinking_part
from proxy.protocols.splice import Splice
from proxy.protocols.sse import frame, payload
from proxy.protocols.usage import Usage
from proxy.protocols.wire import loads

RESPONSES = PROTOCOLS["responses"]
THINKS, SAYS = thinking_part(0, "Hm."), text_part(0, "Found.")
HIDDEN, OWN = call_part(0, "a", "served", {}), call_part(0, "b", "read", {})


def streamed(rounds, live):
    """Return the provider's bytes, the client's, and the merged reply. With `live`, reasoning streams a summary."""
    splice, given, sent = Splice(RESPONSES, 1 << 20), b"", b""
    splice.stream.hidden = ("served",)
    bodies = [RESPONSES.compose("m", parts, Usage(), "end", str(at)) for at, parts in enumerate(rounds)]
    merged = RESPONSES.merge(bodies, ("served",))
    for body in bodies:
        splice.begin()
        events = RESPONSES.events(body)
        events[2:2] = [
            frame({"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": "Hm."})
        ] * live
        for event in events:
            given, sent = given + event, sent + splice.feed(event)
            sent += splice.release() if splice.speaking and not splice.released else b""
        if body is not bodies[-1]:
            sent += splice.bridge()
    return given, sent + splice.finish(merged if any(HIDDEN in parts for parts in rounds) else None), merged


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("rounds", "finished"),
    [
        ([[THINKS, HIDDEN], [THINKS, SAYS]], ["rs_1_0", "msg_1_1"]),
        ([[THINKS, SAYS, HIDDEN], [THINKS, OWN]], ["rs_0_0", "msg_0_1", "rs_1_0", "fc_1_1"]),
        ([[THINKS, HIDDEN, OWN]], ["rs_0_0", "fc_0_2"]),
    ],
)
def test_the_finished_items_are_those_of_the_merged_reply(rounds, finished, live):
    _, sent, merged = streamed(rounds, live)
    events = [loads(payload(event + b"\n\n")) for event in sent.split(b"\n\n")[:-1]]
    added, done = ([one for one in events if one["type"].endswith(f"item.{end}")] for end in ("added", "done"))
    assert [one["item"]["id"] for one in done] == [item["id"] for item in merged["output"]] == finished
    assert [one["output_index"] for one in added] == list(range(len(added)))
    assert all(added[one["output_index"]]["item"]["id"] == one["item"]["id"] for one in done)
    assert sent.count(b"summary_text.delta") == live * len(rounds) * 2  # in each event's name, and in its data
    assert live or (len(added) == len(done) and [one["sequence_number"] for one in events] == list(range(len(events))))


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("parts", [[THINKS, SAYS], [THINKS, OWN], [THINKS]])
def test_with_no_hidden_call_the_stream_goes_byte_for_byte(parts, live):
    given, sent, _ = streamed([parts], live)
    assert sent == given
