"""Small logs whose true rates are known."""

import csv

import numpy as np

from schemas.times import rfc3339

START = 1_800_000_000_000


def drawn(chances, rates, rows, seed=0):
    """The columns of a log. Each table has a column per ad, and one row or a row per impression."""
    rng = np.random.default_rng(seed)
    chances, rates = (np.broadcast_to(t, (rows, np.shape(t)[-1])) for t in (chances, rates))
    arms = (chances.cumsum(axis=1)[:, :-1] <= rng.random((rows, 1))).sum(axis=1)
    shown = np.arange(rows), arms
    return {
        "arm": [chr(ord("A") + arm) for arm in arms],
        "probability": chances[shown].tolist(),
        "clicked": (rng.random(rows) < rates[shown]).astype(int).tolist(),
    }


def times(rows):
    return [rfc3339(START + 1000 * row) for row in range(rows)]


def written(folder, columns, name="log.csv"):
    with (path := folder / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def shuffled(columns):
    order = np.random.default_rng(0).permutation(len(columns["arm"]))
    return {name: [cells[row] for row in order] for name, cells in columns.items()}
