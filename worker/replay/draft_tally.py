"""A repair's tally, whose tables are in its draft in Redis, since they may not fit in memory."""

from worker.core.table import TOTALS, Ints, Table
from worker.core.tally import Tally
from worker.store.draft import Draft

# Each write to the draft may rewrite most of its tables, so this much is saved up for one.
_MOST_ROWS, _MOST_VIEWER_BYTES = 80_000, 12_000_000


class DraftTally(Tally):
    """It holds only the totals, the histograms, and the rows that it has yet to store.

    Like a worker's, its tables are folded as of the latest show. As of the time of the repair they
    would have longer periods, from which a report would work out other figures.
    """

    def __init__(self, draft: Draft, start: Tally, adds_to_tables: bool) -> None:
        """`start` has no tables. With `adds_to_tables`, they are the campaign's own."""
        super().__init__(start.arms, start.values, start.totals, start.counts)
        self.removed, self.folded_at = start.removed, start.folded_at
        self._draft = draft
        self._must_copy = adds_to_tables
        self._viewers: list[Ints] = []

    def add_rows(self, table: Table) -> None:
        super().add_rows(table)
        self.folded_at = int(table["second"].max(initial=self.folded_at))
        if "tracked" in table:
            # The keys of these totals exist once a show has had a conversion window.
            for measure in TOTALS:
                self.totals[measure].setdefault(self.arms[0], 0)

    def add_viewers(self, rows: Ints) -> None:
        self._viewers.append(rows)

    def fold(self, second: int) -> None:
        """It stores its rows once they are many, whatever the second."""
        viewer_bytes = sum(rows.nbytes for rows in self._viewers)
        if sum(map(len, self.recent)) > _MOST_ROWS or viewer_bytes > _MOST_VIEWER_BYTES:
            self.store()

    @property
    def has_unstored_rows(self) -> bool:
        return bool(self.recent or self._viewers)

    def store(self) -> None:
        """Afterwards the draft's tables are whole."""
        if self._must_copy:
            self._draft.copy_tables()
            self._must_copy = False
        self._draft.fold(self, self._viewers)
        self.recent, self._viewers = [], []
        self._shed_removed()
