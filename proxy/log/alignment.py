"""Which logged path a history continues, when its client does more than append.

Some clients drop their oldest messages, write the time into the first, or put retrieved text or a status in the last
and leave it out afterwards. Such a history is aligned with that of the request whose answer it repeats: its messages
keep their logged ids and depths. Any other difference may be a fork or another conversation, and is never aligned.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, islice, repeat, takewhile

from msgspec import Struct

from proxy.log.history import Alignment, Changes, History, continued, digest, lead_of
from proxy.log.rewording import common_start, is_elided, is_redated, is_refilled, is_trimmed, is_trimmed_and_redated
from proxy.protocols.message import Message

_OPENING = 8  # messages that a sliding history may keep in place: the task, a few examples
_ANSWERS_TRIED, _ANSWERS_REACH = 4, 200  # the latter in messages; aider puts two answers of its own after the model's
_TELLING = 48  # characters from which an answer is unlikely to recur; "Hello! How can I assist you today?" has 34
_KEY_LENGTH = 16
_UNPAIRED = -1
# What two conversations do not have in common by chance: so many different messages, of this weight, among the last.
_WITNESSES, _WITNESSES_WEIGHT, _WITNESSES_REACH = 3, 200, 32


class Answered(Struct, frozen=True):
    """A request that got an answer."""

    conversation: str
    reply: str
    history: History


class Evidence(Struct, frozen=True):
    """What the log says of an answer."""

    unique: bool  # no other request got it
    common: bool = False  # more requests got it than were looked at
    other_credential: bool = False


def last_answers(messages: Sequence[Message]) -> Iterator[range]:
    """Yield the indexes of the last few answers in a history, the newest first."""
    return islice(_answers_before(messages, len(messages)), _ANSWERS_TRIED)


def _answers_before(messages: Sequence[Message], end: int) -> Iterator[range]:
    at, floor = end, max(0, end - _ANSWERS_REACH)
    while at > floor:
        stop = at
        while at and messages[at - 1].role == "assistant":
            at -= 1
        if at < stop:
            yield range(at, stop)
        at -= 1


def answer_key(owner: str, echo: str, answer: Sequence[Message], messages: Sequence[Message], start: int) -> str:
    """Return what an answer is looked up by. It follows the first `start` messages, and `echo` is its echo.

    A short answer, such as a classifier's label, is looked up together with the exchange before it.
    """
    context = [part.key for message in answer for part in message.parts if part.kind == "call"]
    if not is_telling(answer):
        match list(islice(_answers_before(messages, start), 2)):
            case [first]:  # the question before that one is the opening, which may change
                context += [message.normal for message in messages[first.start : first.stop]]
            case [previous, _]:
                context += [message.normal for message in messages[previous.start - 1 : previous.stop]]
    return digest(owner, echo, *context)[:_KEY_LENGTH]


def is_telling(answers: Sequence[Message]) -> bool:
    parts = [part for message in answers for part in message.parts if part.kind in ("text", "call")]
    return sum([len(part.text) + len(part.call_id) + len(part.name) for part in parts]) >= _TELLING


def choose(
    root: str, messages: list[Message], answer: range, candidates: Sequence[Answered], evidence: Evidence
) -> History | None:
    """Return the history as it continues one of the requests that got this answer, unless it could be two paths."""
    found = [history for one in candidates if (history := align(root, messages, answer, one, evidence))]
    return found[0] if len({history.tip for history in found}) == 1 else None


def align(root: str, messages: list[Message], answer: range, before: Answered, evidence: Evidence) -> History | None:
    """Return the history as it continues the request that got this answer, or None if it may be another."""
    old, said = before.history, messages[answer.start : answer.stop]
    sure = evidence.unique and is_telling(said)
    pairing = _Pairing(old, messages, answer, sure=sure)
    if not pairing.complete():
        return None
    vouched = sure or (evidence.unique and not evidence.other_credential)
    if (pairing.slid or not vouched) and not _is_witnessed([*said, *pairing.witnesses()]):
        return None
    alignment = None
    if old.alignment or pairing.dropped or pairing.revised:
        restated = {*old.restated, *pairing.restated}.difference(pairing.dropped)
        changes = Changes(tuple(sorted(pairing.dropped)), tuple(sorted(restated)))
        alignment = Alignment(before.reply, changes, pairing.revised, pairing.repeated())
    return continued(root, messages, pairing.depths(), list(old.ids), alignment)


def _is_witnessed(messages: Sequence[Message]) -> bool:
    weights = {message.normal: message.weight for message in messages if message.normal}
    return len(weights) >= _WITNESSES and sum(weights.values()) >= _WITNESSES_WEIGHT


def _named(messages: Sequence[Message]) -> tuple[list[int], list[str]]:
    """Return the indexes of the messages that are no asides, and their normal forms."""
    normals = [message.normal for message in messages]
    return list(compress(range(len(normals)), normals)), list(filter(None, normals))


class _Pairing:
    """Pairs the messages before an answer with those of the request that got it, from the last to the first."""

    def __init__(self, old: History, messages: list[Message], answer: range, *, sure: bool) -> None:
        self._old, self._messages, self._answer, self._sure = old, messages, answer, sure
        # The indexes that are still to be paired. Asides have no part in it.
        self._olds, self._old_normals = _named(old.messages)
        self._news, self._new_normals = _named(messages[: answer.start])
        self._paired: dict[int, int] = {}  # a depth, by the index of a new message
        self.dropped: list[int] = []  # depths
        self.restated: list[int] = []  # likewise
        self.revised: dict[int, bytes] = {}  # the old wire item, by its depth
        self.slid = False  # some are dropped from before the tail

    def complete(self) -> bool:
        """Pair them, and return whether every new message has found its place."""
        self._pair_tail()
        self._pair_middle()
        self._pair_opening()
        return bool(self._paired) and not self._news

    def _pair_tail(self) -> None:
        """What came after the answer before may be trimmed, or left out."""
        old, olds, news = self._old.messages, self._olds, self._news
        # aider's "Ok." is no answer: it moves along with the files that it follows.
        moved = {message.normal for message in self._messages[self._answer.stop :]}
        tail = list(takewhile(lambda at: old[at].role != "assistant" or old[at].normal in moved, reversed(olds)))
        normals = {old[at].normal for at in tail}
        for at in tail:
            if not news:
                return
            new = self._messages[news[-1]]
            if new.normal == old[at].normal:
                self._pair(olds.pop(), news.pop())
            elif new.normal not in normals and self._may_revise(at, new, in_tail=True):
                self._revise(olds.pop(), news.pop())
            else:
                self.dropped.append(self._old.depths[olds.pop()])

    def _pair_middle(self) -> None:
        """Nearly all of it is as it was, so it is paired in runs."""
        olds, news = self._olds, self._news
        while olds and news:
            if same := common_start(self._old_normals[: len(olds)][::-1], self._new_normals[: len(news)][::-1]):
                depths = map(self._old.depths.__getitem__, reversed(olds[-same:]))
                self._paired.update(zip(reversed(news[-same:]), depths, strict=True))
                del olds[-same:], news[-same:]
            elif self._may_revise(olds[-1], self._messages[news[-1]], in_tail=False):
                self._revise(olds.pop(), news.pop())
            else:
                return

    def _pair_opening(self) -> None:
        """What is left of the new history has to open the old one, and what is left of that has been dropped."""
        olds, news = self._olds, self._news
        if len(news) > min(_OPENING, len(olds)):
            return
        while news:
            new = self._messages[news[0]]
            if new.normal == self._old.messages[olds[0]].normal:
                self._pair(olds.pop(0), news.pop(0))
            elif self._may_revise(olds[0], new, in_tail=False):
                self._revise(olds.pop(0), news.pop(0))
            else:
                return
        self.slid = bool(olds)
        self.dropped += [self._old.depths[at] for at in olds]

    def _may_revise(self, at: int, new: Message, *, in_tail: bool) -> bool:
        old, depth = self._old.messages[at], self._old.depths[at]
        if is_elided(old, new) or (in_tail and is_trimmed(old, new)):
            return True
        if (in_tail or depth < _OPENING) and is_redated(old, new):
            return True
        if in_tail and depth < _OPENING and is_trimmed_and_redated(old, new):
            return True
        # No user rewrites an opening at once, and then with every request: that is a template.
        habitual = depth in self._old.restated or (in_tail and depth < _OPENING)
        return habitual and self._sure and is_refilled(old, new)

    def _pair(self, old_at: int, new_at: int) -> None:
        self._paired[new_at] = self._old.depths[old_at]

    def _revise(self, old_at: int, new_at: int) -> None:
        self._pair(old_at, new_at)
        old, new, depth = self._old.messages[old_at], self._messages[new_at], self._old.depths[old_at]
        self.revised[depth] = old.raw
        if depth < _OPENING and new.role == "user" and not is_trimmed(old, new):
            self.restated.append(depth)

    def witnesses(self) -> list[Message]:
        """Return the last messages before the answer that are as they were."""
        last = islice(self._paired.items(), _WITNESSES_REACH)
        return [self._messages[at] for at, depth in last if depth not in self.revised]

    def depths(self) -> list[int]:
        """Return the depth of each message before the answer. An aside has that of the message after it."""
        lead, end = lead_of(self._messages), self._answer.start
        depths = [0] * lead + list(map(self._paired.get, range(lead, end), repeat(_UNPAIRED))) + [len(self._old.ids)]
        if lead + len(self._paired) < end:
            for at in reversed(range(lead, end)):
                if depths[at] == _UNPAIRED:
                    depths[at] = depths[at + 1]
        return depths[:end]

    def repeated(self) -> int:
        """Return the weight of the messages before the first difference."""
        old = self._old
        first = old.start(min([*self.dropped, *self.revised], default=len(old.ids)))
        return sum([message.weight for message in old.messages[:first]])
