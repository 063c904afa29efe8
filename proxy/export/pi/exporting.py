"""A logged conversation as the records of a pi session: from each leaf, pi builds the context that the model had.

The log is walked request by request. An edit holds only for the requests that name it, so in pi's tree it comes
between its anchor and their answers.
"""

from collections.abc import Sequence
from itertools import accumulate, groupby

from proxy.export.pi.content import blocks_of, usage_of
from proxy.export.pi.edits_out import COVERED, EditWriter, hide
from proxy.export.pi.records import (
    APIS,
    DIRECTIVE,
    ITEM,
    REPLY,
    SETUP,
    STOP_REASONS,
    UNFINISHED,
    VERSION,
    Answered,
    Charge,
    Extra,
    Piece,
    stamp,
)
from proxy.export.pi.steps import Step
from proxy.export.pi.tree import Node, Records
from proxy.log.edits import BranchSummary, Edit
from proxy.log.entries import Bill, Conversation, Entry, ReplyRecord
from proxy.log.history import digest, setup_of
from proxy.log.tree import Copy, Tree
from proxy.protocols.message import Message, echo_of
from proxy.protocols.wire import Json, dumps, loads

# No provider of pi's has this name, so pi does not send thinking whose signature covers another agent's prompt.
_PROVIDER = "tailfold-export"
_Point = tuple[int | None, str]  # the index of a message's copy, and the last edit up to it


def session_lines(conversation: Conversation, tree: Tree) -> list[bytes]:
    """Return the header, then the records. pi goes on from the last one."""
    if tree.foreign:
        return _as_imported(conversation, tree)
    header = {"type": "session", "version": VERSION, "id": conversation.id, "timestamp": stamp(conversation.created)}
    header |= {"cwd": "", "tailfold": {"protocol": conversation.protocol}}  # with no directory, pi stays where it is
    return [dumps(record) for record in (header, *_Export(conversation, tree).run())]


def _as_imported(conversation: Conversation, tree: Tree) -> list[bytes]:
    """Return the records as they came, and the labels given since."""
    kept = {entry.id: entry for entry in tree.foreign}
    records, lines = Records(), [entry.data for entry in kept.values()]
    if labels := [label for label in tree.labels if label.id not in kept]:
        held = {entry.parent: loads(entry.data)["id"] for entry in kept.values() if entry.parent}
        _write_labels(records, Node(record=loads(lines[-1])["id"] if lines[1:] else None), conversation, labels, held)
    return lines + [dumps(record) for record in records.written]


def _write_labels(
    records: Records, node: Node, conversation: Conversation, labels: Sequence[Entry], held: dict[str, str]
) -> None:
    for label in labels:
        text = loads(label.data)
        if label.parent == conversation.id:
            records.write(node, label.id, label.time, "session_info", {"name": text})
        elif target := held.get(label.parent):
            records.write(
                node, label.id, label.time, "label", {"targetId": target, **({"label": text} if text else {})}
            )


