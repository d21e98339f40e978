"""Bytes are a number only where the schema says which."""

import pytest

from schemas.reading.fields import BadRecordError
from schemas.values import as_number
from tests.support.registries import record_schema

IDS = {"impression_id": "string", "campaign": "string"}
CLICK = {"impression_id": "i-1", "campaign": "spring"}
START = b"\x06i-1\x0cspring\x14conversion"
UNSCALED = (5990).to_bytes(2)
DECIMAL = {"logicalType": "decimal", "precision": 9, "scale": 2}
BIG_DECIMAL = {"logicalType": "big-decimal"}
PROTO = """
    syntax = "proto3";
    import "google/protobuf/wrappers.proto";
    message Event {
      string impression_id = 1;
      string campaign = 2;
      string type = 3;
      bytes value = 4;
      google.protobuf.BytesValue wrapped = 5;
      bytes slot = 6;
      map<string, bytes> context = 7;
    }
"""


def order(registry, field, payload):
    schema = record_schema("Order", **IDS, type="string")
    schema["fields"].append({"name": "value"} | field)
    return registry.register(schema) + START + payload


@pytest.mark.parametrize(
    ("field", "payload"),
    [
        ({"type": {"type": "bytes"} | BIG_DECIMAL}, b"\x08\x04" + UNSCALED + b"\x04"),
        ({"type": {"type": "bytes"} | BIG_DECIMAL}, b"\x08\x04" + (599).to_bytes(2) + b"\x02"),
        ({"type": "bytes"} | BIG_DECIMAL, b"\x08\x04" + UNSCALED + b"\x04"),
        ({"type": "bytes"} | DECIMAL, b"\x04" + UNSCALED),
        ({"type": ["null", "bytes"]} | DECIMAL, b"\x02\x04" + UNSCALED),
        ({"type": {"type": "bytes", "logicalType": "decimal"}, "scale": 2}, b"\x04" + UNSCALED),
        ({"type": {"type": "bytes"} | DECIMAL, "scale": 5}, b"\x04" + UNSCALED),
        ({"type": {"type": "bytes"} | DECIMAL | {"scale": "2"}}, b"\x04" + UNSCALED),
        ({"type": {"type": "long"} | DECIMAL}, b"\xcc\x5d"),
        ({"type": "string"} | DECIMAL, b"\x0a59.90"),
    ],
    ids=str,
)
def test_every_avro_decimal_is_exact(registry, reader, field, payload):
    assert reader().feedback(order(registry, field, payload)).value == 59_900_000


@pytest.mark.parametrize(
    ("field", "payload"),
    [
        ({"type": "bytes"}, b"\x04" + UNSCALED),
        ({"type": {"type": "bytes", "logicalType": "money"}}, b"\x04" + UNSCALED),
        ({"type": {"type": "fixed", "name": "F", "size": 2}}, UNSCALED),
        ({"type": {"type": "fixed", "name": "F", "size": 2}} | DECIMAL, UNSCALED),
    ],
    ids=str,
)
def test_other_bytes_are_no_amount_and_keep_no_click_out(registry, reader, field, payload):
    value = order(registry, field, payload)
    read = reader().feedback(value)
    assert (read.kind, read.value) == ("skipped", 0) and read.fault.startswith("value: is bytes")
    assert reader().feedback(value.replace(b"\x14conversion", b"\x0aclick")).kind == "click"


@pytest.mark.parametrize(
    ("event", "name", "key"),
    [
        ("feedback", "slot", "slot"),
        ("feedback", "reward", "reward"),
        ("feedback", "clicked", "Clicked"),
        ("feedback", "clicked", "is_click"),
        ("feedback", "reward", "outcome"),
        ("impression", "slots", "slots"),
        ("impression", "reply_partition", "reply_partition"),
    ],
)
def test_bytes_are_no_other_number_either(registry, reader, event, name, key):
    flat = registry.avro(record_schema("Event", **IDS, **{key: "bytes"}))(CLICK | {key: b"\x10"})
    with pytest.raises(BadRecordError, match=f"{key}: is bytes"):
        getattr(reader(), event)(flat)
    schema = record_schema("Event", **IDS, page=record_schema("Page", n="bytes"))
    nested = registry.avro(schema)(CLICK | {"page": {"n": b"\x10"}})
    with pytest.raises(BadRecordError, match="n: is bytes"):
        getattr(reader(**{f"{event}_fields": {name: "page.n"}}), event)(nested)


@pytest.mark.parametrize(
    ("field", "written"),
    [
        ({"type": "bytes"}, bytes.fromhex("1772366398")),
        ({"type": "long", "logicalType": "local-timestamp-millis"}, 1_772_366_398_000),
    ],
)
def test_neither_bytes_nor_a_local_time_is_a_moment(registry, reader, field, written):
    schema = record_schema("Click", **IDS)
    schema["fields"].append({"name": "timestamp"} | field)
    read = reader().feedback(registry.avro(schema)(**CLICK, timestamp=written))
    assert (read.kind, read.happened) == ("click", read.first_appended)


def test_protobuf_bytes_are_no_number(registry, reader):
    encode, conversion = registry.protobuf(PROTO), CLICK | {"type": "conversion"}
    assert "value: is bytes" in reader().feedback(encode(**conversion, value=UNSCALED)).fault
    wrapped = encode(**conversion, wrapped={"value": UNSCALED})
    assert (
        "wrapped: is bytes" in reader(feedback_fields={"value": "wrapped"}).feedback(wrapped).fault
    )
    with pytest.raises(BadRecordError, match="slot: is bytes"):
        reader().feedback(encode(**CLICK, slot=b"\x10"))
    viewer = {"age": b"\x20", "large": b"\x1e\x10", "group": b"\xab"}
    context = reader().impression(encode(**CLICK, context=viewer))["context"]
    assert context == {"age": "0x20", "large": "0x1e10", "group": "ab"}
    assert not any(map(as_number, context.values()))
