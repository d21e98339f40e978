"""Holding a background thread to a share of one core."""

import threading
import time

# After a quiet spell, this much work may be done at once.
_BURST_SECONDS = 0.01
# Each rest costs a wake-up, so less work than this is not yet paid for.
_SLICE_SECONDS = 0.0005


class Pace:
    """Use it from one thread. Only CPU time counts, so a stall of Redis holds up no later work."""

    def __init__(self, closed: threading.Event) -> None:
        self._closed = closed
        self._credit = _BURST_SECONDS
        self._counted_at, self._computed = time.monotonic(), time.thread_time()

    def rest(self, share: float) -> None:
        """Wait until the work so far is no more than this share of the time."""
        now, computed = time.monotonic(), time.thread_time()
        earned, spent = (now - self._counted_at) * share, computed - self._computed
        self._counted_at, self._computed = now, computed
        self._credit = min(self._credit + earned, _BURST_SECONDS) - spent
        if self._credit < -_SLICE_SECONDS:
            self._closed.wait(-self._credit / share)
