"""How much of a show's clicks should have arrived by now."""

import numpy as np

from worker.core.table import Floats, Ints
from worker.core.tally import DELAY_EDGES


def share_arrived(delays: Ints, ages: Floats, expected_clicks: Floats) -> Floats:
    """Per period of the given age, the share of its clicks that has arrived.

    A long delay is rare in the histogram partly because few shows are old enough to have had it.
    So each bin's count is divided by the clicks expected from just those shows.
    """
    if not delays[1:].any():
        return (ages >= 0).astype(float)
    used = np.flatnonzero(delays)[-1] + 1
    starts, widths = DELAY_EDGES[:used], np.diff(DELAY_EDGES[: used + 1])
    lived_through = ((ages[:, None] - starts) / widths).clip(0, 1)
    # Periods are a second long at best, so a delay under a second counts as none.
    lived_through[:, 0] = ages >= 0
    # The extra click keeps a bin that hardly any show has reached from outweighing the rest.
    density = delays[:used] / (expected_clicks @ lived_through + 1)
    shares: Floats = lived_through @ density / density.sum()
    return shares
