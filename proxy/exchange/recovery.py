"""Judging what came back, and making the next attempt smaller."""

import asyncio

from proxy.context import verdict
from proxy.context.prune import used_before
from proxy.exchange.planning import cut_results, fit, shrink
from proxy.exchange.pruning import prune
from proxy.exchange.scene import THINKING_REFUSED, Scene
from proxy.log.edits import ContextEdit
from proxy.log.entries import Window
from proxy.protocols.errors import Refusal, Sent, classify
from proxy.protocols.message import Reply
from proxy.upstream.vocabulary import counter

MOST_RETRIES = 7
# With no limit stated, the window is taken to be this share of what failed, at the first refusal and at each later one.
_GUESSES = (0.95, 0.9, 0.6, 0.5)
_LEAST_OUTPUT = 16


class Recovery:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._path = scene, scene.path
        self.retries = 0
        self._overflows = 0
        self._tight = False  # the provider has refused the output limit
        self._tried: set[str] = set()  # the remedies that are tried only once

    @property
    def limit(self) -> int:
        """Return the lowered output limit, or 0 to leave the client's own."""
        path = self._path
        if (
            not (self._tight or path.view.layout.shrunk)
            or not (window := self._scene.window)
            or not window.holds_output
        ):
            return 0
        left = self._output_room(window.tokens)
        return left if _LEAST_OUTPUT <= left < path.envelope.limit else 0

    @property
    def doubtful(self) -> bool:
        """Return whether the request may be too large even now, so that only its usage can vouch for the reply."""
        scene = self._scene
        window = scene.window
        if window is None or not (window.stated or window.truncates) or scene.passive or scene.config.observe_only:
            return False
        return self._path.size > window.tokens or (scene.near_edge and window.source != "overflow")

    async def cannot_be_whole(self) -> bool:
        """Return whether the request is surely too large for a server that would not say so."""
        window = self._scene.window
        return (
            window is not None
            and window.truncates
            and window.stated
            and self.doubtful
            and await self._too_low(window.tokens)
        )

    async def after_error(self, status: int, error: bytes, size: int, *, asked_usage: bool, sent_on: bool) -> bool:
        """Learn from an error, and return whether to try again."""
        scene, path = self._scene, self._path
        limit = self.limit or path.envelope.limit
        refusal = classify(status, error, Sent(path.size, size, limit))
        if refusal.cause == "other":
            return False
        if refusal.cause == "stream_options":
            scene.model.refuses_usage_option |= asked_usage
            return asked_usage and self._once("usage")
        if refusal.cause == "signature":
            edited = bool(path.view.layout.edits or scene.tools)
            return edited and not sent_on and self._once("thinking") and await self._drop_thinking()
        window = await self._learn(refusal)
        details = {"tokens": path.size, "window": refusal.window or None, "status": status}
        scene.runtime.events.emit("overflow", path.conversation, refusal.cause, **details)
        if sent_on or not self._may_retry():
            return False
        if refusal.cause == "payload":
            return await self._lighten(size)
        if refusal.cause == "output_budget":
            return await self._make_room_for_output(window, limit)
        return await self._shrink(window, "overflow")

    async def misread(self, reply: Reply, *, final: bool) -> bool:
        """Return whether usage shows that the model did not get the whole request. If it did, calibrate."""
        scene, path = self._scene, self._path
        reported, window, scale, weight = reply.usage.input, scene.window, path.scale, path.weight
        if not reported or (path.envelope.hosted and any(message.of("other") for message in reply.messages)):
            return False  # a provider's own tools add rounds of their own to the usage
        if window and reported > window.tokens and window.source not in ("config", "server"):
            path.guess = None  # a server that refuses what is too large has taken this
            await scene.runtime.models.unlearn(scene.model)
        elif window and reported > window.tokens and not path.envelope.elastic:
            path.measure(reported)
            return self._overflowed("usage", reported)
        if verdict.choked(reply, path.envelope.limit, path.size, window):
            if not (window and window.stated):
                await self._keep(Window(reported, "guess"))
            path.measure(max(path.size, int(reported * 1.1)))
            return self._overflowed("length", reported)
        full = window is not None and window.truncates and path.size > window.tokens <= reported * 1.01
        low = verdict.looks_low(reported, scale, weight, path.envelope, window)
        if full or (low and self._could_be_truncated(reported) and await self._too_low(reported)):
            await self._learn_truncation(reply)
            return self._overflowed("truncation", reported)
        # The usage in the head of Ollama's streams is only its guess, from before it truncates.
        if final and verdict.calibrates(reported, scale, weight, path.envelope):
            path.measure(reported)
            scene.model.read_whole = max(scene.model.read_whole, reported)
        return False

    async def after_misreading(self) -> bool:
        window = self._scene.window
        return window is not None and self._may_retry() and await self._shrink(window.tokens, "truncation")

    async def ran_out(self, reply: Reply) -> bool:
        """Return whether the reply stopped at the edge of the window, and learn where that is."""
        scene, path = self._scene, self._path
        if not verdict.ran_out(reply, path.envelope.limit, path.size, window := scene.window):
            return False
        filled = (reply.usage.input or path.size) + reply.usage.output
        if (window is None or not window.stated) and filled > path.fixed * 1.2 and filled >= 1000:
            await self._keep(Window(filled, "guess"))
        return self._overflowed("length", filled) and scene.window is not None

    async def after_running_out(self) -> bool:
        scene = self._scene
        shrunk = self._once("length") and await shrink(scene, scene.room(), "length stop", needed=True)
        return shrunk and self._may_retry()

    async def _keep(self, window: Window) -> None:
        """A guess stays with its conversation. What the provider has stated holds for the key and the model."""
        if window.source == "guess":
            self._path.guess = window
        else:
            await self._scene.runtime.models.learn(self._scene.model, window)

    def _may_retry(self) -> bool:
        self.retries += 1
        return self.retries <= MOST_RETRIES and not self._scene.config.observe_only

    def _once(self, remedy: str) -> bool:
        fresh = remedy not in self._tried
        self._tried.add(remedy)
        return fresh and not self._scene.config.observe_only

    def _overflowed(self, sign: str, reported: int) -> bool:
        self._scene.runtime.events.emit(
            "overflow", self._path.conversation, sign, tokens=self._path.size, reported=reported
        )
        return True

    async def _shrink(self, window: int, reason: str) -> bool:
        scene = self._scene
        configured = scene.policy.context_window or window
        room = scene.room(min(window, configured))
        if not await shrink(scene, room, reason, refused=True):
            return False
        await fit(scene, room)
        return True

    async def _learn(self, refusal: Refusal) -> int:
        """Recalibrate from a refusal, and return the window to plan for."""
        scene, path = self._scene, self._path
        if refusal.cause == "payload":
            return 0
        await scene.runtime.credentials.accept(path.caller)  # a provider checks the key before it counts
        budget, size = refusal.cause == "output_budget", path.size
        if refusal.at_least:
            path.measure(max(size, int(refusal.prompt * (1.1 if self.retries or not budget else 1))))
        elif refusal.prompt > size // 4:
            path.measure(refusal.prompt)
        elif not budget and size <= refusal.window:
            path.measure(int(refusal.window * 1.1))
        if refusal.window:
            window = Window(refusal.window, "overflow", holds_output=budget)
        else:
            window = Window(max(1, int(path.size * _GUESSES[min(self._overflows, len(_GUESSES) - 1)])), "guess")
            self._overflows += 1
            if (known := scene.window) and known.stated and path.size > known.tokens * 0.8:  # the estimate was low
                path.measure(max(path.size, int(known.tokens * 1.1)))
                return known.tokens
        await self._keep(window)
        return window.tokens

    def _could_be_truncated(self, reported: int) -> bool:
        path = self._path
        newest = path.scale.tokens_in(path.view.items[-1].message.weight)
        return verdict.could_be_truncated(reported, path.size, self._fitted, path.fixed, newest, self._scene.window)

    @property
    def _fitted(self) -> int:
        path = self._path
        return path.meter.tokens if path.meter and path.meter.model == path.model else 0

    async def _too_low(self, reported: int) -> bool:
        path = self._path
        view, meter, scale, setup = path.view, path.meter, path.scale, path.setup_weight
        return reported < await asyncio.to_thread(lambda: verdict.least_tokens(view, meter, scale, setup, counter()))

    async def _learn_truncation(self, reply: Reply) -> None:
        scene, path, reported = self._scene, self._path, reply.usage.input
        await scene.runtime.models.ask(path.caller, path.model, scene.model)  # a local model is loaded by now
        stated = scene.model.server.window
        if stated and reported <= stated < path.size * 1.5:
            window = Window(stated, "server", truncates=True)
        else:
            # Ollama writes on past its window, up to the output limit; other servers stop at the window.
            reported += reply.usage.output * (reply.stop == "length" and reply.usage.output < path.envelope.limit)
            window = Window(max(reported, min(self._fitted, int(path.size * 0.9))), "guess", truncates=True)
        await self._keep(window)
        if path.size <= window.tokens:
            path.measure(int(window.tokens * 1.1))

    def _output_room(self, window: int) -> int:
        return window - self._path.size - min(window // 50, 2000) - _LEAST_OUTPUT

    async def _make_room_for_output(self, window: int, refused: int) -> bool:
        scene, path = self._scene, self._path
        self._tight = True
        if refused and self._output_room(window) >= refused:  # by the estimate it would have fitted
            path.measure(window - refused // 2)
        if self.limit and self.limit >= verdict.useful_output(path.envelope, window):
            return True
        return await shrink(scene, scene.room(window), "no room for output", needed=True) or 0 < self.limit < refused

    async def _lighten(self, size: int) -> bool:
        """Meet a limit on bytes or images: first all old results and images go, then as for an overflow."""
        scene, path = self._scene, self._path
        view = path.view
        new = [item.message for item in view.items[view.unseen :]]
        if sum(len(message.raw) for message in new if message.role == "user") > size * 0.8:
            return False
        if scene.policy.pruning.mode != "off" and await prune(scene, used_before(view, 0), "payload"):
            return True
        if sum(len(message.raw) for message in new) > size * 0.8:  # no compaction would make a difference
            half = path.scale.tokens_in(sum(message.weight for message in new)) // 2
            if await cut_results(scene, half):
                return True
        return await shrink(
            scene, scene.room(path.fixed + (path.size - path.fixed) * 3 // 4 + 1), "payload", refused=True
        )

    async def _drop_thinking(self) -> bool:
        path = self._path
        signed = [message for message in (*path.view.messages(), *path.pending) if message.role == "assistant"]
        if all(path.protocol.without_thinking(message) is message for message in signed):
            return False
        await self._scene.edit(ContextEdit(), THINKING_REFUSED, drops_thinking=True)
        return True
