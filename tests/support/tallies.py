"""Tallies made by hand. Arms are named by their numbers unless names are given."""

import numpy as np

from worker.core.table import Table
from worker.core.tally import Tally


def table_of(rows):
    """Each row is a second, an arm, a segment, a holdout flag, and its shows and clicks."""
    return Table(np.array(rows, np.int64).T)


def tally_from(rows, now, arms=None):
    """Folded, and with feedback read, as of `now` in seconds."""
    table = table_of(rows)
    tally = Tally(arms or list(map(str, range(table["arm"].max() + 1))), read_to=int(1000 * now))
    tally.add_rows(table)
    return tally.as_of(int(now))


def tally_of(shown, clicks):
    counts = enumerate(zip(shown, clicks, strict=True))
    return tally_from([[0, arm, 0, 0, *both] for arm, both in counts], now=100)
