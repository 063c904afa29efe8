"""The admin API's routes: each reads its arguments and returns a report. They run in a thread."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from proxy.config import Config
from proxy.log.edits import ContextEdit
from proxy.log.entries import Conversation
from proxy.log.tree import Tree
from proxy.protocols.wire import Json
from proxy.reports import directives
from proxy.reports.faults import Unfit
from proxy.reports.listing import listing, overall
from proxy.reports.overview import account, outline, overview
from proxy.reports.requests import chart
from proxy.reports.search import search
from proxy.reports.sides import CLIP, Clipping, Moment, as_sent, moment, sides
from proxy.reports.skeleton import Skeleton
from proxy.reports.trees import Trees
from proxy.store import Store
from proxy.store.search import find

T = TypeVar("T")
_MOST = 10_000  # items on a page
_ALL = 1 << 40


@dataclass(frozen=True)
class Call:
    store: Store
    trees: Trees
    config: Config
    failures: Sequence[Json]  # the latest requests to this process that ended in an error
    now: float
    named: Conversation | None  # by the path
    query: Mapping[str, str]
    body: bytes

    @property
    def conversation(self) -> Conversation:
        assert self.named
        return self.named

    @property
    def editable(self) -> Conversation:
        directives.check_editable(self.config)
        return self.conversation

    @property
    def scope(self) -> str | None:
        return self.query.get("scope")

    def tree(self) -> AbstractContextManager[Skeleton]:
        return self.trees.of(self.store, self.conversation)

    def moment(self, tree: Tree) -> Moment:
        return moment(tree, self.conversation.tip, self.query.get("request", ""), self.query.get("message", ""))

    def number(self, name: str, default: int, most: int = _ALL) -> int:
        text = self.query.get(name, str(default))
        if not (text.isascii() and text.isdecimal() and len(text) <= len(str(_ALL)) and int(text) <= most):
            raise Unfit(f"{name}: expected a whole number from 0 to {most:,}")
        return int(text)

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body.decode("utf-8-sig").strip() or "{}", type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
            fields = ", ".join(field.name for field in msgspec.structs.fields(kind))  # type: ignore[arg-type]
            raise Unfit(f"{fault}; send a JSON object in UTF-8 with {fields or 'no fields'}") from None


class _Body(Struct, forbid_unknown_fields=True):
    pass


class _Compact(_Body):
    focus: str = ""


class _Rewrite(_Body):
    message: str
    replacement: str | None  # no default, so that a slip hides nothing


class _Note(_Body):
    text: str


class _Label(_Body):
    message: str
    label: str


class _Name(_Body):
    name: str


def _conversations(call: Call) -> Json:
    query, limit, offset = call.query, call.number("limit", 100, _MOST), call.number("offset", 0)
    sort, reverse = query.get("sort", "active"), bool(call.number("reverse", 0, 1))
    return listing(call.store, limit, offset, query.get("filter", ""), sort=sort, reverse=reverse, scope=call.scope)


def _search(call: Call) -> Json:
    within = find(call.store, call.query["conversation"]) if "conversation" in call.query else None
    limit, offset = call.number("limit", 20, 1000), call.number("offset", 0)
    return search(call.store, call.query.get("text", ""), limit, within, offset, call.scope)


def _status(call: Call) -> Json:
    named = {f"/{name}": url for name, url in call.config.upstreams.items()}
    upstreams = {"": call.config.upstream, **named}
    return {
        "prefixes": [prefix for prefix, url in upstreams.items() if url and not _leads_nowhere(url)],
        "refusals": [one for one in reversed(call.failures) if not call.store.conversation(one["conversation"])],
    }


def _leads_nowhere(url: str) -> bool:
    """Return whether this is the stand-in upstream of a proxy that only serves the dashboard."""
    return (urlsplit(url).hostname or "").endswith(".invalid")


def _overview(call: Call) -> Json:
    limits = {name: call.number(name, _ALL) for name in ("requests", "edits", "branches")}
    with call.tree() as tree:
        return overview(call.conversation, tree, **limits)


def _chart(call: Call) -> Json:
    with call.tree() as tree:
        return chart(tree, call.number("points", 1000, _MOST))


def _account(call: Call) -> Json:
    with call.tree() as tree:
        return account(call.conversation, tree)


def _outline(call: Call) -> Json:
    with call.tree() as tree:
        return outline(call.conversation, tree, call.number("limit", 1000, _MOST), call.number("offset", 0))


def _view(call: Call) -> Json:
    with call.tree() as tree:
        return as_sent(tree, call.moment(tree))


def _sides(call: Call) -> Json:
    start = call.number("start", 0) if "start" in call.query else None
    clipping = Clipping(call.number("clip", CLIP) or None, call.query.get("whole", "").split(","))
    with call.tree() as tree:
        return sides(tree, call.moment(tree), call.number("limit", 50, 1000), start, clipping, call.number("before", 0))


def _compact(call: Call) -> Json:
    return directives.queue(call.store, call.editable, call.now, "compact", call.read(_Compact).focus)


def _prune(call: Call) -> Json:
    call.read(_Body)
    return directives.queue(call.store, call.editable, call.now, "prune")


def _rewrite(call: Call) -> Json:
    asked = call.read(_Rewrite)
    if asked.replacement is not None and not asked.replacement.strip():
        raise Unfit("the replacement is empty; give some text, or null to hide the message")
    with call.tree() as tree:
        return directives.rewrite(call.store, call.editable, tree, call.now, asked.message, asked.replacement)


def _note(call: Call) -> Json:
    if not (text := call.read(_Note).text).strip():
        raise Unfit("the message is empty; give some text")
    return directives.queue(call.store, call.editable, call.now, "edit", change=ContextEdit(note=text))


def _label(call: Call) -> Json:
    asked = call.read(_Label)
    with call.tree() as tree:
        return directives.label(call.store, call.conversation, tree, call.now, asked.message, asked.label)


def _name(call: Call) -> Json:
    return directives.name(call.store, call.conversation, call.now, call.read(_Name).name)


ROUTES: dict[str, dict[str, Callable[[Call], Json]]] = {
    "stats": {"GET": lambda call: overall(call.store, call.scope)},
    "status": {"GET": _status},
    "search": {"GET": _search},
    "conversations": {"GET": _conversations},
    "conversations/ID": {"GET": _overview},
    "conversations/ID/stats": {"GET": _account},
    "conversations/ID/chart": {"GET": _chart},
    "conversations/ID/tree": {"GET": _outline},
    "conversations/ID/view": {"GET": _view},
    "conversations/ID/sides": {"GET": _sides},
    "conversations/ID/compact": {"POST": _compact},
    "conversations/ID/prune": {"POST": _prune},
    "conversations/ID/edits": {"POST": _rewrite},
    "conversations/ID/messages": {"POST": _note},
    "conversations/ID/labels": {"POST": _label},
    "conversations/ID/name": {"POST": _name},
}
