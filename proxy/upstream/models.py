"""What is known of each model: its window, from the best source at hand, and its prices."""

import asyncio
import time

from msgspec.structs import replace

from proxy.context.lessons import Lesson, Outgrown, Stated, Upheld
from proxy.context.windows import Known, confirmed, taught, window_of
from proxy.events import log
from proxy.log.beliefs import Guess
from proxy.log.entries import Window, decode
from proxy.log.history import digest
from proxy.lru import Lru
from proxy.protocols.wire import dumps, storable
from proxy.store.async_store import AsyncStore
from proxy.tasks import Tasks
from proxy.upstream.caller import Caller
from proxy.upstream.catalogue import Listing, look_up
from proxy.upstream.discovery import Discovery, Server
from proxy.upstream.http import Client

WINDOW_FACT = "window:"  # opens the name under which the store keeps a learned window
_LONGEST_NAME = 200  # characters of a model's name that count
_LISTING_BYTES, _MODEL_BYTES = 600, 1500  # of memory
_COULD_OVERFLOW = 1800  # bytes of a request
_SERVER_LIFE, _LOCAL_SERVER_LIFE, _FAULT_LIFE = 600.0, 60.0, 15.0  # seconds
_LEARNED_LIFE, _SILENT_LIFE = 3600.0, 86_400.0  # learning of silent truncation again would cost a wrong answer
_MOST_GUESSES = 16
_SHARED_EVERY, _ADOPTED_LIFE = 1.0, 60.0  # seconds: between looks at the store, and for which what it holds counts


class Model:
    """One model on one key: what is known of it, and when that has to be looked up again."""

    def __init__(self, scope: str, name: str, listing: Listing) -> None:
        self.fact = f"{WINDOW_FACT}{digest(scope, name[:_LONGEST_NAME])}:{storable(name)}"
        self._known = Known(listing.prices, listing.window)
        self._learned_until = self._read_whole_until = 0.0
        self._upheld: dict[str, tuple[float, Guess]] = {}  # by conversation, each with its time
        self.shared = False  # the store has the learned window
        self.server = Server(settled=False)
        self.asking: asyncio.Task[None] | None = None
        self.ask_at = self.share_at = 0.0

    def known(self) -> Known:
        now = time.monotonic()
        if self._known.learned and self._learned_until <= now:
            self._known = replace(self._known, learned=None)
        if self._known.read_whole and self._read_whole_until <= now:
            self._known = replace(self._known, read_whole=0)
        return self._known

    def hear(self, server: Server) -> None:
        if server.window != self.server.window:  # it has been started anew, so what it once read says nothing
            self._known = replace(self._known, read_whole=0)
        self.server = server
        said = {"advertised": server.window, "truncates": server.truncates, "one_slot": server.one_slot}
        self._known = replace(self._known, **said)

    def adopt(self, shared: bytes | None) -> None:
        """Take the learned window that the store holds, or drop one that it no longer does."""
        window = decode(shared, Window) if shared else None
        if window and window.source != "guess":
            self._known, self.shared = replace(self._known, learned=window), True
            self._learned_until = max(self._learned_until, time.monotonic() + _ADOPTED_LIFE)
        elif self.shared:
            self._known, self.shared = replace(self._known, learned=None, read_whole=0), False

    def learn(self, lesson: Lesson, conversation: str) -> None:
        before, now = self.known(), time.monotonic()
        self._known = taught(before, lesson)
        if self._known.read_whole > before.read_whole:
            self._read_whole_until = now + _LEARNED_LIFE
        if isinstance(lesson, Stated):
            self._learned_until = now + self.life
        elif isinstance(lesson, Upheld) and lesson.confirms and not before.learned:
            self._uphold(lesson.guess, conversation, now)

    def _uphold(self, guess: Guess, conversation: str, now: float) -> None:
        """Guesses confirm one another only while they are fresh."""
        others = [(key, one) for key, one in self._upheld.items() if now < one[0] + _LEARNED_LIFE]
        self._upheld = dict([*others, (conversation, (now, guess))][-_MOST_GUESSES:])
        window = confirmed([one for _, one in self._upheld.values()], self._known)
        self._known, self._learned_until = replace(self._known, learned=window), now + _LEARNED_LIFE

    @property
    def life(self) -> float:
        """Return for how many seconds the learned window holds."""
        return _SILENT_LIFE if self._known.learned and self._known.learned.truncates else _LEARNED_LIFE

    def forget_learned(self) -> None:
        self._known = replace(self._known, learned=None)


