"""The current view as a request that a provider takes with no proxy in between."""

from proxy.context.logged import current_view, last_reply
from proxy.log.entries import Conversation
from proxy.log.tree import Tree
from proxy.protocols.portable import unmarked
from proxy.protocols.request import body_of, frame_of


def plain_request(conversation: Conversation, tree: Tree) -> bytes:
    """Return the model, the system prompt, the client's tools, and the view with its answer."""
    protocol, view = tree.protocol, current_view(tree, conversation.tip)
    reply, messages = last_reply(tree, conversation.tip), view.messages()
    if reply and reply.stop not in ("error", "aborted") and reply.depth not in view.layout.commands:
        messages += [tree.describe(entry) for entry in tree.outputs.get(reply.id, ())]
    if view.layout.edits:  # a signature covers the tools that the proxy added
        messages = [bare for message in messages if (bare := protocol.without_thinking(message))]
    path = set(view.history.ids)
    latest = reply or next((one for one in reversed(tree.replies.values()) if one.anchor in path), None)
    fields = {"model": conversation.model, **(tree.setup(latest.setup)[0] if latest else {})}
    return body_of(frame_of(protocol, fields), [unmarked(protocol, message) for message in messages])
