"""Holding a background thread to a share of one core."""

import threading
import time

# After a quiet spell, this much work may be done at once.
_BURST_SECONDS = 0.01
# Work after a rest starts with cold caches, so shorter slices make it up to twice as costly.
_SLICE_SECONDS = 0.002
# A longer slice is the garbage collector's doing. Paying for it all would stop fits for a minute.
_LONGEST_SLICE_SECONDS = 0.25


class Pace:
    """Use it from one thread. Only CPU time counts, so a stall of Redis holds up no later work."""

    def __init__(self, closed: threading.Event) -> None:
        self._closed = closed
        self._credit, self._share = _BURST_SECONDS, 0.0
        self._counted_at, self._computed = time.monotonic(), time.thread_time()

    def rest(self, share: float, to_spare: float = 0) -> None:
        """Wait until the work so far, and `to_spare` seconds more, is this share of the time."""
        now, computed = time.monotonic(), time.thread_time()
        earned, spent = (now - self._counted_at) * self._share, computed - self._computed
        self._counted_at, self._computed, self._share = now, computed, share
        self._credit = min(self._credit + earned, _BURST_SECONDS)
        self._credit -= min(spent, _LONGEST_SLICE_SECONDS)
        if (owed := to_spare - self._credit) > _SLICE_SECONDS:
            self._closed.wait(owed / share)
