import pytest
from msgspec.structs import replace

from proxy.context.actions import Summarize
from proxy.context.cut import find_cut
from proxy.context.in_place import in_place, in_place_body
from proxy.context.outgoing import NO_CHANGES, Changes, body_for, changes_for, lowered_limit
from proxy.context.served import CHECKPOINT, COMPACT, PRUNE, RECALL
from proxy.context.windows import Known
from proxy.log.entries import Window
from proxy.protocols.message import Tool
from proxy.protocols.wire import loads
from tests.context.outcomes import chat, falling_back, pruned, recalling
from tests.rig import READ
from tests.situations import CHAT, MESSAGES, RESPONSES, TASK, situation, work

BOTH = (RECALL, COMPACT)
BUDGETED = Known(learned=Window(10_000, "overflow", holds_output=True))


def edited(protocol=CHAT, **more):
    return pruned(situation(work(900, 900, protocol=protocol), protocol, **more))


def sent(now, rounds=0, **more):
    return loads(body_for(now, replace(changes_for(now, rounds), **more)))


def declaring(*names):
    return CHAT.with_tools({}, [Tool(name, "", {}) for name in names])


TOOLS = {
    "before any edit": (lambda: chat(900), ()),
    "after one": (edited, BOTH),
    "always": (lambda: chat(900, settings={"tools": "always"}), BOTH),
    "never": (lambda: edited(settings={"tools": "never"}), ()),
    "after the agent's own summary": (lambda: chat(900, has_earlier=True), BOTH),
    "the model prunes": (lambda: chat(900, mode="agentic-auto"), (RECALL, PRUNE, COMPACT)),
    "the model marks": (lambda: chat(900, mode="on-context-tag"), (RECALL, CHECKPOINT, COMPACT)),
    "no compaction": (lambda: edited(settings={"compaction": {"enabled": False}}), (RECALL,)),
    "the client has none": (lambda: edited(tools=False), ()),
    "the client has the name": (lambda: edited(fields=declaring(RECALL)), (COMPACT,)),
    "one slot is free": (lambda: edited(fields=declaring(*map(str, range(127)))), (RECALL,)),
    "the limit is evidently another": (lambda: edited(fields=declaring(*map(str, range(129)))), BOTH),
    "a tool is forced": (lambda: edited(fields={"tool_choice": {"type": "function"}}), BOTH),
    "they alone do not fit": (lambda: chat(9000, settings={"tools": "always"}, window=9400), ()),
    "nothing fits": (lambda: chat(9000, settings={"tools": "always"}, window=5000), BOTH),
    "they were refused": (lambda: falling_back(edited(), "no additions"), ()),
}


@pytest.mark.parametrize(("build", "names"), TOOLS.values(), ids=TOOLS)
def test_which_tools_are_added(build, names):
    assert changes_for(build(), 0).tools == names


def test_the_clients_bytes_go_until_something_differs():
    observed = edited(settings={"observe_only": True}, fields={"stream": True})
    for now in (chat(900, fields={"stream": True}), observed):
        assert changes_for(now, 0) == NO_CHANGES and body_for(now, NO_CHANGES) is None
    assert sent(recalling(chat(900)))["messages"][-1]["content"] == "A page."


def test_the_last_hidden_round_must_answer_or_call_the_clients_tool():
    assert "tool_choice" not in sent(edited(), 2) and sent(edited(), 3)["tool_choice"] == "none"
    required = sent(edited(fields={"tool_choice": "required"}), 3)
    assert (required["tool_choice"], len(required["tools"])) == ("required", 1)


def test_usage_is_asked_for_after_an_edit_unless_that_was_refused():
    now = edited(fields={"stream": True})
    cases = (now, replace(now, known=Known(refuses_usage_option=True)), falling_back(now, "no markers"))
    assert ["stream_options" in sent(one) for one in cases] == [True, False, False]


@pytest.mark.parametrize(("protocol", "limit"), [(CHAT, 1), (MESSAGES, 1), (RESPONSES, 16)])
def test_a_count_asks_for_the_least_reply_that_the_protocol_allows(protocol, limit):
    fields = sent(edited(protocol, fields={"stream": True}), counts_only=True)
    assert (fields["stream"], fields[protocol.limit_keys[0]], "stream_options" in fields) == (False, limit, False)


