"""Shapes that the providers' own types allow, or that real servers send, beside the common ones."""

import json

import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.message import IMAGE_WEIGHT
from proxy.protocols.splice import Splice
from proxy.protocols.sse import frame
from tests.protocols.test_splice import spliced

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()
RECALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "recall", "arguments": "{}"}}


def chunks(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    return b"".join(frame({"id": "x", "choices": [choice]}) for choice in choices) + b"data: [DONE]\n\n"


def sent_back(data):
    return json.loads(Splice.of(CHAT, data).reply().messages[0].raw)


def text(words):
    return {"type": "text", "text": words}


def thought(words):
    return {"type": "thinking", "thinking": [text(words)]}


def test_content_that_streams_as_blocks_and_as_strings_is_one_reply():
    data = chunks(*({"content": one} for one in ("", [thought("H")], [thought("m"), text("He")], "ll", "o")))
    assert spliced(CHAT, [data]) == data
    reply = Splice.of(CHAT, data).reply()
    assert [(part.kind, part.text) for part in reply.messages[0].parts] == [("thinking", "Hm"), ("text", "Hello")]
    assert sent_back(data)["content"] == [thought("Hm"), text("Hello")]


def test_rounds_keep_their_text_when_one_of_them_has_blocks():
    rounds = [{"choices": [{"message": {"content": one}}]} for one in ([thought("Hm"), text("One. ")], "Two.")]
    assert CHAT.reply(CHAT.merge(rounds, ())).text == "One. Two."


@pytest.mark.parametrize(
    ("key", "kind", "field"),
    [("reasoning_details", "reasoning.text", "text"), ("thinking_blocks", "thinking", "thinking")],
)
def test_signed_reasoning_is_sent_back_whole_and_not_in_the_pieces_that_it_came_in(key, kind, field):
    pieces = [{field: "Let ", "signature": ""}, {field: "me"}, {"signature": "s1"}, {field: "Next", "signature": "s2"}]
    sealed = [{"type": "reasoning.encrypted", "data": one} for one in "ab"]
    data = chunks(*({key: [{"type": kind, **piece}]} for piece in pieces), {key: sealed}, {"tool_calls": [RECALL]})
    whole = [{"type": kind, field: "Let me", "signature": "s1"}, {"type": kind, field: "Next", "signature": "s2"}]
    assert sent_back(data)[key] == whole + sealed
    assert key.encode() not in CHAT.without_thinking(CHAT.message(sent_back(data))).raw


@pytest.mark.parametrize("function", [{"name": "recall"}, {"name": "recall", "arguments": ""}])
def test_a_call_without_arguments_is_sent_back_with_json(function):
    data = chunks({"tool_calls": [{**RECALL, "function": function}]})
    assert sent_back(data)["tool_calls"][0]["function"]["arguments"] == "{}"


def test_an_error_in_a_field_of_its_own_is_not_taken_for_an_empty_reply():
    splice = Splice.of(CHAT, b'error: {"message": "no room"}\n\ndata: [DONE]\n\n')
    assert json.loads(splice.error) == {"message": "no room"}


@pytest.mark.parametrize(
    ("protocol", "body", "stop"),
    [
        *(
            (CHAT, {"choices": [{"message": {"content": "Half"}, "finish_reason": finish}]}, stop)
            for finish, stop in [
                ("error", "error"),
                ("abort", "error"),
                ("insufficient_system_resource", "error"),
                ("model_context_window_exceeded", "length"),
            ]
        ),
        (MESSAGES, {"content": [text("Half")], "stop_reason": "server_timeout"}, "error"),
        (RESPONSES, {"output": [], "status": "cancelled"}, "error"),
    ],
)
def test_a_reply_that_was_broken_off_has_not_ended(protocol, body, stop):
    assert protocol.reply(body).stop == stop


def test_a_block_that_the_provider_takes_back_is_neither_served_nor_hides_its_successor():
    def block(start, *deltas, **stop):
        steps = [("start", {"content_block": start}), *(("delta", {"delta": one}) for one in deltas), ("stop", stop)]
        return [{"type": f"content_block_{kind}", "index": 0, **more} for kind, more in steps]

    call = {"type": "tool_use", "id": "c", "name": "recall", "input": {}}
    events = [
        {"type": "message_start", "message": {"usage": {}}},
        *block(call, {"type": "input_json_delta", "partial_json": '{"a'}, incomplete=True),
        *block({"type": "fallback"}),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ]
    data = b"".join(map(frame, events))
    for stream in (data, spliced(MESSAGES, [data])):
        assert Splice.of(MESSAGES, stream).reply().body["content"] == [{"type": "fallback"}]


@pytest.mark.parametrize("end", ["response.completed", "response.done"])
def test_an_empty_item_event_and_either_name_for_the_end_pass_untouched(end):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    events = [
        {"type": "response.created", "response": {"id": "r"}},
        {"type": "response.output_item.added", "output_index": 0, "item": None},
        {"type": "response.output_item.done", "output_index": 1, "item": item},
        {"type": end, "response": {"id": "r", "status": "completed", "output": [item]}},
    ]
    data = b"".join(map(frame, events))
    assert (spliced(RESPONSES, [data]), Splice.of(RESPONSES, data).reply().text) == (data, "Hi")


def test_an_output_needs_no_call_id():
    assert RESPONSES.message({"type": "function_call_output", "name": "notify", "output": "Done"}).role == "tool"


def test_only_items_that_configure_the_request_outlast_a_compaction():
    def stays(kind, **more):
        message = RESPONSES.message({"type": kind, **more})
        return message.role == "system" and message.parts[0].fixed

    assert stays("configuration_update") and stays("mcp_list_tools")
    assert not stays("program", call_id="p") and not stays("current_time_reminder")


def test_a_turn_goes_on_only_while_the_client_owes_an_answer():
    ran = [{"type": kind, "call_id": "c"} for kind in ("clock_call", "clock_call_output")]
    assert RESPONSES.reply({"output": ran}).stop == "end"
    asking = RESPONSES.reply({"output": [{"type": "mcp_approval_request", "id": "a"}]})
    assert asking.stop == "calls" and asking.awaits(["recall"])


PICTURE = "iVBORw0K" * 100_000


@pytest.mark.parametrize(
    ("protocol", "item"),
    [
        (RESPONSES, {"type": "computer_call_output", "output": {"image_url": f"data:image/png;base64,{PICTURE}"}}),
        (RESPONSES, {"type": "image_generation_call", "result": PICTURE}),
        (
            MESSAGES,
            {
                "role": "assistant",
                "content": [{"type": "web_fetch_tool_result", "content": {"source": {"data": PICTURE}}}],
            },
        ),
    ],
)
def test_a_picture_inside_a_providers_own_item_does_not_weigh_as_text(protocol, item):
    message = protocol.message(item)
    assert IMAGE_WEIGHT <= message.weight < 2 * IMAGE_WEIGHT and PICTURE.encode() in message.raw
    assert len(message.parts[0].text) < 200


@pytest.mark.parametrize("key", ["guided_choice", "guided_regex", "regex", "ebnf"])
def test_a_local_servers_output_constraint_is_an_output_format(key):
    assert CHAT.envelope({key: "a"}).constrained


def test_tools_that_the_client_runs_are_not_taken_for_the_providers():
    tools = [{"type": "browser_toolset_20260801"}, {"type": "wait_20261101", "name": "wait"}]
    assert not MESSAGES.envelope({"tools": tools}).hosted


def test_a_summary_request_leaves_out_what_is_valid_for_the_clients_request_alone():
    assert MESSAGES.for_summary({"fallback_credit_token": "t", "compaction": {}}, usage=True) == {"stream": True}


@pytest.mark.parametrize(
    ("model", "asked", "limit"), [("own", 1, 4096), ("own", 128_000, 16_000), ("cheap", 128_000, 8192)]
)
@pytest.mark.parametrize(("protocol", "key"), [(CHAT, "max_completion_tokens"), (MESSAGES, "max_tokens")])
def test_a_standalone_summary_gets_room_that_its_model_accepts(protocol, key, model, asked, limit):
    assert protocol.standalone(model, "", "", None, {"model": "own", key: asked})[key] == limit
