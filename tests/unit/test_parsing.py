import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.reading.fields import BadRecordError
from schemas.reading.parser import Parser, absent_fields
from schemas.settings import Settings

NOON = 1_772_366_400_000
ARRIVAL = NOON + 5000
parser = Parser(Settings())


def encode(**fields):
    return json.dumps({"impression_id": "i-1", "campaign": "spring"} | fields).encode()


def feedback(value, using=parser):
    return using.feedback(value, ARRIVAL)


@pytest.mark.parametrize(
    ("value", "reason", "detail"),
    [
        (None, "tombstone", "no value"),
        (b"", "invalid_json", "EOF"),
        (b'{"impression_id": ', "invalid_json", "EOF"),
        (b"[1]", "invalid_json", "object"),
        (b"[" * 100_000, "invalid_json", "recursion"),
        (b'{"impression_id": "\xe9"}', "not_utf8", "byte 19"),
        (encode(impression_id="\ud800"), "invalid_json", "escape"),
        (b"\x00\x00\x00\x00\x07\x06i-1", "unsupported_format", "Avro"),
        (b"\n\x03i-1\x12\x06spring", "unsupported_format", "Protobuf"),
        (b"Obj\x01\x04\x14avro", "unsupported_format", "Avro"),
        (encode(padding="x" * 300_000), "too_large", "limit"),
        (b'{"campaign": "spring"}', "invalid_field", "impression_id"),
        (encode(impression_id=None), "invalid_field", "impression_id"),
        (encode(impression_id=""), "invalid_field", "impression_id"),
        (encode(impression_id=True), "invalid_field", "impression_id"),
        (encode(impression_id=1.5), "invalid_field", "impression_id"),
        (encode(impression_id=float(2**53)), "invalid_field", "impression_id"),
        (encode(impression_id=float("inf")), "invalid_field", "impression_id"),
        (encode(impression_id="x" * 513), "invalid_field", "512"),
        (encode(impression_id=10**600), "invalid_field", "512"),
        (encode(campaign=["a"]), "invalid_field", "campaign"),
        (encode(eligible_arms="A"), "invalid_field", "eligible_arms"),
        (encode(eligible_arms=["A", {}]), "invalid_field", "eligible_arms.1"),
        (encode(eligible_arms=["A"] * 2001), "invalid_field", "2000"),
        (encode(reply_partition=-1), "invalid_field", "reply_partition"),
        (encode(reply_partition=True), "invalid_field", "reply_partition"),
        (b"\xef\xbb\xbf{", "invalid_json", "EOF"),
        (b"\0\0\0\0\7{\6i-1", "unsupported_format", "Avro"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_impressions_get_a_reason(value, reason, detail):
    with pytest.raises(BadRecordError, match=detail) as raised:
        parser.impression(value)
    assert raised.value.reason == reason


def test_null_is_an_absent_field_and_unknown_fields_are_ignored():
    full = encode(eligible_arms=None, segment=None, reply_partition=None, other={"a": 1})
    assert parser.impression(full) == parser.impression(encode())
    assert feedback(encode(type=None, timestamp=None)) == feedback(encode())


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-03-01T12:00:00Z",
        "2026-03-01t12:00:00.000000123z",
        "2026-03-01T13:00:00.000+01:00",
        "2026-03-01 12:00:00+00",
        *(NOON * 10**digits // 1000 for digits in (0, 3, 6, 9)),
        NOON / 1000,
        NOON * 1e6,
        str(NOON * 10**6),
    ],
)
def test_times_in_every_documented_form(timestamp):
    assert feedback(encode(timestamp=timestamp))[3:6] == (NOON, ARRIVAL, False)


@pytest.mark.parametrize(
    "timestamp",
    ["2026-03-01T12:00:00", "noon", True, 0, [2026, 3], {"s": 1}, "nan", 10**400, ARRIVAL + 1],
    ids=lambda value: str(value)[:30],
)
def test_other_times_give_way_to_the_time_of_arrival(timestamp):
    assert feedback(encode(timestamp=timestamp))[2:6] == ("click", ARRIVAL, ARRIVAL, True)


def test_their_own_shapes_and_types():
    paths = {"impression_id": "request.id", "campaign": "items.0.line"}
    theirs = Parser(
        Settings(
            impression_fields=paths,
            feedback_fields=paths | {"type": "event"},
            click_types="CLICK, tap",
            not_shown_types="timeout",
            default_campaign="house",
        )
    )
    event = theirs.impression(b'{"request": {"id": 7}, "items": [{"line": 42}]}')
    assert (event["impression_id"], event["campaign"]) == ("7", "42")
    assert theirs.impression(b'{"request": {"id": 7}}')["campaign"] == "house"
    with pytest.raises(BadRecordError, match=r"request\.id"):
        theirs.impression(encode())

    for word, kind in {"tap": "click", "Click": "click", "TIMEOUT": "not_shown"}.items():
        value = json.dumps({"request": {"id": 7}, "event": word}).encode()
        assert feedback(value, theirs)[:3] == ("house", "7", kind)


@pytest.mark.parametrize("value", [b'{"type": "view", "timestamp": []}', b'{"reward": 0}'])
def test_skipped_feedback_needs_no_other_field(value):
    assert feedback(value).kind == "skipped"


@pytest.mark.parametrize("field", ["reward", "clicked", "Clicked", "REWARD"])
@pytest.mark.parametrize(
    "no",
    [
        0,
        0.0,
        -0.0,
        -1,
        False,
        "0",
        "0.00",
        "0,0",
        "false",
        "FALSE",
        " False",
        "no",
        "N",
        "NaN",
        "0%",
        "$0.00",
        "None",
        {"int": 0},
        [False],
    ],
)
def test_a_miss_is_no_click(field, no):
    assert feedback(encode(**{field: no})).kind == "skipped"
    assert feedback(encode(type="click", **{field: no})).kind == "skipped"
    assert feedback(encode(type="not_shown", **{field: no})).kind == "not_shown"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"url": "/p", "price": 0},
        {"reward": 1, "clicked": True},
        {"type": "click", "reward": 25.5},
        {"type": "click", "reward": None},
        {"event": None},
        {"reward": {"points": 5}},
        {"type": " CLICK"},
        {"type": ""},
        {"event": "Click", "event_type": "click"},
        {"type": "click", "event": "summer sale"},
    ],
    ids=str,
)
def test_what_is_a_click(fields):
    event = feedback(encode(**fields))
    assert (event.kind, event.doubt) == ("click", "")


