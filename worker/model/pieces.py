"""Reading a folded tally, whose timeline and pairs may be too large to hold whole."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

from worker.core.table import Pairs, Table
from worker.core.tally import Tally


def whole_timeline(tally: Tally) -> Iterator[Table]:
    return chain(tally.timeline.pieces(), tally.timeline_pieces)


def whole_pairs(tally: Tally) -> Iterator[Pairs]:
    return chain(tally.pairs.pieces(), tally.pairs_pieces)


def converted(
    tally: Tally, timeline: Callable[[Table], Table], pairs: Callable[[Pairs], Pairs]
) -> Tally:
    """A view with the rows of those two tables changed and then summed."""
    of_few_arms = (tally.pairs.between(*span) for span in tally.pairs.spans())
    return replace(
        tally,
        timeline=timeline(tally.timeline).summed(),
        pairs=Pairs.joined(*(pairs(rows).summed() for rows in of_few_arms)),
        timeline_pieces=tally.timeline_pieces.map(timeline),
        pairs_pieces=tally.pairs_pieces.map(pairs),
    )


def overview_of(tally: Tally) -> Table:
    """Rows with the timeline's sums for each arm, by slot and by size of basket."""
    if not tally.timeline_pieces:
        return tally.timeline
    return Table.sum_of(map(_timeless, whole_timeline(tally)))


def _timeless(rows: Table) -> Table:
    rows = rows.without("holdout", "restricted", "rival", "lineup", "wins", "losses")
    if "slot" in rows:
        rows = rows.replace(slot=rows["slot"] * (rows["basket"] == 0))
    return rows.replace(second=0 * rows["second"])
