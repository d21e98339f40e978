"""From a record's value to an event, or to the reason why it is not one."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from schemas.campaign import Terms
from schemas.events import Feedback, Impression, Slot
from schemas.limits import MAX_SLOTS
from schemas.money import currency_of
from schemas.reading.event_format import EventFormat, folded
from schemas.reading.fields import TYPE_LOOKALIKES, BadRecordError, FieldReader, Fields, json_start
from schemas.reading.flags import (
    CLICK,
    FLAGS,
    Amounts,
    Guess,
    amounts_in,
    guess,
    is_miss,
    judge_click,
    says_no,
)
from schemas.times import read_time
from schemas.values import Word, as_number, is_blank

Kind = Literal["click", "conversion", "not_shown", "skipped"]

_LONGEST_WORD_QUOTED = 40
MISS, OTHER_TYPE, INVALID, SLOT_ZERO = "miss", "other_type", "invalid", "slot_zero"
"""Causes for which feedback is skipped."""
# Each of these types is a cause of its own. There is no end to the words that a sender may use.
_KNOWN_TYPES = frozenset(
    "view impression refund return cancel chargeback purchase order sale signup".split()  # noqa: SIM905
)
_FROM_ONE = "slot: must be at least 1, since the first slot is 1. Count from 1, or send arm"


class ParsedFeedback(NamedTuple):
    """Times are epoch milliseconds. Skipped feedback needs neither a campaign nor an id."""

    campaign: str
    impression_id: str
    kind: Kind
    happened: int = 0
    first_appended: int = 0
    time_replaced: bool = False
    slot: int = 0
    """Zero if it names none."""
    event_id: str = ""
    value: int = 0
    arm: str = ""
    currency: str = ""
    cause: str = ""
    """Why it is skipped."""
    doubt: str = ""
    """Why every campaign refuses it."""
    fault: str = ""
    """Why a campaign that counts conversions refuses it: it is a bad one, or may be one."""

    @property
    def is_conversion(self) -> bool:
        """A bad one too."""
        return self.kind == "conversion" or (self.kind == "skipped" and bool(self.fault))

    def objection(self, terms: Terms) -> str:
        """Why this campaign refuses it. Empty if it does not."""
        if self.doubt or not terms.conversion_ms:
            return self.doubt
        if self.value and terms.currency and self.currency not in ("", terms.currency):
            return (
                f"currency: is {self.currency}, but the campaign's is {terms.currency}. "
                f"Convert the value to {terms.currency}"
            )
        return self.fault

    def flaw(self, terms: Terms | None) -> str:
        """What to tell its sender: also of a bad conversion that the campaign would only skip."""
        own = self.doubt or self.fault * (self.kind == "skipped")
        return own or (self.objection(terms) if terms else "")

    def refused(self) -> Self:
        """It is counted as skipped, since a repair may read it before it has a dead letter."""
        return self._replace(kind="skipped", cause=self.cause or INVALID)


class _KindFields(BaseModel):
    """As much as is needed to skip a view or a miss, whatever else it has or lacks."""

    type: Word | None = None
    campaign: Any = None


class _SlotField(BaseModel):
    slot: Slot | None = None


class Parser:
    def __init__(self, format_: EventFormat) -> None:
        paths = format_.feedback_fields
        self._default_campaign = format_.default_campaign
        self._type_path = paths.get("type")
        self._entered = {path.partition(".")[0].casefold() for path in paths.values()}

        optional = ["campaign"] if self._default_campaign else []
        self._impression = FieldReader(
            Impression, format_.impression_fields, optional, skips_broken_text=True
        ).read
        self.impression = self._with_default_campaign if optional else self._impression
        # Each of these is checked only where it means something.
        unchecked = *FLAGS, *TYPE_LOOKALIKES, "arms", "slot"
        of_orders = "event_id", "value"
        self._feedback = FieldReader(Feedback, paths, optional, [*unchecked, *of_orders]).read
        self._conversion = FieldReader(Feedback, paths, optional, unchecked).read
        self._kind_fields = FieldReader(_KindFields, paths, also=FLAGS).read
        self._slot_field = FieldReader(_SlotField, paths).read

        click_words = folded(format_.click_types)
        if self._type_path and click_words == ["click"]:
            # The path may lead to a flag, such as `is_click`.
            click_words += ["true", "1"]
        self.kinds: dict[str, Kind] = dict.fromkeys(folded(format_.conversion_types), "conversion")
        self._click_words = {*click_words}
        self.kinds |= dict.fromkeys(click_words, "click")
        self.kinds |= dict.fromkeys(folded(format_.not_shown_types), "not_shown")

    def _with_default_campaign(self, value: bytes | None) -> Fields:
        event = self._impression(value)
        event["campaign"] = event["campaign"] or self._default_campaign
        return event

    def feedback(self, value: bytes | None, appended: int) -> ParsedFeedback:
        try:
            event = self._feedback(value)
            kind, cause = self._stated_kind(event, amounts := amounts_in(event))
            if kind == "conversion":
                event = self._conversion(value)
            slot, arm = (None, "") if kind == "skipped" else self._named_ad(event, value)
        except BadRecordError as bad:
            return self._skipped_despite(bad, value)
        campaign, doubt, fault = str(event["campaign"] or self._default_campaign), "", ""
        if not kind or (kind == "click" and amounts):
            missed, doubt, fault = (judge_click if kind else self._guess)(event, amounts)
            kind, cause = ("skipped", MISS) if missed else ("click", "")
        if kind == "skipped":
            return ParsedFeedback(campaign, "", kind, cause=cause)
        if slot == 0:
            doubt, fault = ("", _FROM_ONE) if kind == "conversion" else (_FROM_ONE, "")
            return ParsedFeedback(
                campaign, "", "skipped", cause=SLOT_ZERO, doubt=doubt, fault=fault
            )

        happened = arrival = first_appended(event["adbandit_first_appended_ms"], appended)
        replaced = False
        if not is_blank(event["timestamp"]):
            stated = read_time(event["timestamp"])
            if stated is None or stated > arrival:
                replaced = kind == "click"
            else:
                happened = stated
        event_id, amount, currency = "", 0, ""
        if kind == "conversion":
            event_id, amount = event["event_id"] or "", event["value"] or 0
            currency = currency_of(event["currency"])
        facts = happened, arrival, replaced, slot or 0, event_id, amount, arm, currency
        return ParsedFeedback(campaign, event["impression_id"], kind, *facts, "", doubt, fault)

    def _named_ad(self, event: Fields, value: bytes | None) -> tuple[int | None, str]:
        """Its slot and its arm. The slot is 0 only where that is all that it says."""
        # In a copy of a decision that has `arms`, `arm` is the first ad whichever was clicked.
        slot, arm = event["slot"], "" if event["arms"] or is_blank(event["arm"]) else event["arm"]
        if slot is None or (type(slot) is int and 1 <= slot <= MAX_SLOTS):
            return slot, arm
        try:
            return self._slot_field(value)["slot"], arm
        except BadRecordError:
            if not arm and as_number(slot) != 0:
                raise
        return None if arm else 0, arm

    def _skipped_despite(self, bad: BadRecordError, value: bytes | None) -> ParsedFeedback:
        """Raises the error, unless the record is one that a campaign may have no use for."""
        try:
            event = self._kind_fields(value)
        except BadRecordError:
            raise bad from None
        kind, cause = self._stated_kind(event, amounts_in(event))
        if kind not in ("skipped", "conversion"):
            raise bad
        campaign = str(event["campaign"] or self._default_campaign or "")
        fault = bad.detail * (kind == "conversion")
        return ParsedFeedback(campaign, "", "skipped", cause=cause or INVALID, fault=fault)

    def _stated_kind(self, event: Fields, amounts: Amounts) -> tuple[Kind | None, str]:
        """With the cause, if it is skipped."""
        word = event["type"] and event["type"].strip().casefold()
        kind = self.kinds.get(word, "skipped") if word else None
        if kind == "skipped":
            return kind, word if word in _KNOWN_TYPES else MISS if says_no(word) else OTHER_TYPE
        if kind != "not_shown" and amounts and is_miss(amounts, kind == "conversion"):
            return "skipped", MISS
        return kind, ""

    def _guess(self, event: Fields, amounts: Amounts) -> Guess:
        """Feedback with no type is a click, unless something says that it may not be one."""
        if self._type_path:
            raise BadRecordError(
                "invalid_field",
                f"{self._type_path}: is missing, so this may not be a click. Send it, "
                'or correct "type" in ADBANDIT_FEEDBACK_FIELDS',
            )
        is_called_a_click = False
        for name in TYPE_LOOKALIKES:
            # An object that a mapped path leads into is an envelope, and names no kind of event.
            if is_blank(event[name]) or (
                name in self._entered and isinstance(event[name], dict | list)
            ):
                continue
            if (word := str(event[name]).strip()).casefold() not in self._click_words:
                # An object may hold a user's id, which a dead letter's detail must not.
                is_object = isinstance(event[name], dict | list)
                what = "an object" if is_object else repr(word[:_LONGEST_WORD_QUOTED])
                raise BadRecordError(
                    "invalid_field",
                    f"type: is missing, and {name} is {what}, which is no "
                    f'click word. Send a type, or map type to {name} with {{"type": "{name}"}} in '
                    "ADBANDIT_FEEDBACK_FIELDS, and list your click words in ADBANDIT_CLICK_TYPES",
                )
            is_called_a_click = True
        if event["value"] is None and not amounts:
            return CLICK
        if is_called_a_click:
            return judge_click(event, amounts)
        return guess(event, amounts, self._click_words)


def first_appended(claimed: int | None, appended: int) -> int:
    """When a record first reached Kafka. A retried dead letter says so itself."""
    return claimed if claimed and claimed < appended else appended


def with_first_appended(value: bytes, ms: int) -> bytes:
    """The JSON object with one more field in front. The same field further on overrides it."""
    start, field = json_start(value), b'{"adbandit_first_appended_ms":%d,' % ms
    return value[:start] + value[start:].replace(b"{", field, 1)


def absent_fields(paths: Mapping[Any, str], values: Iterable[bytes | None]) -> list[str]:
    """The mapped fields for which none of the values has anything at the path."""

    class Nothing(BaseModel):
        pass

    reader, absent = FieldReader(Nothing, paths, also=paths), list(paths)
    for value in values:
        try:
            event = reader.read(value)
        except BadRecordError:
            continue
        absent = [name for name in absent if event.get(name) is None]
    return absent
