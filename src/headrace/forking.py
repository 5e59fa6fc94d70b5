"""A forked child has its parent's memory but none of its threads, and finds locks as they were left."""

import os
from collections.abc import Callable
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process makes for itself. A pickle leaves it behind.

    A child never drops its parent's value, since even freeing it could wait for a thread that is gone.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        process = os.getpid()
        return (
            self._values[process]
            if process in self._values
            else self._values.setdefault(process, self._make())
        )

    def __reduce__(self) -> tuple[type[Self], tuple[Callable[[], T]]]:
        return type(self), (self._make,)
