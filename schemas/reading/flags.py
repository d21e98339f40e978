"""Whether feedback is a click, from the fields that a sender of hits and misses puts in it."""

import math
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from schemas.reading.vocabulary import CLICKED_NAMES, NO, REWARD_NAMES, YES
from schemas.times import read_time
from schemas.values import is_blank

FLAGS = {
    "clicked": CLICKED_NAMES,
    "reward": ("reward",),
    # These stand apart from `reward`, which can also say that an order is none.
    "outcome": tuple(name for name in REWARD_NAMES if name != "reward"),
    "revenue": ("revenue",),
    "converted": (
        *("converted", "is_converted", "has_converted"),
        *("conversion", "conversions", "purchased"),
    ),
}
"""Each flag, and the names that senders have for it."""

_OF_CLICKS = ("clicked", "reward", "outcome")
_MOST_FOR_A_CLICK = {"clicked": math.inf, "reward": 1, "outcome": 1, "revenue": 0, "converted": 0}
_FIX = (
    "Send 1 or 0, or have the field ignored by mapping `reward` and `clicked` to another path in "
    "ADBANDIT_FEEDBACK_FIELDS"
)

Amounts = dict[str, float | None]
"""What each of the flags that an event has says."""


class Guess(NamedTuple):
    """What feedback is that may be a click. It is one, unless it is a miss or is refused."""

    is_miss: bool = False
    doubt: str = ""
    """Why it may be a miss."""
    fault: str = ""
    """Why it may be an order."""


CLICK = Guess()


def amounts_in(event: Mapping[str, Any]) -> Amounts:
    return {name: as_amount(event[name]) for name in FLAGS if name in event}


def as_amount(flag: object) -> float | None:
    """A yes is 1 and a no is 0, as a JSON value or as text. None if it says neither."""
    if flag in (0, 1):
        return float(flag == 1)
    # Avro's JSON writes an optional value inside an object, such as {"boolean": false}.
    if isinstance(flag, dict | list) and len(flag) == 1:
        [flag] = flag.values() if isinstance(flag, dict) else flag
    if is_blank(flag):
        return None
    text = str(flag).strip().casefold()
    if text in YES or text in NO or text in ("none", "nan", "[]"):
        return float(text in YES)
    try:
        return float(text.replace(",", ".").strip("%$€£¥ "))
    except ValueError:
        return None


def says_no(flag: object) -> bool:
    amount = as_amount(flag)
    return amount is not None and amount <= 0


def is_miss(amounts: Amounts, of_order: bool) -> bool:
    """An order may well come from a viewer who did not click."""
    names = ("reward", "converted") if of_order else _OF_CLICKS
    return any(n is not None and n <= 0 and name in names for name, n in amounts.items())


def judge_click(event: Mapping[str, Any], amounts: Amounts) -> Guess:
    """For feedback that is called a click, and is no miss."""
    for name, amount in amounts.items():
        if name in _OF_CLICKS and amount and amount < 1:
            return Guess(doubt=f"{name}: is between 0 and 1, but an ad is clicked or not. {_FIX}")
    # A left join of shows and clicks gives NaN for each show that has no click.
    return Guess(is_miss=_is_nan(event.get("clicked")) and not _says_yes(amounts))


def guess(event: Mapping[str, Any], amounts: Amounts, click_words: Container[str]) -> Guess:
    """For feedback with no type that is no miss."""
    if (as_click := judge_click(event, amounts)) != CLICK:
        return as_click
    says_yes = _says_yes(amounts)
    for name, amount in amounts.items():
        if amount == 0 and not says_yes:
            return _doubt(name, "is zero or false")
        if name in _OF_CLICKS and not says_yes:
            if _is_nan(flag := event[name]):
                return Guess(is_miss=True)
            if is_blank(flag):
                return _doubt(name, "is null or empty")
            if isinstance(flag, str) and not _names_a_click(flag, click_words):
                return _doubt(name, "is neither a yes nor a no")
    for name, amount in amounts.items():
        if amount and amount > _MOST_FOR_A_CLICK[name]:
            return _order(name)
    return _order("value") if (as_amount(event["value"]) or 0) > 0 else CLICK


def _says_yes(amounts: Amounts) -> bool:
    return any(map(amounts.get, _OF_CLICKS))


def _is_nan(flag: object) -> bool:
    return isinstance(flag, float) and math.isnan(flag)


def _names_a_click(text: str, click_words: Container[str]) -> bool:
    word = text.strip().casefold()
    return word in click_words or word in CLICKED_NAMES or read_time(text) is not None


def _doubt(name: str, what: str) -> Guess:
    return Guess(doubt=f"{name}: {what}, so with no type this may not be a click. {_FIX}")


def _order(name: str) -> Guess:
    return Guess(
        fault=f"type: is missing, and {name} suggests an order. Send the type conversion with "
        "the amount in `value`, or the type click"
    )
