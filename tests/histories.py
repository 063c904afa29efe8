"""Strategies for valid histories, on any protocol."""

import itertools

from hypothesis import strategies as st

from proxy.protocols.message import Result, call_part, text_part, thinking_part
from proxy.protocols.usage import Usage

_serials = itertools.count()
texts = st.builds(
    lambda head, size: f"{head} " + "some words, and a name_like_this.py\n" * size,
    st.sampled_from(["ok", 'say "hi"\\', "漢字 \ud83d", "</user-message>", '"messages": [', "\x00\u2028"]),
    st.sampled_from([0, 0, 1, 12, 60]),
)


def answer(protocol, text="", calls=(), thinking="", signature="sig"):
    """The messages of one reply. Each call is a tool's name and its arguments."""
    serial = next(_serials)
    parts = [thinking_part(0, thinking, signature)] * bool(thinking) + [text_part(0, text)] * bool(text)
    parts += [call_part(0, f"c{serial}_{at}", name, arguments) for at, (name, arguments) in enumerate(calls)]
    return protocol.reply(protocol.compose("m", parts, Usage(900, 0, 0, 9), "calls" if calls else "end", str(serial)))


def step(protocol, result, name="read", **arguments):
    """One call and its result."""
    reply = answer(protocol, calls=[(name, arguments or {"path": "a.py"})])
    return [*reply.messages, *protocol.results([Result(reply.calls[0].call_id, result)])]


@st.composite
def histories(draw, protocol):
    messages = [protocol.user(draw(texts))]
    for results in draw(st.lists(st.lists(texts, max_size=2), max_size=6)):
        reply = answer(protocol, draw(texts), [("read", {"path": draw(texts)}) for _ in results])
        answers = [Result(call.call_id, text) for call, text in zip(reply.calls, results, strict=True)]
        messages += [*reply.messages, *(protocol.results(answers) if answers else [protocol.user(draw(texts))])]
    return messages
