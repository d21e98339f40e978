"""The bins in which the delays of clicks and orders are counted."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Literal

import numpy as np

from worker.core.table import Floats, Ints

# Delay bin i runs from edge i to edge i + 1, in seconds: 0, 1, 1.5, 2, 3, 4, 6, 8, 12, …
DELAY_EDGES: Floats = np.array([0.0, *(m * 2.0**e for e in range(23) for m in (1, 1.5))])
DELAY_BINS = len(DELAY_EDGES) - 1
_BIN_ENDS_MS = [int(1000 * edge) for edge in DELAY_EDGES[1:]]

Delays = Literal["delay", "conversion_delay"]
"""The histograms of how long a show took to be clicked, and to get its first order."""


def delay_bin(ms: int) -> int:
    return bisect_right(_BIN_ENDS_MS, ms)


def arm_in(label: str) -> int:
    """A count of delays is labelled `bin/arm`. A label with no arm gives -1."""
    return int(label.partition("/")[2] or -1)


def histogram_by_arm(counts: Mapping[str, int], arms: int) -> Ints:
    """Arms × delay bins, and a last row for clicks from format v1, which did not note the arm.

    A count is negative where one of those clicks has been taken back since.
    """
    delays = np.zeros((arms + 1, DELAY_BINS), np.int64)
    for label, count in counts.items():
        delays[min(arm_in(label), arms), int(label.partition("/")[0])] += count
    return delays