class Models:
    def __init__(self, store: AsyncStore, client: Client, tasks: Tasks) -> None:
        self._store, self._client, self._tasks = store, client, tasks
        self._models: Lru[tuple[str, str], Model] = Lru(4 << 20)  # by scope, since windows depend on the account
        self._listings: Lru[tuple[str, str], Listing] = Lru(1 << 20)

    async def listing(self, upstream: str, name: str) -> Listing:
        key = upstream, name[:_LONGEST_NAME]
        if (listing := self._listings.get(key)) is None:
            listing = await asyncio.to_thread(look_up, name, upstream)
            self._listings.put(key, listing, _LISTING_BYTES)
        return listing

    async def get(self, caller: Caller, name: str) -> Model:
        key = caller.scope, name[:_LONGEST_NAME]
        if (model := self._models.get(key)) is None:
            listing = await self.listing(caller.upstream.name, name)
            model = self._models.get(key) or Model(caller.scope, name, listing)
            self._models.put(key, model, _MODEL_BYTES)
        return model

    async def discover(self, caller: Caller, name: str, model: Model, size: int = _COULD_OVERFLOW) -> None:
        """Ask the store and the server for the window, if a request of this size could overflow."""
        if size < _COULD_OVERFLOW:
            return
        now = time.monotonic()
        if now >= model.share_at:
            model.share_at = now + _SHARED_EVERY
            shared = await self._store.fact(model.fact)
            if not self._store.fault:
                model.adopt(shared)
        if now >= model.ask_at:
            await self.ask(caller, name, model, wait=not model.server.settled or model.server.truncates)

    async def window_at(self, caller: Caller, name: str, configured: int | None) -> int | None:
        """Return the window of a model that no client is talking to, such as a summarizer."""
        model = await self.get(caller, name)
        if not configured:
            await self.discover(caller, name, model)
        window = window_of(model.known(), configured)
        return window.tokens if window else None

    async def ask(self, caller: Caller, name: str, model: Model, *, wait: bool = True) -> None:
        if model.asking is None or model.asking.done():
            model.asking = self._tasks.spawn(self._ask(caller, name, model))
        if wait:
            await asyncio.wait([model.asking])

    async def learn(self, model: Model, lesson: Lesson, conversation: str) -> None:
        """Pass on what holds for the key and the model: to its other conversations, and to other replicas."""
        model.learn(lesson, conversation)
        if isinstance(lesson, Stated):
            model.shared = await self._store.tell(model.fact, dumps(model.known().learned), model.life)
        elif isinstance(lesson, Outgrown) and not model.known().learned:
            model.shared = False
            await self._store.tell(model.fact, b"", 0)

    async def _ask(self, caller: Caller, name: str, model: Model) -> None:
        headers, messages = caller.for_new_body("compaction"), caller.protocol.name == "messages"
        server = await Discovery(self._client, caller.upstream, headers, caller.query, messages=messages).ask(name)
        known = model.server
        if server.window and server.window != known.window:
            log.info("window", model=name[:_LONGEST_NAME], tokens=server.window, source="server")
            learned = model.known().learned
            # A local server is often started anew with another window, also while the proxy is not running.
            if learned and learned.tokens != server.window and (known.window or server.one_slot or learned.truncates):
                model.forget_learned()
                await self._store.tell(model.fact, b"", 0)
        if server.window or not known.window or (server.answered and not server.settled):
            model.hear(server)
        if server.settled:
            life = _FAULT_LIFE if not server.answered else _LOCAL_SERVER_LIFE if server.one_slot else _SERVER_LIFE
            model.ask_at = time.monotonic() + life
