"""What a provider may say to a situation, and the situations that only a judgement needs."""

from msgspec.structs import replace

from proxy.context import progress
from proxy.context.actions import Draft
from proxy.context.compaction import use_draft
from proxy.context.cut import find_cut
from proxy.context.lessons import Counted
from proxy.context.outgoing import changes_for
from proxy.context.triggers import prune_before
from proxy.context.verdicts import Answered, Failed
from proxy.log.beliefs import Beliefs, Guess
from proxy.protocols.message import Result, call_part, text_part
from proxy.protocols.usage import Usage
from proxy.protocols.wire import dumps
from tests.histories import answer
from tests.situations import CHAT, after, situation, talk, text

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def chat(tokens, protocol=CHAT, **more):
    """Ten turns that come to a little over this many tokens."""
    return situation(talk(*[tokens // 10] * 10, protocol=protocol), protocol, **more)


def question(tokens, **more):
    """One message of this size, and no history."""
    return situation(task=text(tokens), **more)


def measured(now, tokens=0):
    """As if the provider had counted this very request."""
    return progress.learned(now, Counted(tokens or now.size))


def guessing(now, tokens, **more):
    return replace(now, beliefs=Beliefs(Guess(tokens, more.pop("failed_at", tokens + 500), **more)))


def falling_back(now, fallback):
    return replace(now, beliefs=replace(now.beliefs, fallback=fallback))


def pruned(now, reason="window"):
    return after(now, prune_before(now, now.history.tip_depth - 1, reason))


def compacted(now, reason="window", summary="A summary."):
    cut = find_cut(now.view, 0, now.policy)
    return after(now, use_draft(now, Draft(reason, summary, "model", cut.depth), now.room))


def recalling(now, page="A page.", media=()):
    """After one hidden round."""
    asked = answer(now.protocol, calls=[("context_tree_query", {})])
    results = now.protocol.results([Result(asked.calls[0].call_id, page, media=media)])
    return replace(now, hidden=(*asked.messages, *results))


def said(read, wrote=5, stop="end", words="Fine.", calls=(), written=0, protocol=CHAT, **more):
    parts = [text_part(0, words)] * bool(words) + [call_part(0, f"c{at}", name, {}) for at, name in enumerate(calls)]
    body = protocol.compose(
        "m", parts, Usage(read, 0, written, wrote), "calls" if calls and stop == "end" else stop, "1"
    )
    return Answered(protocol.reply(body), **more)


def refused(now, message, status=400, counts_only=False, **more):
    changes = replace(changes_for(now, 0), counts_only=counts_only)
    more.setdefault("changed", bool(now.view.layout.edits))
    return Failed(status, dumps({"error": {"message": message}}), b" " * now.weight, changes, **more)


def kinds(lessons):
    return [type(lesson).__name__ for lesson in lessons]