@pytest.mark.parametrize(
    "fields",
    [
        {"event": "view"},
        {"event": "not_shown"},
        {"event_type": 2},
        {"event_type": 0},
        {"eventType": "view"},
        {"event": {"name": "view"}},
        {"event": "click", "event_type": "view"},
        {"event": "view", "type": None},
    ],
    ids=str,
)
def test_another_word_for_the_type_is_ambiguous(fields):
    with pytest.raises(BadRecordError, match=r"map type to event.*ADBANDIT_FEEDBACK_FIELDS"):
        feedback(encode(**fields))


def test_an_envelope_called_event_is_no_type():
    theirs = Parser(Settings(feedback_fields={"impression_id": "event.id"}))
    assert feedback(encode(event={"id": 7}), theirs).kind == "click"
    with pytest.raises(BadRecordError, match="no click word"):
        feedback(encode(**{"event.id": 7, "event": "view"}), theirs)


@pytest.mark.parametrize("fields", [{}, {"what": None}, {"what": ""}, {"type": "click"}], ids=str)
def test_a_mapped_type_must_be_there(fields):
    theirs = Parser(Settings(feedback_fields={"type": "what"}))
    with pytest.raises(BadRecordError, match=r"what: is missing.*ADBANDIT_FEEDBACK_FIELDS"):
        feedback(encode(**fields), theirs)


@pytest.mark.parametrize(
    ("click_types", "clicks", "others"),
    [
        ("click", [True, 1, 1.0, "1", "True"], [False, 0, 0.0, 2, 0.5]),
        ("TRUE", [True, "true"], [False, 1]),
        ("2", [2, 2.0, "2"], [1, True]),
    ],
)
def test_a_mapped_type_may_be_a_flag_or_a_code(click_types, clicks, others):
    theirs = Parser(Settings(feedback_fields={"type": "what"}, click_types=click_types))
    assert {feedback(encode(what=what), theirs).kind for what in clicks} == {"click"}
    assert {feedback(encode(what=what), theirs).kind for what in others} == {"skipped"}


