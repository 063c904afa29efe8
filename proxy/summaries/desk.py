"""What every job writes with: the way to a model, and the account that its requests are charged to."""

from collections.abc import Callable

from msgspec import Struct

from proxy.config import Summarizer
from proxy.context.situation import Situation
from proxy.events import Events
from proxy.journal.credentials import Credentials
from proxy.journal.journal import Journal
from proxy.journal.place import Place
from proxy.log.entries import Purpose
from proxy.protocols.usage import Usage
from proxy.summaries.summarizer import Summaries
from proxy.summaries.writer import Writer, writer_for
from proxy.upstream.http import Client
from proxy.upstream.models import Models
from proxy.upstream.target import Upstream

_UNKNOWN_WINDOW = 128_000  # assumed of a summarizer, until it refuses
_LARGEST_WINDOW = 512_000  # that is used of the conversation's own model


class Desk(Struct, frozen=True):
    client: Client
    models: Models
    credentials: Credentials
    journal: Journal
    events: Events
    clock: Callable[[], float]

    def summaries(self, place: Place, situation: Situation, purpose: Purpose) -> Summaries:
        async def charge(purpose: Purpose, upstream: Upstream, model: str, usage: Usage, reported: bool) -> None:
            prices = (await self.models.listing(upstream.name, model)).prices
            self.events.count_tokens(purpose, usage)
            bill = prices.bill(purpose, model, usage, reported=reported)
            await self.journal.bill(place.conversation, place.history.tip, bill, self.clock())

        return Summaries(self.client, purpose, situation.policy, charge)

    async def writer(self, place: Place, situation: Situation, own_window: int) -> tuple[Writer, int]:
        """Return the standalone summarizer and its window. A stranger gets no use of the summarizer's own key."""
        settings = situation.policy.summarizer
        if (settings.api_key_env or settings.base_url) and not await self.credentials.accepted(place.caller):
            settings = Summarizer(timeout=settings.timeout)
        writer = writer_for(place.caller, situation.model, situation.envelope.fields, settings)
        if writer.model == situation.model and not settings.base_url:
            return writer, min(own_window, _LARGEST_WINDOW)
        configured = situation.config.policy(writer.model).context_window
        return writer, await self.models.window_at(writer.caller, writer.model, configured) or _UNKNOWN_WINDOW
