"""The differences between the tally that Redis holds and that of a recount."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from schemas.values import rfc3339
from worker.core.table import DIMENSIONS, MEASURES, Table
from worker.core.tally import DELAY_EDGES, HINTS, Tally


class Difference(NamedTuple):
    what: str
    redis: int
    expected: int


def compare(held: Tally, recount: Tally, from_second: int = 0) -> list[Difference]:
    """With `from_second`, the recount is whole only for shows from then on."""
    held = held.as_of(recount.folded_at)
    lifetime = recount
    if from_second:
        # The lifetime counts can then only be compared with Redis's own timeline.
        lifetime = Tally(held.arms, counts=held.counts)
        lifetime.add_rows(held.timeline)
    differences = [
        *_unequal(_totals(held), _totals(lifetime)),
        *_unequal(_counts(held), _counts(lifetime)),
    ]
    for span, *tables in (
        ("period", held.timeline, recount.timeline),
        ("day", held.days, recount.days),
    ):
        covered = (table.where(table["second"] >= from_second) for table in tables)
        differences += _unequal(*(_cells(table, recount, span) for table in covered))
    return differences


def _totals(tally: Tally) -> dict[str, int]:
    return {f"{m} of {arm}": n for m, totals in tally.totals.items() for arm, n in totals.items()}


def _counts(tally: Tally) -> dict[str, int]:
    outcomes = {f"{name} records": n for name, n in tally.outcomes.items() if name not in HINTS}
    delays = zip(DELAY_EDGES, tally.delays.tolist(), strict=False)
    return outcomes | {f"clicks delayed from {edge:g} s": n for edge, n in delays}


def _cells(table: Table, names: Tally, span: str) -> dict[str, int]:
    cells: dict[str, int] = {}
    for (start, arm, segment, holdout), amounts in zip(
        table.rows(*DIMENSIONS), table.rows(*MEASURES), strict=True
    ):
        where = f"of {names.arms[arm]} in the {span} from {rfc3339(start * 1000)}"
        where += f", segment {names.segments[segment - 1]}" if segment else ""
        where += ", holdout" * holdout
        cells |= {f"{measure} {where}": n for measure, n in zip(MEASURES, amounts, strict=True)}
    return cells


def _unequal(redis: Mapping[str, int], expected: Mapping[str, int]) -> Iterator[Difference]:
    for what in {**redis, **expected}:
        if redis.get(what, 0) != expected.get(what, 0):
            yield Difference(what, redis.get(what, 0), expected.get(what, 0))
