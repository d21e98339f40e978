"""Between a decision and its record, which schemas.events.Decision describes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product, zip_longest
from json.encoder import encode_basestring as quoted
from typing import Any

from pydantic_core import from_json, to_json

from schemas import events
from schemas.campaign import POLICY_NAMES, SEGMENT, Campaign
from schemas.times import epoch_ms, rfc3339
from worker.core.context import Value, Values
from worker.core.model import AGREED, HELD, NO_ARM, UNIT_WEIGHT, Decision, Show

_BOOLEANS = ("false", "true")
_HOLDOUTS = ('"holdout":false', '"holdout":true', '"holdout":true,"agreed":true')
_FLAGS = {
    (policy, stale, holdout, not_shown): (
        f'"policy":"{policy}","stale":{_BOOLEANS[stale]},{_HOLDOUTS[holdout]},'
        f'"not_shown":{_BOOLEANS[not_shown]}'
    )
    for policy in POLICY_NAMES
    for stale, holdout, not_shown in product((False, True), (0, HELD, AGREED), (False, True))
}
_NO_SEGMENT = '"segment":null'
_MUTABLE_FIELDS = ("context", "arms", "probabilities", "weights", "rivals", "not_shown_slots")
# A batch has few different times, and writing one out is slow.
_time = lru_cache(maxsize=1024)(rfc3339)


class DecisionWriter:
    """Puts the JSON together by hand, since that is done for every impression."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        self._own = f'"campaign":{quoted(campaign.name)},"generation":{campaign.generation}'
        self._arms = list(map(quoted, campaign.arms))
        self._viewers = _ViewerWriter(Values())

    def write(
        self,
        ids: Sequence[str],
        decisions: Sequence[Decision],
        values: Values,
        eligible: Sequence[str],
    ) -> list[bytes]:
        """`eligible` is what `EligibleWriter` gave for each decision."""
        # Decisions with the same shows share the very tuple, and its id is quicker to look up.
        written: dict[int, str] = {}
        records = []
        for impression_id, (shows, partition, offset, _, _), among in zip(
            ids, decisions, eligible, strict=True
        ):
            if not (shared := written.get(id(shows))):
                shared = written[id(shows)] = self._shows(shows, values)
            records.append(
                f'{{"impression_id":{quoted(impression_id)},{shared}{among},'
                f'"source":{{"partition":{partition},"offset":{offset}}}}}'.encode()
            )
        return records

    def as_dicts(
        self, ids: Sequence[str], decisions: Sequence[Decision], values: Values
    ) -> list[dict[str, Any]]:
        """What `write` gives without `eligible`, as a reader of the topic would parse it."""
        distinct = {id(decision.shows): decision.shows for decision in decisions}
        written = "},{".join([self._shows(shows, values) for shows in distinct.values()])
        parsed = from_json(f"[{{{written}}}]", cache_strings="keys")
        fields = dict(zip(distinct, parsed, strict=True))
        records = [
            {
                "impression_id": impression_id,
                **fields[id(shows)],
                "source": {"partition": partition, "offset": offset},
            }
            for impression_id, (shows, partition, offset, _, _) in zip(ids, decisions, strict=True)
        ]
        if len(distinct) < len(records):
            # The caller may change one record, which must leave the others as they are.
            for name in _MUTABLE_FIELDS:
                for record in records if f'"{name}":' in written else ():
                    if name in record:
                        record[name] = record[name].copy()
        return records

    def _shows(self, shows: Sequence[Show], values: Values) -> str:
        arm, chance, held, rival, weight, context, policy, stale, gave_up = shows[0][:9]
        at, span, start, lineup, slot, cohort, conversion_window, needs_slot = shows[0][9:]
        if context and values is not self._viewers.values:
            self._viewers = _ViewerWriter(values)
        more = self._viewers.write(context) if context else _NO_SEGMENT
        if weight != UNIT_WEIGHT:
            more += f',"weight":{weight / UNIT_WEIGHT}'
        if rival != NO_ARM:
            more += f',"rival":{self._arms[rival]}'
        if lineup:
            more += f',"lineup":{lineup}'
        if cohort:
            more += f',"cohort":{cohort}'
        if conversion_window:
            more += f',"conversion_window_ends_at":"{_time(at + conversion_window)}"'
        if slot:
            gave_up = gave_up and all(show.not_shown for show in shows)
            more += self._slots(shows if arm != NO_ARM else (), gave_up)
            more += ',"needs_slot":true' * needs_slot
        if arm == NO_ARM:
            name, digits = "null", f'null,"reason":"{events.NO_ELIGIBLE_ARM}"'
        else:
            name, digits = self._arms[arm], _digits(chance)
        return (
            f'{self._own},"arm":{name},"probability":{digits},'
            f"{_FLAGS[policy, stale, held, gave_up]},{more},"
            f'"decided_at":"{_time(at)}","feedback_from":"{_time(start)}",'
            f'"window_ends_at":"{_time(at + span)}"'
        )

    def _slots(self, shows: Sequence[Show], none_shown: bool) -> str:
        names, arms, chances, is_usual = self._arms, "", "", True
        for show in shows:
            arms += f",{names[show.arm]}"
            chances += f",{_digits(show.probability)}"
            is_usual = is_usual and show.weight == UNIT_WEIGHT and not show.not_shown
        text = f',"arms":[{arms[1:]}],"probabilities":[{chances[1:]}]'
        if shows and shows[0].rival != NO_ARM:
            text += f',"rivals":[{",".join([names[show.rival] for show in shows])}]'
        if not is_usual:
            text += f',"weights":{[show.weight / UNIT_WEIGHT for show in shows]}'
            if not none_shown and (slots := [show.slot for show in shows if show.not_shown]):
                text += f',"not_shown_slots":{slots}'
        return text

    def refuse(
        self, impression_id: str, reason: str, now: int, source: tuple[int, int], slots: int = 1
    ) -> bytes:
        """An answer that is not stored, and so must not name an ad."""
        choice = NO_ARM, 0, False, NO_ARM, UNIT_WEIGHT, ()
        show = Show(*choice, self._campaign.policy, True, False, now, 0, now, slot=int(slots > 1))
        [record] = self.write([impression_id], [Decision((show,), *source)], Values(), [""])
        return to_json(from_json(record) | {"reason": reason})


@lru_cache(maxsize=4096)
def _digits(chance: float) -> str:
    digits = f"{chance:.7g}"
    return "1.0" if digits == "1" else digits


class _ViewerWriter:
    """Writes each value once, since nearly every viewer has another combination of them."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self._members = ["", *(f"{quoted(name)}:{quoted(label)}" for name, label in values.names)]
        self._segments = frozenset(values.of(SEGMENT).values())

    def write(self, context: Sequence[int]) -> str:
        members, segment = self._members, _NO_SEGMENT
        if len(context) == 1 and context[0] in self._segments:
            return members[context[0]]
        if found := self._segments.intersection(context):
            [number] = found
            segment, context = members[number], [other for other in context if other != number]
        return f'{segment},"context":{{{",".join([members[number] for number in context])}}}'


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
