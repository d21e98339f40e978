from contextlib import closing

import pytest
from google.protobuf import json_format

from schemas.reading.fields import BadRecordError
from schemas.reading.parser import ParsedFeedback
from schemas.registry.parser import TopicParser
from schemas.settings import Settings
from tests.support.registries import FakeRegistry

ARRIVAL = 1_772_366_400_000
TOPIC = "adbandit.feedback"
CLICK = {"impression_id": "i-1", "campaign": "spring"}
EVENT = """
syntax = "proto3";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/money.proto";

message Event {
  enum EventType { EVENT_TYPE_UNSPECIFIED = 0; EVENT_TYPE_CLICK = 1; EVENT_TYPE_VIEW = 2; }
  enum Action { CLICK = 0; NOT_SHOWN = 1; }
  enum Answer { SAID_NO = 0; SAID_YES = 1; }
  message Arms { repeated string names = 1; }
  message Viewer { bool is_new = 1; int32 age = 2; string city = 3; float score = 4; bool ok = 5; }
  message Nothing {}

  string impression_id = 1;
  string campaign = 2;
  repeated string eligible_arms = 3;
  int32 slots = 4;
  int32 slot = 5;
  int32 reply_partition = 6;
  uint64 user_id = 7;
  string event_id = 8;
  google.protobuf.Timestamp timestamp = 9;
  string word = 10;
  EventType kind = 11;
  Action action = 12;
  Answer answer = 13;
  bool plain_flag = 14;
  double plain_number = 15;
  optional bool optional_flag = 16;
  google.protobuf.BoolValue wrapped_flag = 17;
  Arms allowed = 18;
  Viewer viewer = 19;
  map<string, string> labels = 20;
  google.protobuf.Struct traits = 21;
  google.type.Money price = 22;
  confluent.type.Decimal total = 23 [(confluent.field_meta) = { doc: "With tax" }];
  float amount = 24;
  oneof payload { Nothing click = 25; Nothing view = 26; }
  repeated Viewer others = 27;
  Event inner = 28;
}
"""


@pytest.fixture(scope="module")
def event():
    """One schema for most tests, since compiling starts a process."""
    with closing(FakeRegistry()) as registry:
        encode = registry.protobuf(EVENT)
        encode.url = registry.url
        yield encode


def parser_of(event, **settings):
    parser = TopicParser(Settings(schema_registry_url=event.url, **settings))
    for topic in parser.schemas:
        parser.learn(topic, [event()])
    return parser


def impression(event, paths=(), **fields):
    read = parser_of(event, impression_fields=dict(paths)).impression(event(**CLICK | fields))
    return {name: value for name, value in read.items() if value is not None}


def feedback(event, paths=(), **fields):
    return parser_of(event, feedback_fields=dict(paths)).feedback(event(**CLICK | fields), ARRIVAL)


def test_fields_that_were_not_set_are_absent_but_partition_zero_is_a_partition(event):
    assert impression(event) == CLICK | {"reply_partition": 0}
    assert feedback(event) == ParsedFeedback("spring", "i-1", "click", ARRIVAL, ARRIVAL)
    given = {"slots": 2, "reply_partition": 3, "eligible_arms": ["A"]}
    read = impression(event, user_id=2**64 - 1, **given)
    assert read == CLICK | given | {"user_id": str(2**64 - 1)}
    defaulted = parser_of(event, default_campaign="d").impression(event(impression_id="i"))
    assert defaulted["campaign"] == "d"
    with pytest.raises(BadRecordError, match="impression_id: is missing"):
        impression(event, impression_id="")


def test_a_list_in_a_message_can_be_empty(event):
    paths = {"eligible_arms": "allowed.names"}
    assert impression(event, paths, allowed={})["eligible_arms"] == []
    assert "eligible_arms" not in impression(event, paths)


def test_context_can_be_a_message_a_map_or_a_struct(event):
    read = impression(event, {"context": "viewer"}, viewer={"score": 0.1})
    assert read["context"] == {"is_new": False, "age": 0, "score": 0.1, "ok": False}
    assert impression(event, {"context": "labels"}, labels={"a": "b"})["context"] == {"a": "b"}
    traits = {"age": 31.0, "tags": ["x", None], "geo": {"de": True}, "far": float("inf")}
    assert impression(event, {"context": "traits"}, traits=traits)["context"] == traits


FLAG, TYPED = {"clicked": "plain_flag"}, {"type": "kind", "clicked": "plain_flag"}


