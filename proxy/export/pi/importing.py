"""From a session's records to the entries of a conversation.

Each record is kept as it came, so that an export gives back what only pi or its extensions understand. Beside that
come the messages, replies and edits that the records stand for, which every other command reads.
"""

import re
from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from proxy.export.pi import edits_in
from proxy.export.pi.content import answer_parts, call_id_in, said_in, text_in, usage_in
from proxy.export.pi.growth import Growth, Placed, Position
from proxy.export.pi.reading import Problem, Session
from proxy.export.pi.records import (
    EDIT,
    ITEM,
    REPLY,
    ROLES,
    SETUP,
    STOP_REASONS,
    TYPES,
    UNFINISHED,
    Answered,
    Charge,
    Content,
    Edited,
    Extra,
    Piece,
    Record,
    Said,
    Used,
    time_in,
)
from proxy.log.entries import Bill, Conversation, Entry, Purpose, Totals
from proxy.log.history import History, Setup, as_title, digest, setup_of, title_of
from proxy.log.tree import Tree
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Message, Result, Tool
from proxy.protocols.portable import answer_of, opening, user_message
from proxy.protocols.protocol import Protocol
from proxy.protocols.usage import Usage
from proxy.protocols.wire import MISSHAPEN, Json, dumps, storable

Pricing = Callable[[Purpose, str, Usage], Bill]
_STOPS = {reason: stop for stop, reason in STOP_REASONS.items()}
_MOST_IN_BATCH = 512
_PLAIN = Extra()


class Imported(Struct, frozen=True):
    conversation: Conversation  # without its totals
    entries: list[Entry]
    totals: dict[str, Totals]  # by entry
    problems: list[Problem]


class _Prompt(Struct, frozen=True):
    """pi's system prompt and tools, as its system messages have left them."""

    text: str
    sections: dict[str, str | None]
    tools: dict[str, Tool]


def conversation_id(header: Json) -> str:
    """An export keeps its conversation's id, and one of pi's sessions always gets the same."""
    own = "tailfold" in header and re.fullmatch(r"[0-9a-f]{12}", header["id"])
    return header["id"] if own else digest("pi", header["id"])[:12]


def record_id(own: str) -> str:
    """Return the id of the entry that holds a record."""
    return digest("record", own)


def imported(session: Session, conversation: str, price: Pricing, protocol: Protocol | None = None) -> Imported:
    return _Import(session, conversation, price, protocol or _protocol_of(session)).run()


