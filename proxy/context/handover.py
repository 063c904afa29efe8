"""What a reply's record takes from the situation. The next request on the path carries on from it."""

from proxy.context.situation import Situation
from proxy.log.entries import Bill, ReplyRecord, timed_id
from proxy.protocols.message import Stop


def record_for(
    situation: Situation, now: float, stop: Stop, bills: tuple[Bill, ...], history_tokens: int
) -> ReplyRecord:
    """What only an exchange knows, such as the status and the time that it took, is left for it to fill in."""
    history, window = situation.history, situation.window
    return ReplyRecord(
        id=timed_id(now),
        anchor=history.tip,
        depth=history.tip_depth,
        time=now,
        model=situation.model,
        status=200,
        stop=stop,
        setup="",
        history_tokens=history_tokens,
        view_tokens=bills[-1].usage.input if bills else situation.size,
        seconds=0.0,
        bills=bills,
        edit=situation.view.layout.head,
        window=window.tokens if window else 0,
        meter=situation.meter,
        beliefs=situation.beliefs,
        reread_cost=situation.reread_cost,
        last_directive=situation.last_directive,
        focus=situation.focus,
    )
