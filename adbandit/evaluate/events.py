"""Logs of events, in which a click or an order has a row of its own beside that of its show."""

import re
import shlex

import numpy as np

from adbandit.evaluate.log import Note
from schemas.campaign import Goal
from schemas.errors import UserError
from schemas.tables.column import Column
from schemas.tables.headings import listed, word_of
from worker.core.table import Floats, Ints, Mask

# A word may follow others, as in banner_click, but not a denial, as in no_click.
_LEAD = r"(?!no[nt]?[\W_])(.*[\W_]|ad|page)?"
_KINDS = {
    "shows": re.compile(f"{_LEAD}(imp|impressions?|view(s|ed)?|shown?|served?|sen[dt]|exposure)"),
    "clicks": re.compile(f"{_LEAD}click(s|ed)?"),
    "conversions": re.compile(f"{_LEAD}(conversions?|converted|purchase[sd]?|orders?)"),
}
# A column with more values than this holds something else, such as amounts.
_MOST_KINDS = 1000
# A log starts at some time, so a few of its clicks are for shows that came before it.
_LEAST_JOINED = 0.9


def find_events(candidates: list[Column], ours: dict[str, Column]) -> Column | None:
    """The column that tells the rows of shows from those of rewards. Only ids can join them."""
    events = next(filter(holds_events, [ours["reward"], *candidates]), None)
    if events and "impression_id" not in ours:
        raise _unjoined(events, "no id")
    return events


def holds_events(column: Column) -> bool:
    if len(column.values) > _MOST_KINDS:
        return False
    has_rewards = _is(column, "clicks").any() or _is(column, "conversions").any()
    return bool(has_rewards and _is(column, "shows").any())


def events_as_rewards(column: Column, goal: Goal | None, on_note: Note) -> tuple[Goal, Floats]:
    """With no goal, the clicks count, or the conversions if there are no clicks."""
    goal = goal or ("clicks" if _is(column, "clicks").any() else "conversions")
    counts = _is(column, goal)
    if not counts.any():
        raise column.error(f"has no {goal}. Its events are {listed(column.values)}")
    names = [column.values[code] for code in np.flatnonzero(counts)]
    on_note(f"The rows with {listed(names)} under {column.heading!r} count as {goal}.")
    return goal, counts[column.codes].astype(float)


def rows_with_a_show(events: Column, ids: Column, shows: Ints, on_note: Note) -> Mask:
    """Rows of one id, slot and ad have the same number in `shows`."""
    is_show = _is(events, "shows")[events.codes]
    has_show = np.isin(shows, shows[is_show])
    is_reward = (_is(events, "clicks") | _is(events, "conversions"))[events.codes]
    joined = has_show[is_reward].mean()
    if joined == 0 and word_of(ids.heading) == "impressionid":
        on_note("No click or order has the id of a show, so each row counts as an ad shown.")
        return np.ones(events.rows, bool)
    if joined < _LEAST_JOINED:
        raise _unjoined(events, f"only {joined:.0%} of the rewards have the id and ad of a show")
    if strays := np.count_nonzero(~has_show):
        on_note(f"{strays:,} rows are events that belong to no show, and are left out.")
    return has_show


def _unjoined(events: Column, problem: str) -> UserError:
    return events.error(
        f"has shows and their rewards in rows of their own, but {problem}. Name the id that joins "
        "them with --column impression_id=NAME. If each row is an ad shown, give --column event= "
        f"and, if no other column holds the reward, --column reward={shlex.quote(events.heading)}"
    )


def _is(column: Column, kind: str) -> Mask:
    """For each distinct value."""
    return np.array([bool(_KINDS[kind].fullmatch(each.strip().lower())) for each in column.values])
