"""Which column of a log holds what: as `--column` says, or else as its heading suggests."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from schemas.campaign import SEGMENT, Goal
from schemas.errors import UserError
from schemas.reading.vocabulary import CLICKED_NAMES, REWARD_NAMES
from schemas.tables.headings import AD, listed, word_of
from schemas.tables.table import FileRow, TableFile, usual_width

_CONTEXT, _CATEGORY = "context", "category"
# These match the `word_of` a heading. Of the patterns for one of our names, the first that matches
# any heading decides.
_HEADINGS = {
    "arm": (
        *("arm", f"(shown|chosen)?{AD}(id|shown|chosen)?", f"{AD}name", "group|version"),
        "(test|ab|experiment|treatment)(group|variant|arm)",
    ),
    "probability": ("probability", "(action|logging)?(prob(ability)?|propensity(score)?)|pscore|p"),
    "reward": ("reward", "|".join(REWARD_NAMES)),
    "clicked": ("clicked", "|".join(map(word_of, CLICKED_NAMES))),
    "conversions": ("conversions", "conversion|(is|has)?converted|orders|purchased?"),
    "revenue": ("revenue",),
    "cost": (),
    "clicked_at": ("click(ed)?(at|time|timestamp|ts|date)",),
    "event": ("event(type|name)?",),
    "time": ("time", "timestamp|datetime|ts|(event|impression)time|(shown|decided)at"),
    "date": ("date",),
    "slot": ("slot", "position"),
    "eligible_arms": ("eligiblearms", "eligible(ads|set)?"),
    "impression_id": ("impressionid",),
    "holdout": ("holdout", "isholdout"),
    "policy": ("policy",),
    "window_open": ("windowopen",),
}
SHOWS = (
    "(n|num|numberof|total|sum|ad)?(impressions|impressioncount|imprs?|imps|impressionen|impresiones"
    "|einblendungen|shows|timesshown|sends|recipients|trials|exposures|visitors)(count|total|sum)?"
)
# Columns that are not used, but can show that the rows are not what they seem.
_SIGNS = {
    "impressions": f"{SHOWS}|(n|num|total|page|ad|unique|emails?)?"
    "(views|visits|sessions|users|shown|served|sent|delivered|reach|count|cnt|freq|frequency|n)",
    "period": "day|week|month|hour|period|dt|datum|(report|event|stat|week|month)(date|start)",
    "currency": "(order|revenue|transaction)?(currency(code)?|ccy|cur|währung|devise|moneda)",
    "event": "(event|record|row|action|activity|interaction)(type|name|kind)?|type|kind",
    "impression_id": "(request|req|auction|bid|decision|imp|show|view|event|session|user|visitor)?"
    "(uu)?id|impression|request|visitor|user",
}
_ATTRIBUTE = re.compile(
    r"(user|viewer|context)feature.*|(user|viewer)?(segment|audience|device(type)?|platform|browser"
    r"|os|country|region|city|language|locale|gender|age(group)?|channel|placement)"
)
_OTHER_WORDS = {"eligible": "eligible_arms", "clicks": "clicked"}
_OF_GOAL: dict[Goal, str] = {
    "clicks": "clicked",
    "conversions": "conversions",
    "revenue": "revenue",
}
_REWARDS = ("cost", "reward", *_OF_GOAL.values(), "clicked_at", "event")
_REWARDS_FOR: dict[Goal | None, tuple[str, ...]] = {
    None: _REWARDS,
    "clicks": ("clicked", "cost", "reward", "clicked_at", "event"),
    "conversions": ("conversions", "cost", "reward", "event"),
    "revenue": ("revenue", "cost", "reward"),
}
_OF_EXPORTS = {"impression_id", "arm", "probability", "eligible_arms", "window_open"}


@dataclass(frozen=True)
class LogColumns:
    """Columns are numbered from 0."""

    ours: dict[str, int]
    context: dict[str, int]
    categories: set[str]
    """The attributes that are never numbers."""
    signs: dict[str, list[int]]
    """It lacks each kind that the user says the log does not have."""
    reward_as: str
    """Which of our names the reward was found under."""
    goal: Goal | None
    """None if only the rewards themselves can tell."""
    is_export: bool
    notes: list[str]

    @property
    def numbers(self) -> set[int]:
        return {*self.ours.values(), *self.context.values()}.union(*self.signs.values())


def find_header(table: TableFile, mappings: Sequence[str]) -> FileRow:
    """Titles may stand above it. If no row names a log's columns, an error will list these."""
    if not table.separator:
        return table.head[0]
    for row in table.head:
        if names_a_log(row.cells, mappings):
            return row
    return next(row for row in table.head if len(row.cells) >= usual_width(table.head))


