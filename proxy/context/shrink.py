"""How to make a request smaller: a table of steps, the gentlest first."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from proxy.context import auto, compaction
from proxy.context.actions import Action, Apply, Leave, Need, ShortenRecalls
from proxy.context.cut import last_cut
from proxy.context.origins import newest_user_message
from proxy.context.pruning import new_output, plan_cuts, plan_recall_stubs, used_before
from proxy.context.quotes import pinned_weight
from proxy.context.recall import shortened_page
from proxy.context.room import Room
from proxy.context.served import tools_weight
from proxy.context.signs import DOUBT
from proxy.context.situation import Situation
from proxy.context.triggers import prune_before

_LEAST_REPLY = 2000  # tokens; a request that leaves less is as good as too large ...
_LEAST_REPLY_SHARE = 25  # ... or, in a small window, less than one in so many of its free tokens
_HEADROOM_SHARE = 8  # one in so many of the free tokens
_LEAST_GAIN_SHARE = 32  # of a request that cannot be sent, a step must free one in so many tokens
_FILLS_ALL = 0.96  # of the free room: a result that is larger leaves none for its own call and the record
_KEPT_OF_RESULTS = 0.4  # of the free room, for results that have to be cut
_MOST_OF_BODY = 0.8  # of a body refused for its bytes: the share from which the new messages alone are to blame
_LIGHTER = 0.75  # of its history's tokens, the share that such a body is shrunk to
_OVERSHOOT = 1.2  # recalled text is shortened by this much more than the estimated excess
_MOST_OF_RECALLED = 0.5  # and by at least half, so that a wrong estimate costs few retries
_SHORT_RECORD_SHARE = 12  # a record that has had to give way keeps one in so many of the tokens for instructions
_OUTPUT_MARGIN_SHARE = 50  # of the window: for the estimate's error, when the reply has to fit beside the request


class Pressure(Struct, frozen=True):
    """A need, worked out against one situation. Sizes are in tokens."""

    situation: Situation
    need: Need
    room: Room
    prunes: bool  # the settings allow it
    compacts: bool
    stated: bool  # the window is no guess
    unsendable: bool  # the request leaves next to no room for a reply
    too_large: bool  # surely: only then is anything given up that the model has yet to read
    excess: int  # over a stated window

    @property
    def goal(self) -> int:
        """Return the size that makes a fold or a prune enough, so that the next is not needed at once."""
        return min(self.room.limit, self.situation.size) - self.room.space // _HEADROOM_SHARE

    @property
    def least_gain(self) -> int:
        if self.unsendable:
            return max(self.situation.size // _LEAST_GAIN_SHARE, 1)
        return self.room.worthwhile


class Step(Struct, frozen=True):
    name: str
    propose: Callable[[Pressure], Action | None]
    last_resort: bool = False  # only for a request that is surely too large


def shrink(situation: Situation, need: Need) -> Iterator[Action]:
    """Yield what might help, in order. `Leave` says that nothing harsher should be tried."""
    pressure = _pressure(situation, need)
    for step in STEPS:
        if step.name in situation.failed or (step.last_resort and not pressure.too_large):
            continue
        if action := step.propose(pressure):
            yield replace(action, step=step.name)
            if isinstance(action, Leave):
                return


def _pressure(situation: Situation, need: Need) -> Pressure:
    size, window, policy = situation.size, situation.window, situation.policy
    room = situation.room_in(need.window) if need.window else situation.room
    if need.body_bytes:
        room = situation.room_in(situation.fixed + int((size - situation.fixed) * _LIGHTER) + 1)
    stated = window is not None and window.stated and window.tokens == room.window
    truncates = window is not None and window.truncates
    least_reply = min(room.space // _LEAST_REPLY_SHARE, _LEAST_REPLY)
    return Pressure(
        situation,
        need,
        room,
        prunes=policy.pruning.mode not in ("off", "manual"),
        compacts=policy.compaction.enabled,
        stated=stated,
        unsendable=need.urgency != "in reserve" or size > room.window - least_reply,
        too_large=need.urgency == "refused" or (size > room.window and (stated or truncates)),
        excess=max(0, size - room.window) if stated else 0,
    )


def _leave_if_off(pressure: Pressure) -> Action | None:
    return None if pressure.prunes or pressure.compacts else Leave("pruning and compaction are off")


# For a limit on bytes or images


def _leave_heavy_words(pressure: Pressure) -> Action | None:
    view, body = pressure.situation.view, pressure.need.body_bytes
    newest = newest_user_message(view, pressure.situation.policy) if body else None
    if newest and newest.depth == view.history.tip_depth and len(newest.source.raw) > body * _MOST_OF_BODY:
        return Leave("the user's newest message is most of the request")
    return None


def _prune_for_bytes(pressure: Pressure) -> Action | None:
    situation = pressure.situation
    if not pressure.need.body_bytes or not pressure.prunes:
        return None
    return prune_before(situation, used_before(situation.view, 0), pressure.need.reason)


def _halve_heavy_results(pressure: Pressure) -> Action | None:
    situation, body = pressure.situation, pressure.need.body_bytes
    new = [item.message for item in situation.view.items[situation.view.unseen :]]
    if not body or sum(len(message.raw) for message in new) <= body * _MOST_OF_BODY:
        return None
    return _cut_results(situation, situation.scale.tokens_in(sum(message.weight for message in new)) // 2)


# For any need


def _leave_if_hopeless(pressure: Pressure) -> Action | None:
    """What may not be cut is too large by itself, even allowing for the estimate's error."""
    situation, room = pressure.situation, pressure.room
    measured = pressure.need.urgency == "refused" and pressure.stated
    ours = situation.scale.tokens_in(tools_weight(situation.served) + situation.coming_weight)  # these can stay out
    least = (room.fixed - ours + _newest_words(situation)) * (1 if measured else 1 - DOUBT)
    return Leave("nothing that may be cut would make it fit") if least > room.window else None


