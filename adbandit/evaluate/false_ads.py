"""Refusing a name that stands for no ad, or for another spelling of an ad."""

import numpy as np

from adbandit.evaluate.log import Log, Note
from schemas.errors import UserError
from schemas.reading.vocabulary import MISSING, NO_NUMBER
from schemas.tables.column import Column
from schemas.tables.headings import SUMMARY
from schemas.values import as_number
from worker.core.table import Ints

# The inverse probabilities of a real ad's rows add up to about the rows where it was eligible.
_LEAST_WEIGHT = 0.8
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014_", "''\"\"-- ")


def refuse_false_ads(log: Log, shown: Column, arms_as_written: Ints, on_note: Note) -> None:
    """A control may be called None, and a test may be of capitals, so the weights decide."""
    weights = np.bincount(log.arms, 1 / np.maximum(log.probabilities, 1e-30), len(log.names))
    is_rare = weights < _LEAST_WEIGHT * log.sums_where_eligible()

    def error(arm: int, problem: str) -> UserError:
        return shown.refuse_row(int((arms_as_written == arm).argmax()), problem)

    commonest: dict[float | str, str] = {}
    counts = np.bincount(log.arms)
    for arm in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        name = log.names[arm]
        if SUMMARY.fullmatch(name) and counts[arm] == 1 and arm in arms_as_written[[0, -1]]:
            raise error(arm, "seems to sum up the other rows. Delete its row")
        if name.lower() in NO_NUMBER:
            if is_rare[arm] or name.lower() in MISSING - {"none"}:
                raise error(
                    arm, "stands for no ad. Delete such rows, or rename the ad if it is one"
                )
            on_note(f"{name!r} counts as an ad. If it stands for no ad, delete its rows.")
        if (other := commonest.setdefault(_likeness(name), name)) != name:
            if is_rare[arm]:
                raise error(arm, f"seems to be the ad {other!r}. Spell it so, or else rename it")
            on_note(f"{name!r} and {other!r} count as two ads. If they are one, spell them alike.")


def _likeness(name: str) -> float | str:
    # A float cannot tell long ids apart.
    number = as_number(name) if len(name) < 16 else None
    return name.casefold().translate(_PLAIN_PUNCTUATION).strip(".'\"") if number is None else number
