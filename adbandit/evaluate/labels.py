"""Columns of names: the ad shown, the eligible ads, and the viewer's attributes."""

import json
import re
import shlex
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from adbandit.evaluate.log import LoggedAttribute, Note
from adbandit.output.cells import as_text
from adbandit.output.ordering import natural_order
from schemas.limits import MAX_ARMS_EVER, MAX_NAME_LENGTH
from schemas.tables.column import Column
from schemas.tables.numbers import is_blank
from schemas.values import as_number, as_word
from worker.core.context import Attributes
from worker.core.table import Ints, Mask

_GUARD = re.compile(r"(^|;)'(?=[\s\"]*[=+\-@])")
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_NUMPY_NUMBER = re.compile(r"np\.\w+\((.*?)\)")
_SEPARATORS = re.compile("[|;,]")
# What cannot be seen, and the .0 that pandas gives whole numbers beside a missing one.
_NO_DIFFERENCE = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]|^(\d+)\.0+$")
_MOST_NUMBERS_AS_CATEGORIES, _BINS = 32, 8
_MOST_LABELS = 200


class Ads(NamedTuple):
    names: list[str]
    arms: Ints
    sets: Mask
    eligible: Ints
    is_known: Mask
    """Of each row. Where the eligible ads are unknown, the set holds every ad."""


def read_ads(shown: Column, listed: Column | None, is_export: bool) -> Ads:
    known = {value.strip() for value in shown.values}
    lists = [_listed(value, known) for value in listed.values] if listed else [[]]
    name_of = _names(chain(shown.values, *lists), shown, is_export)
    if not all(arms := [name_of[value] for value in shown.values]):
        problem = f"is not an ad's name of 1 to {MAX_NAME_LENGTH} characters"
        raise shown.refuse(arms.index(""), problem)
    names = sorted({*name_of.values()} - {""}, key=natural_order)
    if len(names) > MAX_ARMS_EVER:
        raise shown.error(f"has {len(names):,} different names, too many to be ads")

    numbers = {name: number for number, name in enumerate(names)}
    sets = np.zeros((len(lists), len(names)), bool)
    for members, texts in zip(sets, lists, strict=True):
        members[[numbers[name] for text in texts if (name := name_of[text])]] = True
    is_known = np.count_nonzero(sets, axis=1) > 0
    sets[~is_known] = True
    eligible = listed.codes if listed else np.zeros(shown.rows, np.int64)
    by_row = shown.each(lambda value: numbers[name_of[value]])
    if listed and len(strays := np.flatnonzero(~sets[eligible, by_row])):
        raise listed.fault(
            strays[0],
            f"the ad that was shown, {names[by_row[strays[0]]]!r}, is not listed. Write lists as "
            "a;b;c, or give --column eligible_arms= if every ad was eligible in every row",
        )
    return Ads(names, by_row, sets, eligible, is_known[eligible])


def read_attribute(
    column: Column, is_export: bool, is_category: bool, on_note: Note
) -> LoggedAttribute:
    """A number with many values is cut into bins. Of many labels, the rarest count as unknown."""
    name_of = _names(column.values, column, is_export)
    labels = [name_of[value] or None for value in column.values]
    known = [label for label in labels if label and not is_blank(label)]
    is_many = len(known) > _MOST_NUMBERS_AS_CATEGORIES
    if is_many and not is_category and None not in map(as_number, known):
        labels = _binned(labels, column.codes)
        on_note(
            f"{column.heading!r} is read as a number, and cut into bins. If it holds codes, give "
            f"--column category={shlex.quote(column.heading)}."
        )
    numbers = {label: number for number, label in enumerate(dict.fromkeys([None, *labels]))}
    values = np.array([numbers[label] for label in labels])[column.codes]
    common = np.argsort(-np.bincount(values, minlength=len(numbers))[1:], kind="stable") + 1
    names = [label or "" for label in numbers]
    kept = sorted(common[:_MOST_LABELS].tolist(), key=lambda code: natural_order(names[code]))
    renumbered = np.zeros(len(numbers), np.int64)
    renumbered[kept] = np.arange(len(kept)) + 1
    return LoggedAttribute([None, *(names[code] for code in kept)], renumbered[values])


def read_slots(column: Column) -> Ints:
    """Numbered from 0 in their order, whether the log counts from 0 or 1, or gives names."""
    name_of = _names(column.values, column, is_export=False)
    ranks = {name: n for n, name in enumerate(sorted({*name_of.values()}, key=natural_order))}
    return column.each(lambda value: ranks[name_of[value]])


def _names(texts: Iterable[str], column: Column, is_export: bool) -> dict[str, str]:
    """The name that each text stands for, or "". Texts that look the same get one name."""
    is_protected = is_export and column.table.separator
    spellings: dict[str, str] = {}
    names = {}
    # The shortest spelling is the plainest.
    for text in sorted(dict.fromkeys(texts), key=lambda text: len(text.strip().encode())):
        # Protection can make a name longer than a name may be, so it comes off first.
        name = (_unprotected(text) if is_protected else text).strip()
        if not is_export:
            plain = _NO_DIFFERENCE.sub(r"\1", unicodedata.normalize("NFKC", name))
            name = spellings.setdefault(" ".join(plain.split()), name)
        names[text] = name if len(name) <= MAX_NAME_LENGTH else ""
    return names


def _unprotected(text: str) -> str:
    """The name that a CSV export writes as this text. Control characters stay spelled out."""
    plain = _GUARD.sub(r"\1", text)
    return next((name for name in (plain[1:], plain) if as_text(name) == text), text)


def _listed(text: str, known: set[str]) -> list[str]:
    """From JSON, from how Python, NumPy or SQL print a list, or from a|b|c."""
    text = text.strip()
    if text in known:
        return [text]
    if is_blank(text):
        return []
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(filter(None, map(as_word, json.loads(text))))
        # NumPy prints a list without commas.
        if quoted := _QUOTED.findall(text):
            return [single or double for single, double in quoted]
        text = _NUMPY_NUMBER.sub(r"\1", text)
        if None not in map(as_number, words := text.strip("[]").split()):
            return [word.removesuffix(".") for word in words]
    return [name.strip(" '\"") for name in _SEPARATORS.split(text.strip("[]{}()"))]


def _binned(labels: list[str | None], codes: Ints) -> list[str | None]:
    numbers = np.array(list(map(as_number, labels)), float)[codes]
    shares = np.arange(1, _BINS) / _BINS
    edges = np.unique(np.nanquantile(numbers, shares, method="higher")).tolist()
    viewer = Attributes({"number": edges}).viewer
    return [dict(viewer(None, {"number": label})).get("number") for label in labels]
