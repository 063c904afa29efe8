"""Which path a request is on, when it is not simply the next of one that this process has just seen.

The answers in a history are the evidence: the log knows which request got each, and with which credential.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from proxy.journal.answers import Answers, Given
from proxy.journal.credentials import Credentials
from proxy.journal.intake import Intake
from proxy.log.alignment import Evidence, answer_key, choose, is_telling, last_answers
from proxy.log.entries import ReplyRecord
from proxy.log.history import History
from proxy.log.placement import Mark
from proxy.protocols.message import Message, echo_of
from proxy.store import Store, StoreError
from proxy.store.async_store import AsyncStore
from proxy.tasks import offload
from proxy.upstream.caller import Caller

_WORK_A_MESSAGE = 50  # in bytes of parsing, for `offload`
MANY_IDS = 2000  # from which a search for their marks leaves the event loop
_MOST_CANDIDATES = 8  # requests that got the same answer


class Descent(Struct, frozen=True):
    history: History
    related: Given | None = None  # the one reply that gave an answer in it, if it does not continue that path


class Lineage:
    def __init__(self, store: AsyncStore, credentials: Credentials, answers: Answers) -> None:
        self._store, self._credentials, self._answers = store, credentials, answers

    async def trace(self, caller: Caller, intake: Intake) -> Descent:
        messages = intake.request.messages
        plain: History | None = None
        related = None
        for answer in last_answers(messages):
            said = messages[answer.start : answer.stop]
            root, given = await self._given(caller, messages, answer)
            if not given:
                continue
            evidence = Evidence(len(given) == 1, len(given) > _MOST_CANDIDATES, root != caller.root)
            # Hashing a whole history is dear, and reading one from the log dearer: first try what costs neither.
            if not (evidence.unique and self._answers.at_hand(given[0])):
                plain = plain or await self.plain(caller, intake)
                if await self._was_answered(plain, answer):
                    return Descent(plain)
            if aligned := await self._aligned(caller, root, messages, answer, given, evidence):
                return Descent(aligned)
            if evidence.unique and is_telling(said):
                related = related or given[0]
        return Descent(plain or await self.plain(caller, intake), related)

    async def plain(self, caller: Caller, intake: Intake) -> History:
        """Return the path of just these messages: under an earlier credential of its session, if it went further."""
        work = _WORK_A_MESSAGE * len(intake.request.messages)
        best = await offload(work, lambda: intake.plain(caller.root))
        if not any(last_answers(best.messages)):
            return best
        others = await self._credentials.other_roots(caller)
        reached = _depth_of(await self._marks(best.ids)) if others else 0
        for root in others:
            history = await offload(work, lambda root=root: intake.plain(root))  # type: ignore[misc]
            marks = await self._marks(history.ids)
            if _depth_of(marks) > reached and await self._is_no_coincidence(history, marks):
                best, reached = history, _depth_of(marks)
        return best

    async def _given(self, caller: Caller, messages: list[Message], answer: range) -> tuple[str, list[Given]]:
        """Return the newest replies that gave an answer, and the root that they are logged under."""
        said = messages[answer.start : answer.stop]
        echo = echo_of(said)

        async def under(root: str) -> list[Given]:
            key = answer_key(root + caller.session, echo, said, messages, answer.start)
            return await self._answers.find(key, _MOST_CANDIDATES + 1)

        if given := await under(caller.root):
            return caller.root, given
        for root in await self._credentials.other_roots(caller):
            if given := await under(root):
                return root, given
        return caller.root, []

    async def _aligned(
        self, caller: Caller, root: str, messages: list[Message], answer: range, given: list[Given], evidence: Evidence
    ) -> History | None:
        requests = [await self._answers.request(caller.protocol, one) for one in given]
        candidates = [one for one in requests if one]
        if len(candidates) < len(given):  # the one that is missing may be its own
            return None
        work = _WORK_A_MESSAGE * len(messages) * len(candidates)
        return await offload(work, lambda: choose(root, messages, answer, candidates, evidence))

    async def _was_answered(self, plain: History, answer: range) -> bool:
        """Return whether this very path got the answer, or has gone on from it."""
        depth = plain.depths[answer.start] - 1
        marks = await self._marks(plain.ids[max(depth, 0) :])
        return _depth_of(marks) > depth or _is_echoed(plain, marks)

    async def _is_no_coincidence(self, history: History, marks: list[Mark]) -> bool:
        """Two users may both call their session "1" and say "hi". They do not get the same answers for long."""
        depth = _depth_of(marks)
        answers = [one for one in history.messages[: history.answer(depth).stop] if one.role == "assistant"]
        if not is_telling(answers):
            return False
        return _is_echoed(history, marks) or bool(await self._marks(history.ids[:depth]))

    async def _marks(self, ids: Sequence[str]) -> list[Mark]:
        def read(store: Store) -> list[Mark]:
            return store.marks(ids)

        with suppress(StoreError):
            return await self._store.call(read, much=len(ids) > MANY_IDS)
        return []


def _depth_of(marks: list[Mark]) -> int:
    return marks[0].record.depth if marks else -1


def _is_echoed(history: History, marks: list[Mark]) -> bool:
    """Return whether the history goes on with the answer that one of these marks records."""
    answer = history.answer(_depth_of(marks))
    echo = echo_of(history.messages[answer.start : answer.stop])
    return any(isinstance(mark.record, ReplyRecord) and mark.record.echo == echo for mark in marks)
