"""Between a decision and its record, which schemas.events.Decision describes."""

from functools import lru_cache
from itertools import zip_longest
from typing import Any

from msgspec.json import Encoder

from schemas import events
from schemas.campaign import SEGMENT, Campaign
from schemas.times import epoch_ms, rfc3339
from worker.core.context import Value, Values
from worker.core.model import AGREED, NO_ARM, UNIT_WEIGHT, Decision, Impression, Show

_as_json = Encoder().encode
# A batch has few different times, and writing one out is slow.
_time = lru_cache(maxsize=1024)(rfc3339)


def record_of(
    campaign: Campaign, impression_id: str, decision: Decision, values: Values
) -> dict[str, Any]:
    """As a reader of the topic would parse it, but without the eligible ads."""
    source = {"partition": decision.partition, "offset": decision.offset}
    fields = _fields_of(campaign, decision.shows, values)
    return {"impression_id": impression_id, **fields, "source": source}


class RecordWriter:
    """For one batch of a campaign's decisions. What alike ones share is written out once."""

    def __init__(self, campaign: Campaign, values: Values) -> None:
        self._campaign, self._values = campaign, values
        self._shared: dict[int, bytes] = {}

    def write(self, impression_id: str, decision: Decision, eligible: bytes) -> bytes:
        """`eligible` is what `EligibleWriter` gave."""
        if not (shared := self._shared.get(id(decision.shows))):
            fields = _fields_of(self._campaign, decision.shows, self._values)
            shared = self._shared[id(decision.shows)] = _as_json(fields)[1:-1]
        own = _as_json(impression_id), shared, eligible, decision.partition, decision.offset
        return b'{"impression_id":%b,%b%b,"source":{"partition":%d,"offset":%d}}' % own


def _fields_of(campaign: Campaign, shows: tuple[Show, ...], values: Values) -> dict[str, Any]:
    """One that has its usual value is left out where it may be."""
    show, arms = shows[0], campaign.arms
    has_arm, decided_at = show.arm != NO_ARM, show.decided_at
    record: dict[str, Any] = {
        "campaign": campaign.name,
        "generation": campaign.generation,
        "arm": arms[show.arm] if has_arm else None,
        "probability": _rounded(show.probability) if has_arm else None,
        "policy": show.policy,
        "stale": show.stale,
        "holdout": show.holdout > 0,
        "not_shown": show.not_shown,
        "segment": None,
        "decided_at": _time(decided_at),
        "feedback_from": _time(show.feedback_from),
        "window_ends_at": _time(decided_at + show.window),
    }
    if not has_arm:
        record["reason"] = events.NO_ELIGIBLE_ARM
    if show.holdout == AGREED:
        record["agreed"] = True
    if show.context:
        context = dict(map(values.by_number.__getitem__, show.context))
        record["segment"] = context.pop(SEGMENT, None)
        if context:
            record["context"] = context
    if show.weight != UNIT_WEIGHT:
        record["weight"] = show.weight / UNIT_WEIGHT
    if show.rival != NO_ARM:
        record["rival"] = arms[show.rival]
    if show.lineup:
        record["lineup"] = show.lineup
    if show.cohort:
        record["cohort"] = show.cohort
    if show.conversion_window:
        record["conversion_window_ends_at"] = _time(decided_at + show.conversion_window)
    if show.slot:
        _add_slots(record, shows, arms)
    return record


def _add_slots(record: dict[str, Any], shows: tuple[Show, ...], arms: list[str]) -> None:
    first, not_shown = shows[0], [show.slot for show in shows if show.not_shown]
    record["not_shown"] = len(not_shown) == len(shows)
    filled = shows if first.arm != NO_ARM else ()
    record["arms"] = [arms[show.arm] for show in filled]
    record["probabilities"] = [_rounded(show.probability) for show in filled]
    if first.needs_slot:
        record["needs_slot"] = True
    if first.rival != NO_ARM:
        record["rivals"] = [arms[show.rival] for show in filled]
    if any(show.weight != UNIT_WEIGHT for show in filled):
        record["weights"] = [show.weight / UNIT_WEIGHT for show in filled]
    if 0 < len(not_shown) < len(shows):
        record["not_shown_slots"] = not_shown


@lru_cache(maxsize=4096)
def _rounded(probability: float) -> float:
    """To the digits that single precision has."""
    return float(f"{probability:.7g}")


def refusal_of(campaign: Campaign, impression: Impression, reason: str, now: int) -> bytes:
    """An answer that is not stored, and so must not name an ad."""
    choice = NO_ARM, 0, False, NO_ARM, UNIT_WEIGHT, ()
    show = Show(*choice, campaign.policy, True, False, now, 0, now, slot=int(impression.slots > 1))
    decision = Decision((show,), impression.partition, impression.offset)
    return _as_json(record_of(campaign, impression.id, decision, Values()) | {"reason": reason})


def read_values(record: events.Decision) -> list[Value]:
    """Those that the decision is counted under."""
    segment = [] if record.segment is None else [(SEGMENT, record.segment)]
    return [*segment, *record.context.items()]


def read_arms(record: events.Decision) -> list[tuple[str | None, str | None]]:
    """Each show's arm and rival."""
    if not record.arms:
        return [(record.arm, record.rival)]
    return list(zip_longest(record.arms, record.rivals or ()))


def read_shows(record: events.Decision) -> list[Show]:
    """With no arm, rival or context, whose numbers depend on the campaign."""
    decided_at, conversions_end = epoch_ms(record.decided_at), record.conversion_window_ends_at
    chances = record.probabilities or [record.probability or 0]
    weights = record.weights or [record.weight] * len(chances)
    return [
        Show(
            NO_ARM,
            chance,
            AGREED if record.agreed and slot == 1 else record.holdout,
            NO_ARM,
            round(weight * UNIT_WEIGHT),
            (),
            record.policy,
            record.stale,
            record.not_shown or slot in record.not_shown_slots,
            decided_at,
            epoch_ms(record.window_ends_at) - decided_at,
            epoch_ms(record.feedback_from),
            record.lineup,
            0 if record.arms is None else slot,
            record.cohort,
            epoch_ms(conversions_end) - decided_at if conversions_end else 0,
            record.needs_slot,
        )
        for slot, (chance, weight) in enumerate(zip(chances, weights, strict=True), start=1)
    ]
