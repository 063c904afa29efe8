"""What one conversation believes of its provider. Each reply hands it on, so it is part of the store's format."""

from typing import Literal

from msgspec import Struct

Fallback = Literal["", "no markers", "no additions", "no edits"]  # each gives up more than the one before


class Guess(Struct, frozen=True, omit_defaults=True):
    """A window that some sign points to. It binds no other conversation. Sizes are in tokens."""

    tokens: int
    failed_at: int  # the size of the request that gave the sign
    truncates: bool = False  # the sign was a prompt that the server cut in silence
    stated: bool = False  # the provider named the figure, though it has lately read more
    since: int = 0  # the sequence number of the first edit that rests on it
    strikes: int = 1  # in how many exchanges the sign has been seen
    test_in: int = 0  # requests until it is tested, by sending what those edits took out


class Beliefs(Struct, frozen=True, omit_defaults=True):
    guess: Guess | None = None
    blanks: int = 0  # empty replies in a row
    probed: int = 0  # the size at which the proxy last asked for a count, since the client's streams have none
    # What got an answer after a refusal that nobody could explain:
    fallback: Fallback = ""
    writes_cache: bool = False  # the provider has reported a cache write, so it caches at markers


NO_BELIEFS = Beliefs()