class _Export:
    def __init__(self, conversation: Conversation, tree: Tree) -> None:
        self._conversation, self._tree, self._protocol = conversation, tree, tree.protocol
        self._records = Records()
        self._edits = EditWriter(self._records, tree, conversation.tip)
        self._reached: dict[_Point, Node] = {}
        self._answers: dict[str | None, list[tuple[list[Message], Node]]] = {}  # by anchor
        self._held: dict[str, str] = {}  # the record of each message, reply and edit
        self._described: dict[bytes, Message] = {}  # answers, until they come back in a history
        self._setups: dict[str, list[tuple[str, bytes, str]]] = {}
        self._given: set[str] = set()  # the pieces of setups that the file has
        self._tools: dict[str, str] = {}  # by call
        self._model = conversation.model

    def run(self) -> list[Json]:
        tree, records, conversation = self._tree, self._records, self._conversation
        ends: dict[str, tuple[float, Node]] = {}  # where the latest request that ended at each message left off
        for reply in tree.replies.values():
            self._model = reply.model
            ends[reply.anchor] = reply.time, self._reply(self._reach(reply.anchor, reply.edit, reply), reply)
        for edit in [edit for edit in tree.edits.values() if edit.id not in self._held]:  # no reply has come
            ends[edit.anchor] = edit.time, self._reach(edit.anchor, edit.id)
        for entry, bill in tree.bills:
            fields: Json = {"kind": bill.purpose, "provider": _PROVIDER, "model": bill.model, "usage": usage_of(bill)}
            fields["tailfold"] = Extra(bill=Charge.of(bill))
            records.write(Node(record=self._held.get(entry.parent)), entry.id, entry.time, "usage", fields)
        for directive in tree.directives:
            records.custom(
                Node(record=self._held.get(directive.tip)), directive.id, directive.time, DIRECTIVE, directive
            )
        leaf = (ends[conversation.tip][1] if conversation.tip in ends else self._reach(conversation.tip, "")).child()
        _write_labels(records, leaf, conversation, tree.labels, self._held)
        if not any(label.parent == conversation.id for label in tree.labels):
            records.write(leaf, "title", conversation.updated, "session_info", {"name": conversation.title})
        return records.written

    def _reach(self, message: str, head: str, reply: ReplyRecord | None = None) -> Node:
        """Write what is still missing of the path to a message, with the edits that lead to `head`."""
        tree, at = self._tree, self._tree.copy_at(message, reply)
        missing: list[tuple[Copy | Edit, _Point]] = []
        while at is not None and (at, head) not in self._reached:
            copy, edit = tree.copies[at], tree.edits.get(head)
            if edit and edit.anchor == copy.entries[-1].id:
                missing.append((edit, (at, head)))
                head = edit.previous
            else:
                missing.append((copy, (at, head)))
                at = copy.parent
        node = self._reached.get((at, head), self._records.root)
        waiting: list[tuple[Entry, _Point]] = []
        for found, point in reversed(missing):
            if isinstance(found, Copy):
                waiting += [(entry, point) for entry in found.entries]
                continue
            left = self._held.get(found.change.abandoned) if isinstance(found.change, BranchSummary) else None
            node, waiting = self._edits.write(self._follow(node, waiting), found, left), []
            self._reached[point], self._held[found.id] = node, str(node.record)
        return self._follow(node, waiting)

    def _follow(self, node: Node, entries: Sequence[tuple[Entry, _Point]]) -> Node:
        """Write messages, each given with the point that it leads to."""
        found = [(entry, point, self._message(entry)) for entry, point in entries]
        for answers, group in groupby(found, lambda one: one[2].role == "assistant"):
            for step in [list(group)] if answers else [[one] for one in group]:
                (last, point, _), messages = step[-1], [message for _, _, message in step]
                source = last.id if last.kind == "message" else digest(*[part.text for part in messages[0].parts])
                node = self._echoed(node, messages) or self._step(node, messages, source, last.time)
                for entry, _, _ in step:
                    if entry.kind == "message":
                        self._held[entry.id] = node.step.records[0] if node.step else str(node.record)
                if last.kind == "message":
                    self._reached[point] = node
        return node

    def _message(self, entry: Entry) -> Message:
        known = self._described.pop(entry.data, None)
        return known or self._tree.describe(entry)

    def _echoed(self, node: Node, messages: list[Message]) -> Node | None:
        """Return the answer that was written for its reply, if these messages are the client's copy of it."""
        given = self._answers.get(node.anchor, ()) if messages[0].role == "assistant" else ()
        answer = next((end for output, end in reversed(given) if _alike(output, messages)), None)
        # Stubs go by the client's copy, whose arguments may differ.
        if answer and answer.step and not node.rounds and answer.step.messages != messages:
            answer.step.messages, answer.step.depths = messages, _depths(node.depth, messages)
        return answer

    def _reply(self, node: Node, reply: ReplyRecord) -> Node:
        tree, records = self._tree, self._records
        node = self._follow(node, [(entry, (None, "")) for entry in tree.asides.get(reply.id, ())])
        if reply.setup != node.setup:
            node = node.child()
            node.setup = reply.setup
            records.custom(node, reply.id, reply.time, SETUP, self._pieces(reply.setup))
        if output := [tree.describe(entry) for entry in tree.outputs.get(reply.id, ())]:
            self._described |= {message.raw: message for message in output}
            end = self._step(node, output, reply.id, reply.time, reply)
            if reply.stop not in UNFINISHED:
                self._answers.setdefault(node.anchor, []).append((output, end))
        else:
            end = node.child()
            records.custom(end, reply.id, reply.time, REPLY, _answered(reply))
        self._held[reply.id] = end.step.records[-1] if end.step else str(end.record)
        return end

    def _step(
        self, after: Node, messages: list[Message], source: str, time: float, reply: ReplyRecord | None = None
    ) -> Node:
        records, node, role = self._records, after.child(), messages[0].role
        depths, counts = _depths(after.depth, messages), _length(messages)
        node.depth += counts
        if role == "system":
            records.custom(node, source, time, ITEM, loads(messages[0].raw))
        else:
            echo = echo_of(messages) if after.rounds and role == "assistant" else ""
            node.step = step = Step(messages, depths, [])
            if hidden := next((one for one in after.rounds if one.echo == echo), None):
                step.messages = [self._protocol.message(item) for item in hidden.items]
                step.depths = depths[:1] * len(hidden.items)
            self._write_step(node, step, source, time, messages, reply)
            if after.command and role == "assistant":
                hide(records, node, step, time)
        if counts:
            node.anchor, node.rounds, node.command = node.record, (), False
        return node

    def _write_step(
        self, node: Node, step: Step, source: str, time: float, sent: list[Message], reply: ReplyRecord | None
    ) -> None:
        pieces = [(role, parts, *blocks_of(parts)) for role, parts in step.pieces(step.original())]
        hidden = step.messages is not sent
        mixed = len({piece[0] for piece in pieces}) > 1  # results and the user's words, which an import would part
        items = [loads(one.raw) for one in sent] if hidden or mixed or not all(piece[3] for piece in pieces) else None
        answers = sum([piece[0] == "assistant" for piece in pieces])
        bills: list[Bill | None] = [*[None] * answers, *(reply.bills if reply else ())][-answers:]
        for number, (role, parts, content, _) in enumerate(pieces):
            said: Json = {"role": role, "content": content}
            if role == "assistant":
                calls = {part.call_id: part.name for part in parts if part.kind == "call"}
                self._tools |= calls
                stop = reply.stop if reply and reply.stop in (*UNFINISHED, "length") else "calls" if calls else "end"
                said |= {"api": APIS[self._protocol.name], "provider": _PROVIDER, "model": self._model}
                said |= {"usage": usage_of(bills.pop(0)), "stopReason": STOP_REASONS[stop]}
            elif role == "toolResult":
                call = parts[0].call_id
                said |= {"toolCallId": call, "toolName": self._tools.get(call, ""), "isError": parts[0].failed}
            said["timestamp"] = round(time * 1000)
            extra = {"tailfold": Extra(_answered(reply) if reply else None, None, items, hidden)}
            fields = {"message": said} | (extra if not number else COVERED if items else {})
            step.records.append(self._records.write(node, source, time, "message", fields))

    def _pieces(self, setup: str) -> list[Piece]:
        """A system prompt that changes in one block does not repeat the rest."""
        if setup not in self._setups:
            self._setups[setup] = setup_of(*self._tree.setup(setup)).pieces
        pieces = [
            Piece(name, key, None if key in self._given else loads(data)) for name, data, key in self._setups[setup]
        ]
        self._given.update(piece.key for piece in pieces)
        self._setups[setup] = [(piece.name, b"", piece.key) for piece in pieces]
        return pieces


