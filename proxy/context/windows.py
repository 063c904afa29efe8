"""Which window to plan for. Evidence counts by its kind:

the config                                  final
a prompt that was lately read whole         a floor under every guess
the server's metadata, a stated overflow    holds for the key and the model; against a recent success, as a guess
the catalogue                               holds until a refusal or a success says otherwise
any other sign                              a guess: it binds one conversation, until others confirm it
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from proxy.context.lessons import Counted, Guessed, Lesson, NoUsageOption, Outgrown, Stated
from proxy.context.prices import Prices
from proxy.log.beliefs import Guess
from proxy.log.entries import Window

SMALLEST_REAL = 2048  # tokens; no model in use has a smaller window, so a sign of one means something else
_FIRST_TEST, _TEST_BACK_OFF = 4, 4  # requests until a guess is tested, and the factor by which that grows when it holds
_CONFIRMING = 3  # conversations whose guesses have each held in a test


class Known(Struct, frozen=True):
    """What is known of one model on one key. Sizes are in tokens, and 0 when unknown."""

    prices: Prices = Prices()
    listed: int = 0  # the catalogue's window
    advertised: int = 0  # the window in the server's metadata
    truncates: bool = False  # the server is of a kind that cuts a long prompt in silence
    one_slot: bool = False  # it answers one request at a time
    learned: Window | None = None  # from a refusal, or from several conversations' guesses
    read_whole: int = 0  # the largest prompt that it has lately counted in full
    refuses_usage_option: bool = False


def window_of(known: Known, configured: int | None, guess: Guess | None = None) -> Window | None:
    window = _without_guess(known, configured)
    if guess is None or not guess.tokens or (window and window.source == "config"):
        return window
    guessed = Window(guess.tokens, "overflow")
    if not guess.stated:
        guessed = Window(max(guess.tokens, known.read_whole), "guess", guess.truncates)
    return window if window and window.tokens <= guessed.tokens else guessed


def guess_from(lesson: Guessed, earlier: Guess | None, known: Known, size: int, next_edit: int) -> Guess:
    """Return a conversation's guess after a sign on a request of this size."""
    if earlier:
        return replace(earlier, tokens=lesson.tokens, failed_at=size, truncates=lesson.truncates, stated=lesson.stated)
    test_in = 1 if known.read_whole > size else _FIRST_TEST  # the provider has taken more, so it is likely a fluke
    return Guess(lesson.tokens, size, lesson.truncates, lesson.stated, next_edit, test_in=test_in)


def upheld(guess: Guess) -> Guess:
    """Return a guess that a test has not disproved."""
    return replace(guess, strikes=guess.strikes + 1, test_in=_FIRST_TEST * _TEST_BACK_OFF**guess.strikes)


def outgrown(guess: Guess | None, read: int, next_edit: int) -> Guess | None:
    """Return what is left of a guess once this much was read. With no tokens, it only waits for its edits' undoing."""
    if guess is None or guess.tokens >= read:
        return guess
    return replace(guess, tokens=0, test_in=0) if next_edit > guess.since else None


def postponed(guess: Guess) -> Guess:
    """Return a guess that cannot be tested yet."""
    return replace(guess, test_in=_FIRST_TEST)


def confirmed(guesses: Collection[Guess], known: Known) -> Window | None:
    """Return the window for the whole key, if enough conversations have upheld a guess that no success contradicts."""
    standing = [guess for guess in guesses if guess.tokens and guess.failed_at > known.read_whole]
    if len(standing) < _CONFIRMING:
        return None
    tokens = max(known.read_whole, min(guess.tokens for guess in standing))
    return Window(tokens, "guess", all(guess.truncates for guess in standing))


def taught(known: Known, lesson: Lesson) -> Known:
    """Return what is known after a lesson. Most lessons concern one conversation, and change nothing here."""
    match lesson:
        case Counted(tokens, whole=True) if tokens > known.read_whole:
            return replace(known, read_whole=tokens)
        case Stated(window):
            return _with_stated(known, window)
        case Outgrown(tokens):
            learned = known.learned if known.learned and known.learned.tokens >= tokens else None
            return replace(known, listed=known.listed if known.listed >= tokens else 0, learned=learned)
        case NoUsageOption():
            return replace(known, refuses_usage_option=True)
    return known


def _with_stated(known: Known, window: Window) -> Known:
    """Add a window that the provider has stated, keeping what was learned of its habits."""
    earlier = _without_guess(known, None)
    holds_output = window.holds_output or bool(earlier and earlier.tokens == window.tokens and earlier.holds_output)
    truncates = window.truncates or bool(earlier and earlier.truncates)
    return replace(known, learned=replace(window, holds_output=holds_output, truncates=truncates))


def _without_guess(known: Known, configured: int | None) -> Window | None:
    learned = known.learned
    truncates = known.truncates or bool(learned and learned.truncates)
    # A server that cuts in silence would never correct a setting that is too large.
    if configured and not (known.truncates and 0 < known.advertised < configured):
        return Window(configured, "config", truncates, bool(learned and learned.holds_output))
    if learned:
        return learned
    if known.advertised:
        return Window(known.advertised, "server", truncates)
    if known.listed:
        return Window(known.listed, "catalogue")
    return None