@pytest.mark.parametrize(
    ("paths", "fields", "kind"),
    [
        (FLAG, {"plain_flag": True}, "click"),
        (FLAG, {"plain_flag": False}, "skipped"),
        ({"reward": "plain_number"}, {"plain_number": 1}, "click"),
        ({"reward": "plain_number"}, {}, "skipped"),
        ({"clicked": "optional_flag"}, {}, "click"),
        ({"clicked": "optional_flag"}, {"optional_flag": False}, "skipped"),
        ({"clicked": "wrapped_flag"}, {}, "click"),
        ({"clicked": "wrapped_flag"}, {"wrapped_flag": {"value": False}}, "skipped"),
        ({"clicked": "answer"}, {"answer": "SAID_YES"}, "click"),
        ({"clicked": "answer"}, {}, "skipped"),
        ({"type": "plain_flag"}, {"plain_flag": True}, "click"),
        ({"type": "plain_flag"}, {}, "skipped"),
        ({"type": "kind"}, {"kind": "EVENT_TYPE_CLICK"}, "click"),
        ({"type": "kind"}, {"kind": "EVENT_TYPE_VIEW"}, "skipped"),
        ({"type": "kind"}, {"kind": 99}, "skipped"),
        ({"type": "action"}, {}, "click"),
        ({"type": "action"}, {"action": "NOT_SHOWN"}, "not_shown"),
        ({"type": "action", **FLAG}, {}, "skipped"),
        ({"type": "action", **FLAG}, {"action": "NOT_SHOWN"}, "not_shown"),
        (TYPED, {"kind": "EVENT_TYPE_CLICK", "plain_flag": True}, "click"),
        (TYPED, {"kind": "EVENT_TYPE_VIEW"}, "skipped"),
        ({"type": "word", **FLAG}, {"word": "conversion"}, "conversion"),
        ({"type": "payload_case"}, {"click": {}}, "click"),
        ({"type": "payload_case"}, {"view": {}}, "skipped"),
    ],
    ids=str,
)
def test_what_is_a_click(event, paths, fields, kind):
    assert feedback(event, paths, **fields).kind == kind


@pytest.mark.parametrize(
    ("paths", "fields", "detail"),
    [
        (TYPED, {"kind": "EVENT_TYPE_CLICK"}, 'plain_flag: is zero or was not set.*"clicked"'),
        ({"reward": "plain_number", **FLAG}, {"plain_flag": True}, "plain_number: is zero"),
        ({"type": "word", "reward": "plain_number"}, {"word": "conversion"}, "says conversion"),
        ({"type": "kind"}, {}, "kind: is EVENT_TYPE_UNSPECIFIED"),
        ({}, {"view": {}}, "payload_case is 'view'"),
    ],
    ids=str,
)
def test_what_may_or_may_not_be_a_click_is_refused(event, paths, fields, detail):
    with pytest.raises(BadRecordError, match=detail):
        feedback(event, paths, **fields)


def test_an_enum_can_be_listed_by_its_whole_name(event):
    parser = parser_of(event, feedback_fields={"type": "kind"}, click_types="EVENT_TYPE_VIEW")
    assert parser.feedback(event(**CLICK, kind="EVENT_TYPE_VIEW"), ARRIVAL).kind == "click"