def _depths(before: int, messages: Sequence[Message]) -> list[int]:
    return list(accumulate([bool(message.normal) for message in messages[:-1]], initial=before + 1))


def _length(messages: Sequence[Message]) -> int:
    return sum([bool(message.normal) for message in messages])


def _alike(output: list[Message], echoed: list[Message]) -> bool:
    """An echo leaves out the ids of calls, but the results that follow name them."""
    if output == echoed:
        return True
    same_calls = _call_ids(output) == _call_ids(echoed)
    return same_calls and _length(output) == _length(echoed) and echo_of(output) == echo_of(echoed)


def _call_ids(messages: Sequence[Message]) -> list[str]:
    return [call.call_id for message in messages for call in message.of("call")]


def _answered(reply: ReplyRecord) -> Answered:
    return Answered(
        model=reply.model,
        status=reply.status,
        stop=reply.stop,
        history_tokens=reply.history_tokens,
        view_tokens=reply.view_tokens,
        seconds=reply.seconds,
        bills=tuple([Charge.of(bill) for bill in reply.bills]),
        baseline=Charge.of(reply.baseline) if reply.baseline else None,
        attempts=reply.attempts,
        window=reply.window,
        why=reply.why,
        recalls=reply.recalls,
        repeats=reply.repeats,
        error=reply.error,
        measured=(reply.meter.tokens, reply.meter.weight) if reply.meter else None,
    )
