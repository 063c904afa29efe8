import json

import pytest

from proxy.protocols.errors import Refusal, Sent, diagnose, error_in, message_in

SENT = Sent(tokens=41_000, size=130_000, limit=4000)


def read(text, status=400, sent=SENT, **fields):
    return diagnose(status, json.dumps({"error": {"message": text, **fields}}).encode(), sent)


@pytest.mark.parametrize(
    "text",
    [
        "prompt is too long: 41230 tokens > 32768 maximum",
        "The window of this model is 32,768 tokens and you sent 41,230.",
        "Too much text: 41230 tokens given, 32768 allowed",
        "Too many tokens: 41230 > 32768. Shorten it, or lower max_tokens.",
        "Anfrage abgelehnt (41230 / 32768)",
        "The context length is 32768 tokens, and the prompt has 41230. Raise it if you have the GPU memory.",
        "输入长度 41230 超过了模型的最大长度 32768",
        "max_total 32768 exceeded by prompt of size 41230 (request id: req_9912345678)",
        "Maximum context length is 32768 tokens. Asked for: 45230 (41230 in the messages, 4000 in the completion).",
        "The decoder prompt (length 41230) is longer than the maximum model length of 32768.",
    ],
)
def test_two_figures_are_understood_whatever_the_words(text):
    assert read(text) == Refusal("overflow", 32_768, 41_230)


@pytest.mark.parametrize(
    "text",
    [
        "The conversation is too long.",
        "Your request does not fit in the context window",
        "Input exceeds the maximum token length",
        "too many input tokens",
        "context overflow",
        "The model has reached its context limit",
        "max_tokens must be at least 1, got -42.",
        "Sequence length exceeds what the model supports",
        "The tokens of this request are more than the model takes",
        "Pictures and text together exceed the tokens that one message may have",
        "This is too large for the selected model",
        "The input does not fit the context window. Try again later.",
        "The context window is too small for this conversation",
    ],
)
def test_an_overflow_without_figures_is_known_by_its_words(text):
    assert read(text) == Refusal("overflow")


@pytest.mark.parametrize(
    "text",
    [
        "prompt plus max_tokens is over the context: 41230 + 4000 > 44000",
        "Context length is 44000 tokens, but requested 45230 (41230 for the prompt, 4000 for the completion).",
        "The context window is 44000. The prompt has 41230 tokens and max_tokens is 4000.",
        "Input (41230) + max_tokens (4000) = 45230 exceeds the context length of 44000",
        "input tokens (41230) plus max_new_tokens (4000) must not exceed 44000",
    ],
)
def test_arithmetic_tells_an_output_budget_from_an_overflow(text):
    assert read(text, code="context_length_exceeded") == Refusal("output_budget", 44_000, 41_230)
    assert read(text) == Refusal("output_budget", 44_000, 41_230)


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (413, "Limit 6000 tokens per minute, requested 41230"),
        (429, "The prompt is too long for your plan's allowance, 41230 > 30000"),
        (400, "Your credit balance is too low"),
        (400, "max_tokens: 4000 > 2048, the most output tokens for this model"),
        (400, "max_tokens is too large: 4000. The model writes at most 2048 completion tokens."),
        (400, "Invalid 'tools': array too long. Expected at most 128, got 300."),
        (400, "Invalid 'messages[4].tool_calls[0].id': string too long. Maximum length 40, got 51."),
        (400, "messages.412: tool_use ids were found without tool_result blocks"),
        (400, "temperature must be between 0 and 2"),
        (400, "thinking.budget_tokens: Input should be greater than or equal to 1024"),
        (400, "`max_tokens` must be greater than `thinking.budget_tokens`"),
        (400, "The long context beta is not available for this account"),
        (400, "context_management: Extra inputs are not permitted"),
        (500, "context deadline exceeded"),
        (500, "CUDA out of memory. Tried to allocate 41000 MiB, with 32000 MiB free"),
        (503, "Upstream error 52000 at node 31877"),
        (401, "Incorrect API key"),
        (400, "The `max_tokens` of this request is invalid: want at most 32768 but got 41000"),
        (400, "max_completion_tokens may be 8192 at most, which is less than the context_window"),
        (400, "max_tokens: Input should be less than 32768, got 41000"),
        (400, "The reply ran over the output token limit, exceeded at 32000"),
        (400, "budget_tokens of 41000 exceeds the 24576 tokens that a request may think for"),
        (400, "Weekly token limit exceeded: 1000450 of 1000000"),
        (400, "Stopped at a cost of 41000, the cap is 40000"),
        (400, "The body is not valid JSON: lone surrogate at line 1 column 41000 (char 40999)"),
        (500, "Failed to parse the call at pos 41000: echo 'window exceeded 4096'"),
        (400, "Cache entry too small: 41000 tokens, and a request needs 65536"),
        (400, "Invalid 'safety_identifier': string too long. At most 64, got 70."),
        (400, "The tool schemas are too large (97KB > 47KB)"),
    ],
)
def test_other_errors_raise_no_alarm(status, text):
    assert read(text, status).cause in ("other", "unexplained")


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (413, ""),
        (400, "The request body exceeds the limit of 100 KB"),
        (400, "too many images: 104 > 100"),
        (400, "At most 8 images may be given in one request"),
        (400, "131001 > 65536"),
        (400, "The request exceeds 32 MB. Reduce the number of tokens or images."),
        (400, "You sent 61 images, which exceeds what one call may hold"),
        (400, "An image is too wide for many-image requests: 2000 pixels"),
        (400, "Could not read the body: length limit reached"),
        (400, "too many bytes of text: 131001 > 65536"),
    ],
)
def test_limits_on_bytes_and_images_are_payload_errors(status, text):
    assert read(text, status).cause == "payload"


