"""A timeline that is small enough for the model's arrays, however much has been counted."""

from dataclasses import replace

import numpy as np

from worker.core.duels import THE_FIELD
from worker.core.table import Pieces, Table
from worker.core.tally import Tally
from worker.model.pieces import whole_timeline

_MOST_ROWS = 250_000
# The evidence has arrays of strata × arms.
_MOST_CELLS = 500_000


def condensed(tally: Tally) -> Tally:
    """The tally in one position, with its whole timeline in one table.

    Only a timeline that is too large loses detail: first whom each duel was against, and then the
    line-ups. What is left has at most two rows for each arm in each period.
    """
    rows = tally.timeline
    if tally.timeline_pieces or len(rows) > _MOST_ROWS:
        rows, applied, spare = Table.of(), [_without_holdout], [_with_the_field, _without_lineups]
        for piece in whole_timeline(tally):
            for simplify in applied:
                piece = simplify(piece)
            rows = rows.plus(piece.summed())
            while len(rows) > _MOST_ROWS and spare:
                applied.append(spare.pop(0))
                rows = applied[-1](rows).summed()
    if "lineup" in rows:
        _, strata, _ = rows.strata(np.unique(rows["second"], return_inverse=True)[1])
        if len(strata) * len(tally.kept) > _MOST_CELLS:
            rows = _without_lineups(rows).summed()
    return replace(tally, timeline=rows, timeline_pieces=Pieces())


def _without_holdout(rows: Table) -> Table:
    """The model learns from the holdout as from any other show."""
    return rows.without("holdout")


def _with_the_field(rows: Table) -> Table:
    """As duels are counted between ads that are not kept apart."""
    won = rows.where(rows["rival"] != THE_FIELD)
    lost = {name: won[name] for name in ("second", "restricted")}
    lost |= {"arm": won["rival"] - 1, "losses": won["wins"]}
    return Table.joined(rows.without("rival"), Table(lost))


def _without_lineups(rows: Table) -> Table:
    return rows.without("lineup")
