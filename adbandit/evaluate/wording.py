"""Estimates in words, which are the same in the terminal and in JSON."""

from collections.abc import Mapping
from typing import Any

from schemas.campaign import Goal

HEADINGS: dict[Goal, str] = {
    "clicks": "Click rate",
    "conversions": "Conversions per 1,000",
    "revenue": "Revenue per 1,000",
}
_PHRASES: dict[Goal, str] = {
    "clicks": "a click rate of {}",
    "conversions": "{} conversions per 1,000 ads shown",
    "revenue": "{} in revenue per 1,000 ads shown",
}


def as_rate(value: float | None, goal: Goal) -> str:
    if value is None:
        return ""
    scaled, sign = (100 * value, "%") if goal == "clicks" else (1000 * value, "")
    return f"{scaled:.2g}{sign}" if 0.0001 <= abs(scaled) < 0.1 else f"{scaled:,.2f}{sign}"


def as_interval(low: float | None, high: float | None, goal: Goal) -> str:
    return "" if low is None else f"{as_rate(low, goal)} to {as_rate(high, goal)}"


def summary(report: Mapping[str, Any]) -> str:
    goal, logged, even = report["goal"], report["logged"], report["even_split"]
    so_far = " so far" if report["provisional"] else ""
    rate = _PHRASES[goal].format(as_rate(logged["value"], goal))
    first = f"The logged policy earned {rate}{so_far}"
    if even["value"] is None:
        return f"{first}. This log cannot tell what an even split would have earned."
    text = (
        f"{first}, and an even split would have earned about {as_rate(even['value'], goal)} "
        f"({as_interval(even['low'], even['high'], goal)})."
    )
    if report["provisional"] or logged["low"] is None:
        return text
    if logged["low"] > even["high"]:
        return f"{text} The logged policy did better."
    if logged["high"] < even["low"]:
        return f"{text} An even split would have done better."
    return f"{text} The log does not show which is better."
