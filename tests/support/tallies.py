"""Tallies made by hand. Arms are named by their numbers unless names are given."""

import numpy as np

from worker.core.table import Table
from worker.core.tally import Tally


def table_of(rows):
    """Each row is a second, an arm, a holdout flag, and its shows and clicks."""
    names = "second", "arm", "holdout", "shown", "clicks"
    return Table.of(len(rows), **dict(zip(names, np.array(rows, np.int64).T, strict=True)))


def tally_from(rows, now, arms=None):
    """Folded, and with feedback read, as of `now` in seconds."""
    table = table_of(rows)
    tally = Tally(arms or list(map(str, range(table["arm"].max() + 1))), read_to=int(1000 * now))
    tally.add_rows(table)
    return tally.as_of(int(now))


def named_pairs(tally):
    """Shows and clicks by arm and set of values, which a repair may have numbered differently."""
    names = [None, *tally.values.names]
    rows = tally.pairs.without("slot", "tracked").summed()
    return {
        (tally.arms[arm], frozenset([names[value], names[other]])): (shown, clicks)
        for arm, value, other, shown, clicks in rows.rows(
            "arm", "value", "other", "shown", "clicks"
        )
    }


def tally_of(shown, clicks):
    counts = enumerate(zip(shown, clicks, strict=True))
    return tally_from([[0, arm, 0, *both] for arm, both in counts], now=100)