class _Import:
    def __init__(self, session: Session, conversation: str, price: Pricing, protocol: Protocol) -> None:
        self._session, self._conversation, self._price, self._protocol = session, conversation, price, protocol
        self._log = Growth(self._protocol, conversation)
        self._positions: dict[str | None, Position] = {None: Position()}
        self._prompts: dict[str, _Prompt] = {"": _Prompt("", {}, {})}  # by setup
        self._pieces: dict[str, bytes] = {}
        self._hidden: set[str] = set()  # the records of hidden rounds
        self._next: dict[str | None, str] = {}  # the record that last followed each record
        self._name = ""

    def run(self) -> Imported:
        log, header, problems = self._log, self._session.header, list(self._session.problems)
        created = log.time = time_in(header.get("timestamp"), 0.0)
        kept: dict[str | None, tuple[Json, float]] = {}
        stand_ins: dict[str, str | None] = {}  # for each record that is lost, the one that takes its place
        last: str | None = None
        for line, fields in self._session.records:
            own, parent = fields.get("id"), fields.get("parentId")
            if isinstance(own, str) and own in kept:
                if kept[own][0] != fields:
                    problems.append(Problem(line, "an earlier record has the same id; this one is left out"))
                continue
            if isinstance(parent, str) and parent not in kept:
                if parent not in stand_ins:
                    problems.append(Problem(line, "its parent is missing, so it now follows the record before it"))
                parent = fields["parentId"] = stand_ins.setdefault(parent, last)
            try:
                record = msgspec.convert(fields, Record)
                log.time = time_in(record.timestamp, log.time)
                self._positions[record.id] = self._take(record, self._positions[record.parent_id])
            except MISSHAPEN as fault:
                cause = str(fault) if isinstance(fault, msgspec.ValidationError) else "its content is malformed"
                problems.append(Problem(line, f"{cause[:1].lower()}{cause[1:200]}; it is left out"))
                stand_ins[str(own)] = parent if isinstance(parent, str) else last
                continue
            if unknown := _unknown(record):
                problems.append(Problem(line, f"{unknown} is not known; the record is kept, and only exports have it"))
            kept[record.id], self._next[record.parent_id], last = (fields, log.time), record.id, record.id
        for leaf in [own for own in kept if own not in self._next]:
            self._positions[leaf] = log.settle(self._positions[leaf])
        records = [Entry("foreign", "header", "", created, dumps(header))]
        for own, (fields, time) in kept.items():
            message = placed[0].id if (placed := log.places.get(str(own))) else ""
            records.append(Entry("foreign", record_id(str(own)), message, time, dumps(fields)))
        summary = self._summary(self._positions[last], created or log.time)
        return Imported(summary, log.entries + records, log.totals, sorted(problems))

    def _summary(self, at: Position, created: float) -> Conversation:
        reply, title = at.reply, self._name or title_of(History("", self._log.opening, [], [], 0, 0))
        tip, depth = (reply.anchor, reply.depth) if reply and at.answered else (at.tip, at.depth)
        model, sizes = (storable(reply.model), (reply.history_tokens, reply.view_tokens)) if reply else ("", (0, 0))
        times = created, max(created, self._log.time)
        return Conversation(self._conversation, self._protocol.name, model, title, "", *times, tip, depth + 1, *sizes)

    def _take(self, record: Record, at: Position) -> Position:
        log, extra = self._log, record.tailfold or _PLAIN
        if extra.covered:
            if record.type == "message" and record.parent_id is not None:
                log.places[record.id] = log.places.get(record.parent_id, [])
                if record.parent_id in self._hidden:
                    self._hidden.add(record.id)
            return at
        if extra.bill:
            log.bill(at, record.id, extra.bill.bill())
        elif record.usage:
            purpose: Purpose = "client" if record.type == "usage" else "compaction"
            log.bill(at, record.id, self._bill(purpose, record.model, record.usage))
        match record.type:
            case "message":
                if record.message is None:
                    raise msgspec.ValidationError("it has no `message`")
                return self._message(record, record.message, at)
            case "custom_message":
                return log.add(at, record.id, [self._user(record.content)])
            case "branch_summary" if not at.tip:
                return log.add(at, record.id, [self._user(record.summary)])
            case "compaction" | "branch_summary" | "context_edit":
                at, before = log.settle(at), int(record.tokens_before or 0)
                told = Edited("compaction", "pi", before, before)
                record = replace(record, first_kept_entry_id=self._first_message(record.first_kept_entry_id))
                for change in edits_in.theirs(record, self._finder(at), at.depth):
                    at = log.edit(at, record.id, change, told)
            case "label" | "session_info":
                return self._label(record, at)
            case "custom":
                return self._custom(record, at)
        return at

    def _message(self, record: Record, said: Said, at: Position) -> Position:
        log, protocol, extra = self._log, self._protocol, record.tailfold or _PLAIN
        given = None if extra.items is None else [protocol.message(item) for item in extra.items]
        if said.role == "assistant":
            output = answer_of(protocol, answer_parts(said.content), digest(record.id)) if given is None else given
            if told := extra.reply if record.tailfold else self._answered(said):
                at = log.reply(at, record.id, told, output)
            if extra.hidden:
                self._hidden.add(record.id)
            if said.stop_reason in UNFINISHED:
                return at
            return replace(log.add(at, record.id, output), answered=bool(told and at.tip))
        if given is not None:
            return log.add(at, record.id, given)
        if said.role == "toolResult":
            media = tuple([one for one in said_in(protocol, said.content) if isinstance(one, dict)])
            result = Result(call_id_in(said.tool_call_id), text_in(said.content), bool(said.is_error), media)
            at = log.settle(at) if len(at.results) >= _MOST_IN_BATCH else at
            return replace(at, results=(*at.results, (record.id, result)), answered=False)
        if said.role == "system":
            return self._system(said, at)
        if said.role == "bashExecution" and not said.exclude_from_context:
            return log.add(at, record.id, [self._user(f"$ {said.command}\n{said.output or ''}")])
        return log.add(at, record.id, [self._user(said.content)]) if said.role in ("user", "custom") else at

    def _answered(self, said: Said) -> Answered:
        bill, stop = self._bill("client", said.model, said.usage or Used()), _STOPS.get(said.stop_reason, "end")
        size, charge = bill.usage.input, Charge.of(bill) if bill.usage.input else None
        return Answered(said.model, 200, stop, size, size, bills=(charge,) if charge else (), baseline=charge)

    def _bill(self, purpose: Purpose, model: str, used: Used) -> Bill:
        usage, dollars = usage_in(used)
        return replace(self._price(purpose, model, usage), dollars=dollars)

    def _user(self, content: Content) -> Message:
        return user_message(self._protocol, said_in(self._protocol, content))

    def _system(self, said: Said, at: Position) -> Position:
        old, removed = self._prompts.get(at.setup, self._prompts[""]), {tool.name for tool in said.tools_removed}
        tools = {name: tool for name, tool in old.tools.items() if name not in removed}
        tools |= {tool.name: Tool(tool.name, tool.description, tool.parameters) for tool in said.tools_added}
        new = _Prompt("\n\n".join(filter(None, (old.text, text_in(said.content)))), old.sections | said.sections, tools)
        text = "\n\n".join(filter(None, (new.text, *new.sections.values())))
        setup = setup_of(*opening(self._protocol, text, list(tools.values())))
        self._prompts[setup.id] = new
        return self._log.set_up(at, setup)

    def _label(self, record: Record, at: Position) -> Position:
        log, named = self._log, record.type == "session_info"
        at, text = log.settle(at), (record.name if named else record.label) or ""
        target = log.places.get(record.target_id or "")
        if parent := self._conversation if named else target and target[0].id:
            log.entries.append(Entry("label", record_id(record.id), parent, log.time, dumps(text)))
        if named:
            self._name = as_title(text)
        return at

    def _custom(self, record: Record, at: Position) -> Position:
        log, protocol = self._log, self._protocol
        if record.custom_type == ITEM:
            return log.add(at, record.id, [protocol.message(record.data)])
        if record.custom_type == REPLY:
            return log.reply(at, record.id, msgspec.convert(record.data, Answered), ())
        if record.custom_type == SETUP:
            return log.set_up(at, self._setup(msgspec.convert(record.data, list[Piece])))
        if record.custom_type == EDIT:
            told, at = msgspec.convert(record.data, Edited), log.settle(at)
            change = edits_in.ours(protocol, told, self._finder(at), self._hidden.__contains__, at.depth)
            return log.edit(at, record.id, change, told)
        return at

    def _setup(self, given: list[Piece]) -> Setup:
        self._pieces |= {piece.key: dumps(piece.value) for piece in given if piece.value is not None}
        names = {"[]", *(key + ending for key in self._protocol.setup_keys for ending in ("", "[]"))}
        known = [(one.name, self._pieces[one.key]) for one in given if one.name in names and one.key in self._pieces]
        draft = Setup("", [(name, data, "") for name, data in known])
        fields, lead = Tree(self._protocol, draft.entries(0)).setup("")
        self._protocol.envelope(fields)
        return setup_of(fields, lead)

    def _first_message(self, record: str | None) -> str | None:
        """pi's tail may start at a record that is no message, such as a change of model."""
        while record is not None and not self._log.places.get(record):
            record = self._next.get(record)
        return record

    def _finder(self, at: Position) -> edits_in.Find:
        def find(record: str | None) -> list[Placed]:
            return [placed for placed in self._log.places.get(record or "", ()) if placed.depth <= at.depth]

        return find


def _unknown(record: Record) -> str:
    if record.type not in TYPES:
        return f"the type {record.type[:40]!r}"
    return f"the role {record.message.role[:40]!r}" if record.message and record.message.role not in ROLES else ""


def _protocol_of(session: Session) -> Protocol:
    """An export names its protocol. Otherwise it is that of the first answer, or Chat Completions for any other API."""
    own = session.header.get("tailfold")
    if isinstance(own, dict) and str(own.get("protocol")) in PROTOCOLS:
        return PROTOCOLS[own["protocol"]]
    said = (record.get("message") for _, record in session.records)
    api = next((str(message["api"]) for message in said if isinstance(message, dict) and "api" in message), "")
    return PROTOCOLS.get(api.rpartition("-")[2], PROTOCOLS["chat"])
