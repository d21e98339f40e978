"""Telling the three kinds of file apart: a scenario, a click file and a log."""

from contextlib import closing
from functools import partial
from pathlib import Path

from adbandit.evaluate.columns import find_header, names_a_log
from adbandit.evaluate.log import Log, Note, settled
from adbandit.evaluate.reader import LogOptions, log_of
from adbandit.simulator.compare import Player
from adbandit.simulator.evenness import evenly_drawn
from adbandit.simulator.play import play_scenario, play_table
from adbandit.simulator.replay import LogReplay, replay_of
from adbandit.simulator.scenario import load_scenario
from producer.click_file import ClickFile
from schemas.errors import UserError
from schemas.tables.table import TableFile


def load(
    path: Path,
    batch: int | None,
    segmented: bool,
    of_log: LogOptions,
    on_note: Note,
    include_open: bool = False,
) -> Player | LogReplay:
    is_log = any(of_log) or include_open
    if path.suffix.lower() == ".toml":
        if batch:
            raise UserError("--batch is for click files; a scenario has impressions_per_tick")
        if is_log:
            raise UserError(
                "--column, --reward, --split, --decimal and --include-open are for logs, "
                "not for scenarios"
            )
        scenario = load_scenario(path)
        play = partial(play_scenario, scenario, segmented=segmented)
        return Player(play, scenario.names, scenario.goal)
    with closing(TableFile(path)) as table:
        if not is_log:
            try:
                return _click_file(table, batch or 1, on_note)
            except UserError:
                if not names_a_log(find_header(table, ()).cells):
                    raise
        log = log_of(table, of_log, on_note)
    try:
        usable, notes = _usable(log, include_open, has_split=bool(of_log.split))
        return replay_of(usable, batch, segmented)._replace(rows=len(log), notes=notes)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _click_file(file: TableFile, batch: int, on_note: Note) -> Player:
    clicks = ClickFile(file)
    for note in clicks.notes:
        on_note(note)
    return Player(partial(play_table, clicks.answers, batch), clicks.arms)


def _usable(log: Log, include_open: bool, has_split: bool) -> tuple[Log, list[str]]:
    """And a sentence for each kind of row that is left out."""
    kept = settled(log, include_open)
    first_slots, notes = kept.log.first_slots(), kept.notes
    if len(first_slots) < len(kept.log):
        notes.append("Only the first slot of each impression is replayed.")
    if has_split:
        return first_slots, notes
    even = evenly_drawn(first_slots)
    if len(even) < len(first_slots):
        notes.append("Only the rows that were set aside for an even split are replayed.")
    if not log.has_probabilities:
        notes.append("The log has no probabilities, but its counts are like an even split's.")
    return even, notes