def names_a_log(headings: Sequence[str], mappings: Sequence[str] = ()) -> bool:
    """Whether this row could be the header, since it names the ad and a reward."""
    given = dict(map(_split, mappings))

    def has(name: str) -> bool:
        if name in given:
            return bool(_named(headings, given[name]))
        return bool(_matching(headings, *_HEADINGS[name]))

    return has("arm") and any(map(has, _REWARDS))


def find_columns(headings: Sequence[str], mappings: Sequence[str], goal: Goal | None) -> LogColumns:
    """Each mapping is OURS=THEIRS. With nothing after the sign, the log has no such column."""
    pairs = list(map(_split, mappings))
    given = {
        ours: [_one(headings, ours, theirs)] if theirs else []
        for ours, theirs in pairs
        if ours in _HEADINGS or ours in _SIGNS
    }
    context, categories = _given_context(headings, pairs)
    taken = set(context.values()).union(*given.values())
    free = ["" if column in taken else heading for column, heading in enumerate(headings)]
    found = {name: given.get(name, _matching(free, *_HEADINGS[name])) for name in _HEADINGS}
    signs = {name: given.get(name, _matching(free, _SIGNS[name])) for name in _SIGNS}
    signs = {name: columns for name, columns in signs.items() if given.get(name) != []}

    rewards = [name for name in _REWARDS_FOR[goal] if found[name]]
    reward = min(rewards, key=lambda name: name not in given, default="reward")
    # Clicks are of use beside any other reward.
    unused = {*_REWARDS} - {reward, "clicked"}
    ours = {
        name: _only(headings, name, columns)
        for name, columns in found.items()
        if columns and name not in unused
    }
    _require_arm_and_reward(headings, "arm" in ours, reward in ours, goal)
    ours["reward"] = ours.pop(reward)
    if "date" in ours and "time" not in ours:
        day = ours.pop("date")
        if "time" not in given:
            ours["time"] = day
    if "impression_id" in ours:
        del signs["impression_id"]

    is_export = {*headings} >= _OF_EXPORTS
    if not any(name == _CONTEXT for name, _ in pairs):
        context = _guessed_context(free, is_export) | context
    goal = goal or _goal_of(reward, headings[ours["reward"]])
    notes = [] if is_export else _notes(headings, ours, context, taken)
    return LogColumns(ours, context, categories, signs, reward, goal, is_export, notes)


def _only(headings: Sequence[str], name: str, columns: list[int]) -> int:
    if len(columns) > 1:
        raise UserError(
            f"either of {listed([headings[column] for column in columns])} could be the "
            f"{name}. Say which, as in --column {name}={shlex.quote(headings[columns[0]])}"
        )
    return columns[0]


def _goal_of(reward_as: str, heading: str) -> Goal | None:
    for goal, name in _OF_GOAL.items():
        if reward_as == name or _matching([heading], *_HEADINGS[name]):
            return goal
    return None


def _require_arm_and_reward(
    headings: Sequence[str], has_arm: bool, has_reward: bool, goal: Goal | None
) -> None:
    lacking = {} if has_arm else {"which ad was shown": "--column arm=NAME"}
    if not has_reward:
        lacking[f"the {goal or 'reward'}"] = "--column reward=NAME"
    if lacking:
        of_costs = "" if has_reward else " A cost, of which less is better, is --column cost=NAME."
        raise UserError(
            f"no column is known to hold {' or '.join(lacking)}. Give {' '.join(lacking.values())}."
            f"{of_costs} The columns are {listed(headings)}"
        )


