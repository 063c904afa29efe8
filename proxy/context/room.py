"""A model's window, and how the room in it is shared out."""

from msgspec import Struct
from msgspec.structs import replace

from proxy.config import Policy

SMALLEST_MANAGED = 16_000  # tokens; below this, nothing is done to a view unless the window demands it
DIGEST_TOKENS = 10_000
SUMMARY_TOKENS = 4000
_LEAST_DIGEST = 400  # a window that is a guess may seem to leave no room at all for the user's words
_UNBOUNDED = 1 << 40


class Room(Struct, frozen=True, gc=False):
    """All in tokens."""

    window: int
    fixed: int  # the system prompt and the tools
    space: int  # what they leave
    limit: int  # a larger request is into the reserve
    early: int  # a larger request starts a summary in the background
    worthwhile: int  # a compaction that frees less would thrash
    tail: int
    protected: int
    digest: int
    summary: int

    def bare(self, digest: int) -> "Room":
        """Return the room for a record with no summary, and a digest of this size."""
        return replace(self, digest=digest, summary=0)


def room_for(window: int | None, fixed: int, policy: Policy) -> Room:
    window, settings = window or _UNBOUNDED, policy.compaction
    space = max(0, window - fixed)
    early = min(int(window * settings.proactive.ratio), settings.proactive.max_tokens)
    # A low `max_tokens` asks for a view as small as a smaller window would have.
    worked = (
        min(space, max(int(early / settings.proactive.ratio) - fixed, early // 2))
        if early >= SMALLEST_MANAGED
        else space
    )
    return Room(
        window=window,
        fixed=fixed,
        space=space,
        limit=window - min(settings.reserve_tokens, space // 4),
        early=early if early >= SMALLEST_MANAGED else _UNBOUNDED,
        worthwhile=worked // 4,
        tail=min(settings.keep_recent_tokens, worked // 4),
        protected=min(policy.pruning.protect_recent_tokens, space // 3),
        digest=min(DIGEST_TOKENS, max(worked // 5, min(_LEAST_DIGEST, window // 10))),
        summary=min(SUMMARY_TOKENS, space // 6),
    )
