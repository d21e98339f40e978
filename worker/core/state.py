"""A campaign at one instant: its tally, and what else a report says about it."""

from collections import Counter
from dataclasses import dataclass, field

from worker.core.model import Decision
from worker.core.outcomes import CLICK_OUTCOMES, MISSED_ADS
from worker.core.tally import Tally

IMPRESSION_OUTCOMES = ("shown", "stale", "not_shown", "no_arm", "repeated")

# Going by records and not by time keeps a warning on a campaign that has gone quiet.
_RECORDS_BETWEEN_BASELINES = 200


@dataclass
class State:
    """Times are epoch milliseconds."""

    tally: Tally
    now: int = 0
    written_at: int = 0
    remembered: int = 0
    """How many decisions wait for feedback."""
    forgotten_through: int = 0
    """The latest end of a grace among the decisions that are forgotten."""
    incomplete: bool = False
    baselines: list[dict[str, int]] = field(default_factory=lambda: [{}, {}])
    """Two earlier readings of the outcomes, the older first."""

    def has_forgotten(self, decision: Decision) -> bool:
        """Or may have, since decisions are forgotten in chunks."""
        return decision.show.feedback_until <= self.forgotten_through

    def recent_outcomes(self) -> Counter[str]:
        """Lifetime shares would hide a new fault behind a good record, and keep a fixed one."""
        return self._lifetime_outcomes() - Counter(self.baselines[0])

    def move_baselines(self) -> None:
        """With two of them, the older always lies enough records back."""
        (older, newer), now = self.baselines, self._lifetime_outcomes()
        for names in ((*CLICK_OUTCOMES, "after_grace", *MISSED_ADS), IMPRESSION_OUTCOMES):
            if sum(now[name] - newer.get(name, 0) for name in names) >= _RECORDS_BETWEEN_BASELINES:
                for name in names:
                    older[name], newer[name] = newer.get(name, 0), now[name]

    def can_have_had(self, baselines: list[dict[str, int]]) -> bool:
        """Whether these may be earlier readings of its outcomes."""
        return not any(Counter(each) - self._lifetime_outcomes() for each in baselines)

    @property
    def fold_second(self) -> int:
        """The time of the latest show, unless the tally has been folded further already."""
        recent = (int(rows["second"].max(initial=0)) for rows in self.tally.recent)
        return max([self.tally.folded_at, *recent])

    def as_last_written(self) -> Tally:
        """Folded as of the latest show, so that an idle campaign's timeline gets no coarser."""
        return self.tally.as_of(self.fold_second)

    def _lifetime_outcomes(self) -> Counter[str]:
        return self.tally.outcomes + Counter(shown=self.tally.totals["shown"].total())
