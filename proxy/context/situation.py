"""All that a decision may look at. It is frozen, so it also serves as a background job's snapshot."""

import msgspec
from msgspec import Struct

from proxy.config import Config, Mode, Policy, overlay
from proxy.context.actions import Drafts, Need, Order, Trial
from proxy.context.derived import derived
from proxy.context.prices import CacheTerms, cache_terms
from proxy.context.room import SMALLEST_MANAGED, Room, room_for
from proxy.context.served import COMPACT, RECALL, client_tools, free_slots, tools_weight, wanted_tools
from proxy.context.tokens import Scale, scale_of
from proxy.context.view import View
from proxy.context.windows import Known, window_of
from proxy.log.beliefs import NO_BELIEFS, Beliefs
from proxy.log.entries import Meter, ReplyRecord, Window
from proxy.log.history import History
from proxy.protocols.message import Message
from proxy.protocols.protocol import Envelope, Protocol

NO_DRAFTS = Drafts()
_BELOW_CEILING = 0.9  # leaves room for the next step


class Situation(Struct, frozen=True, dict=True):
    """One request, at one moment of its exchange. Sizes are in tokens, and weights in bytes of text."""

    protocol: Protocol
    envelope: Envelope
    model: str
    view: View
    config: Config
    known: Known
    now: float
    last: ReplyRecord | None = None  # the latest reply on the path
    passive: bool = False  # what the provider will read is not the view, so the request is only logged
    mode: Mode | None = None  # of pruning, where the request names one
    client_ceiling: int = 0  # the size at which the client would compact by itself
    has_earlier: bool = False  # it opens with the agent's own summary of a history that the proxy had shrunk

    # What the last reply on the path handed on, and what this one will:
    meter: Meter | None = None
    beliefs: Beliefs = NO_BELIEFS
    reread_cost: int = 0  # in tokens at the input price: of re-reading what a prune could have taken
    focus: str | None = None  # of a compaction that the model has asked for
    last_directive: str = ""

    # What has happened in this exchange:
    orders: tuple[Order, ...] = ()
    drafts: Drafts = NO_DRAFTS
    hidden: tuple[Message, ...] = ()  # rounds that the client does not see; they follow the view
    need: Need | None = None
    edits_made: tuple[str, ...] = ()  # their kinds
    spent: frozenset[str] = frozenset()  # steps of the plan that have had their turn
    failed: frozenset[str] = frozenset()  # steps that could not shrink the view as it now is
    shrinks: int = 0
    counted: Scale | None = None  # a tokenizer's estimate of the request as it now is
    trial: Trial | None = None
    before_trial: "Situation | None" = None  # to go back to
    output_refused: bool = False  # the provider found no room for the client's output limit

    @derived
    def history(self) -> History:
        return self.view.history

    @derived
    def edits_allowed(self) -> bool:
        return not self.passive and not self.config.observe_only

    @property
    def grown(self) -> bool:
        """Return whether the history extends one that was answered."""
        return self.last is not None and self.last.depth < self.history.tip_depth

    @derived
    def policy(self) -> Policy:
        policy, settings = self.config.policy(self.model), self.view.layout.settings
        if self.mode:
            settings = overlay(settings, {"pruning": {"mode": self.mode}})
        return msgspec.convert(overlay(msgspec.to_builtins(policy), settings), Policy) if settings else policy

    @derived
    def window(self) -> Window | None:
        return window_of(self.known, self.policy.context_window, self.beliefs.guess)

    @derived
    def served(self) -> tuple[str, ...]:
        """Return the names of the tools that the proxy adds. They stay while `tool_choice` comes and goes."""
        wanted = wanted_tools(self.config, self.policy, self.view, has_earlier=self.has_earlier)
        return self._addable(wanted) if wanted and self.edits_allowed else ()

    @derived
    def recalls(self) -> bool:
        """Return whether the model will be able to get back what an edit takes out of view."""
        return self.envelope.calls != "closed" and bool(self._addable((RECALL,)))

    @property
    def may_choose(self) -> bool:
        """Return whether text may leave the view by choice, and not only when the window demands it."""
        return self.recalls and not self.passive and not self.history.prefilled

    def _addable(self, names: tuple[str, ...]) -> tuple[str, ...]:
        own = client_tools(self.protocol, self.envelope, self.history)
        refused = self.beliefs.fallback in ("no additions", "no edits")
        if not own or refused or self.config.tools == "never" or self.envelope.calls == "unspliceable":
            return ()
        return tuple(name for name in names if name not in own)[: free_slots(self.protocol, self.envelope)]

    @property
    def cache(self) -> CacheTerms:
        return cache_terms(self.known.prices, self.envelope, self.view.items[-1].source.marks)

    @property
    def cache_is_gone(self) -> bool:
        last = self.last
        return last is not None and (last.model != self.model or self.now - last.time > self.cache.lifetime)

    @derived
    def scale(self) -> Scale:
        return self.counted or scale_of(self.meter, self.model, self.view.layout.moves)

    @derived
    def setup_weight(self) -> int:
        return self.envelope.weight + tools_weight(self.served)

    @derived
    def weight(self) -> int:
        return self.setup_weight + self.view.weight + sum([message.weight for message in self.hidden])

    @derived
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

    @derived
    def is_small(self) -> bool:
        """Return whether the request is under every threshold, so that the room need not be worked out."""
        window = self.window
        return self.size < SMALLEST_MANAGED and (window is None or self.size < window.tokens // 2)

    @derived
    def room(self) -> Room:
        return self.room_in(self.window.tokens if self.window else None)

    def room_in(self, window: int | None) -> Room:
        ceilings = [tokens for tokens in (self.known.prices.tier_tokens, self.client_ceiling) if tokens]
        ceiling = int(min(ceilings) * _BELOW_CEILING) if ceilings else 0
        return room_for(window, self.fixed + self.scale.tokens_in(self.coming_weight), self.policy, ceiling)

    @property
    def coming_weight(self) -> int:
        """Return the weight of the tools that the first edit will add."""
        return 0 if self.served else tools_weight(self._addable((RECALL, COMPACT)))

    @property
    def shares_slot(self) -> bool:
        """Return whether a summary would take the server's only slot from the client."""
        return self.known.one_slot and not self.policy.summarizer.base_url
