"""Which column of a log holds what: as `--column` says, or else as its heading suggests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from schemas.campaign import GOALS, SEGMENT, Goal
from schemas.errors import UserError

_CONTEXT = "context"
_AD = "(ad|arm|advert|creative|banner|variant|variation|item|action|treatment|offer|headline)"
# These match a heading in lower case, without its spaces and punctuation. Of the patterns for one
# of our names, the first that matches any heading decides.
_HEADINGS = {
    "arm": ("arm", f"(shown|chosen)?{_AD}(id|shown|chosen)?", f"{_AD}name", "group|version"),
    "probability": ("probability", "(action|logging)?(prob(ability)?|propensity(score)?)|pscore|p"),
    "reward": ("reward", "rewards|outcome"),
    "clicked": ("clicked", "(is|was|has|did)?click(s|ed)?"),
    "conversions": ("conversions", "conversion|(is|has)?converted|orders|purchased?"),
    "revenue": ("revenue",),
    "time": ("time", "timestamp|datetime|ts|(event|impression)time|(shown|decided)at", "date"),
    "slot": ("slot", "position"),
    "eligible_arms": ("eligiblearms", "eligible(ads|set)?"),
    "impression_id": ("impressionid",),
    "holdout": ("holdout", "isholdout"),
    "policy": ("policy",),
    "window_open": ("windowopen",),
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
_OF_EXPORTS = {"impression_id", "arm", "probability", "eligible_arms", "window_open"}
_MOST_LISTED = 20


@dataclass(frozen=True)
class Columns:
    """Columns are numbered from 0."""

    ours: dict[str, int]
    context: dict[str, int]
    goal: Goal | None
    """None if only the rewards themselves can tell."""
    is_export: bool
    notes: list[str]


def names_a_log(headings: Sequence[str], mappings: Sequence[str] = ()) -> bool:
    """Whether this row could be the header, since it names the ad and a reward."""
    given = dict(map(_split, mappings))

    def has(name: str) -> bool:
        return bool(_named(headings, given[name]) if name in given else _guesses(headings, name))

    return has("arm") and any(map(has, ("reward", *_OF_GOAL.values())))


def find_columns(headings: Sequence[str], mappings: Sequence[str], goal: Goal | None) -> Columns:
    """Each mapping is OURS=THEIRS. With nothing after the sign, the log has no such column."""
    pairs = list(map(_split, mappings))
    given = {
        ours: _one(headings, ours, theirs) if theirs else None
        for ours, theirs in pairs
        if ours in _HEADINGS
    }
    ours = {name: column for name, column in given.items() if column is not None}
    context = _given_context(headings, pairs)
    taken = {*ours.values(), *context.values()}
    free = ["" if column in taken else heading for column, heading in enumerate(headings)]
    guesses = {name: _guesses(free, name) for name in _HEADINGS if name not in given}

    reward = _reward(ours, guesses, goal)
    unused = {"reward", "conversions", "revenue"} - {reward}
    for name, columns in guesses.items():
        if len(columns) > 1 and name not in unused:
            raise UserError(
                f"either of {_listed([headings[column] for column in columns])} could be the "
                f"{name}. Say which, as in --column {name}={headings[columns[0]]}"
            )
        if columns and name not in unused:
            ours[name] = columns[0]
    for name, what in (("arm", "which ad was shown"), (reward, f"the {goal or 'reward'}")):
        if name not in ours:
            raise missing(headings, "arm" if name == "arm" else "reward", what)
    ours["reward"] = ours.pop(reward)

    if not any(name == _CONTEXT for name, _ in pairs):
        context = _guessed_context(free) | context
    is_export = {*headings} >= _OF_EXPORTS
    if goal is None:
        heading = [headings[ours["reward"]]]
        goal = next(
            (g for g in GOALS if reward == _OF_GOAL[g] or _guesses(heading, _OF_GOAL[g])), None
        )
    notes = [] if is_export else _notes(headings, ours, context, taken)
    return Columns(ours, context, goal, is_export, notes)


def missing(headings: Sequence[str], ours: str, what: str) -> UserError:
    return UserError(
        f"no column is known to hold {what}. Name it with --column {ours}=NAME. "
        f"The columns are {_listed(headings)}"
    )


def _split(mapping: str) -> tuple[str, str]:
    ours, sign, theirs = (part.strip() for part in mapping.partition("="))
    ours = _OTHER_WORDS.get(ours, ours)
    if not sign or not (ours in (*_HEADINGS, SEGMENT, _CONTEXT) or _attribute_in(ours)):
        raise UserError(
            f"--column {mapping}: write OURS=THEIRS, such as arm=item_id. OURS is one of "
            f"{', '.join(_HEADINGS)}, segment, context and context.NAME"
        )
    return ours, theirs


def _reward(ours: dict[str, int], guesses: dict[str, list[int]], goal: Goal | None) -> str:
    """Our name for the column that is to be the reward."""
    wanted = ["reward", *_OF_GOAL.values()] if goal is None else [_OF_GOAL[goal], "reward"]
    found = [name for name in wanted if name in ours] + [n for n in wanted if guesses.get(n)]
    return found[0] if found else "reward"


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _guesses(headings: Sequence[str], ours: str) -> list[int]:
    words = list(enumerate(map(_word, headings)))
    for pattern in _HEADINGS[ours]:
        if columns := [column for column, word in words if re.fullmatch(pattern, word)]:
            return columns
    return []


def _named(headings: Sequence[str], theirs: str) -> list[int]:
    exact = [column for column, heading in enumerate(headings) if heading == theirs]
    return exact or [n for n, each in enumerate(headings) if _word(each) == _word(theirs) != ""]


def _one(headings: Sequence[str], ours: str, theirs: str) -> int:
    if len(columns := _named(headings, theirs)) != 1:
        raise UserError(
            f"--column {ours}={theirs}: {'several columns have' if columns else 'no column has'} "
            f"this name. The columns are {_listed(headings)}"
        )
    return columns[0]


def _attribute_in(name: str) -> str:
    """What follows `context.`, if the name starts with that."""
    return name.removeprefix(f"{_CONTEXT}.") if name.startswith(f"{_CONTEXT}.") else ""


def _given_context(headings: Sequence[str], pairs: list[tuple[str, str]]) -> dict[str, int]:
    context = {}
    for ours, theirs in pairs:
        if ours == _CONTEXT:
            for pattern in filter(None, map(str.strip, theirs.split(","))):
                columns = [n for n, each in enumerate(headings) if fnmatchcase(each, pattern)]
                for column in columns or [_one(headings, ours, pattern)]:
                    context[_attribute_in(headings[column]) or headings[column]] = column
        elif ours not in _HEADINGS:
            context[_attribute_in(ours) or ours] = _one(headings, ours, theirs)
    return context


def _guessed_context(headings: Sequence[str]) -> dict[str, int]:
    return {
        _attribute_in(heading) or (SEGMENT if _word(heading) == SEGMENT else heading): column
        for column, heading in enumerate(headings)
        if _attribute_in(heading) or _ATTRIBUTE.fullmatch(_word(heading))
    }


def _notes(
    headings: Sequence[str], ours: dict[str, int], context: dict[str, int], given: set[int]
) -> list[str]:
    """A guess is never silent."""
    guessed = [
        f"{headings[column]!r} as the {name}"
        for name, column in ours.items()
        if column not in given and _word(headings[column]) != _word(name)
    ]
    if attributes := [headings[column] for column in context.values() if column not in given]:
        guessed.append(f"{_listed(attributes)} as context")
    notes = [f"Reading {', '.join(guessed)}. --column changes that."] if guessed else []
    used = {*ours.values(), *context.values()}
    if unused := [each for column, each in enumerate(headings) if each and column not in used]:
        notes.append(
            f"Not used: {_listed(unused)}. If one describes the viewer, add --column context=NAME."
        )
    return notes


def _listed(headings: Sequence[str]) -> str:
    more = f" and {len(headings) - _MOST_LISTED:,} more" if len(headings) > _MOST_LISTED else ""
    return ", ".join(repr(heading[:60]) for heading in headings[:_MOST_LISTED]) + more
