"""Numbers as they are written, in the terminal and on the dashboard alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from schemas.campaign import Goal

_MOST_NAMED = 3


def as_amount(amount: float, measure: Goal) -> str:
    return f"{amount:,.2f}" if measure == "revenue" else f"{amount:,.0f}"


def as_rate(value: float, measure: Goal) -> str:
    """Revenue is per thousand shows."""
    return f"{value:,.2f}" if measure == "revenue" else f"{value:.{_digits(value, measure)}%}"


def rate_and_interval(row: Mapping[str, Any], key: str, measure: Goal) -> tuple[str, str]:
    """Both are empty if the row has no such rate."""
    value, low, high = row[key], row[f"{key}_low"], row[f"{key}_high"]
    if value is None:
        return "", ""
    if measure == "revenue":
        digits = 2 if high < 1000 else 0
        return as_rate(value, measure), f"{low:,.{digits}f}–{high:,.{digits}f}"
    digits = _digits(value, measure)
    return as_rate(value, measure), f"{100 * low:.{digits}f}–{high:.{digits}%}"


def _digits(rate: float, measure: Goal) -> int:
    return (2 if measure == "clicks" else 3) + (0 < rate < 0.001) + (0 < rate < 0.0001)


def as_chance(chance: float | None) -> str:
    """Nothing is certain, so rounding must not make it look so."""
    if chance is None:
        return ""
    return ">99.9%" if chance > 0.999 else "<0.1%" if chance < 0.0005 else f"{chance:.1%}"


def as_share(share: float) -> str:
    """A little traffic must not look like none."""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def as_term(share: float) -> str:
    """A share that someone has set, with all its digits."""
    return f"{100 * share:g}%"


def as_change(change: float) -> str:
    return f"{change:+z,.1%}"


def as_span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.0f} h"


def as_utc(moment: str | None) -> str:
    """From RFC 3339, to the second."""
    return (moment or "")[:19].replace("T", " ")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
