"""What a provider's error means: by its structure and its arithmetic first, and by its wording second.

A false alarm throws context away, so the look-alikes are ruled out before anything is taken for an overflow.
"""

import re
from typing import Any, Literal

from msgspec import Struct

from proxy.protocols import error_wording as says
from proxy.protocols.error_body import ErrorBody, opened
from proxy.protocols.error_figures import Figures, figures_in

Cause = Literal[
    "overflow",  # the prompt does not fit the window
    "output_budget",  # the prompt fits, but not together with the output limit
    "payload",  # too many bytes, images or messages in all
    "attachment",  # one image or file is too large, or cannot be read
    "signature",  # signed or encrypted thinking does not match the history
    "stream_options",
    "unexplained",  # something else in the request's form or content, which an edit may have caused
    "other",  # nothing that an edit causes or cures: the account, the key, the load, the model's name, an output cap
]
_ABOUT_THE_REQUEST = (400, 409, 422)
_NOT_ABOUT_SIZE = (401, 403, 404, 408, 429)
_WINDOW_KEYS = ("n_ctx", "context_length", "context_window", "max_context_length", "max_model_len")
_PROMPT_KEYS = ("n_prompt_tokens", "prompt_tokens", "input_tokens")
_FIGURE = re.compile(r"\d{3}")


class Refusal(Struct, frozen=True):
    cause: Cause
    window: int = 0  # as stated, else 0
    prompt: int = 0
    at_least: bool = False  # `prompt` is a lower bound, not a count


class Sent(Struct, frozen=True):
    """What the proxy knows of the refused request."""

    tokens: int
    size: int  # in bytes
    limit: int
    body: bytes = b""  # to tell what an error only quotes


def error_in(body: Any) -> bool:
    """Return whether a body that came with status 200 is an error all the same."""
    first = body[0] if isinstance(body, list) and body else body
    if not isinstance(first, dict):
        return False
    choices = first.get("choices")  # OpenRouter puts it in the choice
    chosen = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else first
    return bool(first.get("error") or chosen.get("error") or first.get("object") == "error")


def message_in(data: bytes) -> str:
    """Return the sentence that an error body holds, whatever its envelope."""
    return opened(data).message


def diagnose(status: int, data: bytes, sent: Sent) -> Refusal:
    body = opened(data, sent.body)
    text, figures = body.text, _figures(body, sent)
    status = body.status or status if status == 200 else status
    if says.NO_ROOM.search(text):
        return Refusal("overflow")
    coded = bool(says.OVERFLOW_CODE.search(text))
    if not coded and (cause := _cause_besides_tokens(status, text, figures)):
        return Refusal(cause)
    if _is_output_cap(body, figures) and not (coded and figures.prompt):
        return Refusal("other")
    return _by_tokens(status, text, figures, sent, coded=coded)


def _figures(body: ErrorBody, sent: Sent) -> Figures:
    said, fields = figures_in(body.text, sent.tokens, sent.limit), body.numbers
    window = next((fields[key] for key in _WINDOW_KEYS if key in fields), said.window)
    prompt = next((fields[key] for key in _PROMPT_KEYS if key in fields), said.prompt)
    return Figures(window, prompt, said.output)


def _cause_besides_tokens(status: int, text: str, figures: Figures) -> Cause | None:
    if status == 402 or says.ACCOUNT.search(text):
        return "other"
    if says.MEMORY.search(text) and not (says.STATED_WINDOW.search(text) and 0 < figures.window <= figures.prompt):
        return "other"
    if _is_attachment(status, text):
        return "attachment"
    # Gateways give an overflow any status, and add advice to wait. A window that is named and outgrown outweighs both.
    named, overflows = says.WINDOW.search(text), says.OVERFLOW.search(text)
    stated = named and figures.window and (overflows or figures.window <= figures.prompt + figures.output)
    outgrown = stated or (named and overflows and says.INPUT.search(text))
    if not outgrown and (status in _NOT_ABOUT_SIZE or says.LOAD.search(text)):
        return "unexplained" if says.FORM_AT_ANY_STATUS.search(text) else "other"
    if says.SIGNATURE.search(text):
        return "signature"
    if "stream_options" in text:
        return "stream_options"
    if stated:
        return None
    if status != 413 and says.MALFORMED.search(text) and not says.PAYLOAD.search(text):
        return _remaining(status, text)
    if says.WINDOW.search(text) or says.TOKENS.search(says.ADVICE.sub("", text)):
        return None
    if says.OTHER_FIELD.search(text):
        return _remaining(status, text)
    return "payload" if not says.CONTEXT.search(text) and (status == 413 or says.PAYLOAD.search(text)) else None


def _is_attachment(status: int, text: str) -> bool:
    if status in _NOT_ABOUT_SIZE or says.WINDOW.search(text) or says.TOKENS.search(text):
        return False
    return bool(says.ATTACHMENT.search(text)) and not says.TOO_MANY.search(text)


def _remaining(status: int, text: str) -> Cause:
    """Sort an error that is not about size."""
    if says.WRONG_ADDRESS.search(text):
        return "other"
    in_a_stream = status == 200 and says.BAD_FORM.search(text)
    if status in _ABOUT_THE_REQUEST or in_a_stream or says.FORM_AT_ANY_STATUS.search(text):
        return "unexplained"
    return "other"


def _is_output_cap(body: ErrorBody, figures: Figures) -> bool:
    """Return whether the model writes less than was asked for, whatever the size of the prompt."""
    text = says.ADVICE.sub("", body.text)
    if not says.OUTPUT.search(text) or says.HISTORY.search(text) or says.STATED_WINDOW.search(text):
        return False
    if figures.window and figures.prompt and figures.output:
        return False
    return bool(_FIGURE.search(body.message)) or not says.WINDOW.search(text)


def _by_tokens(status: int, text: str, figures: Figures, sent: Sent, *, coded: bool) -> Refusal:
    window, prompt, output = figures.window, figures.prompt, figures.output
    context, bound = says.CONTEXT.search(text), says.BOUND.search(text)
    of_input = says.TOKENS.search(text) and says.INPUT.search(text)
    worded = coded or says.OVERFLOW.search(text) or (of_input and says.EXCESS.search(text) and not output)

    if window and prompt >= window:
        # With no word to go by, the larger figure has to be about the size of what was sent.
        plausible = 0.4 < prompt / max(1, sent.tokens) < 2.5 and not output and status < 500
        if worded or ((context or of_input) and bound) or (of_input and says.WINDOW.search(text)) or plausible:
            return Refusal("overflow", window, prompt, "at least" in text)
        if status < 500 and 0.9 < prompt / max(1, sent.size) < 1.1:
            return Refusal("payload")
    if window and output and output + (prompt or sent.tokens) > window:
        if coded or context or (prompt and (worded or says.INPUT.search(text))) or "+" in text:
            return Refusal("output_budget", window, prompt, "at least" in text)
        return Refusal("other")
    if worded or (window and (context or says.TOKENS.search(text)) and bound and sent.tokens > window / 2):
        return Refusal("overflow", window)
    return Refusal("payload" if status == 413 else _remaining(status, text))
