import json

import pytest

from proxy.protocols import PROTOCOLS

CHAT, MESSAGES, RESPONSES = PROTOCOLS.values()
MARK = {"cache_control": {"type": "ephemeral"}}


def result(call_id, content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def chat_call(call_id, arguments, **more):
    calls = [{"id": call_id, "type": "function", "function": {"name": "read", "arguments": arguments}}]
    return {"role": "assistant", "tool_calls": calls, **more}


@pytest.mark.parametrize(
    ("protocol", "one", "other"),
    [
        (MESSAGES, {"content": "Hi"}, {"content": [{"type": "text", "text": "Hi", **MARK}]}),
        (MESSAGES, {"content": "Hi"}, {"content": "Hi\n<system-reminder>Plan <b>only</b></system-reminder>"}),
        (
            MESSAGES,
            {"content": [result("a", "1"), result("b", "2")]},
            {
                "content": [
                    result("b", [{"type": "text", "text": "2"}]),
                    result("a", "1"),
                    {"type": "text", "text": " "},
                ]
            },
        ),
        (CHAT, chat_call("a", '{"x": 1, "y": 2}', content=None), chat_call("b", '{"y":2,"x":1}', content="")),
        (CHAT, chat_call("a", "{}", reasoning_content="Hm."), chat_call("a", "{}")),
        (
            RESPONSES,
            {"content": "Hi"},
            {"type": "message", "id": "m1", "content": [{"type": "input_text", "text": "Hi"}]},
        ),
    ],
)
def test_what_agents_change_between_requests_is_not_in_the_normal_form(protocol, one, other):
    assert protocol.message({"role": "user"} | one).normal == protocol.message({"role": "user"} | other).normal != ""


def test_other_words_or_another_author_are_another_message(protocol):
    items = [
        {"role": "user", "content": "Hi"},
        {"role": "user", "content": "Ho"},
        {"role": "assistant", "content": "Hi"},
    ]
    assert len({protocol.message(item).normal for item in items}) == 3


def test_an_image_weighs_as_an_image_and_not_as_base64():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 3_000_000}}
    assert MESSAGES.message({"role": "user", "content": [image]}).weight < 6000


def test_a_rewrite_keeps_all_that_it_does_not_replace():
    block = result("a", "long") | {"is_error": True, "x_new": 10**30 + 1, **MARK}
    item = {"role": "user", "content": [block, {"type": "text", "text": "half \ud83d"}], "x_other": None}
    rewritten = MESSAGES.rewrite(MESSAGES.message(item), {0: "stub"})
    assert json.loads(rewritten.raw) == {**item, "content": [{**block, "content": "stub"}, item["content"][1]]}


def test_a_refused_gemini_signature_gives_way_to_its_placeholder_and_reasoning_stays():
    item = chat_call("a", "{}", reasoning_content="Hm.")
    item["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "signed"}}
    bare = json.loads(CHAT.without_thinking(CHAT.message(item)).raw)
    assert bare["tool_calls"][0]["extra_content"]["google"]["thought_signature"] == "skip_thought_signature_validator"
    assert bare["reasoning_content"] == "Hm."


def test_a_result_that_loads_tools_cannot_be_replaced():
    content = [{"type": "tool_reference", "tool_name": "grep"}]
    assert MESSAGES.message({"role": "user", "content": [result("a", content)]}).parts[0].fixed


def test_a_shell_output_is_a_result_whose_text_can_be_replaced_while_its_outcomes_stay():
    runs = [{"stdout": "out", "stderr": "err", "outcome": {"type": "exit", "exit_code": code}} for code in (0, 2)]
    message = RESPONSES.message({"type": "shell_call_output", "call_id": "c", "output": runs})
    (stubbed,) = RESPONSES.rewrite(message, {0: "stub"}).of("result")
    assert (message.parts[0].text, stubbed.text, stubbed.failed) == ("out\nerr\nout\nerr", "stub", True)


@pytest.mark.parametrize(
    ("fields", "texts"),
    [
        ({}, []),
        ({"instructions": "Be brief."}, ["Be brief."]),
        ({"system": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]}, ["One.", "Two."]),
        ({"instructions": True}, ["True"]),
        ({"system": ["One.", 2, {}]}, ["One.", "2", ""]),
    ],
)
def test_a_system_prompt_of_any_shape_reads_as_text(protocol, fields, texts):
    assert protocol.prompt_texts(fields) == texts
