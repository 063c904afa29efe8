"""Plays a logged conversation through the proxy's decisions, under settings of the user's choice. It does no I/O."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.config import Config
from proxy.context import progress
from proxy.context.actions import Apply, Order
from proxy.context.commands import Command, command_in, setting
from proxy.context.handover import record_for
from proxy.context.layout import Layout, layout_of
from proxy.context.lessons import Cached, Counted
from proxy.context.outgoing import body_for, changes_for
from proxy.context.refusals import overflow_need
from proxy.context.served import CHECKPOINT, PRUNE
from proxy.context.view import View, build_view
from proxy.context.windows import Known
from proxy.log.alignment import Answered, Evidence, align, last_answers
from proxy.log.edits import ContextEdit, Edit, HiddenRound
from proxy.log.entries import Bill, ReplyRecord, Totals, Window
from proxy.log.history import History, identify
from proxy.protocols.message import Message, Result, call_part, echo_of
from proxy.protocols.portable import answer_of
from proxy.protocols.wire import loads
from proxy.simulation.cache import shared_count
from proxy.simulation.replay_billing import Billing, listing
from proxy.simulation.replay_editor import Ahead, ReplayEditor
from proxy.simulation.replay_needs import Reread, replaced_lines, reread_for
from proxy.simulation.replay_script import Client, Script, Turn

CALLS_PER_PRUNE = 10  # what the description of `context_prune` asks of a model
_ORDERS = {"compact": Order("compact"), "now": Order("prune")}  # by the verb of a command


class Outcome(Struct, frozen=True):
    totals: Totals
    largest: int  # request, in tokens
    refused: int = 0  # requests that got no answer
    edits: dict[str, int] = {}  # to the view, by kind
    file_edits: int = 0  # calls that replace lines of a file
    rereads: int = 0  # those among them whose lines had left the view


class _Path(Struct, frozen=True):
    """What a request hands on to those that continue it."""

    edits: tuple[Edit, ...] = ()
    last: ReplyRecord | None = None
    ahead: Ahead | None = None


def window_for(script: Script, config: Config, model: str, given: int | None = None) -> int | None:
    return given or config.policy(model).context_window or script.windows.get(model) or listing(model).window or None


def unproxied(script: Script) -> Outcome:
    """Return what the requests cost as the client made them, had there been no window."""
    billing, client, sizes = Billing(script.protocol, script.bytes_per_token), Client(script.protocol), []
    for turn in script.turns:
        client.take(turn)
        if turn.reply.attempts:  # the proxy answers its own commands
            bill = billing.charge("client", turn.opening.envelope, client.messages(), turn.time, _output(billing, turn))
            sizes.append(bill.usage.input)
    file_edits = sum(bool(replaced_lines(call)) for turn in script.turns for call in turn.calls)
    return Outcome(billing.totals(len(sizes)), max(sizes, default=0), file_edits=file_edits)


def replay(script: Script, config: Config, window: int | None, advance: Callable[[], object]) -> Outcome:
    """`advance` is called after each request."""
    run = _Run(script, config, window)
    for turn in script.turns:
        run.play(turn)
        advance()
    return run.outcome()


def _output(billing: Billing, turn: Turn) -> int:
    """Return the tokens of the logged answer. They include reasoning that the provider did not show."""
    bills = turn.reply.bills
    if bills and bills[-1].reported and bills[-1].usage.output:
        return bills[-1].usage.output
    return _tokens_of(billing, turn.answer)


def _tokens_of(billing: Billing, messages: Sequence[Message]) -> int:
    return max(1, billing.tokens_in(sum([message.weight for message in messages])))


def _aligned(messages: list[Message], earlier: History) -> History | None:
    """The log says that this history continues the one before, so there is no doubt about whose answer it holds."""
    found = (align("", messages, at, Answered("", "", earlier), Evidence(unique=True)) for at in last_answers(messages))
    return next(filter(None, found), None)


class _Run:
    """The conversation under one set of settings. The model gives the logged answers."""

    def __init__(self, script: Script, config: Config, window: int | None) -> None:
        self._protocol, self._client = script.protocol, Client(script.protocol)
        self._billing = Billing(script.protocol, script.bytes_per_token)
        self._windows = {model: window_for(script, config, model, window) for model in script.models}
        models = {glob: replace(policy, context_window=None) for glob, policy in config.models.items()}
        self._config = replace(config, models=models, observe_only=False)  # the window is in `_windows`
        self._paths: dict[str, _Path] = {}  # by the last message of a request
        self._stubs: dict[str, str] = {}
        self._view = View(History("", [], [], [], 0, 0), Layout(), [])  # the latest
        self._edits: Counter[str] = Counter()
        self._calls = 0  # of the client's tools, since the model last called the proxy's
        self._requests = self._largest = self._refused = self._file_edits = self._rereads = 0

    def outcome(self) -> Outcome:
        totals = self._billing.totals(self._requests)
        return Outcome(totals, self._largest, self._refused, dict(self._edits), self._file_edits, self._rereads)

    def play(self, turn: Turn) -> None:
        self._client.take(turn)
        editor = self._open(turn)
        if command := command_in(editor.situation):
            return self._obey(editor, command)
        editor.prepare()
        edits = [call for call in turn.calls if replaced_lines(call)]
        rereads = [reread for call in edits if (reread := reread_for(editor.situation.view, call))]
        self._file_edits += len(edits)
        self._rereads += len(rereads)
        if rereads:
            self._read_again(editor, rereads)
            editor = self._open(turn)
            editor.prepare()
        if tool := self._tool_due(editor, turn):
            self._call_served(editor, tool)
        self._calls += len(turn.calls)
        self._answer(editor, turn.answer, _output(self._billing, turn))

    def _open(self, turn: Turn) -> ReplayEditor:
        earlier, messages, model = self._view, self._client.messages(), turn.reply.model
        shared = shared_count(earlier.history.messages, messages)
        history = identify("", messages, earlier.history, shared)
        if turn.aligned:
            history = _aligned(messages, earlier.history) or history
        path = next((self._paths[at] for at in reversed(history.ids) if at in self._paths), _Path())
        view = build_view(self._protocol, history, layout_of(path.edits, earlier.layout), earlier, shared)
        window = self._windows[model]
        known = Known(listing(model).prices, learned=Window(window, "config") if window else None)
        envelope = turn.opening.envelope
        situation = progress.begin(self._protocol, envelope, model, view, self._config, known, turn.time, path.last)
        return ReplayEditor(situation, self._billing, path.ahead, self._stubs)

    def _close(self, editor: ReplayEditor, bill: Bill | None) -> None:
        situation = editor.situation
        record = record_for(situation, situation.now, "end", (bill,) if bill else (), situation.history_size)
        self._paths[situation.history.tip] = _Path(situation.view.layout.edits, record, editor.ahead)
        self._view = situation.view
        self._edits.update(edit.kind for edit in editor.edits)
        self._requests += 1

    def _answer(self, editor: ReplayEditor, answer: list[Message], output: int) -> None:
        bill = self._send(editor, output)
        if bill is None:
            self._refused += 1
            return self._close(editor, None)
        if hidden := editor.situation.hidden:
            items = [loads(message.raw) for message in (*hidden, *answer)]
            editor.commit(Apply(HiddenRound(echo_of(answer), items), "served tool", drops_thinking=False))
            editor.situation = replace(editor.situation, hidden=())
        editor.look_ahead(turn_ended=not any(message.of("call") for message in answer))
        self._close(editor, bill)

    def _send(self, editor: ReplayEditor, output: int) -> Bill | None:
        """Bill the request as it would go upstream. None means that it cannot be made to fit."""
        while True:
            situation = editor.situation
            envelope, messages = situation.envelope, situation.history.messages
            if body := body_for(situation, changes_for(situation, 0)):
                request = self._billing.read(body)
                envelope, messages = request.envelope, request.messages
            tokens, window = self._billing.tokens_in(situation.weight), self._windows[situation.model]
            editor.situation = progress.learned(situation, Counted(tokens))
            if not window or tokens <= window:
                break
            if not editor.make_room(overflow_need(editor.situation, window, "overflow")):
                return None
        self._largest = max(self._largest, tokens)
        bill = self._billing.charge("client", envelope, messages, situation.now, output)
        if bill.usage.written:
            editor.situation = progress.learned(editor.situation, Cached())
        return bill

    def _read_again(self, editor: ReplayEditor, rereads: list[Reread]) -> None:
        """Let the model take one more step, which stays in the client's history."""
        serial = f"reread_{self._requests}"
        calls = [replace(one.call, call_id=f"{serial}_{at}") for at, one in enumerate(rereads)]
        answer = answer_of(self._protocol, calls, serial)
        self._answer(editor, answer, _tokens_of(self._billing, answer))
        results = [Result(call.call_id, one.text) for call, one in zip(calls, rereads, strict=True)]
        self._client.insert([*answer, *self._protocol.results(results)])

    def _tool_due(self, editor: ReplayEditor, turn: Turn) -> str | None:
        """In the modes that the model drives, it calls the proxy's tool by a fixed rule."""
        due = {PRUNE: self._calls >= CALLS_PER_PRUNE, CHECKPOINT: self._calls > 0 and not turn.calls}
        return next((tool for tool in editor.situation.served if due.get(tool)), None)

    def _call_served(self, editor: ReplayEditor, tool: str) -> None:
        serial, self._calls = f"served_{self._requests}", 0
        answer = answer_of(self._protocol, [call_part(0, serial, tool, {})], serial)
        if self._send(editor, _tokens_of(self._billing, answer)) is None:
            return
        editor.situation = replace(editor.situation, hidden=tuple(answer))
        editor.follow(Order("prune", tool))
        results = self._protocol.results([Result(serial, "Pruned. Carry on.")])
        editor.situation = replace(editor.situation, hidden=(*editor.situation.hidden, *results))
        editor.make_room(None)

    def _obey(self, editor: ReplayEditor, command: Command) -> None:
        if order := _ORDERS.get(command.verb):
            editor.follow(replace(order, focus=command.argument))
        settings, _ = setting(editor.situation, command) or ({}, "")
        editor.commit(Apply(ContextEdit(command=True, settings=settings), "command", drops_thinking=False))
        self._close(editor, None)