@pytest.mark.parametrize(
    "envelope",
    [
        lambda text: {"error": text},
        lambda text: {"detail": [{"msg": text}]},
        lambda text: [{"error": {"message": text, "code": 400}}],
        lambda text: {"error": {"message": "Provider failed", "metadata": {"raw": json.dumps({"message": text})}}},
        lambda text: {"error": {"message": "Error code: 400 - " + repr({"error": {"message": text}})}},
        lambda text: {"type": "response.failed", "response": {"instructions": "quota", "error": {"message": text}}},
        lambda text: f"<html><body>{text}</body></html>",
    ],
)
def test_the_envelope_makes_no_difference(envelope):
    body = envelope("prompt is too long: 41230 tokens > 32768 maximum")
    data = (body if isinstance(body, str) else json.dumps(body)).encode()
    assert diagnose(500, data, SENT) == Refusal("overflow", 32_768, 41_230)
    assert "too long" in message_in(data)


def test_a_lower_bound_is_not_taken_for_a_count():
    assert read("Maximum context length is 32768 tokens; the prompt has at least 32769 input tokens").at_least


@pytest.mark.parametrize("status", [200, 401, 403, 429, 503])
def test_a_window_that_is_named_and_outgrown_outweighs_the_status_and_advice_to_wait(status):
    text = "The context length is 32768 tokens and the prompt has 41230. Try again later."
    assert read(text, status) == Refusal("overflow", 32_768, 41_230)


def test_a_lone_limit_in_tokens_is_learned_even_from_a_413():
    assert read("Body too large. Max: 8000 tokens", 413) == Refusal("overflow", 8000)


def test_the_status_inside_a_200_counts():
    assert read("Token limit exceeded", 200, code=429).cause == "other"


@pytest.mark.parametrize(
    "text", ["The input and output tokens (45230) are over the context limit (%d)", "Token limit %d (requested: 45230)"]
)
def test_the_output_limit_is_taken_out_of_a_stated_total(text):
    assert read(text % 44_000) == Refusal("output_budget", 44_000, 41_230)
    assert read(text % 32_768) == Refusal("overflow", 32_768, 41_230)


def test_an_output_limit_above_the_whole_window_is_an_output_budget():
    assert read("max_tokens=90000 is greater than max_model_len=65536") == Refusal("output_budget", 65_536)


def test_what_an_error_only_quotes_is_not_read():
    assert read("The call was bad", failed_generation="the prompt is too long").cause == "unexplained"
    assert read("The prompt is too long", previous_errors=[{"message": "rate limit"}]).cause == "overflow"
    page = b"<html><style>p{overflow:hidden}</style><script>window.a=2048</script><p>Bad gateway</p></html>"
    assert (diagnose(502, page, SENT).cause, message_in(page)) == ("other", "Bad gateway")


def test_a_short_message_is_preferred_to_a_long_label():
    assert message_in(b'{"error": {"message": "No", "type": "invalid_request_error"}}') == "No"


