"""Text of a summary's usual size that holds no fact, so that what stays in view is the proxy's doing."""

SUMMARY_LINE = "- A simulated summary: no model wrote this line."
_HEADINGS = ("Goal", "Constraints & Preferences", "Progress", "Key Decisions", "Next Steps", "Critical Context")
_OF_RESULTS, _OF_HISTORY = 150, 1400  # tokens
_USUAL_LIMIT = 4000


def filler(purpose: str, prompt_tokens: int, limit: int) -> str:
    usual = _OF_RESULTS if purpose == "prune" else _OF_HISTORY
    tokens = min(usual, prompt_tokens // 8, (limit or _USUAL_LIMIT) * 2 // 3)
    lines = max(1, tokens * 3 // len(SUMMARY_LINE) // len(_HEADINGS) - 1)
    headings = _HEADINGS if tokens > _OF_RESULTS else _HEADINGS[:1]
    return "\n".join(f"## {heading}\n" + "\n".join([SUMMARY_LINE] * lines) for heading in headings)
