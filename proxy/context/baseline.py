"""What a request would have used with no proxy. docs/costs.md explains the rules.

The provider's own figures are used wherever they say something, and an estimate only for the rest. Where there is no
evidence, the doubt goes to the request with no proxy: it gets its cache.
"""

from proxy.context.prices import cache_terms
from proxy.context.situation import Situation
from proxy.log.entries import ReplyRecord
from proxy.protocols.retention import caches_by_marker, marks_whole_prompt
from proxy.protocols.usage import Usage
from proxy.protocols.wire import Json

_ESTIMATE_MARGIN = 1.3  # by which a provider's count of some text may exceed the estimate


def is_altered(situation: Situation) -> bool:
    """Return whether the provider reads something else than the client sent."""
    return bool(situation.view.layout.edits or situation.served) and not situation.config.observe_only


def history_tokens(situation: Situation, counted: int = 0) -> int:
    """Estimate the size of the client's own request. `counted` is the provider's count of the view, if it gave one."""
    sent, last = counted or situation.size, situation.last
    if not is_altered(situation):
        return sent
    if last and last.model == situation.model and last.meter:
        changed = _first_changed(situation)
        changed_alike = changed is None or changed >= _previous_tip(situation)  # the view has the newest whole
        if counted and changed_alike and _was_counted(last) and not _view_moved(situation, last):
            return max(0, sent + last.history_tokens - last.view_tokens)  # both have grown by the same text
        if changed is None:
            # What the proxy writes has another ratio of tokens to bytes, so the view's says little about the history.
            whole = situation.envelope.weight + situation.history.weight
            return round(last.history_tokens * whole / (whole - _weight_from(situation, last.depth + 1)))
    return max(0, sent + situation.history_size - situation.size)


def unproxied(situation: Situation, actual: Usage, whole: int, *, same_setup: bool) -> Usage:
    """Estimate the usage of the client's own request, of `whole` tokens, from that of the view.

    `same_setup` says whether its system prompt and tools are those of the request before.
    """
    if not is_altered(situation):
        return actual
    last = situation.last
    before = last.baseline.usage if last and last.baseline else None
    if _owes_cache_to_proxy(situation, actual, before):
        return _with_only_setup_cached(situation, before, Usage(whole, output=actual.output))
    if last and not _view_moved(situation, last) and _first_changed(situation) is None:
        cached = _cached_alike(situation, actual, whole)
    elif last and not (same_setup and last.model == situation.model and _is_warm(situation, last)):
        cached = actual.cached  # a prefix that other conversations keep warm
    else:
        cached = _cached_while_warm(situation, actual, before, whole)
    cached = min(max(cached, 0), whole)
    writer = actual if actual.written else before
    if not (writer and writer.written):
        return Usage(whole, cached, 0, actual.output)
    past_last_marker = max(0, actual.input - actual.cached - actual.written) if actual.written else 0
    written = max(0, whole - cached - past_last_marker)
    return Usage(whole, cached, written, actual.output, written * writer.written_long // writer.written)


def _cached_alike(situation: Situation, actual: Usage, whole: int) -> int:
    """The view extends the last one, so the cache would have served the history as well or as badly as it did that."""
    view, tokens_in = situation.view, situation.scale.tokens_in
    edge = view.weight_before(view.index(_previous_tip(situation)))
    recent, older = tokens_in(view.weight - edge), tokens_in(edge - view.weight_before(view.history.lead))
    uncached = actual.input - actual.cached
    if actual.cached and uncached <= recent * _ESTIMATE_MARGIN + older / 2:
        return whole - uncached
    return actual.cached


def _cached_while_warm(situation: Situation, actual: Usage, before: Usage | None, whole: int) -> int:
    """What the view read says nothing here, so go by how much of its last request the client has repeated."""
    last, history = situation.last, situation.history
    if before and not (before.cached or before.written or actual.cached or actual.written):
        return 0  # this provider has no cache
    if last is None:
        return whole - situation.scale.tokens_in(_weight_from(situation, _previous_tip(situation)))
    if history.alignment is None or _first_changed(situation) is None:
        return before.cached + before.written if before and before.written else last.history_tokens
    repeated = history.alignment.repeated
    has_entries = actual.written or (before and before.written)  # such a cache serves only what ended at a marker
    if has_entries and not _marks_older_message(situation):
        if not _marks_setup(situation):
            return 0
        repeated = min(repeated, situation.view.weight_before(history.lead))
    return whole * (situation.envelope.weight + repeated) // (situation.envelope.weight + history.weight)


def _owes_cache_to_proxy(situation: Situation, actual: Usage, before: Usage | None) -> bool:
    """Return whether the provider caches only what is marked, and the client marks nothing of its history."""
    last, envelope = situation.last, situation.envelope
    # Local servers speak Messages too, and cache by themselves. They bill no writes.
    bills_writes = actual.written or (last and any(bill.usage.written for bill in last.bills))
    heeds_markers = bills_writes or (before and before.cached and _marks_setup(situation))
    by_marker = situation.known.prices.by_marker or (heeds_markers and caches_by_marker(situation.protocol))
    if not by_marker or marks_whole_prompt(envelope.fields) or _client_marks(situation):
        return False
    setup = situation.fixed * _ESTIMATE_MARGIN if _marks_setup(situation) else 0
    return before is None or before.cached + before.written <= setup  # else a gateway adds markers


def _with_only_setup_cached(situation: Situation, before: Usage | None, plain: Usage) -> Usage:
    last = situation.last
    if not _marks_setup(situation):
        return plain
    held = min(plain.input, before.cached + before.written if before else situation.fixed)
    if last and not _is_warm(situation, last):
        return Usage(plain.input, 0, held, plain.output)
    return Usage(plain.input, held, 0, plain.output)


def _marks_setup(situation: Situation) -> bool:
    history = situation.history
    return bool(situation.envelope.marks) or any(message.marks for message in history.messages[: history.lead])


def _marks_older_message(situation: Situation) -> bool:
    history = situation.history
    older = history.messages[history.lead : history.start(_previous_tip(situation) + 1)]
    return any(message.marks for message in reversed(older))


def _client_marks(situation: Situation) -> tuple[Json, ...]:
    """Return the markers of the client's last marked message."""
    history = situation.history
    for index in range(len(history.messages) - 1, history.lead - 1, -1):
        if marks := history.messages[index].marks:
            return marks
    return ()


def _is_warm(situation: Situation, last: ReplyRecord) -> bool:
    terms = cache_terms(situation.known.prices, situation.envelope, _client_marks(situation))
    return situation.now - last.time <= terms.lifetime


def _was_counted(last: ReplyRecord) -> bool:
    return bool(last.bills) and last.bills[-1].reported


def _view_moved(situation: Situation, last: ReplyRecord) -> bool:
    """Return whether the provider has yet to see the view's latest edit."""
    return last.edit != situation.view.layout.head or not last.bills


def _first_changed(situation: Situation) -> int | None:
    """Return the depth of the first message that the client has reworded or dropped since its last request."""
    alignment = situation.history.alignment
    return min((*alignment.revised, *alignment.changes.dropped), default=None) if alignment else None


def _previous_tip(situation: Situation) -> int:
    """Return the depth of the message that ended the request before, which a client may have sent otherwise then."""
    history = situation.history
    depth = history.tip_depth
    while depth > 0 and history.at(depth).role != "assistant":
        depth -= 1
    while depth > 0 and history.at(depth).role == "assistant":
        depth -= 1
    return depth


def _weight_from(situation: Situation, depth: int) -> int:
    history = situation.history
    return sum([message.weight for message in history.messages[history.start(depth) :]])
