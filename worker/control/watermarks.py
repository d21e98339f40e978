"""Turning offsets into "the group has read everything up to this time"."""

from collections import deque

# In a long backlog, every second reading is dropped once there are this many.
_MOST_READINGS = 2000


class Watermark:
    """For one topic. It goes by offsets, so idle partitions and wild timestamps do no harm."""

    def __init__(self) -> None:
        self._readings: deque[tuple[int, list[int]]] = deque()
        self._read_to = 0

    def advance(self, now: int, ends: list[int], committed: list[int]) -> int:
        """`now` must have been taken before `ends`."""
        self._readings.append((now, ends))
        while self._readings and all(map(int.__ge__, committed, self._readings[0][1])):
            self._read_to = self._readings.popleft()[0]
        if len(self._readings) > _MOST_READINGS:
            self._readings = deque(list(self._readings)[::2])
        return self._read_to