def test_a_word_has_one_meaning_in_any_letter_case():
    with pytest.raises(ValueError, match="both"):
        Settings(click_types="Tap", not_shown_types="TAP")


@pytest.mark.parametrize(
    "fields",
    [
        {"a": {"b": {"0": "view"}}},
        {"a": {"b": ["view"]}},
        {"a.b": ["view"]},
        {"a": {"b.0": "view"}},
        {"a.b.0": "view", "a": {"c": 1}},
    ],
    ids=str,
)
def test_a_path_reaches_keys_with_dots(fields):
    paths = {"type": "a.b.0", "timestamp": "a.when"}
    assert feedback(encode(**fields), Parser(Settings(feedback_fields=paths))).kind == "skipped"
    assert absent_fields(paths, [b"{", encode(), encode(**fields)]) == ["timestamp"]


@pytest.mark.parametrize("number", [4711.0, 0.0, -3.0, 1e15, 2.0**53 - 1])
def test_a_float_that_is_exactly_a_whole_number_is_that_id(number):
    assert feedback(encode(impression_id=number)).impression_id == str(int(number))
    assert parser.impression(encode(campaign=number))["campaign"] == str(int(number))


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (True, "true"),
        (False, "false"),
        (3.0, "3"),
        (1.5, "1.5"),
        ([1], None),
        (float("nan"), None),
        ("x" * 201, None),
    ],
)
def test_no_segment_costs_a_request_its_answer(sent, read):
    assert parser.impression(encode(segment=sent))["segment"] == read


@pytest.mark.parametrize("cut", [rb"\ud83d", b"\xf0\x9f"])
def test_text_that_was_cut_inside_a_character_costs_no_request_its_answer(cut):
    sent = encode(segment="CUT", context={"agent": "a CUT", "os": 'a "b"'}).replace(b"CUT", cut)
    event = parser.impression(sent)
    assert (event["segment"], event["context"]) == (None, {"agent": {}, "os": 'a "b"'})
    for field in ({"campaign": "CUT"}, {"eligible_arms": ["CUT"]}):
        with pytest.raises(BadRecordError):
            Parser(Settings(default_campaign="a")).impression(encode(**field).replace(b"CUT", cut))


def test_context_can_be_mapped_and_is_absent_unless_it_is_an_object():
    mapped = Parser(Settings(impression_fields={"context": "user.traits"}))
    assert mapped.impression(encode(user={"traits": {"a.b": 1}}))["context"] == {"a.b": 1}
    for user in (None, 7, {"traits": "tv"}, {"traits": [{"a": 1}]}):
        assert mapped.impression(encode(user=user, context={"a": 1}))["context"] is None


@pytest.mark.parametrize("sent", [3, 3.0, "3"])
def test_a_reply_partition_however_it_is_written(sent):
    assert parser.impression(encode(reply_partition=sent))["reply_partition"] == 3


@pytest.mark.parametrize(
    "before", [b"\xef\xbb\xbf", b"\0\0\0\0\7", b"\0\0\0\n{", b"\0\0\0\0\1\xef\xbb\xbf", b" \n"]
)
def test_what_stands_before_the_json_is_passed_over(before):
    assert parser.impression(before + encode()) == parser.impression(encode())
    assert feedback(before + encode()) == feedback(encode())


@given(st.integers(-(10**30), 10**30))
def test_a_numeric_id_is_its_digits(number):
    assert parser.impression(encode(impression_id=number))["impression_id"] == str(number)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
fields = st.sampled_from(
    [
        "impression_id",
        "campaign",
        "eligible_arms",
        "segment",
        "context",
        "reply_partition",
        "type",
        "timestamp",
        "reward",
        "clicked",
        "event",
    ]
)


@given(st.binary() | st.dictionaries(fields, json_values).map(lambda some: encode(**some)))
def test_any_value_is_an_event_or_has_a_short_reason(value):
    for parse in (parser.impression, feedback):
        try:
            assert parse(value)
        except BadRecordError as bad:
            assert 0 < len(bad.detail) < 600
