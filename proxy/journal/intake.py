"""From a body to its messages, at a cost that follows what is new in it: a cache in front of `parse`."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.config import Limits
from proxy.context.view import View
from proxy.log.alignment import last_answers
from proxy.log.history import History, Setup, identify, lead_of, setup_of
from proxy.lru import Lru
from proxy.protocols.message import Message
from proxy.protocols.request import (
    Request,
    Run,
    Unmanageable,
    history_start,
    landmark,
    landmarks,
    moved_messages,
    parse,
    shared_messages,
)
from proxy.tasks import offload
from proxy.upstream.caller import Caller

_CAPACITY = 256 << 20
_LEAST_CHARGE = 256 << 10  # so that small requests, which are cheap to read anew, cannot fill the memory
_CHARGE_A_BYTE, _CHARGE_A_MESSAGE = 4, 1200
_SAMPLE = 192  # bytes by which a request is found again
_SAMPLE_PAST_LANDMARK = 64
_PROBES = 24
_SIGNIFICANT_BITS = 3
_CHANGING_TAIL = 3  # messages; a request that repeats all but so many of another extends it, and is no fork
Key = tuple[str, str, int, bytes]  # the root, the session, the sample's offset if that is fixed, and the sample
_ANYWHERE = -1


class Intake(Struct):
    """A request as it was read. `view` is the last one worked out for it, or for the request that it extends."""

    request: Request
    named: History | None  # None while only the log can tell which path it is on
    setup: Setup
    view: View | None
    shared: int  # how many of its messages `view` was built from
    root: str = ""
    alike: int = 0  # how many of its messages have the normal forms of those in `view`
    setup_before: Setup | None = None  # that of the request that it extends
    key: Key | None = None
    landmark: int = 0  # the offset in the body by which a request finds it whose messages have moved

    @property
    def history(self) -> History:
        return self.named or self.plain(self.root)

    def plain(self, root: str) -> History:
        """Return the history as a path of just these messages."""
        earlier = self.view.history if self.view else None
        if earlier and (earlier.alignment or earlier.root != root):
            earlier = None
        return identify(root, self.request.messages, earlier, self.alike)


class _Overlap(Struct, frozen=True):
    """What a body repeats of an earlier request."""

    earlier: Intake
    reused: int  # messages at its start
    moved: Run | None = None

    @property
    def known_bytes(self) -> int:
        ends = self.earlier.request.ends
        known = ends[self.reused - 1] if self.reused else 0
        return known + (ends[self.moved.stop - 1] - ends[self.moved.first] if self.moved else 0)

    @property
    def extends(self) -> bool:
        reached = self.moved.stop if self.moved else self.reused
        return reached >= len(self.earlier.request.messages) - _CHANGING_TAIL


class Intakes:
    def __init__(self) -> None:
        self._recent: Lru[Key, Intake] = Lru(_CAPACITY)
        self._by_landmark: Lru[Key, Key] = Lru(_CAPACITY // _LEAST_CHARGE)

    async def read(self, caller: Caller, body: bytes, limits: Limits) -> Intake:
        start, root = history_start(caller.protocol, body), caller.root
        overlap = self._overlap(root, caller.session, body, start) if start else None

        def work() -> Intake:
            if not overlap:
                return _intake(parse(caller.protocol, body, start, limits), root, None)
            earlier = overlap.earlier
            request = parse(caller.protocol, body, start, limits, earlier.request, overlap.reused, overlap.moved)
            return _intake(request, root, earlier)

        intake = await offload(len(body) - (overlap.known_bytes if overlap else 0), work)
        if overlap and overlap.extends:
            self.discard(overlap.earlier)
        self._remember(intake, caller.session)
        return intake

    def discard(self, intake: Intake) -> None:
        if intake.key:
            self._recent.pop(intake.key)
            self._by_landmark.pop(_around(intake.key[0], intake.key[1], intake.request.body, intake.landmark))

    def _overlap(self, root: str, session: str, body: bytes, start: int) -> _Overlap | None:
        in_place = self._in_place(root, session, body, start)
        if in_place and in_place.extends:
            return in_place
        return self._moved(root, session, body, start) or in_place

    def _in_place(self, root: str, session: str, body: bytes, start: int) -> _Overlap | None:
        for size in _sizes(len(body) - start):
            found = self._recent.get((root, session, size, body[start + size - _SAMPLE : start + size]))
            if found and (reused := shared_messages(body, start, found.request)):
                return _Overlap(found, reused)
        return None

    def _moved(self, root: str, session: str, body: bytes, start: int) -> _Overlap | None:
        for mark in landmarks(body):
            key = self._by_landmark.get(_around(root, session, body, mark))
            found = self._recent.get(key) if key else None
            if not (found and found.landmark):
                continue
            reused = shared_messages(body, start, found.request)
            floor = start + found.request.ends[reused - 1] if reused else start
            if moved := moved_messages(body, floor, found.request, found.landmark, mark):
                return _Overlap(found, reused, moved)
        return None

    def _remember(self, intake: Intake, session: str) -> None:
        """File a request under two samples from the part of it that the next one will repeat."""
        request, root = intake.request, intake.root
        last = _last_settled(request.messages)
        size = next(_sizes(request.ends[last]), 0) if last >= 0 else 0
        if not size:
            return
        intake.key = root, session, size, request.body[request.start + size - _SAMPLE : request.start + size]
        charge = _CHARGE_A_BYTE * len(request.body) + _CHARGE_A_MESSAGE * len(request.messages)
        self._recent.put(intake.key, intake, max(_LEAST_CHARGE, charge))
        mark = landmark(request.body, request.begin(max(0, last - 1)), request.end(last) - _SAMPLE_PAST_LANDMARK)
        if mark >= _SAMPLE:
            intake.landmark = mark
            self._by_landmark.put(_around(root, session, request.body, mark), intake.key, 1)


def _around(root: str, session: str, body: bytes, mark: int) -> Key:
    return root, session, _ANYWHERE, body[mark - _SAMPLE : mark + _SAMPLE_PAST_LANDMARK]


def _last_settled(messages: list[Message]) -> int:
    """Return the index of the last message that a client is likely to send again as it is: the newest answer."""
    before_last = len(messages) - 2
    for at in range(before_last, max(-1, before_last - _CHANGING_TAIL), -1):
        if messages[at].role == "assistant":
            return at
    return before_last


def _intake(request: Request, root: str, earlier: Intake | None) -> Intake:
    messages, lead = request.messages, lead_of(request.messages)
    if not any(message.normal for message in messages):
        raise Unmanageable("no message")
    if earlier and earlier.request.envelope is request.envelope and request.reused > lead:
        setup = earlier.setup
    else:
        setup = setup_of(request.envelope.setup, messages[:lead])
    # This may run in a thread while `earlier` gets its own view, so each is read once, and `shared` first.
    shared = min(request.reused, earlier.shared) if earlier else 0
    view = earlier.view if earlier else None
    if not (earlier and view):
        return Intake(request, None, setup, None, 0, root)
    before = view.history
    alike = _alike(messages, before.messages, shared)
    intake = Intake(request, None, setup, view, shared, root, alike, earlier.setup)
    if _appends_one_answer(messages, before, alike):
        intake.named = intake.plain(before.root)
    return intake


def _alike(messages: list[Message], earlier: list[Message], known: int) -> int:
    """Return how many messages have the same normal forms in both, of which the first so many are known to."""
    most = min(len(messages), len(earlier))
    while known < most and messages[known].normal == earlier[known].normal:
        known += 1
    return known


def _appends_one_answer(messages: list[Message], before: History, alike: int) -> bool:
    """Return whether the history is the very next of a plain path. With more, another replica has had a turn."""
    end = before.start(len(before.ids))
    if before.alignment or alike < end:
        return False
    return sum(1 for _ in last_answers(messages[end:])) <= 1


def _sizes(most: int) -> Iterator[int]:
    """Yield the numbers with few significant bits, from `most` down."""
    for _ in range(_PROBES):
        if most < _SAMPLE:
            return
        shift = most.bit_length() - _SIGNIFICANT_BITS
        most = most >> shift << shift
        yield most
        most -= 1
