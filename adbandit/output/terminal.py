"""Printing. Names come from users, so they are shown as text and never read as markup."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from schemas.printing import printable

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)
# In a pipe or a log there is no edge to wrap at.
for _console in (out, err):
    if not _console.is_terminal:
        _console.width = 200


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def say(message: str, style: str = "") -> None:
    out.print(text(message, style), soft_wrap=True)


def note(message: str, style: str = "dim") -> None:
    """On standard error, so that it never mixes with results."""
    err.print(text(message, style), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def table(*headings: str, left: int = 1) -> Table:
    """The first `left` columns hold text, and the others numbers."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="left" if index < left else "right", overflow="fold")
    return result


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the work done and the work in all."""
    with Progress(console=err, transient=True, disable=not err.is_terminal) as progress:
        task = progress.add_task(label, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