def test_the_output_limit_is_lowered_only_where_it_is_known_to_count():
    whole = chat(6000, fields={"max_tokens": 8000}, known=BUDGETED)
    refused, shrunk = replace(whole, output_refused=True), edited(fields={"max_tokens": 9000}, known=BUDGETED)
    assert all(9000 < now.size + sent(now)["max_tokens"] < 10_000 for now in (refused, shrunk))
    assert not lowered_limit(whole) and not lowered_limit(replace(shrunk, known=Known(advertised=10_000)))
    assert not lowered_limit(edited(fields={"max_tokens": 900}, known=BUDGETED))


def test_tools_go_into_the_item_that_declares_the_clients():
    holder = RESPONSES.message(RESPONSES.with_tools({"type": "additional_tools"}, [READ]))
    steps = [holder, RESPONSES.user(TASK), *work(900, 900, protocol=RESPONSES)]
    fields = sent(pruned(situation(steps, RESPONSES, tools=False, task="")))
    assert "tools" not in fields and [tool["name"] for tool in fields["input"][0]["tools"]] == ["read", *BOTH]
    assert len(sent(pruned(situation(steps, RESPONSES, task="")))["tools"]) == 3


def test_the_system_prompts_marker_is_added_or_lent():
    marked = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    plain, lending = (chat(900, MESSAGES, fields={"system": system}) for system in ("Be brief.", marked))
    assert loads(body_for(plain, Changes(setup_marker="added")))["system"] == marked
    assert b"cache_control" not in body_for(lending, Changes(setup_marker="borrowed"))


SCHEMA = {"text": {"format": {"type": "json_schema"}}}


@pytest.mark.parametrize(
    ("updates", "recalls", "formatted"),
    [
        ([{"reasoning": {"effort": "low"}}, {"tools": {"add": []}}], True, False),
        ([{"tools": {"replace": []}}], False, False),
        ([SCHEMA], True, True),
        ([SCHEMA, {"text": {"format": {"type": "text"}}}], True, False),
    ],
)
def test_a_configuration_update_counts_as_the_same_fields_would(updates, recalls, formatted):
    now = situation([RESPONSES.message({"type": "configuration_update", **one}) for one in updates], RESPONSES)
    assert (now.recalls, now.envelope.formatted, now.envelope.constrained) == (recalls, formatted, formatted)


# A summary in place


def asking(now, cached_depth=0):
    return in_place(now, Summarize(find_cut(now.view, 0, now.policy), now.room, "window", "", cached_depth))


APART = {
    "a format is forced": lambda: chat(9000, fields={"response_format": {"type": "json_object"}}),
    "the provider runs tools": lambda: chat(9000, fields={"web_search_options": {}}),
    "another model writes it": lambda: chat(9000, settings={"summarizer": {"model": "small"}}),
    "it would not fit": lambda: chat(9000, window=8000),
    "Mistral, after a result": lambda: situation(work(900, 900, 900), model="mistralai/devstral-small"),
}


@pytest.mark.parametrize("build", APART.values(), ids=APART)
def test_a_summary_is_asked_for_apart_when(build):
    assert asking(build()) is None


def test_a_summary_in_place_repeats_all_that_is_cached_if_that_fits():
    roomy, tight = (situation(work(3000, 3000, 3000), window=window) for window in (50_000, 10_000))
    assert (asking(roomy, 7).depth, asking(roomy).depth, asking(tight, 7).depth) == (7, 5, 5)
    assert asking(chat(9000, model="mistral-large"))


@pytest.mark.parametrize(
    ("window", "own", "limit"), [(12_000, 9000, 1900), (200_000, 0, 0), (200_000, 100, 4096), (200_000, 64_000, 16_000)]
)
def test_its_output_limit_leaves_room_to_think(window, own, limit):
    now = chat(3000, window=window, fields={"max_tokens": own} if own else {})
    assert asking(now).limit == pytest.approx(limit, abs=100)


def test_it_keeps_the_tools_and_the_routing_and_drops_what_would_cut_it_short():
    now = edited(fields={"stop": ["\n"], "provider": {"zdr": True}})
    fields = loads(in_place_body(now, asking(now)))
    assert (len(fields["tools"]), fields["provider"], "stop" in fields) == (3, {"zdr": True}, False)
    plain = falling_back(now, "no markers")
    assert fields["stream_options"] and b"stream_options" not in in_place_body(plain, asking(plain))
