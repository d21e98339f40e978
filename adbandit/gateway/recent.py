"""What became of the latest impressions, for when a caller asks for one again."""

from collections.abc import Hashable
from typing import Literal

_GENERATION = 100_000

Fate = Literal["delivered", "taken_back"]


class Recent:
    """It has the last 100,000 to 200,000, by a hash so that long ids take no more room."""

    def __init__(self) -> None:
        self._newer: dict[int, Fate] = {}
        self._older: dict[int, Fate] = {}

    def fate(self, impression: Hashable) -> Fate | None:
        key = hash(impression)
        return self._newer.get(key) or self._older.get(key)

    def note(self, impression: Hashable, fate: Fate) -> None:
        if len(self._newer) >= _GENERATION:
            self._older, self._newer = self._newer, {}
        self._newer[hash(impression)] = fate
