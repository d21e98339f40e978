"""The differences between the tally that Redis holds and that of a recount."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from schemas.values import rfc3339
from worker.core.context import Values
from worker.core.duels import THE_FIELD
from worker.core.table import TOTALS, Columns, Pairs
from worker.core.tally import DELAY_EDGES, HINTS, Tally


class Difference(NamedTuple):
    what: str
    redis: int
    expected: int


def compare(held: Tally, recount: Tally, from_second: int = 0) -> list[Difference]:
    """With `from_second`, the recount is whole only for shows from then on.

    Pairs have no time, so the recount's are then only the least that Redis must have.
    """
    held = held.as_of(recount.folded_at)
    lifetime = recount
    if from_second:
        # The lifetime counts can then only be compared with Redis's own timeline.
        lifetime = Tally(held.arms, counts=held.counts)
        lifetime.add_rows(held.timeline)
    differences = [
        *_unequal(_totals(held), _totals(lifetime)),
        *_unequal(_counts(held), _counts(lifetime)),
        *_delays_by_arm(held, lifetime),
    ]
    for span, *tables in (
        ("period", held.timeline, recount.timeline),
        ("day", held.days, recount.days),
    ):
        covered = (table.where(table["second"] >= from_second) for table in tables)
        for cell, measure, *amounts in _unequal_cells(*covered):
            differences.append(Difference(f"{measure} {_period(cell, recount, span)}", *amounts))
    for cell, measure, found, expected in _unequal_cells(held.pairs, recount.pairs):
        if found < expected or not from_second:
            differences.append(Difference(f"{measure} {_pair(cell, recount)}", found, expected))
    if from_second:
        differences += _more_than_the_totals(held.pairs, held.values, lifetime)
    return differences


def _totals(tally: Tally) -> dict[str, int]:
    return {f"{m} of {arm}": n for m, totals in tally.totals.items() for arm, n in totals.items()}


def _counts(tally: Tally) -> dict[str, int]:
    outcomes = {f"{name} records": n for name, n in tally.outcomes.items() if name not in HINTS}
    delays = zip(DELAY_EDGES, tally.delays.tolist(), strict=False)
    return outcomes | {f"clicks delayed from {edge:g} s": n for edge, n in delays}


def _delays_by_arm(held: Tally, recount: Tally) -> Iterator[Difference]:
    """Format v1 did not note the arm, so a bin with any of its clicks is compared only in sum."""
    found, expected = held.delays_by_arm, recount.delays_by_arm
    unequal = (found[:-1] != expected[:-1]) & (found[-1] == 0)
    # A bin whose sums differ has been reported already.
    unequal &= found.sum(axis=0) == expected.sum(axis=0)
    for arm, bin_ in np.argwhere(unequal).tolist():
        what = f"clicks of {held.arms[arm]} delayed from {DELAY_EDGES[bin_]:g} s"
        yield Difference(what, int(found[arm, bin_]), int(expected[arm, bin_]))


class _Sides(NamedTuple):
    cell: list[int]
    measure: str
    redis: int
    expected: int


def _unequal_cells(redis: Columns, expected: Columns) -> Iterator[_Sides]:
    """Both tables must be summed."""
    if np.array_equal(redis.columns, expected.columns):
        return
    sides = [
        dict(zip(map(tuple, t.rows(*t.DIMENSIONS)), t.rows(*t.MEASURES), strict=True))
        for t in (redis, expected)
    ]
    zeros = [0] * len(redis.MEASURES)
    for cell in sides[0] | sides[1]:
        for measure, *amounts in zip(
            redis.MEASURES, *(s.get(cell, zeros) for s in sides), strict=True
        ):
            if amounts[0] != amounts[1]:
                yield _Sides(list(cell), measure, *amounts)


def _period(cell: list[int], names: Tally, span: str) -> str:
    start, arm, holdout, restricted, rival, lineup = cell
    against = "" if rival == THE_FIELD else f" against {names.arms[rival - 1]}"
    where = f"of {names.arms[arm]}{against} in the {span} from {rfc3339(start * 1000)}"
    where += f", line-up {lineup}" if lineup else ""
    return where + ", holdout" * holdout + ", with some ads not eligible" * restricted


def _pair(cell: list[int], names: Tally) -> str:
    arm, *numbers = cell
    known = names.values.names
    values = (
        " ".join(known[n - 1]) if n <= len(known) else f"value {n}" for n in sorted({*numbers})
    )
    return f"of {names.arms[arm]} with {' and '.join(values)}"


def _more_than_the_totals(pairs: Pairs, values: Values, lifetime: Tally) -> Iterator[Difference]:
    """A viewer has at most one value of an attribute, so an ad's totals limit their sum."""
    own = pairs.where(pairs["value"] == pairs["other"])
    for attribute in dict(values.names):
        rows = own.where(np.isin(own["value"], list(values.of(attribute).values())))
        for measure in TOTALS:
            for arm, found in zip(
                lifetime.arms, np.bincount(rows["arm"], rows[measure]), strict=False
            ):
                if found > (most := lifetime.totals[measure][arm]):
                    yield Difference(f"{measure} of {arm} with any {attribute}", int(found), most)


def _unequal(redis: Mapping[str, int], expected: Mapping[str, int]) -> Iterator[Difference]:
    for what in {**redis, **expected}:
        if redis.get(what, 0) != expected.get(what, 0):
            yield Difference(what, redis.get(what, 0), expected.get(what, 0))
