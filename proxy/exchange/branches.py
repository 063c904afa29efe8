"""Branch summaries: after a rewind, the abandoned branch is summarized into the new one."""

import asyncio

from proxy.context.digest import branch_record
from proxy.context.transcript import instructions
from proxy.exchange.scene import Scene
from proxy.log.edits import BranchSummary
from proxy.protocols.message import Message
from proxy.store import Store, StoreError
from proxy.summaries.jobs import GRACE
from proxy.summaries.summarizer import NoSummary


async def follow_rewind(scene: Scene) -> None:
    """Begin the summary when a request leaves a branch behind, and put it in once it is written."""
    path, runtime = scene.path, scene.runtime
    if not path.caller.session or path.history.prefilled:
        return
    left = path.state.reply and path.history.last.role == "user" and not runtime.branches.of(path)
    if left and await runtime.credentials.accepted(path.caller):
        try:
            abandoned = await runtime.store.call(lambda store: _abandoned(store, scene), much=True)
        except StoreError:
            abandoned = None
        if abandoned:
            job = runtime.branches.start(path, path.history.tip_depth, "", _summarize(scene, *abandoned))
            await asyncio.wait([job.task], timeout=GRACE)
    for job in runtime.branches.of(path):
        if job.result:
            await scene.edit(job.result, "rewind")
    runtime.branches.drop(path, lambda job: job.task.done())


def _abandoned(store: Store, scene: Scene) -> tuple[str, list[Message]] | None:
    history = scene.path.history
    conversation = store.conversation(scene.path.conversation)
    if conversation is None or history.holds(conversation.tip, conversation.messages - 1):
        return None
    tree = store.tree(conversation)
    last = next(reversed(tree.replies.values()), None)
    if last is None or last.session != scene.path.caller.session or history.tip in tree.messages:
        return None
    ids = [one for depth, one in enumerate(tree.path(last.anchor)) if not history.holds(one, depth)]
    messages = [tree.describe(tree.messages[one]) for one in ids]
    # One more user message and no answer is what an agent's side requests look like.
    if not any(message.role == "assistant" for message in messages):
        return None
    return last.anchor, messages + [tree.describe(entry) for entry in tree.outputs.get(last.id, ())]


async def _summarize(scene: Scene, tip: str, messages: list[Message]) -> BranchSummary | None:
    room, scale = scene.room(), scene.path.scale
    try:
        writer, window = await scene.writer(room)
        asked = instructions(room.summary // 2, "", splits_turn=False)
        summary = await scene.summaries("branch").standalone(writer, messages, "", asked, window, scale.ratio)
    except NoSummary as fault:
        scene.runtime.events.emit("summary_failed", scene.path.conversation, "branch", cause=str(fault))
        return None
    return BranchSummary(branch_record(messages, summary, scale.weight_of(room.digest // 4)), summary, tip)
