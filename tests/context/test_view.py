"""For any valid history and any sequence of edits, the view is valid, and moves only at edits."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.config import Config
from proxy.context.cut import find_cut, last_cut
from proxy.context.digest import compaction_at
from proxy.context.folding import fold_at
from proxy.context.layout import Layout, layout_of
from proxy.context.marks import marked_view
from proxy.context.pruning import plan_cuts, plan_prune, used_before
from proxy.context.recall import recall
from proxy.context.situation import Situation
from proxy.context.view import build_view
from proxy.context.windows import Known
from proxy.log.edits import ContextEdit, Edit, HiddenRound, Undo
from proxy.log.entries import decode
from proxy.log.history import identify
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result, echo_of
from proxy.protocols.wire import dumps, loads
from proxy.simulation.rules import blocks, check
from tests.histories import answer, texts

EDITS = ["fold", "fold", "undo", "prune", "compact", "compact", "last", "cut", "hide", "replace", "note"]


class Run:
    """A client, a proxy's pure parts, and a strict provider."""

    def __init__(self, protocol, draw):
        self.protocol, self.draw, self.envelope = protocol, draw, protocol.envelope({"model": "m"})
        self.messages = [protocol.message({"role": "system", "content": "Rules."}), protocol.user(draw(texts))]
        self.layout, self.view, self.results = Layout(), None, {}
        self.alternating = protocol.name != "responses"  # where one reply is several items

    def look(self):
        """Build the view incrementally, and as a restarted proxy would."""
        known = len(self.view.history.messages) if self.view else 0
        history = identify("root", list(self.messages), self.view and self.view.history, known)
        self.view = build_view(self.protocol, history, self.layout, self.view, known)
        stored = layout_of([decode(dumps(edit), Edit) for edit in self.layout.edits])
        fresh = build_view(self.protocol, identify("root", list(self.messages)), stored)
        assert [one.raw for one in self.view.messages()] == [one.raw for one in fresh.messages()]
        assert self.view.weight == fresh.weight == sum(one.weight for one in fresh.messages())

    def commit(self, change, drops=True):
        history, count = self.view.history, len(self.layout.edits)
        drops = drops and self.envelope.binds_thinking
        edit = Edit(str(count), history.tip, len(history.ids) - 1, self.layout.head, count, 0, "", change, drops)
        self.layout = self.layout.then(edit)
        self.look()

    def situation(self):
        return Situation(self.protocol, self.envelope, "m", self.view, Config(), Known(), 0.0)

    def change(self, kind):
        view, size = self.view, self.draw(st.sampled_from([0, 600, 3000]))
        now = self.situation()
        if kind == "prune":
            planned = plan_prune(now, used_before(view, size), 1 << 30)
            return planned and planned[0]
        if kind in ("fold", "compact", "last"):
            cut = last_cut(view, now.policy) if kind == "last" else find_cut(view, size, now.policy)
            return cut and (
                fold_at(now, cut.depth) if kind == "fold" else compaction_at(now, cut.depth, "Summary.", size, size)
            )
        if kind == "undo":
            return Undo(self.draw(st.integers(0, len(self.layout.edits))))
        if kind == "cut":
            return plan_cuts(now, size)
        if kind == "note":
            return ContextEdit(note="A note.")
        self.results.clear()
        return ContextEdit(self.draw(st.integers(0, len(view.history.ids) - 1)), "New." if kind == "replace" else None)

    def reply(self, pending, names):
        signature = check(self.protocol, self.envelope, self.view.messages() + pending, alternating=self.alternating)
        calls = [(name, {"content": self.draw(texts)}) for name in names]
        return answer(self.protocol, self.draw(texts), calls, self.draw(st.sampled_from(["", "Hm."])), signature)

    def step(self):
        protocol, draw = self.protocol, self.draw
        if self.messages[-1].role == "user" and draw(st.integers(0, 7)) == 0:
            self.commit(ContextEdit(command=True), drops=False)
            self.messages += [*answer(protocol, "A command's answer.").messages, protocol.user(draw(texts))]
            return False
        kind, pending, rounds = draw(st.sampled_from(["plain", "plain", "alone", "beside"])), [], []
        names = ["read"] * draw(st.integers(0, 2))
        for asked in {"plain": [names], "alone": [["recall"], names], "beside": [["recall", "read"]]}[kind]:
            reply = self.reply(pending, asked)
            served = [Result(call.call_id, draw(texts)) for call in reply.calls if call.name == "recall"]
            pending += reply.messages + (protocol.results(served) if served else [])
            rounds.append(reply.body)
        if kind != "plain":
            reply = protocol.reply(protocol.merge(rounds, ["recall"]))
            self.commit(HiddenRound(echo_of(reply.messages), [loads(one.raw) for one in pending]), drops=False)
        results = [Result(call.call_id, draw(texts)) for call in reply.calls]
        self.results |= {one.call_id: one.text for one in results}
        self.messages += reply.messages + (protocol.results(results) if results else [protocol.user(draw(texts))])
        if draw(st.integers(0, 5)) == 0:
            self.messages.append(protocol.message({"role": "system", "content": draw(texts)}))
        return True


@settings(max_examples=400)
@given(st.sampled_from(list(PROTOCOLS.values())), st.data())
def test_the_view_is_valid_and_extends_the_last_unless_an_edit_came_between(protocol, data):
    run, previous = Run(protocol, data.draw), []
    for _ in range(data.draw(st.integers(2, 9))):
        run.look()
        for kind in data.draw(st.lists(st.sampled_from(EDITS), max_size=2)):
            if change := run.change(kind):
                run.commit(change)
                previous = []
        sent = marked_view(run.situation())
        check(protocol, run.envelope, sent, alternating=run.alternating)
        assert sent[0].text == "Rules."
        current = [block[0] for block in blocks(run.envelope, sent)]
        assert current[: len(previous)] == previous
        previous = current if run.step() else []
    run.look()
    for call_id, text in run.results.items():
        assert text in recall(protocol, run.view, [call_id], "", 0, 1 << 20).text
