"""A summary of the branch that a rewind has left behind."""

from msgspec import Struct

from proxy.context.actions import Draft
from proxy.context.digest import branch_record
from proxy.context.situation import Situation
from proxy.context.transcript import instructions
from proxy.journal.place import Place
from proxy.protocols.message import Message
from proxy.store import Store
from proxy.summaries.desk import Desk


class Branch(Struct, frozen=True):
    tip: str
    messages: list[Message]


def abandoned_branch(store: Store, place: Place) -> Branch | None:
    """Return what the same session had said and this request leaves out, if it is a rewind."""
    history = place.history
    conversation = store.conversation(place.conversation)
    if conversation is None or history.holds(conversation.tip, conversation.messages - 1):
        return None
    tree = store.tree(conversation)
    last = next(reversed(tree.replies.values()), None)
    if last is None or last.session != place.caller.session or history.tip in tree.messages:
        return None
    ids = [one for depth, one in enumerate(tree.path(last.anchor)) if not history.holds(one, depth)]
    messages = [tree.describe(tree.messages[one]) for one in ids]
    # One more user message and no answer is what an agent's side requests look like.
    if not any(message.role == "assistant" for message in messages):
        return None
    return Branch(last.anchor, messages + [tree.describe(entry) for entry in tree.outputs.get(last.id, ())])


async def summarize_branch(desk: Desk, place: Place, situation: Situation, branch: Branch) -> Draft:
    room, scale = situation.room, situation.scale
    writer, window = await desk.writer(place, situation, room.window)
    asked = instructions(room.summary // 2, "", splits_turn=False)
    summaries = desk.summaries(place, situation, "branch")
    summary = await summaries.standalone(writer, branch.messages, "", asked, window, scale.ratio)
    record = branch_record(branch.messages, summary, scale.weight_of(room.names // 2))
    return Draft("rewind", summary, "model", abandoned=branch.tip, record=record)
