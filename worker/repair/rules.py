"""The counting rules of decide.lua and feedback.lua, applied to one impression's whole story.

Their outcome depends on what the topics hold, never on the order in which workers read it. That
is what lets a recount match Redis exactly.
"""

from collections.abc import Iterable
from typing import NamedTuple

from worker.policies.evidence import delay_bins
from worker.repair.spool import Published
from worker.repair.sums import Sums
from worker.store.packing import CLICK, NO_ARM, SKIPPED, STALE, WITHDRAWN, Signal, Stored


class Ending(NamedTuple):
    last: Stored | None
    """The latest decision for this id, with its feedback applied."""
    unmatched: list[Signal]
    overruled: list[Published]
    """Decisions that contradict one that reached the topic earlier."""


def play_out(
    sums: Sums, remembered: Stored | None, decisions: Iterable[Published], signals: Iterable[Signal]
) -> Ending:
    """Add a story to `sums`. `remembered` is a decision that they include already."""
    standing = [remembered] if remembered else []
    overruled: list[Published] = []
    for published in decisions:
        decision = sums.numbered(published)
        known = [*standing, *(other.stored for other in overruled)]
        if any(decision.identity == other.identity for other in known):
            continue
        # An id that comes again after it was forgotten is a new impression.
        if any(_overlap(decision, other) for other in standing):
            overruled.append(published)
        else:
            standing.append(decision)
            _show(sums, decision)
    standing.sort(key=lambda decision: decision.decided_at)

    unmatched = []
    for signal in signals:
        index = next(
            (i for i, d in enumerate(standing) if signal.appended <= d.feedback_until), None
        )
        sums.outcomes["time_replaced"] += signal.time_replaced
        if signal.kind == SKIPPED:
            sums.outcomes["skipped"] += 1
        elif index is None or signal.appended < standing[index].feedback_from:
            sums.outcomes["unmatched"] += signal.kind == CLICK
            too_late = bool(standing) and index is None
            sums.outcomes["after_grace"] += too_late and signal.kind == CLICK
            unmatched.append(signal)
        elif signal.kind == CLICK:
            standing[index] = _click(sums, standing[index], signal)
        else:
            standing[index] = _withdraw(sums, standing[index])
    return Ending(standing[-1] if standing else None, unmatched, overruled)


def _overlap(one: Stored, other: Stored) -> bool:
    return one.decided_at <= other.feedback_until and other.decided_at <= one.feedback_until


def _is_counted(decision: Stored) -> bool:
    return decision.arm != NO_ARM and not decision.flags & (STALE | WITHDRAWN)


def _show(sums: Sums, decision: Stored) -> None:
    if decision.flags & STALE:
        sums.outcomes["stale"] += 1
    elif decision.arm == NO_ARM:
        sums.outcomes["no_arm"] += 1
    elif decision.flags & WITHDRAWN:
        sums.outcomes["not_shown"] += 1
    else:
        sums.count(decision, shown=1, clicks=0)


def _click(sums: Sums, decision: Stored, click: Signal) -> Stored:
    happened = click.happened if click.happened >= decision.feedback_from else click.first_appended
    if happened > decision.decided_at + decision.window:
        sums.outcomes["late"] += 1
        return decision
    earlier_bin = decision.delay_bin
    sums.outcomes["credited" if earlier_bin is None else "duplicate"] += 1
    delay_bin = int(delay_bins((click.appended - decision.decided_at) / 1000))
    if earlier_bin is not None and earlier_bin <= delay_bin:
        return decision
    if _is_counted(decision):
        sums.delays[delay_bin] += 1
        if earlier_bin is None:
            sums.count(decision, shown=0, clicks=1)
        else:
            sums.delays[earlier_bin] -= 1
    return decision._replace(delay_bin=delay_bin)


def _withdraw(sums: Sums, decision: Stored) -> Stored:
    if not _is_counted(decision):
        return decision
    sums.outcomes["not_shown"] += 1
    sums.count(decision, shown=-1, clicks=-(decision.delay_bin is not None))
    if decision.delay_bin is not None:
        sums.delays[decision.delay_bin] -= 1
    return decision._replace(flags=decision.flags | WITHDRAWN)
