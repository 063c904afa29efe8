"""What an attempt can teach. `progress.learned` applies a lesson, and the exchange passes it on to others."""

from msgspec import Struct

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

    window: Window


class Outgrown(Lesson, frozen=True):
    """The provider has read more than the window that was learned, listed or guessed."""


class NoUsageOption(Lesson, frozen=True):
    """The provider refuses the option that asks for usage in a stream."""


class NoRoomForOutput(Lesson, frozen=True):
    """The prompt fits, but not together with the client's output limit."""


class Overflowed(Lesson, frozen=True):
    """For the operator: the request was too large, and this is how it showed."""

    sign: str
    figure: int  # that the provider gave with it: its window, or its count; 0 if none
