"""A cache that is bounded in bytes."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._capacity, self._used = capacity, 0
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        if (found := self._items.get(key)) is None:
            return None
        self._items.move_to_end(key)
        return found[0]

    def put(self, key: K, value: V, size: int = 256) -> None:
        """Add an item and drop the least recently used. The newest stays, even if it is over the bound alone."""
        self.pop(key)
        self._items[key] = value, size
        self._used += size
        while self._used > self._capacity and len(self._items) > 1:
            self._used -= self._items.popitem(last=False)[1][1]

    def pop(self, key: K) -> V | None:
        if (found := self._items.pop(key, None)) is None:
            return None
        self._used -= found[1]
        return found[0]

    def values(self) -> list[V]:
        return [value for value, _ in self._items.values()]
