"""Charts, saved to files."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adbandit.output import terminal
from schemas.campaign import Goal
from schemas.errors import UserError
from schemas.printing import printable
from worker.core.table import Floats

try:
    from matplotlib import rc_context
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
except ModuleNotFoundError:
    raise UserError("--plot needs matplotlib: install adbandit with its [plots] extra") from None


def require_writable(path: Path) -> None:
    """Found out before a long run, and not after it."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"--plot {path}: end the name with .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise UserError(f"--plot {path}: the folder {path.parent} does not exist")


def save_histogram(path: Path, arms: Sequence[str], shown: Mapping[str, Sequence[float]]) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    _histogram(figure.subplots(), arms, shown)
    _save(figure, path)


def save_comparison(
    path: Path,
    arms: Sequence[str],
    shown: Mapping[str, Sequence[float]],
    lost: Mapping[str, Floats],
    shows: int,
    goal: Goal,
) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    curves, bars = figure.subplots(1, 2)
    for policy, so_far in lost.items():
        curves.plot(np.linspace(0, shows, len(so_far)), so_far, label=policy)
    curves.set(title=f"Lost {goal}", xlabel="ads shown")
    _finish(curves)
    _histogram(bars, arms, shown)
    _save(figure, path)


def _histogram(axes: Any, arms: Sequence[str], shown: Mapping[str, Sequence[float]]) -> None:
    ticks, width = np.arange(len(arms)), 0.8 / len(shown)
    for index, (policy, counts) in enumerate(shown.items()):
        axes.bar(ticks - 0.4 + (index + 0.5) * width, counts, width, label=policy)
    step = len(arms) // 40 + 1
    labels = [_shortened(printable(arm)) for arm in arms[::step]]
    axes.set_xticks(ticks[::step], labels, rotation=45, ha="right", parse_math=False)
    axes.set(title="Ads chosen", ylabel="times shown")
    _finish(axes)


def _shortened(name: str) -> str:
    """In the middle, since the names of one campaign tend to differ at the end."""
    return name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}"


def _save(figure: Figure, path: Path) -> None:
    # An SVG keeps its labels as text, for the viewer's own fonts.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(record=True) as raised:
        figure.savefig(path, dpi=110)
    if path.suffix.lower() != ".svg" and any("Glyph" in str(w.message) for w in raised):
        terminal.note("The font lacks some letters of the ads' names. An .svg file shows them.")


def _finish(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
