import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.protocols import PROTOCOLS
from proxy.simulation.cache import PromptCache

CHAT, MESSAGES, RESPONSES = (PROTOCOLS[name] for name in ("chat", "messages", "responses"))
MARKERS = {"cache_control": {"type": "ephemeral"}, "prompt_cache_breakpoint": {"mode": "explicit"}}
BLOCK = 1000  # bytes, which count as one token here
LIFETIME = 40  # by prefix: 10 seconds, and the grace


def message(protocol, word, markers=MARKERS):
    """Each letter is a block, and a capital has a marker."""
    kind = protocol.text_types[0]
    blocks = [{"type": kind, "text": one.lower() * (BLOCK - 12), **(markers if one.isupper() else {})} for one in word]
    return protocol.message({"role": "user", "content": blocks})


def charged(protocol, model, asked, markers=MARKERS, **fields):
    """Each word of a prompt is a message. A prompt may come with its time. Return blocks read and written."""
    cache, envelope, found = PromptCache(LIFETIME), protocol.envelope({"model": model, **fields}), []
    for prompt, now in (one if isinstance(one, tuple) else (one, 0) for one in asked):
        usage = cache.charge(
            protocol, envelope, [message(protocol, one, markers) for one in prompt.split()], now, BLOCK
        )
        found.append((usage.cached, usage.written))
    return found


def test_any_prefix_is_read_until_it_expires_and_no_write_is_billed():
    asked = [("abc", 0), ("abx", 5), ("abcd", 12), ("abcd", 30)]
    assert charged(CHAT, "m", asked) == [(0, 0), (2, 0), (2, 0), (0, 0)]


@pytest.mark.parametrize(("protocol", "model"), [(MESSAGES, "m"), (CHAT, "anthropic/claude-sonnet-5")])
@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (["aBc", "abcD", "aX", "abcd"], [(0, 2), (2, 2), (0, 2), (0, 0)]),
        (["A", "a" + "b" * 19 + "C"], [(0, 1), (1, 20)]),
        (["A", "a" + "b" * 20 + "C"], [(0, 1), (0, 22)]),
        ([("A", 0), ("A", 290), ("A", 580), ("A", 890)], [(0, 1), (1, 0), (1, 0), (0, 1)]),
    ],
    ids=["entries end at markers", "20 blocks back", "21 blocks back", "a read renews five minutes"],
)
def test_anthropics_rules(protocol, model, asked, expected):
    assert charged(protocol, model, asked) == expected


def test_an_entry_for_an_hour_lasts_and_is_billed_as_such():
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert charged(MESSAGES, "m", [("A", 0), ("A", 3500)], hour) == [(0, 1), (1, 0)]
    prompt = [message(MESSAGES, "aB", hour), message(MESSAGES, "C")]
    usage = PromptCache(LIFETIME).charge(MESSAGES, MESSAGES.envelope({}), prompt, 0, BLOCK)
    assert (usage.written, usage.written_long) == (3, 2)


def test_a_marker_at_the_top_level_stands_at_the_end():
    assert charged(MESSAGES, "m", ["ab", "ab c"], cache_control={"type": "ephemeral"}) == [(0, 2), (2, 1)]


@pytest.mark.parametrize(
    ("change", "read"),
    [({}, 3), ({"tool_choice": {"type": "none"}}, 2), ({"tools": [{"name": "new"}]}, 0), ({"model": "other"}, 0)],
)
def test_what_a_changed_field_clears(change, read):
    cache, system = PromptCache(LIFETIME), [{"type": "text", "text": "s" * 2 * BLOCK, **MARKERS}]
    for more in ({}, change):
        usage = cache.charge(MESSAGES, MESSAGES.envelope({"system": system} | more), [message(MESSAGES, "A")], 0, BLOCK)
    assert usage.cached == read


@pytest.mark.parametrize(
    ("asked", "fields", "expected"),
    [
        (["a b", "a b c", "a x"], {}, [(0, 2), (2, 1), (0, 2)]),
        (["aBc", "aBx"], {}, [(0, 3), (2, 1)]),
        (["ABCD e", "A x"], {}, [(0, 5), (0, 2)]),
        (["a", "a" + " b" * 20, "A" + " c" * 20], {}, [(0, 1), (0, 21), (1, 20)]),
        (["aBc"], {"mode": "explicit"}, [(0, 2)]),
        ([("a", 0), ("a", 1900)], {}, [(0, 1), (0, 1)]),
        ([("a", 0), ("a", 40_000)], {"ttl": "12h"}, [(0, 1), (1, 0)]),
    ],
    ids=["at the end", "at a breakpoint", "the last three", "20 ends back", "explicit", "30 minutes", "12 hours"],
)
def test_the_rules_from_gpt_5_6_on(asked, fields, expected):
    assert charged(RESPONSES, "gpt-5.6-sol", asked, prompt_cache_options=fields) == expected


@given(
    st.lists(st.tuples(st.integers(0, 8), st.text("abAB", max_size=4), st.integers(0, 7))),
    st.sampled_from(["prefix", "markers", "breakpoints"]),
)
def test_keeping_what_the_prompt_before_had_changes_nothing(steps, rules):
    anew, stepwise, envelope, prompt, now = PromptCache(40, rules), PromptCache(40, rules), CHAT.envelope({}), [], 0
    for kept, new, seconds in steps:
        prompt, now = prompt[:kept] + [message(CHAT, letter) for letter in new], now + seconds
        expected = anew.charge(CHAT, CHAT.envelope({}), prompt, now, BLOCK)
        assert stepwise.charge(CHAT, envelope, prompt, now, BLOCK) == expected
