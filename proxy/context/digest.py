"""The record that replaces folded messages: a model's summary, if there is one, and the digest that code writes."""

from collections.abc import Sequence
from itertools import chain, takewhile

from proxy.context.cut import carried_depths
from proxy.context.files import files_touched
from proxy.context.names import fitting, names_by_slot
from proxy.context.prompt import clipped, prompt, tagged
from proxy.context.view import Original, View, originals
from proxy.log.edits import Compaction
from proxy.protocols.message import REMINDERS, Message
from proxy.protocols.protocol import Protocol
from proxy.protocols.wire import utf8

_SHORT = 1500  # weight up to which a user's message is more likely an instruction than pasted material
_TAG_WEIGHT = 44
_LEAST_ATTACHED = 200  # weight below which a clipped reminder says nothing
_NAMES_REACH = 1_500_000  # weight of folded messages that is searched for names


def compaction_at(protocol: Protocol, view: View, cut: int, summary: str, budget: int, *, recall: bool) -> Compaction:
    """Fold all before the cut. The digest weighs at most `budget`, plus the newest user message if that is folded."""
    everything = list(originals(protocol, view.history, view.layout))
    folded = [one for one in everything if one.depth < cut]
    newest = next((one.depth for one in reversed(everything) if _words(one)), -1)
    read, modified = files_touched(one.message for one in folded)
    sections = _attached(folded, newest, budget // 2)
    sections += _user_words(folded, newest, budget - sum(len(utf8(text)) for text in sections))
    budget -= sum(len(utf8(text)) for text in sections) - pinned_weight(view, cut)
    for tag, paths, share in (("files-modified", modified, 3), ("files-read", read, 4)):
        sections.append(tagged(tag, "\n".join(fitting(paths, budget // share))))
        budget -= len(utf8(sections[-1]))
    tail = [item.message for item in view.items[view.index(cut) :]]
    sections.append(
        tagged("names", " ".join(_names_in_play(folded, tail, "\n".join([summary, *sections]), budget - 20)))
    )
    body = "\n".join(filter(None, [tagged("summary", summary), *sections, prompt("recall") if recall else ""]))
    carried = carried_depths(view.history, cut, max(budget, 0) + sum(map(len, sections)))
    return Compaction(cut, prompt("record", body=body), summary, read, modified, carried)


def pinned_weight(view: View, cut: int) -> int:
    """Return what a long newest user message adds to the record if it is folded: no compaction frees that."""
    history, layout = view.history, view.layout
    for depth, message in zip(reversed(history.depths), reversed(history.messages), strict=True):
        if depth not in layout.commands and (words := _words(Original(depth, message))):
            weight = len(utf8(layout.replaced.get(depth, words) or ""))
            return weight if depth < cut and weight > _SHORT else 0
    return 0


def hides_summary(compaction: Compaction) -> bool:
    """Return whether the record had no room for the whole of its summary."""
    summary, text = compaction.summary, compaction.text
    return summary not in text and tagged("summary", summary) not in text


def branch_record(messages: Sequence[Message], summary: str, budget: int) -> str:
    read, modified = files_touched(messages)
    lists = [
        tagged(tag, "\n".join(fitting(paths, budget // 2)))
        for tag, paths in (("files-modified", modified), ("files-read", read))
    ]
    return prompt("branch_record", body="\n".join(filter(None, [tagged("summary", summary), *lists])))


def _words(original: Original) -> str:
    return original.message.words if not original.ours and original.message.role in ("user", "tool") else ""


def _attached(folded: Sequence[Original], newest: int, budget: int) -> list[str]:
    """Keep the reminders that are sent only once: Claude Code's project rules come with the first message."""
    opening = takewhile(lambda one: one.message.role != "assistant", folded)
    holders = [one for one in (*opening, *(one for one in folded if one.depth == newest)) if one.message.role == "user"]
    reminders = dict.fromkeys(found for one in holders for found in REMINDERS.findall(one.message.text))
    kept: dict[str, str] = {}
    for at, text in enumerate(sorted(reminders, key=len)):  # each gets an equal share of what the shorter ones leave
        share = budget // (len(reminders) - at) - 2 * _TAG_WEIGHT
        if share >= _LEAST_ATTACHED:
            kept[text] = clipped(text, share * len(text) // len(utf8(text)))
            budget -= len(utf8(kept[text])) + _TAG_WEIGHT
    return [tagged("agent-context", "\n".join(kept[text] for text in reminders if text in kept))]


def _user_words(folded: Sequence[Original], newest: int, budget: int) -> list[str]:
    """Quote the user: the newest message always, then the opening, then the rest from newest to oldest."""
    answered = next((one.depth for one in folded if one.message.role == "assistant"), newest)
    # A repeat stands at its last place, since it overrules what was said in between.
    said = {words: one.depth for one in folded if (words := _words(one))}
    weights = {words: len(utf8(words)) + _TAG_WEIGHT for words in said}
    opening = [words for one in reversed(folded) if one.depth < answered and (words := _words(one))]
    ranked = dict.fromkeys([*opening, *sorted(said, key=lambda words: -said[words])])
    quoted = {words: words for words, depth in said.items() if depth == newest}
    left = budget - sum(weights[words] for words in quoted if weights[words] <= _SHORT)

    def quote(candidates: list[str], floor: int, most: int | None = None) -> None:
        nonlocal left
        for words in candidates:
            text = words if most is None else clipped(words, most * len(words) // weights[words])
            if words not in quoted and left - (weight := len(utf8(text)) + _TAG_WEIGHT) >= floor:
                quoted[words], left = text, left - weight

    short, long = ([words for words in ranked if (weights[words] <= _SHORT) == wanted] for wanted in (True, False))
    needed = min(sum(weights[words] for words in short), budget // 2)
    quote([words for words in opening if words in short], 0)
    quote(opening, max(needed, budget // 4))
    quote(opening, needed, budget // 4)
    quote(short, budget // 20)
    quote(long[:200], budget * 3 // 5)
    quote(long[:200], budget // 2, 300)
    return [
        tagged("user-message", quoted[words], f' ref="m{said[words]}"')
        for words in sorted(quoted, key=said.__getitem__)
    ]


def _names_in_play(folded: Sequence[Original], tail: Sequence[Message], shown: str, budget: int) -> list[str]:
    """Rank names by how lately and how often they came up, most of all in what the model itself wrote."""
    scores: dict[str, float] = {}
    behind = 0
    for original in reversed(folded):
        if behind > _NAMES_REACH or budget <= 0:
            break
        message = original.message
        worth = (6.0 if message.role == "assistant" else 1.0) / (1 + behind / 30_000)
        for name in chain.from_iterable(names_by_slot(message).values()):
            scores[name] = scores.get(name, 0.0) + worth
        behind += message.weight
    staying = {name for one in tail for part in one.of("text") for name in names_by_slot(one)[part.slot]}
    ranked = sorted(scores.keys() - staying, key=lambda name: (-scores[name] / (len(name) + 8), name))
    return fitting((name for name in ranked if name not in shown), budget)
