"""The words that providers' errors use, in lower case. Beside a pattern stands a real message."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# What an error is about

CONTEXT = _any(r"context|window|n_ctx|max_model_len|(model|sequence|seq).?len", r"上下文|コンテキスト")
WINDOW = _any(
    r"context[ _-]?(length|window|size|limit)|n_ctx|max_(model|seq)_len|sequence length|\dk context",
    r"(prompt|input) (is )?too long|maximum prompt length|上下文",
)
STATED_WINDOW = _any(r"(context[ _-]?(length|window|size|limit)|n_ctx|max_(model|seq)_len)[^\d.,]{0,24}\d{3}")
INPUT = _any(r"\b(prompt|inputs?|messages?|conversation|history|request(ed)?|text)\b", r"输入|入力")
HISTORY = _any(
    r"prompt|messages|conversation|history|输入",
    r"(?<!invalid.)input(?!s? (should|validation|argument))",  # "max_tokens: Input should be less than"
    r"request(ed)? (has|contains|a total)|total (number of )?tokens|total_tokens\W*\(",
)
OUTPUT = _any(
    r"max_?(completion|output|new)_?tokens|max_?tokens|(output|completion) tokens?|maximum output",
    r"max tokens must|maximum tokens you requested",  # Cohere; Bedrock
    r"budget_tokens|thinking.?budget",
)
TOKENS = _any(r"tokens\b|token.(count|limit|length)")
ADVICE = _any(r"\b(reduce|lower|decrease|shorten)\b[^.\n]*")  # it names every remedy, and so says little of the cause

# What is wrong with it

EXCESS = _any(
    r"exceed|too (long|large|big|many)|(long|larg|great|bigg)er than|overflow|beyond|surpass|\bover the\b",
    r"tokens.{0,30}more than",  # "tokens in request more than max tokens allowed"
    r"(not|n't|cannot|unable to) fit|no room|is full|must (be|have) (less|fewer|at most|<)|limited to|超|过长|太长",
)
BOUND = _any(EXCESS.pattern, r"out of|[^-]>|<=|reduce|shorten|maximum|\bmax\b|limit|range of")
OVERFLOW_CODE = _any(
    r"context_?(length|window|size)?_?(exceeded|overflow)",  # OpenAI, Groq, Cerebras, LiteLLM
    r"exceed(ed)?_?context",  # llama.cpp
    r"max_prompt_tokens_exceeded|too_many_prompt_tokens",  # Copilot; Perplexity
    r"(prompt|input|context)_(tokens_)?too_(long|large)",
)
OVERFLOW = _any(
    r"(prompt|input|conversation|history|context|messages?)\W+(\w+\W+){0,3}too (long|large|big)",  # "Prompt too long"
    r"(exceed|(long|larg|great|bigg)er than|beyond|\bfit|overflow|too (long|large)).{0,70}(context|window|n_ctx)",
    r"(context|window).{0,30}(exceed|overflow|is full|limit reached|too (small|short) for)",  # MiniMax
    r"(prompt|input|sequence).{0,20}(length|tokens?).{0,40}(exceed|should be|must be|limit)",  # DashScope
    r"(prompt|input).{0,20}exceed.{0,30}(length|token|limit)|too many (input |prompt |total )?(text )?tokens",
    r"(reached|hit|out of).{0,30}context|exceed.{0,30}token limit|token limit.{0,20}exceed",
    r"too (long|large) for (the |this )?(\w+ )?model|max(imum)? tokens of \d+ exceeded",  # Snowflake
    r"(supports only|only supports).{0,30}context",  # Kimi, with status 401
    r"reduce the (length|size|number) of (the |your )?(messages|prompt|input|tokens)",  # Groq
    r"(上下文|输入|prompt|tokens?).{0,20}(超|过长|太长)|超.{0,20}(上下文|长度)",
)
NO_ROOM = _any(r"max_\w*tokens must be at least 1, got (-\d|0)")  # vLLM derives the limit from the room that is left
TOO_MANY = _any(
    r"too (many|much) (total )?(image|media|document|pdf|messages)",  # "too many images and documents: 27 + 0 > 20"
    r"(at most|maximum( number)? of|up to|more than|exceed\w*|limit of).{0,24}(\bimages|\d image|pdf pages)\b",
    r"((\d|number of) (images|messages)\b|image count).{0,30}(exceed|maximum|limit)",  # "52 images, exceeding"
    r"(many|multi).image requests",  # Anthropic allows fewer pixels once there are more than 20 images
)
_FILE = r"(?<![a-z])(image|pdf|file|audio|video|attachment)(?![a-z])"
ATTACHMENT = _any(
    r"pixels",  # "At least one of the image dimensions exceed max allowed size: 8000 pixels"
    rf"{_FILE}.{{0,40}}(exceed|too.(large|big|small)|larger than)",  # "image exceeds 5 MB maximum"
    rf"{_FILE}.{{0,40}}(not (a )?valid|invalid|corrupt|not supported|does not match|password|is empty|parse.error)",
    rf"(invalid|unsupported|corrupt\w*|not support)[ _](\w+ )?{_FILE}",  # "You uploaded an unsupported image"
    rf"(not|unable to|failed to|error while) (process|decode|load|read|identify|download)\w* (\w+ ){{0,2}}{_FILE}",
)
PAYLOAD = _any(
    r"request.too.large|(entity|payload|body|content).(is )?too.(large|big)",  # "413 Request Entity Too Large"
    r"(exceed|limit|larger|maximum|too (large|big|many)).{0,60}(bytes|\d\s?[kmg]i?b)\b",  # "limit: 20971520 bytes"
    r"(bytes|\d\s?[kmg]i?b)\b.{0,60}(exceed|limit|maximum|too (large|big))",
    r"(message|request|payload|body) size.{0,40}(exceed|limit|too)",  # "total message size 2200000 exceeds limit"
    r"\bbody\b.{0,60}(length (limit|less))|message larger than max|maxlength: \d{5}",  # axum, Bedrock, gRPC
    TOO_MANY.pattern,
    r"(string|array).(too long|above_max_length)",  # "string too long. Expected a string with maximum length"
)
SIGNATURE = _any(
    r"signature.{0,80}(thinking|thought)|(thinking|thought).{0,80}signature",  # "Invalid `signature` in `thinking`"
    r"thinking.{0,120}cannot be modified",  # "`thinking` blocks in the latest assistant message cannot be modified"
    r"encrypted.content.{0,120}(verif|decrypt|invalid)|invalid.encrypted.content",  # "could not be verified"
)

# Look-alikes, which a shorter history does not cure

ACCOUNT = _any(
    r"rate.?limit|throttl|too many requests",  # "Rate limit reached for gpt-4o"
    r"per.(min|hour|day|week|second|month)|\b[tr]p[mdh]\b",  # "on tokens per minute (TPM): Limit 6000"
    r"hourly|daily|weekly|monthly|usage.(limit|increase)|allowance|extra usage",  # "a key with a higher monthly limit"
    r"quota|billing|credit|\bbalance\b|_balance|afford|spend|\bcost\b|余额|额度|配额|频率",  # "can only afford 27342"
)
LOAD = _any(
    r"please wait|try again (later|in)|retry after|overloaded|at capacity",  # "Too many tokens, please wait"
    r"context size has been exceeded",  # llama.cpp, when parallel requests share its cache
    r"deadline exceeded|timed? ?out|context cancel",
    r"failed to load",
)
MEMORY = _any(
    r"(out of|insufficient|not enough|allocate|free|available) (\w+ )?(memory|v?ram)\b|\boom\b|outofmemory",
    r"(system|gpu|device|process|metal|cuda) memory",  # "model requires more system memory (74.1 GiB)"
    r"memory.(limit|guard|ceiling|pressure|budget|allocation|error|exhaust)",  # "Prefill memory guard rejected request"
)
WRONG_ADDRESS = _any(
    r"api.?key|unauthori[sz]ed|authenticat|\b(location|country|region)\b.{0,30}not supported",  # "API key not valid"
    r"model.not.(found|exist|loaded)|(unknown|invalid|unsupported|no such|not a valid) model",  # "Model Not Exist"
    r"\bmodel\b\W+(\S+\W+)?(does not exist|(is |was )?not found|has been (deprecated|decommissioned))",
)
MALFORMED = _any(
    r"failed to (parse|deserialize)|(not valid|invalid) json|line \d+ column \d+",  # llama.cpp quotes the model there
    r"tool_use_failed|tool call validation",  # Groq
    r"too (small|short)(?! for)|minimum token",  # "Cached content is too small"
)
OTHER_FIELD = _any(
    r"\b(tools|functions|metadata|stop|stop_sequences|user|instructions)(\[\d+\]|\.\d+|['`\"])",  # "Invalid 'tools'"
    r"invalid '(?!messages|input|prompt')\w+'",  # "Invalid 'prompt_cache_key': string too long"
    r"\.(name|id|call_id|tool_call_id|description)\b",  # "Invalid 'messages[3].tool_calls[0].id': string too long"
    r"(tool definitions?|schemas?|grammar)\W+(\w+\W+){0,2}too (large|big|long)",  # "compiled grammar is too large"
    r"too many (tools|functions)|cache_control|logit_bias|logprobs",
)

# The request's form, under a status that seldom means that

BAD_FORM = _any(
    r"invalid.?request|bad.?request|invalid.argument",  # as an event of a stream, which has no status
)
FORM_AT_ANY_STATUS = _any(
    r"jinja|chat.template|roles must alternate|system message must be|no user query",  # llama.cpp's 500
    r"item with id \S+ not found|no endpoints found that support",  # OpenAI's and OpenRouter's 404
)
