"""A logged conversation as the requests that its client made. Each costs only what is new in it."""

from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from proxy.context.logged import view_at
from proxy.log.entries import Entry, ReplyRecord
from proxy.log.history import History
from proxy.log.tree import Tree
from proxy.protocols.markers import ANTHROPIC_MARKER
from proxy.protocols.message import Message, Part, Tool
from proxy.protocols.portable import MARK, opening, unmarked
from proxy.protocols.protocol import Envelope, Protocol
from proxy.protocols.wire import Json
from proxy.simulation.cache import rules_for, shared_count

_FEWEST_BYTES_PER_TOKEN, _USUAL_BYTES_PER_TOKEN, _MOST_BYTES_PER_TOKEN = 1.5, 3.2, 6.0
_MOSTLY = 0.9  # of a prompt: more than a system prompt alone explains
_OUTPUT_LIMIT = 4096


class Opening(Struct, frozen=True):
    """All of a request but its history."""

    envelope: Envelope
    lead: list[Message]
    mark: Json | None  # the cache marker that the client puts on its last message


class Turn(Struct, frozen=True):
    """One request, and its answer."""

    reply: ReplyRecord
    opening: Opening
    kept: int  # how many messages after the lead it shares with the request before
    new: list[Message]
    answer: list[Message]
    aligned: bool  # the client has dropped or reworded messages, and yet continues the request before

    @property
    def calls(self) -> list[Part]:
        return [call for message in self.answer for call in message.of("call")]

    @property
    def time(self) -> float:
        return self.reply.time - self.reply.seconds


class Client:
    """The agent's history as the turns go by, with the steps that a replay has added to it."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._opening: Opening | None = None
        self._body: list[Message] = []
        self._added: list[tuple[int, int]] = []  # after how many logged messages, and how many were added up to there

    def take(self, turn: Turn) -> None:
        while self._added and self._added[-1][0] > turn.kept:
            self._added.pop()
        self._body[turn.kept + self._added_count() :] = turn.new
        self._opening = turn.opening

    def insert(self, step: list[Message]) -> None:
        self._added.append((len(self._body) - self._added_count(), self._added_count() + len(step)))
        self._body += step

    def messages(self) -> list[Message]:
        assert self._opening
        messages = self._opening.lead + self._body
        if self._opening.mark:
            messages[-1] = self._protocol.with_marker(messages[-1], {ANTHROPIC_MARKER: self._opening.mark})
        return messages

    def _added_count(self) -> int:
        return self._added[-1][1] if self._added else 0


class _Walk:
    """Goes from request to request in a tree, at a cost that follows how much they differ."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._path: list[str] = []
        self._ends: list[int] = []  # how many messages there are up to each of these, asides included

    def to(self, reply: ReplyRecord) -> tuple[int, list[Message]]:
        """Return how many messages the request shares with the one before, and its others."""
        tree, path, ends = self._tree, self._path, self._ends
        missing, at = [], reply.anchor
        while at in tree.messages and path[tree.depths[at] : tree.depths[at] + 1] != [at]:
            missing.append(at)
            at = tree.messages[at].parent
        shared = tree.depths.get(at, -1) + 1
        del path[shared:], ends[shared:]
        kept, new = ends[-1] if ends else 0, list[Entry]()
        for at in reversed(missing):
            new += [*tree.asides.get(at, ()), tree.messages[at]]
            path.append(at)
            ends.append(kept + len(new))
        return kept, [tree.describe(entry) for entry in (*new, *tree.asides.get(reply.id, ()))]


