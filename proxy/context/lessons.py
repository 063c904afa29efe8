"""What an attempt can teach. `progress.learned` applies a lesson, and the exchange passes it on to others."""

from msgspec import Struct

from proxy.log.beliefs import Guess
from proxy.log.entries import Window


class Lesson(Struct, frozen=True):
    pass


class Counted(Lesson, frozen=True):
    """The request, as it stands, has this many tokens."""

    tokens: int
    whole: bool = False  # the provider read it all and said so; else it is what a refusal implies


class Stated(Lesson, frozen=True):
    """The provider has named its window. That holds for the key and the model."""

    window: Window


class Guessed(Lesson, frozen=True):
    """A sign points to a window. That holds for this conversation alone."""

    tokens: int
    truncates: bool = False
    stated: bool = False


class Upheld(Lesson, frozen=True):
    """A test has not disproved the conversation's guess."""

    guess: Guess
    confirms: bool  # it showed the sign again, and did not fail for some other cause


class Blank(Lesson, frozen=True):
    """The reply was empty, or no longer is."""

    empty: bool


class Cached(Lesson, frozen=True):
    """The provider has reported a cache write."""


class TrialPassed(Lesson, frozen=True):
    """The form on trial got an answer, and is kept."""


class TrialFailed(Lesson, frozen=True):
    """The form on trial did no better, and leaves no trace."""


class Outgrown(Lesson, frozen=True):
    """The provider has read more than the window that was learned, listed or guessed."""

    tokens: int


class NoUsageOption(Lesson, frozen=True):
    """The provider refuses the option that asks for usage in a stream."""


class NoRoomForOutput(Lesson, frozen=True):
    """The prompt fits, but not together with the client's output limit."""


class Overflowed(Lesson, frozen=True):
    """For the operator: the request was too large, and this is how it showed."""

    sign: str
    figure: int  # that the provider gave with it: its window, or its count; 0 if none
