"""A model's window, and how the room in it is shared out."""

from msgspec import Struct
from msgspec.structs import replace

from proxy.config import Policy

SMALLEST_MANAGED = 16_000  # tokens; below this, nothing is done to a view unless the window demands it
_SUMMARY_TOKENS, _NAMES_TOKENS = 4000, 6000
_WRITTEN_TOKENS = 12_000
_LINES_TOKENS = 40_000  # of a record's folded steps; beyond it, re-reading them costs more than a summary does
_LEAST_INSTRUCTIONS = 400  # a window that is a guess may seem to leave no room at all for the user's words
_UNBOUNDED = 1 << 40
# In a small window, each part gets at most one in so many of the free tokens:
_RESERVE_SHARE = _TAIL_SHARE = _WORTHWHILE_SHARE = 4
_PROTECTED_SHARE = _INSTRUCTIONS_SHARE = 3
_LINES_SHARE, _NAMES_SHARE, _SUMMARY_SHARE, _WRITTEN_SHARE, _LEAST_INSTRUCTIONS_SHARE = 5, 6, 6, 10, 10


class Room(Struct, frozen=True, gc=False):
    """All in tokens."""

    window: int
    fixed: int  # the system prompt and the tools
    space: int  # what they leave
    limit: int  # a larger request is into the reserve
    ceiling: int  # a larger request would fit, but costs more a token, or is more than the user or the client wants
    early: int  # a larger request starts a summary in the background
    worthwhile: int  # a compaction that frees less would thrash
    tail: int  # that a compaction keeps
    protected: int  # the tail that a prune or a fold keeps
    instructions: int  # that a compaction quotes, with the files and names that it lists
    names: int  # for those lists
    lines: int  # for the record's folded steps
    written: int  # for the large writes that a fold keeps whole
    summary: int

    def bare(self, instructions: int) -> "Room":
        """Return the room for a record with no summary, and this much for instructions."""
        return replace(self, instructions=instructions, summary=0)


def room_for(window: int | None, fixed: int, policy: Policy, ceiling: int = 0) -> Room:
    """Share a window out. In a small one, each part gets a share of the space that the fixed parts leave."""
    window, settings = window or _UNBOUNDED, policy.compaction
    proactive, space = settings.proactive, max(0, window - fixed)
    ceiling = min(ceiling or _UNBOUNDED, proactive.max_tokens if proactive.ratio else _UNBOUNDED)
    ceiling = ceiling if ceiling >= SMALLEST_MANAGED else _UNBOUNDED
    early = min(int(window * proactive.ratio), ceiling if proactive.max_tokens >= SMALLEST_MANAGED else 0)
    worked = space
    if early >= SMALLEST_MANAGED:  # a low ceiling asks for a view as small as a smaller window would have
        worked = min(space, max(int(early / proactive.ratio) - fixed, early // 2))
    return Room(
        window=window,
        fixed=fixed,
        space=space,
        limit=window - min(settings.reserve_tokens, space // _RESERVE_SHARE),
        ceiling=ceiling,
        early=early if early >= SMALLEST_MANAGED else _UNBOUNDED,
        worthwhile=worked // _WORTHWHILE_SHARE,
        tail=min(settings.keep_recent_tokens, worked // _TAIL_SHARE),
        protected=min(policy.pruning.protect_recent_tokens, space // _PROTECTED_SHARE),
        instructions=max(worked // _INSTRUCTIONS_SHARE, min(_LEAST_INSTRUCTIONS, window // _LEAST_INSTRUCTIONS_SHARE)),
        names=min(_NAMES_TOKENS, worked // _NAMES_SHARE),
        lines=min(_LINES_TOKENS, worked // _LINES_SHARE),
        written=min(_WRITTEN_TOKENS, worked // _WRITTEN_SHARE),
        summary=min(_SUMMARY_TOKENS, space // _SUMMARY_SHARE),
    )
