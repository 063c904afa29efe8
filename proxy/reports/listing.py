"""Reports on many conversations, from their running sums alone."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from proxy.log.edits import Edit
from proxy.log.entries import Conversation, ReplyRecord
from proxy.protocols.wire import Json
from proxy.reports.faults import Unfit
from proxy.reports.savings import savings
from proxy.store import Store

_MOST_LOSSES = 5
_MOST_SCOPES = 200
_MOST_ASKED_WHY = 20
# The columns of a list, and what the store sorts each by. Amounts with no price come after those in dollars.
COLUMNS = {
    "active": ("updated",),
    "id": ("id",),
    "title": ("title",),
    "model": ("model",),
    "scope": ("tenant",),
    "requests": ("requests",),
    "history": ("history_tokens",),
    "view": ("view_tokens",),
    "edits": ("edits",),
    "recalls": ("recalls",),
    "repeats": ("repeats",),
    "cost": ("dollars", "units"),
    "saved": ("saved_dollars", "saved_units"),
    "share": ("saved_share",),
}
_ALPHABETICAL = ("id", "title", "model", "scope")


def heading(conversation: Conversation) -> Json:
    saved = savings(conversation.totals)
    money = saved["dollars"] if saved["basis"] == "dollars" else {}
    return {
        "id": conversation.id,
        "title": conversation.title,
        "protocol": conversation.protocol,
        "model": conversation.model,
        "scope": conversation.tenant,
        "created": conversation.created,
        "updated": conversation.updated,
        "tip": conversation.tip,
        "messages": conversation.messages,
        "requests": conversation.totals.requests,
        "edits": conversation.totals.edits,
        "history_tokens": conversation.history_tokens,
        "view_tokens": conversation.view_tokens,
        "saved_share": saved["saved_share"],
        "saved_dollars": money.get("saved"),
        "saved_units": saved["cost"]["saved"],
        "cost_dollars": money.get("actual"),
        "cost_units": saved["cost"]["actual"],
        "recalls": conversation.totals.recalls,
        "repeats": conversation.totals.repeats,
    }


def listing(
    store: Store,
    limit: int,
    offset: int = 0,
    containing: str = "",
    *,
    sort: str = "active",
    reverse: bool = False,
    scope: str | None = None,
) -> Json:
    """List the conversations whose id, title or model holds the text. Figures fall and names rise, unless reversed."""
    if sort not in COLUMNS:
        raise Unfit(f"there is no column {sort[:64]!a} to sort by; choose one of {', '.join(COLUMNS)}")
    keys, descending = COLUMNS[sort], (sort in _ALPHABETICAL) == reverse
    read = partial(store.conversations, sort=keys, descending=descending, tenant=scope)
    if wanted := containing.strip().casefold():
        found = [one for one in read() if wanted in f"{one.id} {one.title} {one.model}".casefold()]
        found = found[offset : offset + limit + 1]
    else:
        found = read(limit + 1, offset)
    return {"conversations": [heading(one) for one in found[:limit]], "more": len(found) > limit}


def overall(store: Store, scope: str | None = None) -> Json:
    """Sum every conversation, name those that lost the most, and say why the latest unedited ones were left alone."""
    (count, sums), (unedited, losses) = store.sums(scope), store.census(scope)
    least_edited = store.conversations(_MOST_ASKED_WHY, sort="edits", descending=False, tenant=scope)
    latest = [latest_records(store, one) for one in least_edited if not one.totals.edits]
    replies = [next((one for one in records if isinstance(one, ReplyRecord)), None) for records in latest]
    return {
        "conversations": count,
        "scopes": store.tenants(_MOST_SCOPES),
        "unedited": unedited,
        "savings": savings(sums),
        "losses": losses,
        "largest_losses": _largest_losses(store, scope) if losses else [],
        "why": reasons(reply for reply in replies if reply),
    }


def _largest_losses(store: Store, scope: str | None) -> list[Json]:
    """Return the largest losses in dollars, and then those of conversations with no price."""
    found: dict[str, Json] = {}
    for amount in COLUMNS["saved"]:
        for one in map(heading, store.conversations(_MOST_LOSSES, sort=amount, descending=False, tenant=scope)):
            if (one[amount] or 0) < 0 and (one["saved_share"] or 0) < 0:
                found[one["id"]] = one
    return list(found.values())[:_MOST_LOSSES]


def latest_records(store: Store, conversation: Conversation) -> list[Edit | ReplyRecord]:
    """Return the replies and edits at the conversation's tip, the newest first."""
    return [mark.record for mark in store.marks_at(conversation.tip) if mark.conversation == conversation.id]


def reasons(replies: Iterable[ReplyRecord]) -> list[Json]:
    counted = Counter(reply.why for reply in replies if reply.why)
    return [{"why": why, "requests": count} for why, count in counted.most_common()]
