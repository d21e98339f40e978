"""Telling the three kinds of file apart: a scenario, a click file and a log."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adbandit.evaluate.columns import names_a_log
from adbandit.evaluate.log import Log, settled
from adbandit.evaluate.reader import read_log
from adbandit.evaluate.source import is_parquet, open_source
from adbandit.simulator.compare import Player
from adbandit.simulator.evenness import evenly_drawn
from adbandit.simulator.play import play_scenario, play_table
from adbandit.simulator.replay import Replay, replay_of
from adbandit.simulator.scenario import load_scenario
from producer.click_file import ClickFile
from schemas.campaign import Goal
from schemas.errors import UserError


class LogOptions(NamedTuple):
    mappings: Sequence[str] = ()
    goal: Goal | None = None
    include_open: bool = False


def load(
    path: Path,
    batch: int | None,
    segmented: bool,
    of_log: LogOptions,
    on_note: Callable[[str], None],
) -> Player | Replay:
    if path.suffix.lower() == ".toml":
        if batch:
            raise UserError("--batch is for click files; a scenario has impressions_per_tick")
        if any(of_log):
            raise UserError("--column, --reward and --include-open are for logs, not for scenarios")
        scenario = load_scenario(path)
        play = partial(play_scenario, scenario, segmented=segmented)
        return Player(play, scenario.names, scenario.goal)
    if not (any(of_log) or is_parquet(path)):
        try:
            return _click_file(path, batch or 1, on_note)
        except UserError:
            if not names_a_log(open_source(path, ()).headings):
                raise
    log = read_log(path, of_log.mappings, of_log.goal, on_note)
    try:
        usable, notes = _usable(log, of_log.include_open)
        return replay_of(usable, batch, segmented)._replace(rows=len(log), notes=notes)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _click_file(path: Path, batch: int, on_note: Callable[[str], None]) -> Player:
    clicks = ClickFile(path)
    for note in clicks.notes:
        on_note(note)
    table = np.fromiter(clicks, np.dtype((bool, len(clicks.arms))), clicks.rows).astype(bool)
    return Player(partial(play_table, table, batch), clicks.arms)


def _usable(log: Log, include_open: bool) -> tuple[Log, list[str]]:
    """And a sentence for each kind of row that is left out."""
    kept = settled(log, include_open)
    first_slots, notes = kept.log.first_slots(), kept.notes
    if len(first_slots) < len(kept.log):
        notes.append("Only the first slot of each impression is replayed.")
    even = evenly_drawn(first_slots)
    if len(even) < len(first_slots):
        notes.append("Only the rows that were set aside for an even split are replayed.")
    if not log.has_probabilities:
        notes.append("The log has no probabilities, but its counts are like an even split's.")
    return even, notes
