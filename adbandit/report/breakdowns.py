"""Each ad's counts, and its chance of being best, among the viewers who had one value."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from adbandit.report.counts import count_columns
from schemas.campaign import SEGMENT, Campaign
from worker.core.context import Attributes
from worker.core.table import Column, Floats, Ints, Pairs, Table
from worker.core.tally import Tally
from worker.model.beliefs import betas, chances_of_best
from worker.verdict.attributes import that_matter
from worker.verdict.verdict import Verdict

# Many audiences are looked at, so one is said to have a best ad of its own only when that is clear.
_SURE = 0.99
_LEAST_PART_OWN = 0.1
# Shows that are weighed by position have fractions, whose sums are not exact.
_ROUNDING = 1e-4


class Audience(NamedTuple):
    """Arrays have an entry for each of the campaign's arms."""

    label: str | None
    """None for the viewers whose value is unknown or has no counters."""
    counts: Ints
    """Each entry is the fields of `Counts`."""
    chances: Floats
    """NaN for an ad that is not running, that these viewers never saw, or that cannot be ranked,
    and for all ads if the campaign has no click."""
    best: int | None = None
    """Of the ads that they have clicked, the one with the highest chance."""

    @property
    def shown(self) -> Ints:
        return self.counts[:, 0]


def why_no_breakdown(campaign: Campaign, attribute: str) -> str | None:
    if attribute in (names := (SEGMENT, *campaign.context)):
        return None
    return f"{campaign.name!r} has no attribute {attribute!r}. It has: {', '.join(names)}"


class Breakdowns:
    def __init__(self, campaign: Campaign, tally: Tally, verdict: Verdict) -> None:
        self._bins, self._tally, self._verdict = Attributes(campaign.context).bins, tally, verdict
        self._made: dict[str, list[Audience]] = {}
        ranked = verdict.active[verdict.ranking.compared[verdict.active]]
        self._arms = np.intersect1d(ranked, verdict.tastes.arms) if verdict.tastes else ranked

    def by(self, attribute: str) -> list[Audience]:
        """A number's bins from low to high, or a category's values with the busiest first."""
        if attribute not in self._made:
            self._made[attribute] = list(self._audiences(attribute))
        return self._made[attribute]

    def with_another_best_ad(self) -> Iterator[tuple[str, Audience]]:
        """Those for which the leader was on offer, and one other ad is surely better."""
        leader, tastes = self._verdict.leader, self._verdict.tastes
        if leader is None or not tastes:
            return
        for (name, *crossed), _, has_tastes in that_matter(tastes):
            for audience in self.by(name) if has_tastes and not crossed else ():
                is_sure = audience.best is not None and audience.chances[leader] < 1 - _SURE
                if is_sure and tastes.is_current(name, audience.label):
                    yield name, audience

    def _audiences(self, attribute: str) -> Iterator[Audience]:
        numbers = self._tally.values.of(attribute)
        counts = _by_value(self._tally, [*numbers.values()], count_columns)
        shown, clicks = _by_value(
            self._verdict.tally, [*numbers.values()], lambda t: [t["shown"], t["clicks"]]
        ).clip(0)
        traffic = counts[0].sum(axis=1)
        labels, order = [*numbers, None], np.argsort(-traffic[:-1], kind="stable").tolist()
        position = {label: n for n, label in enumerate(self._bins.get(attribute, ()))}
        order.sort(key=lambda n: position.get(labels[n] or "", len(position)))
        for n in (*order, len(numbers)):
            if counts[0, n].any():
                chances = self._chances(attribute, labels[n], shown[n], clicks[n])
                clicked = np.where(clicks[n] > 0, np.nan_to_num(chances), 0)
                best = int(clicked.argmax()) if clicked.any() else None
                yield Audience(labels[n], counts[:, n].T, chances, best)

    def _chances(self, attribute: str, label: str | None, shown: Floats, clicks: Floats) -> Floats:
        chances, verdict = np.full(len(shown), np.nan), self._verdict
        if not verdict.tally.timeline["clicks"].any():
            return chances
        if not (clicks.any() and self._is_modelled(attribute, label, shown)):
            return self._raw_chances(shown, clicks)
        if not len(arms := self._arms[shown[self._arms] > 0]):
            return chances
        rates, variances = (each[arms] for each in verdict.ranking.likely)
        if tastes := verdict.tastes:
            rows = tastes.arms.searchsorted(arms)
            weights, spreads = (each[rows] for each in tastes.weights_for(attribute, label))
            # The doubt about all other viewers gives way to that about these.
            own = np.maximum(variances - verdict.fair.variances[arms], _LEAST_PART_OWN * variances)
            rates, variances = rates * weights, own + spreads**2
        chances[arms] = chances_of_best(rates, variances)
        return chances

    def _raw_chances(self, shown: Floats, clicks: Floats) -> Floats:
        chances, rows = np.full(len(shown), np.nan), self._verdict.tally.timeline
        if len(arms := self._verdict.active[shown[self._verdict.active] > 0]):
            # Each ad starts from one click at the campaign's rate, so that one show proves nothing.
            misses = max(rows["shown"].sum() / (rows["clicks"].sum() + 1) - 1, 1)
            raw = betas(*np.array([1 + clicks, misses + (shown - clicks).clip(0)], float)[:, arms])
            chances[arms] = raw.chance_of_best(np.ones(len(arms), bool))
        return chances

    def _is_modelled(self, attribute: str, label: str | None, shown: Floats) -> bool:
        """Whether the ranking and the tastes speak for these viewers. If not, their counts do."""
        tastes, tally = self._verdict.tastes, self._verdict.tally
        if tastes and (self._verdict.fair.obstacle or not tastes.fits):
            return False
        if (
            label is None
            or shown.sum() > tally.kept_rows(tally.timeline)["shown"].sum() - _ROUNDING
        ):
            return True
        return tastes is not None and tastes.has_level(attribute, label)


def _by_value(
    tally: Tally, numbers: list[int], columns: Callable[[Table | Pairs], list[Column]]
) -> Column:
    """Columns × these values and then the viewers with none of them × arms."""
    row = np.full(len(tally.values.names) + 1, -1)
    row[numbers] = np.arange(len(numbers))
    # A removed ad has no pairs left, and its viewers must not pass for unknown ones.
    pairs, timeline = tally.pairs, tally.kept_rows(tally.timeline)
    own = pairs.where((pairs["value"] == pairs["other"]) & (row[pairs["value"]] >= 0))
    of_values, of_all = columns(own), columns(timeline)
    shape = len(of_all), len(numbers) + 1, len(tally.arms)
    sums = np.zeros(shape, np.result_type(*of_values, *of_all))
    for table, some, every in zip(sums, of_values, of_all, strict=True):
        np.add.at(table, (row[own["value"]], own["arm"]), some)
        np.add.at(table[-1], timeline["arm"], every)
        table[-1] -= table[:-1].sum(axis=0)
    return sums * (abs(sums) > _ROUNDING)
