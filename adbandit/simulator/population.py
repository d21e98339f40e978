"""The users of one run, who come back with the same context, and click at rates of their own."""

import numpy as np

from adbandit.simulator.audience import Attributes, Crowd
from adbandit.simulator.viewers import ReturningUsers
from worker.core.table import Floats


class Population:
    def __init__(
        self, users: ReturningUsers, ads: int, audience: Crowd, rng: np.random.Generator
    ) -> None:
        self._attributes = audience.viewers(users.count)
        self._share, self._rng = users.share, rng
        running = np.cumsum(np.arange(1.0, users.count + 1) ** -users.zipf)
        self._cumulative = running / running[-1]
        # This mean of the logarithm makes a factor average 1.
        effects, tastes = (
            rng.lognormal(-(spread**2) / 2, spread, (users.count, columns))
            for spread, columns in ((users.effect, 1), (users.tastes, ads if users.tastes else 1))
        )
        self._factors = effects * tastes
        # An id decides its user's holdout and ad, so each run needs other ids.
        self._prefix = rng.integers(2**32)

    def visitors(
        self, count: int, anonymous: Attributes
    ) -> tuple[list[str | None], Attributes, Floats]:
        """Each impression's user id, its attributes, and a factor for each ad or one for all."""
        numbers = self._cumulative.searchsorted(self._rng.random(count))
        is_user = self._rng.random(count) < self._share
        ids = [
            f"{self._prefix}-{number}" if known else None
            for number, known in zip(numbers.tolist(), is_user.tolist(), strict=True)
        ]
        viewers = {
            name: np.where(is_user, self._attributes[name][numbers], values)
            for name, values in anonymous.items()
        }
        return ids, viewers, np.where(is_user[:, None], self._factors[numbers], 1)
