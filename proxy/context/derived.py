"""A property of a frozen value that is worked out once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class derived(Generic[T]):
    """Like `functools.cached_property`, which before Python 3.12 takes one lock for all instances of a class.

    With that lock, a thread that plans a large request would hold up the event loop.
    """

    def __init__(self, work_out: Callable[[Any], T]) -> None:
        self._work_out, self._name, self.__doc__ = work_out, work_out.__name__, work_out.__doc__

    def __get__(self, instance: object, owner: object = None) -> T:
        value = instance.__dict__[self._name] = self._work_out(instance)
        return value