def _split(mapping: str) -> tuple[str, str]:
    ours, sign, theirs = (part.strip() for part in mapping.partition("="))
    ours = _OTHER_WORDS.get(ours, ours)
    names = dict.fromkeys([*_HEADINGS, *_SIGNS, SEGMENT, _CATEGORY, _CONTEXT])
    if not sign or not (ours in names or ours.startswith(f"{_CONTEXT}.")):
        raise UserError(
            f"--column {mapping}: write OURS=THEIRS, such as arm=item_id. OURS is one of "
            f"{', '.join(names)} and context.NAME"
        )
    return ours, theirs


def _matching(headings: Sequence[str], *patterns: str) -> list[int]:
    words = list(enumerate(map(word_of, headings)))
    for pattern in patterns:
        if columns := [column for column, word in words if re.fullmatch(pattern, word)]:
            return columns
    return []


def _named(headings: Sequence[str], theirs: str) -> list[int]:
    exact = [column for column, heading in enumerate(headings) if heading == theirs]
    return exact or [n for n, each in enumerate(headings) if word_of(each) == word_of(theirs) != ""]


def _one(headings: Sequence[str], ours: str, theirs: str) -> int:
    if len(columns := _named(headings, theirs)) != 1:
        raise UserError(
            f"--column {ours}={theirs}: {'several columns have' if columns else 'no column has'} "
            f"this name. The columns are {listed(headings)}"
        )
    return columns[0]


def _attribute_in(heading: str) -> str:
    """What follows `context.` or `context_`, if the heading starts with that."""
    return heading[len(_CONTEXT) + 1 :] if re.match(f"{_CONTEXT}[._]", heading) else ""


def _given_context(
    headings: Sequence[str], pairs: list[tuple[str, str]]
) -> tuple[dict[str, int], set[str]]:
    """And which of them are given as categories."""
    context, categories = {}, set()
    for ours, theirs in pairs:
        if ours in (_CONTEXT, _CATEGORY):
            for pattern in filter(None, map(str.strip, theirs.split(","))):
                columns = [n for n, each in enumerate(headings) if fnmatchcase(each, pattern)]
                for column in columns or [_one(headings, ours, pattern)]:
                    name = _attribute_name(headings[column])
                    context[name] = column
                    if ours == _CATEGORY:
                        categories.add(name)
        elif ours == SEGMENT or _attribute_in(ours):
            context[_attribute_in(ours) or ours] = _one(headings, ours, theirs)
    return context, categories


def _attribute_name(heading: str) -> str:
    """`context_feature_0` is a name of its own, like `user_feature_0`."""
    return heading if heading.startswith("context_feature") else _attribute_in(heading) or heading


def _guessed_context(headings: Sequence[str], is_export: bool) -> dict[str, int]:
    # An export may have each attribute twice, since BigQuery takes no dot in a column's name.
    has_dots = is_export and any(each.startswith(f"{_CONTEXT}.") for each in headings)
    return {
        SEGMENT if word_of(heading) == SEGMENT else _attribute_name(heading): column
        for column, heading in enumerate(headings)
        if _attribute_in(heading) or _ATTRIBUTE.fullmatch(word_of(heading))
        if not (has_dots and heading.startswith(f"{_CONTEXT}_"))
    }


def _notes(
    headings: Sequence[str], ours: dict[str, int], context: dict[str, int], given: set[int]
) -> list[str]:
    """A guess is never silent."""
    guessed = [
        f"{headings[column]!r} as the {name}"
        for name, column in ours.items()
        if column not in given and word_of(headings[column]) != word_of(name)
    ]
    if attributes := [headings[column] for column in context.values() if column not in given]:
        guessed.append(f"{listed(attributes)} as context")
    notes = [f"Reading {', '.join(guessed)}. --column changes that."] if guessed else []
    used = {*ours.values(), *context.values()}
    if unused := [each for column, each in enumerate(headings) if each and column not in used]:
        notes.append(
            f"Not used: {listed(unused)}. If one describes the viewer, add --column context=NAME."
        )
    return notes
