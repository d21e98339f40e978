"""The bins in which the delays of clicks and orders are counted."""

from bisect import bisect_right
from typing import Literal

import numpy as np

from worker.core.table import Floats

# Delay bin i runs from edge i to edge i + 1, in seconds: 0, 1, 1.5, 2, 3, 4, 6, 8, 12, …
DELAY_EDGES: Floats = np.array([0.0, *(m * 2.0**e for e in range(23) for m in (1, 1.5))])
DELAY_BINS = len(DELAY_EDGES) - 1
_BIN_ENDS_MS = [int(1000 * edge) for edge in DELAY_EDGES[1:]]

Delays = Literal["delay", "conversion_delay"]
"""The histograms of how long a show took to be clicked, and to get its first order."""


def delay_bin(ms: int) -> int:
    return bisect_right(_BIN_ENDS_MS, ms)
