"""The price of pruning: calls that the agent made again after their result had left the view.

A call repeats an earlier one if it is the same call with the same result, or if it reads text of a file that was read
before and not modified since. A test that is run again is no repeat: its result differs, or it follows a change.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from proxy.context.files import files_touched
from proxy.context.layout import Layout, layout_of
from proxy.context.view import View
from proxy.log.history import History
from proxy.protocols.message import Part, message_of

_LEAST_WEIGHT = 200  # a shorter result is an acknowledgement or a status: nobody calls again to see it
_SPAN = 32  # depths that a search passes over at once
_MOST_COMPARED = 256  # earlier calls; it bounds the work where one file is read in very many pieces
_SAMPLE = 160  # characters from the middle of a read, by which it is found in another
_Files = tuple[tuple[str, ...], tuple[str, ...]]


class Repeat(Struct, frozen=True, gc=False):
    depth: int  # of the new result
    earlier: int  # the depth of the result that had left the view
    weight: int  # of the new result


class _Call(Struct, frozen=True, gc=False):
    index: int  # of its message in the history
    part: Part
    read: tuple[str, ...]
    modified: tuple[str, ...]


def repeated_calls(view: View, since_depth: int) -> list[Repeat]:
    """Return the repeats among the calls that the model made at this depth or deeper."""
    history = view.history
    if not view.layout.shrunk:
        return []
    repeats = []
    for call in _calls(history, history.start(since_depth), len(history.messages)):
        answered = _result_of(history, call)
        if call.modified or not answered or answered[1].failed or answered[1].weight < _LEAST_WEIGHT:
            continue
        depth, result = answered
        earlier = _last_shown(history, call, result)
        if not earlier or not _had_left(view.layout, *earlier, before=history.depths[call.index]):
            continue
        if call.read or not _follows_a_change(history, call):
            repeats.append(Repeat(depth, earlier[0], result.weight))
    return repeats


def _calls(history: History, start: int, stop: int) -> Iterator[_Call]:
    for index in range(start, stop):
        for part in history.messages[index].parts:
            if part.kind == "call":
                yield _Call(index, part, *files_of(part))


def files_of(call: Part) -> _Files:
    """Return the files that a call reads, and those that it modifies."""
    memo = _files_memo(call.key)
    if not memo:
        memo.append(files_touched([message_of(b"", "assistant", [call])]))
    return memo[0]


@lru_cache(8192)  # by key, so that no call's arguments are kept alive
def _files_memo(call_key: str) -> list[_Files]:
    return []


def _result_of(history: History, call: _Call) -> tuple[int, Part] | None:
    """Return the depth and the result that answer a call. They come before the model speaks again."""
    results_began = False
    for index in range(call.index + 1, len(history.messages)):
        message = history.messages[index]
        if message.role == "assistant" and results_began:
            break
        results_began = results_began or message.role in ("tool", "user")
        for part in message.parts:
            if part.kind == "result" and part.call_id == call.part.call_id:
                return history.depths[index], part
    return None


def _last_shown(history: History, call: _Call, result: Part) -> tuple[int, Part] | None:
    """Return the latest earlier result that told the model the same, and its depth."""
    middle = max(0, len(result.text) - _SAMPLE) // 2
    sample = result.text[middle : middle + _SAMPLE]
    for earlier in islice(_related(history, call), _MOST_COMPARED):
        if any(path in earlier.modified for path in call.read):
            return None
        same_call, same_file = earlier.part.key == call.part.key, bool(call.read) and earlier.read == call.read
        if not (same_call or same_file) or not (answered := _result_of(history, earlier)):
            continue
        if answered[1].key == result.key or (same_file and not result.media and sample in answered[1].text):
            return answered
        if same_call:
            return None
    return None


def _related(history: History, call: _Call) -> Iterator[_Call]:
    """Yield earlier calls, the latest first, passing over the spans that have neither this call nor its file."""
    subjects = {call.part.key, *call.read}
    own = history.depths[call.index] // _SPAN * _SPAN
    yield from reversed(list(_calls(history, history.start(own), call.index)))
    for first in range(own - _SPAN, -1, -_SPAN):
        if not subjects.isdisjoint(_subjects(history, first)):
            yield from reversed(list(_calls(history, history.start(first), history.start(first + _SPAN))))


def _subjects(history: History, first: int) -> frozenset[str]:
    """Return the keys of a whole span's calls, and the files that they touch."""
    memo = _span_memo(history.ids[first + _SPAN - 1])
    if not memo:
        calls = _calls(history, history.start(first), history.start(first + _SPAN))
        memo.append(frozenset(name for call in calls for name in (call.part.key, *call.read, *call.modified)))
    return memo[0]


@lru_cache(8192)
def _span_memo(last_id: str) -> list[frozenset[str]]:
    """A message's id stands for all before it, so what is worked out for a span holds in every later request."""
    return []


def _had_left(layout: Layout, depth: int, result: Part, *, before: int) -> bool:
    """Return whether a result was out of view when the model wrote the message at depth `before`."""
    folded = depth < layout.cut and depth not in layout.blocks[-1].kept
    if not folded and result.key not in layout.stubs.get(depth, ()):
        return False
    if layout.edits[-1].depth < before:
        return True
    return _had_left(layout_of([edit for edit in layout.edits if edit.depth < before]), depth, result, before=before)


def _follows_a_change(history: History, call: _Call) -> bool:
    """Return whether this step or the one before modified a file, so that the call is there to check the change."""
    start = call.index
    for speaks in (True, False, True):  # back over this answer, the results before it, and the answer before those
        while start > 0 and (history.messages[start - 1].role == "assistant") == speaks:
            start -= 1
    return any(earlier.modified for earlier in _calls(history, start, call.index + 1))
