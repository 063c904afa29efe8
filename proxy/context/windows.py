"""Which window to plan for, given all that is known of a model and what one conversation has guessed."""

from msgspec import Struct
from msgspec.structs import replace

from proxy.context.lessons import Counted, Lesson, NoUsageOption, Outgrown, Stated
from proxy.context.prices import Prices
from proxy.log.entries import Window


class Known(Struct, frozen=True):
    """What is known of one model on one key. Sizes are in tokens, and 0 when unknown."""

    prices: Prices = Prices()
    listed: int = 0  # the catalogue's window
    advertised: int = 0  # the window in the server's metadata
    truncates: bool = False  # the server is of a kind that cuts a long prompt in silence
    one_slot: bool = False  # it answers one request at a time
    learned: Window | None = None  # from a refusal
    read_whole: int = 0  # the largest prompt that it has lately counted in full: a floor under every guess
    refuses_usage_option: bool = False


def window_of(known: Known, configured: int | None, guess: Window | None = None) -> Window | None:
    window = _without_guess(known, configured)
    if guess is None or (window and (window.source == "config" or window.tokens <= guess.tokens)):
        return window
    return replace(guess, tokens=max(guess.tokens, known.read_whole))


def taught(known: Known, lesson: Lesson) -> Known:
    """Return what is known after a lesson. Most lessons concern one conversation, and change nothing here."""
    match lesson:
        case Counted(tokens, whole=True) if tokens > known.read_whole:
            return replace(known, read_whole=tokens)
        case Stated(window):
            return _with_stated(known, window)
        case Outgrown():
            return replace(known, listed=0, learned=None)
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
