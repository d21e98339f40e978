"""Keeping slow results for a moment, so that many readers cost no more than one."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

# A result is kept for this many times the processor time that it took. So a small campaign is
# always fresh, and the largest takes a tenth of a core however often it is asked for.
_LIFE_PER_COST = 10
_LONGEST_LIFE_SECONDS = 10


@dataclass
class _Entry(Generic[T]):
    value: T | None = None
    made_at: float = 0
    expires_at: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cache(Generic[T]):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._entries: dict[Hashable, _Entry[T]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> tuple[T, float]:
        """The result, and its age in seconds."""
        with self._lock:
            now = self._clock()
            self._entries = {
                k: each
                for k, each in self._entries.items()
                if each.expires_at > now or each.lock.locked()
            }
            entry = self._entries.setdefault(key, _Entry())
        with entry.lock:
            if entry.value is None:
                entry.made_at, began = self._clock(), time.thread_time()
                entry.value = make()
                life = min(_LIFE_PER_COST * (time.thread_time() - began), _LONGEST_LIFE_SECONDS)
                entry.expires_at = self._clock() + life
            return entry.value, self._clock() - entry.made_at
