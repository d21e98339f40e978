"""What each row of a log earned: a click, some conversions, or an amount of money."""

import re
import shlex

import numpy as np

from adbandit.evaluate.columns import LogColumns
from adbandit.evaluate.events import events_as_rewards, holds_events
from adbandit.evaluate.log import Log, Note
from schemas.campaign import Goal
from schemas.reading.vocabulary import REWARD_NAMES
from schemas.tables.column import Column
from schemas.tables.headings import word_of
from schemas.tables.numbers import is_blank, plain_number, read_amounts
from worker.core.table import Floats, Mask

# Sums of squares must not overflow.
_LARGEST_REWARD = 1e15
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_COST = re.compile(r"cost|loss|regret|penalt|expense|adspend|latency|kosten")


def read_rewards(
    ours: dict[str, Column], columns: LogColumns, decimal: str | None, on_note: Note
) -> tuple[Goal, Floats]:
    column = ours["reward"]
    if columns.goal != "revenue":
        if columns.reward_as == "clicked_at" or _holds_dates(column):
            return columns.goal or "clicks", _has_a_time(column)[column.codes]
        if holds_events(column):
            return events_as_rewards(column, columns.goal, on_note)
    if columns.reward_as == "event":
        raise column.error("does not tell shows from clicks or orders. Give --column reward=NAME")
    numbers = read_amounts(column, decimal, beside=ours.get("probability"))
    blank = np.isnan(numbers)
    if columns.reward_as == "cost":
        # A loss of 1 or 0 is a miss or a click. Vowpal Wabbit gives a click the cost -1.
        numbers = 1 - numbers if _are_yes_or_no(numbers).all() else 0 - numbers
    elif columns.reward_as == "reward" and _is_cost(column.heading, numbers):
        name = shlex.quote(column.heading)
        raise column.error(
            f"looks like a cost, of which less is better. --column cost={name} turns it into a "
            f"reward. If more is better, give --column revenue={name}"
        )
    goal = columns.goal or ("clicks" if _are_yes_or_no(numbers).all() else "revenue")
    if len(bad := np.flatnonzero(np.abs(numbers) > _LARGEST_REWARD)):
        raise column.refuse(bad[0], "is too large to be a reward")
    if goal == "clicks" and len(bad := np.flatnonzero(~_are_yes_or_no(numbers))):
        problem = "is not a yes or no, such as 1 or 0. For an amount, use --column revenue=NAME"
        raise column.refuse(bad[0], problem)
    if blank.any():
        # A join with a table of clicks leaves blanks and no zeros. Beside zeros, a blank is a gap.
        if goal == "clicks" and (numbers == 0).any():
            raise column.refuse(int(blank.argmax()), "is not a yes or no, such as 1 or 0")
        on_note(f"{blank[column.codes].sum():,} rows have an empty reward, which counts as 0.")
    return goal, np.where(blank, 0, numbers)[column.codes]


def require_one_currency(currencies: list[Column], log: Log) -> None:
    if log.goal != "revenue":
        return
    for column in currencies:
        named = {
            column.values[code].strip().upper(): code
            for code in np.unique(column.codes[log.rewards != 0])
            if not is_blank(column.values[code])
        }
        if len(named) > 1:
            first, second, *_ = named
            raise column.refuse(
                named[second],
                f"stands beside {first[:60]!r}. Convert all amounts to one currency, or give "
                "--column currency= if they are converted already",
            )


def _are_yes_or_no(numbers: Floats) -> Mask:
    """A blank may be either."""
    return np.isnan(numbers) | np.isin(numbers, (0, 1))


def _is_cost(heading: str, numbers: Floats) -> bool:
    word = word_of(heading)
    only_takes = (numbers < 0).any() and not (numbers > 0).any()
    return bool(_COST.search(word) or (only_takes and word not in REWARD_NAMES))


def _holds_dates(column: Column) -> bool:
    filled = [value for value in column.values if not is_blank(value)]
    return bool(filled) and all(map(_DATE.match, filled))


def _has_a_time(column: Column) -> Floats:
    """For each distinct value. Where there was no click, a database may write a time of zeros."""
    is_empty = [
        is_blank(value) or plain_number(value) == 0 or value.startswith(("000", "1970-01-01"))
        for value in column.values
    ]
    if not any(is_empty):
        raise column.error(
            "has a time in every row, so the log lacks the ads that were not clicked, or this is "
            "not the time of a click. Name the reward with --column reward=NAME"
        )
    return np.where(is_empty, 0.0, 1.0)
