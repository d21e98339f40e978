"""The differences between the tally that Redis holds and that of a recount."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from schemas.times import rfc3339
from worker.core.context import Values
from worker.core.delays import DELAY_EDGES
from worker.core.duels import THE_FIELD
from worker.core.outcomes import HINTS
from worker.core.table import TOTALS, Columns, Pairs
from worker.core.tally import Tally

_DETAILS = {
    "lineup": "line-up {}",
    "holdout": "holdout",
    "restricted": "with some ads not eligible",
    "slot": "slot {}",
    "tracked": "with a conversion window",
    "cohort": "cohort {}",
    "basket": "baskets of class {}",
}


class Difference(NamedTuple):
    what: str
    redis: int
    expected: int


def compare(held: Tally, recount: Tally, from_second: int = 0) -> list[Difference]:
    """With `from_second`, the recount is whole only for shows from then on.

    Pairs have no time, so the recount's are then only the least that Redis must have. Cohorts have
    none either, and are then left out. Folding sheds the same of the removed arms on both sides.
    """
    held = held.as_of(recount.folded_at)
    lifetime = recount
    if from_second:
        # The lifetime counts can then only be compared with Redis's own timeline.
        lifetime = Tally(held.arms, counts=held.counts)
        lifetime.add_rows(held.timeline)
    differences = [
        *_unequal(_totals(held), _totals(lifetime)),
        *_unequal(_outcomes(held), _outcomes(lifetime)),
        *_delays(held, lifetime),
        *_delays_by_arm(held, lifetime),
        *_unequal(_conversion_delays(held), _conversion_delays(lifetime)),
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
    if not from_second:
        for cell, measure, *amounts in _unequal_cells(held.cohorts, recount.cohorts):
            what = f"{measure} of {recount.arms[cell['arm']]}{_details(cell)}"
            differences.append(Difference(what, *amounts))
    if from_second:
        differences += _more_than_the_totals(held.pairs, held.values, lifetime)
    return differences


def _totals(tally: Tally) -> dict[str, int]:
    return {f"{m} of {arm}": n for m, totals in tally.totals.items() for arm, n in totals.items()}


def _outcomes(tally: Tally) -> dict[str, int]:
    return {f"{name} records": n for name, n in tally.outcomes.items() if name not in HINTS}


def _delays(held: Tally, recount: Tally) -> Iterator[Difference]:
    """Format v1 did not note the arm, so its clicks stay when their arm is removed."""
    may_have_more = (held.delays_by_arm[-1] != 0) & bool(held.removed)
    bins = zip(held.delays.tolist(), recount.delays.tolist(), strict=True)
    for bin_, (found, expected) in enumerate(bins):
        if found < expected or (found > expected and not may_have_more[bin_]):
            yield Difference(f"clicks delayed from {DELAY_EDGES[bin_]:g} s", found, expected)


def _delays_by_arm(held: Tally, recount: Tally) -> Iterator[Difference]:
    """Format v1 did not note the arm, so a bin with any of its clicks is compared only in sum."""
    found, expected = held.delays_by_arm, recount.delays_by_arm
    unequal = (found[:-1] != expected[:-1]) & (found[-1] == 0)
    # A bin whose sums differ has been reported already.
    unequal &= found.sum(axis=0) == expected.sum(axis=0)
    for arm, bin_ in np.argwhere(unequal).tolist():
        what = f"clicks of {held.arms[arm]} delayed from {DELAY_EDGES[bin_]:g} s"
        yield Difference(what, int(found[arm, bin_]), int(expected[arm, bin_]))


def _conversion_delays(tally: Tally) -> dict[str, int]:
    delays = tally.histogram("conversion_delay")[:-1]
    return {
        f"first orders of {tally.arms[arm]} delayed from {DELAY_EDGES[bin_]:g} s": int(
            delays[arm, bin_]
        )
        for arm, bin_ in np.argwhere(delays).tolist()
    }


class _UnequalCell(NamedTuple):
    cell: dict[str, int]
    measure: str
    redis: int
    expected: int


def _unequal_cells(redis: Columns, expected: Columns) -> Iterator[_UnequalCell]:
    """Both tables must be summed."""
    if redis.equals(expected):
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
                yield _UnequalCell(
                    dict(zip(redis.DIMENSIONS, cell, strict=True)), measure, *amounts
                )


def _period(cell: dict[str, int], names: Tally, span: str) -> str:
    against = "" if cell["rival"] == THE_FIELD else f" against {names.arms[cell['rival'] - 1]}"
    when = f"in the {span} from {rfc3339(cell['second'] * 1000)}"
    return f"of {names.arms[cell['arm']]}{against} {when}{_details(cell)}"


def _details(cell: dict[str, int]) -> str:
    return "".join(f", {words.format(cell[n])}" for n, words in _DETAILS.items() if cell.get(n))


def _pair(cell: dict[str, int], names: Tally) -> str:
    arm, numbers = cell["arm"], (cell["value"], cell["other"])
    known = names.values.names
    values = (
        " ".join(known[n - 1]) if n <= len(known) else f"value {n}" for n in sorted({*numbers})
    )
    return f"of {names.arms[arm]} with {' and '.join(values)}{_details(cell)}"


def _more_than_the_totals(pairs: Pairs, values: Values, lifetime: Tally) -> Iterator[Difference]:
    """A viewer has at most one value of an attribute, so an ad's totals limit their sum."""
    own = pairs.where(pairs["value"] == pairs["other"])
    for attribute in dict(values.names):
        rows = own.where(np.isin(own["value"], list(values.of(attribute).values())))
        for measure in TOTALS:
            sums = np.zeros(len(lifetime.arms), np.int64)
            np.add.at(sums, rows["arm"], rows[measure])
            for arm, found in zip(lifetime.arms, sums.tolist(), strict=True):
                if found > (most := lifetime.totals[measure][arm]):
                    yield Difference(f"{measure} of {arm} with any {attribute}", found, most)


def _unequal(redis: Mapping[str, int], expected: Mapping[str, int]) -> Iterator[Difference]:
    for what in {**redis, **expected}:
        if redis.get(what, 0) != expected.get(what, 0):
            yield Difference(what, redis.get(what, 0), expected.get(what, 0))