class Script:
    """Every request that was answered, on every branch, in the order of the log."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self.protocol = tree, tree.protocol
        self._replies = [one for one in tree.replies.values() if one.stop != "error" and one.anchor in tree.messages]
        self._openings: dict[tuple[str, str], Opening] = {}
        self.windows = {one.model: one.window for one in self._replies if one.window}
        self.models = list(dict.fromkeys(one.model for one in self._replies))
        self.bytes_per_token, self._unlogged_weight = self._measure()
        self.turns = list(self._turns())

    def _measure(self) -> tuple[float, int]:
        """Return how the conversation's own provider counted, and the weight of a setup that the log lacks."""
        if meters := [one.meter for one in self._replies if one.meter]:
            return _ratio(sum(meter.weight for meter in meters), sum(meter.tokens for meter in meters)), 0
        counted = [one for one in self._replies if one.bills and one.bills[-1].reported and one.view_tokens]
        if not counted:
            return _USUAL_BYTES_PER_TOKEN, 0
        first, largest = counted[0], max(counted, key=lambda one: one.view_tokens)
        if self._tree.setup(largest.setup) != ({}, []):
            return _ratio(self._weight_of(largest), largest.view_tokens), 0
        # Many of pi's sessions hold neither the system prompt nor the tools, but its usage counts them.
        ratio = _ratio(self._weight_of(largest) - self._weight_of(first), largest.view_tokens - first.view_tokens)
        return ratio, max(0, int(first.view_tokens * ratio) - self._weight_of(first))

    def _weight_of(self, reply: ReplyRecord) -> int:
        setup, _ = self._tree.setup(reply.setup)
        return view_at(self._tree, reply).weight + self.protocol.envelope(setup).weight

    def _turns(self) -> Iterator[Turn]:
        tree, walk = self._tree, _Walk(self._tree)
        body: list[Message] = []
        aligned: tuple[str, History] | None = None  # the latest request whose client did more than append
        for reply in self._replies:
            if alignment := tree.alignment(reply):
                history = tree.history_since(reply, *aligned) if aligned else tree.history(reply.anchor, reply)
                aligned, walk = (reply.id, history), _Walk(tree)
                kept = shared_count(body, history.messages[history.lead :])
                new = history.messages[history.lead + kept :]
            else:
                kept, new = walk.to(reply)
            body[kept:] = new
            answer = [tree.describe(entry) for entry in tree.outputs.get(reply.id, ())]
            new = [unmarked(self.protocol, message) for message in new]
            yield Turn(reply, self._opening(reply), kept, new, answer, aligned=alignment is not None)

    def _opening(self, reply: ReplyRecord) -> Opening:
        if (key := (reply.setup, reply.model)) not in self._openings:
            protocol, (setup, lead) = self.protocol, self._tree.setup(reply.setup)
            if not (setup or lead):
                setup, lead = opening(protocol, "." * self._unlogged_weight, ())
            if not (protocol.envelope(setup).tools or any(map(protocol.declared, lead))) and self._called:
                setup = protocol.with_tools(setup, self._called)  # the proxy serves its tools only beside a client's
            envelope = protocol.envelope(protocol.with_limit({"model": reply.model, **setup}, _OUTPUT_LIMIT))
            mark = self._mark if rules_for(protocol, reply.model) == "markers" else None
            self._openings[key] = Opening(envelope, lead, mark)
        return self._openings[key]

    @cached_property
    def _called(self) -> list[Tool]:
        """Return a stand-in for each tool that the model called."""
        answers = (self._tree.describe(entry) for entries in self._tree.outputs.values() for entry in entries)
        names = {call.name for message in answers for call in message.of("call")}
        return [Tool(name, "", {"type": "object"}) for name in sorted(names)]

    @cached_property
    def _mark(self) -> Json | None:
        """Return the client's cache marker. An imported log has none, and shows by its bills that there was one."""
        tips = (self._tree.describe(self._tree.messages[reply.anchor]) for reply in reversed(self._replies))
        if marks := next((tip.marks for tip in tips if tip.marks), ()):
            return marks[-1]
        own = [reply.baseline.usage for reply in self._replies if reply.baseline]
        if not any(usage.cached + usage.written > usage.input * _MOSTLY for usage in own[len(own) // 2 :]):
            return None
        return MARK | {"ttl": "1h"} if any(usage.written_long for usage in own) else MARK


def _ratio(weight: int, tokens: int) -> float:
    if tokens <= 0:
        return _USUAL_BYTES_PER_TOKEN
    return min(max(weight / tokens, _FEWEST_BYTES_PER_TOKEN), _MOST_BYTES_PER_TOKEN)
