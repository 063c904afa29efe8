"""From a body to a history, at a cost that follows what is new in it: a cache in front of `parse` and `identify`."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.config import Limits
from proxy.context.layout import Layout
from proxy.context.view import View
from proxy.log.history import History, Setup, identify, setup_of
from proxy.lru import Lru
from proxy.protocols.request import Request, Unmanageable, history_start, parse, shared_messages
from proxy.tasks import offload
from proxy.upstream.caller import Caller

_CAPACITY = 256 << 20
_LEAST_CHARGE = 256 << 10  # so that small requests, which are cheap to read anew, cannot fill the memory
_SAMPLE = 192
_PROBES = 24
Key = tuple[str, str, int, bytes]


class Intake(Struct):
    """A request as it was read. `view` is the last one worked out for it, or for the request that it extends."""

    request: Request
    history: History
    setup: Setup
    view: View
    shared: int  # how many of its messages `view` was built from
    key: Key | None = None


class Intakes:
    def __init__(self) -> None:
        self._recent: Lru[Key, Intake] = Lru(_CAPACITY)

    async def read(self, caller: Caller, body: bytes, limits: Limits) -> Intake:
        start, root = history_start(caller.protocol, body), caller.root
        earlier, reused = self._closest(root, caller.session, body, start)
        known = earlier.request.ends[reused - 1] if earlier else 0

        def work() -> Intake:
            request = parse(caller.protocol, body, start, limits, earlier.request if earlier else None, reused)
            return _intake(request, root, earlier if request.reused else None)

        intake = await offload(len(body) - known, work)
        if earlier and earlier.key and reused >= len(earlier.request.messages) - 3:
            self._recent.pop(earlier.key)  # it has been extended, not forked
        self._remember(intake, root, caller.session)
        return intake

    def discard(self, intake: Intake) -> None:
        if intake.key:
            self._recent.pop(intake.key)

    def _closest(self, root: str, session: str, body: bytes, start: int) -> tuple[Intake | None, int]:
        for size in _sizes(len(body) - start) if start else ():
            found = self._recent.get((root, session, size, body[start + size - _SAMPLE : start + size]))
            if found and (reused := shared_messages(body, start, found.request)):
                return found, reused
        return None, 0

    def _remember(self, intake: Intake, root: str, session: str) -> None:
        """File a request under a sample from the part of it that the next one will repeat."""
        request = intake.request
        if len(request.ends) > 1 and (size := next(_sizes(request.ends[-2]), 0)):
            intake.key = root, session, size, request.body[request.start + size - _SAMPLE : request.start + size]
            self._recent.put(
                intake.key, intake, max(_LEAST_CHARGE, 4 * len(request.body) + 1200 * len(request.messages))
            )


def _intake(request: Request, root: str, earlier: Intake | None) -> Intake:
    messages, envelope = request.messages, request.envelope
    history = identify(
        earlier.history.root if earlier else root, messages, earlier.history if earlier else None, request.reused
    )
    if not history.ids:
        raise Unmanageable("no message")
    if earlier and earlier.request.envelope is envelope and request.reused > history.lead:
        setup = earlier.setup
    else:
        setup = setup_of(envelope.setup, messages[: history.lead])
    if earlier:
        return Intake(request, history, setup, earlier.view, min(request.reused, earlier.shared))
    return Intake(request, history, setup, View(history, Layout(), []), 0)


def _sizes(most: int) -> Iterator[int]:
    """Yield the numbers with at most three significant bits, from `most` down."""
    for _ in range(_PROBES):
        if most < _SAMPLE:
            return
        shift = most.bit_length() - 3
        most = most >> shift << shift
        yield most
        most -= 1