def test_times_and_money(event):
    stated = {"seconds": ARRIVAL // 1000 - 1, "nanos": 250_000_000}
    assert feedback(event, timestamp=stated).happened == ARRIVAL - 750
    for seconds in (0, -62135596800, 2**62):
        assert feedback(event, timestamp={"seconds": seconds}).happened == ARRIVAL
    for name, value in {
        "price": {"units": 59, "nanos": 900_000_000},
        "total": {"value": (5990).to_bytes(2), "scale": 2},
        "amount": 59.9,
    }.items():
        order = feedback(event, {"type": "word", "value": name}, word="conversion", **{name: value})
        assert order.value == 59_900_000


def test_a_stamp_is_an_unknown_field_to_other_readers(event):
    parser, value = parser_of(event), event(**CLICK)
    stamped = parser.stamped(TOPIC, parser.stamped(TOPIC, value, 1000), 2000)
    assert parser.feedback(stamped, ARRIVAL).first_appended == 1000
    assert json_format.MessageToDict(event.message.FromString(stamped[6:])) == {
        "impressionId": "i-1",
        "campaign": "spring",
    }


def nested(depth):
    """Field 28, in itself."""
    payload = b""
    for _ in range(depth):
        length = bytes([len(payload) & 127 | 128, len(payload) >> 7])
        payload = b"\xe2\x01" + length + payload
    return payload


@pytest.mark.parametrize(
    ("payload", "detail"),
    [
        (b"", "which of the schema's messages"),
        (b"\xfe\xff\xff\xff\x0f", "which of the schema's messages"),
        (b"\x02\x08", "does not have"),
        (b"\x02\x01", "does not have"),
        (b"\0\x0a\xff\xff\xff\xff\x07abc", "does not fit"),
        (b"\0\x0a\x01\xff", "does not fit"),
        (b"\0" + nested(2000), "does not fit"),
        (b"\0" + b"\xda\x01\0" * 70_000, "values"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_decoded_gets_a_reason(event, payload, detail):
    with pytest.raises(BadRecordError, match=detail) as raised:
        parser_of(event, impression_fields={"context": "others"}).impression(event()[:5] + payload)
    assert raised.value.reason == "undecodable"


def test_imports_indexes_and_maps_as_the_java_serializer_writes_them(registry, reader):
    shared = 'syntax = "proto2"; package ads; message Ad { optional string id = 1 [default="d"]; }'
    registry.register(shared, "PROTOBUF", subject="ads/shared.proto")
    text = """
        syntax = "proto3";
        import "ads/shared.proto";
        message Unused {}
        message Outer {
          map<string, int32> counts = 1;
          message Request {
            .ads.Ad ad = 1;
            repeated ContextEntry context = 2;
            message ContextEntry { option map_entry = true; string key = 1; string value = 2; }
          }
        }
    """
    start = registry.register(text, "PROTOBUF", references=["ads/shared.proto"])
    read = reader(impression_fields={"impression_id": "ad.id"}, default_campaign="c").impression
    expected = {"impression_id": "d", "campaign": "c", "context": {"a": "b"}}
    # With and without the entry of `counts` among the nested messages.
    for indexes in (b"\x04\x02\x02", b"\x04\x02\x00"):
        assert read(start + indexes + b"\x0a\x00\x12\x06\x0a\x01a\x12\x01b") == expected


def test_a_oneof_called_event_is_looked_at_like_the_json_field(registry, reader):
    text = 'syntax = "proto3"; message E { oneof event { int32 click = 1; int32 hover = 2; } }'
    encode = registry.protobuf(text)
    read = reader(feedback_fields={"impression_id": "click"}, default_campaign="c").feedback
    assert read(encode(click=7))[:3] == ("c", "7", "click")
    read = reader(feedback_fields={"impression_id": "hover"}, default_campaign="c").feedback
    with pytest.raises(BadRecordError, match="event is 'hover'"):
        read(encode(hover=7))


def test_a_schema_that_cannot_be_compiled_is_a_reason_and_is_tried_once(registry, reader, capfd):
    start = registry.register('syntax = "proto3"; message A { Missing b = 1; }', "PROTOBUF")
    for _ in range(3):
        with pytest.raises(BadRecordError, match=r'cannot be used: .*"Missing" is not defined'):
            reader().impression(start + b"\0")
    # One request is for the text, and one for what the registry has compiled.
    assert (len(registry.requests), capfd.readouterr().err) == (2, "")


@pytest.mark.parametrize("paths", [{}, {"currency": "price.currency_code"}])
def test_money_gives_its_currency(event, paths):
    paths = {"type": "word", "value": "price"} | paths
    order = feedback(event, paths, word="conversion", price={"units": 59, "currency_code": "JPY"})
    assert (order.value, order.currency) == (59_000_000, "JPY")


def test_every_name_of_a_flag_is_read_and_an_unset_arm_or_revenue_is_absent(registry, reader):
    encode = registry.protobuf("""
        syntax = "proto3";
        message Event {
          string impression_id = 1; string campaign = 2; string type = 3;
          int32 outcome = 4; int64 arm = 5; double revenue = 6;
        }
    """)
    assert reader().feedback(encode(**CLICK)).kind == "skipped"
    click = reader().feedback(encode(**CLICK, outcome=1))
    assert (click.kind, click.arm, click.doubt) == ("click", "", "")
    with pytest.raises(
        BadRecordError, match=r'outcome: is zero or was not set.*{"reward": "unused"}'
    ):
        reader().feedback(encode(**CLICK, type="click"))
