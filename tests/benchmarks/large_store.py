"""Search and `forget` in a large store: python -m tests.benchmarks.large_store MEGABYTES [EMPTY_POSTGRESQL_URL]

Eight conversations at a time take 200 tool steps each. The results are pieces of the installed Python sources.
"""

import json
import os
import random
import sys
import sysconfig
import tempfile
import time
from contextlib import closing
from pathlib import Path

from proxy.config import Config
from proxy.log.entries import Conversation, Entry, ReplyRecord, entry_of
from proxy.reports.search import search
from proxy.store import open_store

QUERIES = ("import", "ConnectionResetError", "file_12345", "nonexistentword", "stationery", "timeout giraffe", "本語")
LONGEST_RESULT = 50_000


def new_id():
    return os.urandom(12).hex()


def step(chance, source):
    start, size = chance.randrange(len(source)), min(LONGEST_RESULT, int(chance.lognormvariate(7.6, 1.1)))
    function = {"name": "read", "arguments": json.dumps({"path": f"src/file_{chance.randrange(10**6)}.py"})}
    call = json.dumps({"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}).encode()
    result = json.dumps({"role": "tool", "tool_call_id": "c", "content": source[start : start + size]}).encode()
    return [
        entry_of(ReplyRecord(new_id(), new_id(), 0, 1.0, "m", 200, "calls", "", 0, 0, 0.1)),
        Entry("output", new_id(), "", 1.0, call),
        Entry("message", new_id(), new_id(), 1.0, call),
        Entry("message", new_id(), new_id(), 1.0, result, new_id() if size > 1000 else ""),
    ]


def fill(store, size):
    files = sorted({file for name in ("stdlib", "purelib") for file in Path(sysconfig.get_path(name)).rglob("*.py")})
    source, chance, written = "".join(file.read_text(errors="replace") for file in files), random.Random(1), 0
    while written < size:
        for name in [new_id()[:12] for _ in range(8)] * 20:
            entries = [entry for _ in range(10) for entry in step(chance, source)]
            store.append(Conversation(name, "chat", "m", name, "", 1.0, time.time(), "", 1), entries)
            written += sum(len(entry.data) for entry in entries if entry.kind == "message")
    return written


def megabytes(store, url):
    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return store.database.query("SELECT pg_database_size(current_database())" if url else pages)[0][0] / 1e6


def timed(what, work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    print(f"{what}: {time.perf_counter() - began:.2f} s", flush=True)


def main(size, url=None):
    with tempfile.TemporaryDirectory() as folder, closing(open_store(Config(data_dir=folder, store=url))) as store:
        store.open()
        print(f"{fill(store, int(size) * 10**6) / 1e6:.0f} MB of messages take {megabytes(store, url):.0f} MB")
        timed("a search that finds nothing, with no index", search, store, "nonexistentword", 20)
        timed("indexing", list, store.index.build())
        print(f"with the index, {megabytes(store, url):.0f} MB")
        for query in QUERIES:
            timed(f"search {query}", search, store, query, 20)
        conversations = store.conversations()
        timed("forget", lambda: (store.forget([conversations[len(conversations) // 2].id]), store.reclaim()))


if __name__ == "__main__":
    main(*sys.argv[1:])