def test_an_error_inside_a_choice_is_an_error():
    error = {"code": 400, "message": "prompt is too long: 41230 tokens > 32768 maximum"}
    body = {"choices": [{"message": {"content": "About the quota"}, "finish_reason": "error", "error": error}]}
    assert error_in(body)
    assert diagnose(200, json.dumps(body).encode(), SENT) == Refusal("overflow", 32_768, 41_230)


@pytest.mark.parametrize("status", [400, 413, 500, 507])
@pytest.mark.parametrize(
    "text",
    [
        "The process is over its memory limit (31.2 GB of 24.0 GB). Use a smaller context size.",
        "Not enough memory for a context of this length: it exceeds 16384 MiB",
        "GPU memory exceeded while reading a prompt of 41230 tokens",
        "OOM: the input is too large",
    ],
)
def test_a_lack_of_memory_is_no_overflow(text, status):
    assert read(text, status) == Refusal("other")


ASKED = "My run says context_length_exceeded: prompt is too long, 41230 tokens > 32768 maximum"


@pytest.mark.parametrize(
    "text",
    [
        str([{"loc": ("body", "messages", 0), "input": {"parts": [{"text": ASKED}, "it's"]}, "msg": "Field required"}]),
        "1 validation error: " + json.dumps({"msg": "Field required", "input": ASKED}),
        "1 validation error: " + str({"msg": "Field required", "input": [ASKED]})[:-3],
        f"content: Input should be a list [type=list_type, input_value='{ASKED}', input_type=str]",
        f'Bad JSON body: invalid type: string "{ASKED}", expected a sequence',
        f"'{ASKED}' is not of type 'array'",
        f'The part "{ASKED[:60]}..." has no type',
    ],
)
def test_an_error_that_quotes_words_about_an_overflow_is_none(text):
    sent = Sent(41_000, 130_000, 4000, json.dumps({"messages": [{"content": ASKED}]}).encode())
    assert read(text, sent=sent) == Refusal("unexplained")


@pytest.mark.parametrize("wrapped", ["%s", "Error code: 400 - {'error': {'message': '%s'}}"])
def test_an_overflow_is_one_although_the_history_holds_the_same_words(wrapped):
    text = "Your input exceeds the context window"
    assert read(wrapped % text, sent=Sent(41_000, 130_000, 4000, text.encode())) == Refusal("overflow")


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (400, "messages.4.content.1.image.source.base64: image exceeds 5 MB maximum: 6100000 bytes > 5242880 bytes"),
        (400, "This image exceeds the limit: 9000 pixels wide, and 8000 pixels allowed"),
        (400, "Could not process image"),
        (400, "You uploaded an unsupported image. Please make sure your image is below 20 MB in size."),
        (400, "The PDF specified was not valid."),
        (400, "Image does not match the provided media type image/png"),
        (400, "Unable to process input image."),
        (413, "The file is too large: 60 MB"),
        (500, "Failed to load image or audio file"),
        (500, "image input is not supported"),
    ],
)
def test_the_refusal_of_one_image_or_file_is_told_from_a_request_that_is_too_large(status, text):
    assert read(text, status) == Refusal("attachment")


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (400, "Invalid request.", "unexplained"),
        (400, "", "unexplained"),
        (400, "Invalid 'tools': array too long. Expected at most 128, got 130.", "unexplained"),
        (400, "Tools with mixed values for 'strict' are not allowed.", "unexplained"),
        (400, "Invalid document index in document citation", "unexplained"),
        (400, "tools.2.memory_20250818.strict: Extra inputs are not permitted", "unexplained"),
        (400, "This model does not support tools", "unexplained"),
        (422, "Unexpected role 'user' after role 'tool'", "unexplained"),
        (200, "invalid_request_error: no such call", "unexplained"),
        (404, "Item with id 'rs_1' not found.", "unexplained"),
        (500, "Jinja Exception: Conversation roles must alternate", "unexplained"),
        (200, "The server had an error", "other"),
        (400, "API key not valid. Please pass a valid API key.", "other"),
        (400, "The model `big-2` does not exist", "other"),
        (400, "big-2 is not a valid model ID", "other"),
        (400, "Your credit balance is too low", "other"),
        (400, "max_tokens: 4000 > 2048, the most output tokens for this model", "other"),
        (403, "Forbidden", "other"),
        (404, "Not found", "other"),
        (429, "Slow down", "other"),
        (500, "Internal error", "other"),
    ],
)
def test_what_an_edit_may_have_caused_is_told_from_what_it_cannot(status, text, cause):
    assert read(text, status) == Refusal(cause)