def _cut_what_cannot_fit(pressure: Pressure) -> Action | None:
    if pressure.stated and _new_results(pressure.situation) > pressure.room.space * _FILLS_ALL:
        return _cut_results(pressure.situation, _room_for_results(pressure))
    return None


def _fold_old(pressure: Pressure) -> Action | None:
    situation = pressure.situation
    if not auto.folds(situation):
        return None
    return auto.fold_to(situation, auto.fold_cut(situation, pressure.room), pressure.need.reason, pressure.goal)


def _prune_old(pressure: Pressure) -> Action | None:
    situation = pressure.situation
    stubs_suspected = situation.beliefs.fallback == "no edits" and pressure.compacts
    if not pressure.prunes or stubs_suspected:
        return None
    depth = used_before(situation.view, situation.scale.weight_of(pressure.room.protected))
    return prune_before(situation, depth, pressure.need.reason, pressure.goal)


def _wait_for_summary(pressure: Pressure) -> Action | None:
    """The request can go out as it is while its summary is written."""
    situation, room = pressure.situation, pressure.room
    if pressure.unsendable or situation.known.one_slot or situation.drafts.paused or situation.meter is None:
        return None
    half_reserve = (room.window - room.limit) // 2
    output = min(half_reserve, (situation.envelope.limit or half_reserve) + room.window // _OUTPUT_MARGIN_SHARE)
    if compaction.in_background(situation, room) and situation.size + output <= room.window:
        return Leave("a summary is being written in the background")
    return None


def _compact(pressure: Pressure) -> Action | None:
    situation, room, gain = pressure.situation, pressure.room, pressure.least_gain
    if not pressure.compacts:
        return None
    cut = compaction.plan_cut(situation, room, max(gain, situation.size - room.limit), [room.tail, room.tail // 2])
    cut = cut or compaction.plan_cut(situation, room, gain, [0])
    return compaction.summarize_now(situation, cut, room, pressure.need.reason) if cut else None


def _leave_if_sendable(pressure: Pressure) -> Action | None:
    return None if pressure.unsendable else Leave("a compaction would free too little")


def _prune_recalled(pressure: Pressure) -> Action | None:
    planned = plan_recall_stubs(pressure.situation)
    return Apply(planned, pressure.need.reason) if planned else None


def _prune_recent(pressure: Pressure) -> Action | None:
    situation = pressure.situation
    if not pressure.prunes:
        return None
    goal = situation.size - pressure.least_gain
    return prune_before(situation, used_before(situation.view, 0), pressure.need.reason, goal)


# Last resorts


def _tighten_record(pressure: Pressure) -> Action | None:
    return _tightened(pressure, pressure.room, pressure.excess)


def _shorten_recalls(pressure: Pressure) -> Action | None:
    situation = pressure.situation
    recalled = situation.scale.tokens_in(sum(part.weight for one in situation.hidden for part in one.of("result")))
    if not recalled:
        return None
    share = min(max(1 - _OVERSHOOT * (situation.size - pressure.room.window) / recalled, 0), _MOST_OF_RECALLED)
    return ShortenRecalls(tuple(shortened_page(situation.protocol, one, share) for one in situation.hidden))


def _drop_summary_for_results(pressure: Pressure) -> Action | None:
    """A record with no summary goes before a cut result, if it is known to make up for the excess."""
    room = pressure.room
    if not pressure.excess:
        return None
    return _tightened(pressure, room.bare(room.instructions // _SHORT_RECORD_SHARE), pressure.excess)


def _cut_new_results(pressure: Pressure) -> Action | None:
    kept = _room_for_results(pressure)
    return _cut_results(pressure.situation, kept) if _new_results(pressure.situation) > kept else None


def _compact_everything(pressure: Pressure) -> Action | None:
    cut = last_cut(pressure.situation.view, pressure.situation.policy) if pressure.compacts else None
    return compaction.summarize_now(pressure.situation, cut, pressure.room, pressure.need.reason) if cut else None


def _drop_summary(pressure: Pressure) -> Action | None:
    return _tightened(pressure, pressure.room.bare(pressure.room.instructions // _SHORT_RECORD_SHARE))


def _empty_record(pressure: Pressure) -> Action | None:
    return _tightened(pressure, pressure.room.bare(0))


STEPS = (
    Step("leave it if shrinking is off", _leave_if_off),
    Step("leave a heavy user message", _leave_heavy_words),
    Step("prune for a limit on bytes", _prune_for_bytes),
    Step("halve heavy results", _halve_heavy_results),
    Step("leave it if nothing could fit", _leave_if_hopeless),
    Step("cut results that could never fit", _cut_what_cannot_fit),
    Step("fold what is old", _fold_old),
    Step("prune what is old", _prune_old),
    Step("wait for the background summary", _wait_for_summary),
    Step("compact", _compact),
    Step("leave it if it can be sent", _leave_if_sendable),
    Step("prune what is recent", _prune_recent),
    Step("prune recalled pages that were answered", _prune_recalled),
    Step("tighten the record", _tighten_record, last_resort=True),
    Step("shorten what was just recalled", _shorten_recalls, last_resort=True),
    Step("drop the summary to spare new results", _drop_summary_for_results, last_resort=True),
    Step("cut new results", _cut_new_results, last_resort=True),
    Step("compact all but the newest user message", _compact_everything, last_resort=True),
    Step("drop the summary", _drop_summary, last_resort=True),
    Step("empty the record", _empty_record, last_resort=True),
)


def _tightened(pressure: Pressure, room: Room, least_gain: int = 0) -> Action | None:
    if not pressure.compacts:
        return None
    return compaction.tightened(pressure.situation, room, pressure.need.reason, least_gain)


def _cut_results(situation: Situation, kept: int) -> Action | None:
    """Cut the results that the model has yet to read to about this many tokens."""
    view, scale = situation.view, situation.scale
    planned = plan_cuts(situation, scale.weight_of(kept))
    shown = view.layout.stubs
    if planned is None or all(shown.get(depth, {}).items() >= texts.items() for depth, texts in planned.stubs.items()):
        return None
    new = scale.tokens_in(view.weight - view.weight_before(view.unseen))
    return Apply(planned, "oversized result", situation.size - new + kept)


def _new_results(situation: Situation) -> int:
    """Return the tokens that the unread output has in the view, where it may have been cut already."""
    shown, weight = situation.view.layout.stubs, 0
    for one in new_output(situation):
        stub = shown.get(one.piece.depth, {}).get(one.piece.part.key)
        weight += len(stub) if stub else one.piece.part.weight
    return situation.scale.tokens_in(weight)


def _room_for_results(pressure: Pressure) -> int:
    situation = pressure.situation
    pinned = situation.scale.tokens_in(pinned_weight(situation.view, situation.view.layout.cut, situation.policy))
    return int(max(0, pressure.room.space - pinned - _newest_words(situation)) * _KEPT_OF_RESULTS)


def _newest_words(situation: Situation) -> int:
    newest = newest_user_message(situation.view, situation.policy)
    return situation.scale.tokens_in(newest.source.weight) if newest else 0
