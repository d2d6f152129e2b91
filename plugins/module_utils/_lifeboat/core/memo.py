"""Cache computed values, for an object's life or for a short time."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class cached_property(Generic[T]):
    """A `functools.cached_property` without a lock.

    Up to Python 3.11, that one has a single lock for all instances, so one slow instance stalls all.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, _owner: type | None = None) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class Recent:
    """A short-lived cache that threads share. Failures are not cached, and no thread waits long for another."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._values: dict[Hashable, tuple[float, Any]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the cached value for `key`, or compute it if it is missing or has expired."""
        lock = self._locks.setdefault(key, threading.Lock())
        is_locked = lock.acquire(timeout=self._seconds)
        try:
            cached = self._values.get(key)
            if cached is None or time.monotonic() - cached[0] > self._seconds:
                cached = self._values[key] = time.monotonic(), compute()
            return cast(T, cached[1])
        finally:
            if is_locked:
                lock.release()
