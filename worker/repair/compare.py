"""The differences between what Redis holds and what a recount arrived at."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from schemas.values import rfc3339
from worker.policies.evidence import DELAY_EDGES
from worker.policies.timeline import ARM, CLICKS, SHOWN, START, Rows
from worker.repair.sums import Sums
from worker.store.snapshot import OUTCOMES, Snapshot


class Difference(NamedTuple):
    what: str
    redis: int
    expected: int


def compare(snapshot: Snapshot, recount: Sums, from_second: int) -> list[Difference]:
    """With `from_second`, the recount is whole only for shows from then on."""
    held = Sums(recount.campaign, snapshot.now, recount.segments)
    held.include(snapshot)
    (held_timeline, held_days), (timeline, days) = held.tables(), recount.tables()
    differences: list[Difference] = []
    if from_second:
        # The lifetime counts can then only be held against Redis's own timeline.
        lifetime = Sums(recount.campaign, snapshot.now, [])
        for arm, shown, clicks in held_timeline[:, [ARM, SHOWN, CLICKS]].tolist():
            lifetime.shown[recount.campaign.arms[arm]] += shown
            lifetime.clicks[recount.campaign.arms[arm]] += clicks
    else:
        lifetime = recount
        outcomes = ({name: s.outcomes[name] for name in OUTCOMES} for s in (held, recount))
        differences += _unequal("{} records", *outcomes)
        delays = ({f"{DELAY_EDGES[b]:g}": n for b, n in s.delays.items()} for s in (held, recount))
        differences += _unequal("clicks delayed from {} s", *delays)
    return [
        *_unequal("shown of {}", held.shown, lifetime.shown),
        *_unequal("clicks of {}", held.clicks, lifetime.clicks),
        *differences,
        *_unequal(
            "{}", *(_cells(t, recount, "period", from_second) for t in (held_timeline, timeline))
        ),
        *_unequal("{}", *(_cells(t, recount, "day", from_second) for t in (held_days, days))),
    ]


def _cells(rows: Rows, sums: Sums, span: str, from_second: int) -> Counter[str]:
    cells: Counter[str] = Counter()
    for start, arm, segment, holdout, shown, clicks in rows[rows[:, START] >= from_second].tolist():
        where = f"of {sums.campaign.arms[arm]} in the {span} from {rfc3339(start * 1000)}"
        where += f", segment {sums.segments[segment - 1]}" if segment else ""
        where += ", holdout" * holdout
        cells[f"shown {where}"], cells[f"clicks {where}"] = shown, clicks
    return cells


def _unequal(
    label: str, redis: Mapping[Any, int], expected: Mapping[Any, int]
) -> Iterator[Difference]:
    for key in sorted({*redis, *expected}):
        if redis.get(key, 0) != expected.get(key, 0):
            yield Difference(label.format(key), redis.get(key, 0), expected.get(key, 0))
