"""The trees that an operator is watching, kept up to date by reading only what is new."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from proxy.log.entries import Conversation
from proxy.lru import Lru
from proxy.reports.skeleton import Skeleton
from proxy.store import Store
from proxy.store.search import entry_count

_MOST_ENTRIES = 50_000  # in the trees that are kept, at about 800 bytes each; the latest tree stays whatever its size


class Trees:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: Lru[tuple[str, float], Skeleton] = Lru(_MOST_ENTRIES)

    @contextmanager
    def of(self, store: Store, conversation: Conversation) -> Iterator[Skeleton]:
        """Lend a conversation's tree, to one thread at a time."""
        key = (conversation.id, conversation.created)  # one that is forgotten and goes on is logged anew
        with self._lock:
            if tree := self._kept.pop(key):
                expected = entry_count(store, conversation.id)
                tree.catch_up()
                if tree.entry_count < expected:  # replicas may commit out of order
                    tree = None
            tree = tree or Skeleton(store, conversation)
            self._kept.put(key, tree, tree.entry_count)
            yield tree

    def clear(self) -> None:
        self._kept = Lru(_MOST_ENTRIES)
