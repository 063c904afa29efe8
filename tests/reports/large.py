"""Large logs, written straight into a store: playing them through the proxy would take minutes."""

import time

from proxy.context.prices import Prices
from proxy.log.edits import Compaction, Edit, Prune
from proxy.log.entries import Conversation, Entry, ReplyRecord, Totals, entry_of, timed_id, totals_of
from proxy.log.history import body_key, digest, identify, message_entries, setup_of
from proxy.protocols import PROTOCOLS
from proxy.protocols.message import Result
from proxy.protocols.usage import Usage
from tests.rig import prose

CHAT = PROTOCOLS["chat"]
PRUNE_EVERY, COMPACT_EVERY = 10, 400  # requests


def write_conversation(store, name, steps, size=4000):
    """Log a task and `steps` tool steps of two messages each, and return the conversation's id."""
    messages, started = [CHAT.user(f"Task {name}: rewrite the importer.")], time.time() - steps
    for step in range(steps):
        call = {"id": f"call_{step}", "function": {"name": "read", "arguments": f'{{"path": "src/file_{step}.py"}}'}}
        messages.append(CHAT.message({"role": "assistant", "content": f"Step {step} of {name}.", "tool_calls": [call]}))
        messages += CHAT.results([Result(f"call_{step}", prose(size))])
    history, setup = identify(name, messages), setup_of({"tools": [{"name": "read"}]}, [])
    entries, totals, logged = setup.entries(started), Totals(), list(message_entries(history, 0, "", started))
    head, view, prices = "", 0, Prices()
    for step in range(steps + 1):
        depth, now, whole = 2 * step, started + step, (step + 1) * (size // 3)
        anchor, view, why = history.ids[depth], view + size // 3, "nothing to prune"
        entries += logged[max(0, depth - 1) : depth + 1]
        if change := _change(messages, step):
            after = 8000 if isinstance(change, Compaction) else view - PRUNE_EVERY * size // 4
            sequence = totals.edits
            edit = Edit(digest(anchor)[:16], anchor, depth, head, sequence, now, "pays", change, False, view, after)
            head, view, why, totals = edit.id, after, edit.kind, totals + Totals(edits=1)
            entries.append(entry_of(edit))
        bill, baseline = (prices.bill("client", "large", Usage(one, one * 9 // 10, 0, 20)) for one in (view, whole))
        facts = (timed_id(now), anchor, depth, now, "large", 200, "calls", setup.id, whole, view, 1.0)
        reply = ReplyRecord(*facts, (bill,), baseline, edit=head, window=200_000, why=why)
        entries.append(entry_of(reply))
        entries += [
            Entry("output", reply.id, "", now, one.raw, body_key(name, one)) for one in messages[depth + 1 : depth + 2]
        ]
        totals += totals_of((bill,), baseline, requests=1)
    facts = (digest(name)[:12], "chat", "large", messages[0].text, "", started, now, history.tip, len(messages))
    assert store.append(Conversation(*facts, whole, view, totals=totals), entries)
    return facts[0]


def _change(messages, step):
    depth = 2 * step
    if step and step % COMPACT_EVERY == 0:
        return Compaction(depth - 5, prose(8000), "A summary.")
    if step and step % PRUNE_EVERY == 0:
        results = range(max(2, depth - 2 * PRUNE_EVERY), depth, 2)
        return Prune({at: {messages[at].parts[0].key: f"[pruned m{at}: read ok]"} for at in results}, depth - 1)
    return None
