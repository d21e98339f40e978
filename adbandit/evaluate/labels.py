"""Columns of names: the ad shown, the eligible ads, and the viewer's attributes."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from adbandit.cells import as_text
from adbandit.evaluate.log import Attribute
from adbandit.evaluate.numbers import is_blank
from adbandit.evaluate.source import Cells
from adbandit.ordering import natural_order
from schemas.limits import MAX_ARMS_EVER, MAX_NAME_LENGTH
from schemas.values import as_number, as_words
from worker.core.context import Attributes
from worker.core.table import Ints, Mask

_GUARD = re.compile(r"(^|;)'(?=[\s\"]*[=+\-@])")
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_SEPARATORS = re.compile("[|;,]")
_MOST_NUMBERS_AS_CATEGORIES, _BINS = 32, 8
_MOST_LABELS = 200


class Ads(NamedTuple):
    names: list[str]
    arms: Ints
    sets: Mask
    eligible: Ints
    is_known: Mask
    """Of each row. Where the eligible ads are unknown, the set holds every ad."""


def read_ads(shown: Cells, listed: Cells | None, is_protected: bool) -> Ads:
    """`is_protected` says that names are written so that a spreadsheet leaves them alone."""
    labels = _labels(shown.values, is_protected)
    if None in labels:
        problem = f"is not an ad's name of 1 to {MAX_NAME_LENGTH} characters"
        raise shown.refuse(labels.index(None), problem)
    arms = list(filter(None, labels))
    known, label = {*arms}, cache(lambda name: _labels([name], is_protected)[0])
    lists = [
        list(filter(None, map(label, _listed(value, known))))
        for value in (listed.values if listed else [None])
    ]
    names = sorted(known.union(*lists), key=natural_order)
    if len(names) > MAX_ARMS_EVER:
        raise shown.fault(0, f"there are {len(names):,} different names, too many to be ads")

    numbers = {name: number for number, name in enumerate(names)}
    sets, lengths = np.zeros((len(lists), len(names)), bool), np.array(list(map(len, lists)))
    members = np.fromiter(map(numbers.__getitem__, chain.from_iterable(lists)), np.int64)
    sets[np.arange(len(lists)).repeat(lengths), members] = True
    sets[lengths == 0] = True
    eligible = listed.codes if listed else np.zeros(len(shown.codes), np.int64)
    by_row = np.array([numbers[name] for name in arms])[shown.codes]
    if listed and len(strays := np.flatnonzero(~sets[eligible, by_row])):
        row = int(strays[0])
        raise listed.fault(row, f"the ad that was shown, {names[by_row[row]]!r}, is not listed")
    return Ads(names, by_row, sets, eligible, (lengths > 0)[eligible])


def read_attribute(cells: Cells, is_protected: bool) -> Attribute:
    """A number with many values is cut into bins. Of many labels, the rarest count as unknown."""
    labels = _labels(cells.values, is_protected)
    known = [label for label in labels if label and not is_blank(label)]
    if len(known) > _MOST_NUMBERS_AS_CATEGORIES and None not in map(as_number, known):
        labels = _binned(labels, cells.codes)
    numbers = {label: number for number, label in enumerate(dict.fromkeys([None, *labels]))}
    values = np.array([numbers[label] for label in labels])[cells.codes]
    common = np.argsort(-np.bincount(values, minlength=len(numbers))[1:], kind="stable") + 1
    names = [label or "" for label in numbers]
    kept = sorted(common[:_MOST_LABELS].tolist(), key=lambda code: natural_order(names[code]))
    renumbered = np.zeros(len(numbers), np.int64)
    renumbered[kept] = np.arange(len(kept)) + 1
    return Attribute([None, *(names[code] for code in kept)], renumbered[values])


def read_slots(cells: Cells) -> Ints:
    """Numbered from 0 in their order, whether the log counts from 0 or 1, or gives names."""
    labels = [label or "" for label in _labels(cells.values, is_protected=False)]
    ranks = {label: rank for rank, label in enumerate(sorted({*labels}, key=natural_order))}
    slots: Ints = np.array([ranks[label] for label in labels])[cells.codes]
    return slots


def _labels(values: list[Any], is_protected: bool) -> list[str | None]:
    # Protection can make a name longer than a name may be, so it comes off first.
    plain = (value and _unprotected(value) for value in values) if is_protected else values
    return [word and (word.strip() or None) for word in as_words(plain)]


def _unprotected(text: str) -> str:
    """The name that an export writes as this text. Control characters stay spelled out."""
    plain = _GUARD.sub(r"\1", text)
    return next((name for name in (plain[1:], plain) if as_text(name) == text), text)


def _listed(value: object, known: set[str]) -> Sequence[str | None]:
    """From a list, from JSON, from how Python or SQL print one, or from a|b|c."""
    if isinstance(value, tuple):
        return value
    text = str(value).strip()
    if value is not None and text in known:
        return [text]
    return [] if is_blank(text) else as_words(_parsed_list(text))


def _parsed_list(text: str) -> list[object]:
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
        # NumPy prints a list without commas, and Python would join such names into one.
        if quoted := _QUOTED.findall(text):
            return [single or double for single, double in quoted]
    return [name.strip(" '\"") for name in _SEPARATORS.split(text.strip("[]{}()"))]


def _binned(labels: list[str | None], codes: Ints) -> list[str | None]:
    numbers = np.array(list(map(as_number, labels)), float)[codes]
    shares = np.arange(1, _BINS) / _BINS
    edges = np.unique(np.nanquantile(numbers, shares, method="higher")).tolist()
    contexts = [{"number": label} for label in labels]
    return [
        bin_ for _, bin_ in Attributes({"number": edges}).viewers([None] * len(labels), contexts)
    ]
