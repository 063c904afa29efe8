"""One request's path in the log while its exchange goes on: what is known, what the view is, and how large."""

from collections.abc import Sequence

from msgspec import Struct

from proxy.context.layout import layout_of
from proxy.context.tokens import Scale, scale_of
from proxy.context.view import build_view
from proxy.journal.intake import Intake
from proxy.log.edits import Edit
from proxy.log.entries import Directive, Entry, Meter, ReplyRecord
from proxy.protocols.message import Message
from proxy.tasks import offload
from proxy.upstream.caller import Caller


class Unsaved(Struct, frozen=True):
    """A reply or an edit that the store does not have yet."""

    record: Edit | ReplyRecord
    entries: Sequence[Entry]


class State(Struct, frozen=True):
    """What is known of a path up to one of its messages."""

    conversation: str
    edits: tuple[Edit, ...] = ()
    reply: ReplyRecord | None = None  # the latest
    logged: int = 0  # how many of its messages the store has
    unsaved: tuple[Unsaved, ...] = ()
    size: int = 0  # bytes of the edits

    @property
    def last_directive(self) -> str:
        return max(self.reply.last_directive if self.reply else "", self.edits[-1].last_directive if self.edits else "")


class Path:
    def __init__(self, caller: Caller, intake: Intake, state: State, directives: Sequence[Directive]) -> None:
        self.caller, self.intake, self.state, self.directives = caller, intake, state, directives
        self.protocol, self.request, self.history = caller.protocol, intake.request, intake.history
        self.envelope = self.request.envelope
        self.model = self.envelope.model or caller.model
        self.view = intake.view
        self.pending: list[Message] = []  # hidden rounds of this exchange, which follow the view
        self.added_weight = 0  # of the tools that the proxy adds
        self.scale = Scale()
        last = state.reply
        self.meter: Meter | None = last.meter if last else None
        self.guess = last.guess if last and last.model == self.model else None
        self.reread_cost = last.reread_cost if last else 0
        self.focus = last.focus if last else None
        self.last_directive = state.last_directive

    async def refresh(self) -> None:
        """Bring the view up to date with the state's edits."""
        intake, edits = self.intake, self.state.edits
        earlier, shared = intake.view, intake.shared
        work = 400 * (len(self.history.messages) - shared)
        if not earlier.layout.leads_to(edits):
            work += self.state.size * 8
        elif len(edits) > len(earlier.layout.edits):
            work += earlier.weight - earlier.weight_before(earlier.index(earlier.layout.pruned_through))
        self.view = await offload(
            work, lambda: build_view(self.protocol, self.history, layout_of(edits, earlier.layout), earlier, shared)
        )
        intake.view, intake.shared = self.view, len(self.history.messages)
        self.scale = scale_of(self.meter, self.model, self.view.layout.moves)

    def measure(self, tokens: int) -> None:
        """Take a provider's count of the request as it stands."""
        depth, moves = len(self.history.ids), self.view.layout.moves
        self.meter = Meter(tokens, self.weight, depth, moves, self.model, self.setup_weight)
        self.scale = scale_of(self.meter, self.model, moves)

    @property
    def conversation(self) -> str:
        return self.state.conversation

    @property
    def setup_weight(self) -> int:
        return self.envelope.weight + self.added_weight

    @property
    def weight(self) -> int:
        pending = sum([message.weight for message in self.pending]) if self.pending else 0
        return self.envelope.weight + self.added_weight + self.view.weight + pending

    @property
    def size(self) -> int:
        return self.scale.size(self.weight)

    @property
    def history_size(self) -> int:
        """Estimate the tokens that the request would have had with no proxy."""
        return self.scale.size(self.envelope.weight + self.history.weight)

    @property
    def fixed(self) -> int:
        """Return the tokens of the system prompt and the tools."""
        return self.scale.tokens_in(self.setup_weight + self.view.weight_before(self.history.lead))
