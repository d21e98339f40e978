import json
import random
import re
import shlex
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from operator import itemgetter

import fastavro
import pytest

from schemas.reading.fields import BadRecordError
from tests.support.registries import record_schema
from tests.support.servers import ROOT

NOON = datetime(2026, 3, 1, 11, 59, 58, tzinfo=UTC)
NOON_MS, ARRIVAL = 1_772_366_398_000, 1_772_366_400_000
IDS = {"impression_id": "string", "campaign": "string"}
CLICK = {"impression_id": "i-1", "campaign": "spring"}
UUID = uuid.UUID("8f14e45f-ceea-467f-9a5b-0c1d2e3f4a5b")


def logical(type_, name, /, **more):
    return {"type": type_, "logicalType": name, **more}


def number(value):
    fastavro.schemaless_writer(written := BytesIO(), "long", value)
    return written.getvalue()


def test_the_mapping_works_as_it_does_for_json(registry, reader):
    device = {"type": "enum", "name": "Device", "symbols": ["PHONE", "DESKTOP"]}
    schema = record_schema(
        "ads.Request",
        request=record_schema("Header", id="long", tags={"type": "array", "items": "string"}),
        campaign=["null", "string", "int"],
        eligible_arms=["null", {"type": "array", "items": "string"}],
        device=device,
        traits={"type": "map", "values": ["null", "string", "double", "boolean"]},
        slots=["null", "int"],
    )
    event = {
        "request": {"id": 2**62 + 1, "tags": ["x", "u-7"]},
        "campaign": 42,
        "eligible_arms": ["A"],
        "device": "PHONE",
        "traits": {"age": 31.5, "new": False, "city": "Köln", "none": None},
        "slots": None,
    }
    paths = {"impression_id": "request.id", "user_id": "request.tags.1"}
    read = reader(impression_fields=paths | {"segment": "device", "context": "traits"}).impression
    assert (
        read(registry.avro(schema)(event))
        == read(json.dumps(event).encode())
        == {
            "impression_id": str(2**62 + 1),
            "campaign": "42",
            "eligible_arms": ["A"],
            "segment": "PHONE",
            "context": event["traits"],
            "user_id": "u-7",
        }
    )


@pytest.mark.parametrize(
    ("type_", "value", "happened"),
    [
        (logical("long", "timestamp-millis"), NOON, NOON_MS),
        (logical("long", "timestamp-micros"), NOON, NOON_MS),
        (logical("long", "timestamp-nanos"), NOON_MS * 10**6, NOON_MS),
        ("string", NOON.isoformat(), NOON_MS),
        (logical("long", "timestamp-millis"), 0, ARRIVAL),
        (logical("long", "timestamp-millis"), 2**63 - 1, ARRIVAL),
        (logical("long", "local-timestamp-millis"), NOON_MS, ARRIVAL),
        (logical("long", "local-timestamp-micros"), 2**63 - 1, ARRIVAL),
        (logical("long", "local-timestamp-nanos"), NOON_MS * 10**6, ARRIVAL),
        (logical("int", "date"), date(2026, 3, 1), ARRIVAL),
        (logical("int", "time-millis"), 5000, ARRIVAL),
    ],
    ids=str,
)
def test_only_a_time_with_a_zone_is_believed(registry, reader, type_, value, happened):
    encode = registry.avro(record_schema("Click", **IDS, timestamp=["null", type_]))
    read = reader().feedback(encode(**CLICK, timestamp=value))
    assert (read.kind, read.happened) == ("click", happened)


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        (logical("bytes", "decimal", precision=10, scale=2), Decimal("59.90")),
        (logical("fixed", "decimal", name="D", size=16, precision=38, scale=18), Decimal("59.9")),
        ("float", 59.9),
        ("double", 59.9),
    ],
)
def test_money_is_exact(registry, reader, type_, value):
    encode = registry.avro(record_schema("Event", **IDS, type="string", value=type_))
    assert reader().feedback(encode(**CLICK, type="conversion", value=value)).value == 59_900_000


@pytest.mark.parametrize(
    ("type_", "value", "id_"),
    [
        (logical("string", "uuid"), str(UUID).upper(), str(UUID).upper()),
        (logical("fixed", "uuid", name="U", size=16), UUID, str(UUID)),
        ({"type": "fixed", "name": "F", "size": 2}, b"\xff\x00", "ff00"),
        ("bytes", b"\x01\xfe", "01fe"),
    ],
)
def test_ids(registry, reader, type_, value, id_):
    encode = registry.avro(record_schema("Request", impression_id=type_, campaign="string"))
    assert reader().impression(encode(impression_id=value, campaign="c"))["impression_id"] == id_


def test_nan_is_a_miss_and_no_segment(registry, reader):
    encode = registry.avro(record_schema("Event", **IDS, reward="float", segment="double"))
    value = encode(**CLICK, reward=float("nan"), segment=float("nan"))
    assert (reader().feedback(value).kind, reader().impression(value)) == ("skipped", CLICK)


def test_a_union_of_referenced_records_tells_the_kind_by_the_name(registry, reader):
    shared = record_schema("ads.Ad", id="string")
    registry.register(shared, subject="ads.Ad")
    for name in ("ads.Click", "ads.View"):
        registry.register(record_schema(name, ad="Ad"), references=["ads.Ad"], subject=name)
    start = registry.register(["ads.Click", "ads.View"], references=["ads.Click", "ads.View"])
    click, view = (start + number(branch) + b"\x06i-1" for branch in (0, 1))

    paths = {"impression_id": "ad.id"}
    read = reader(feedback_fields=paths | {"type": "@name"}, default_campaign="c").feedback
    assert (read(click)[:3], read(view).kind) == (("c", "i-1", "click"), "skipped")
    unmapped = reader(feedback_fields=paths, default_campaign="c").feedback
    assert unmapped(click).kind == "click"
    with pytest.raises(BadRecordError, match=r"@name is 'View', so this may not be a click"):
        unmapped(view)


def test_a_wide_record_reads_like_a_narrow_one_and_is_still_checked(registry, reader):
    geo = record_schema("Geo", city=["null", "string"], score="float")
    unused = {f"unused_{n}": ["null", "string"] for n in range(10)}
    encode = registry.avro(record_schema("View", home=geo, **IDS, context="Geo", **unused))
    place = {"city": "Köln", "score": 0.1}
    value = encode(**CLICK, home=place, context=place, unused_9="x")
    assert reader().impression(value) == CLICK | {"context": place | {"@name": "Geo"}}
    mapped = reader(impression_fields={"segment": "home.city", "user_id": "unused_9"})
    assert itemgetter("segment", "user_id")(mapped.impression(value)) == ("Köln", "x")
    with pytest.raises(BadRecordError, match="@name is 'View'"):
        reader().feedback(value)
    for damaged in (value[:-1], value[:-2], value + b"x"):
        with pytest.raises(BadRecordError, match="does not fit"):
            reader().impression(damaged)


def test_a_default_that_does_not_fit_its_type_does_no_harm(registry, reader):
    schema = record_schema("Click", **IDS)
    schema["fields"][0]["default"] = None
    assert reader().impression(registry.register(schema) + b"\x06i-1\x0cspring") == CLICK


@pytest.mark.parametrize(
    ("type_", "payload", "detail"),
    [
        ("string", b"", "ends too soon"),
        ("string", number(2**40) + b"abc", "ends too soon"),
        ("string", b"\x02a and more", "9 bytes are left over"),
        ("string", b"\x02\xff", "utf-8"),
        (["null", "int"], number(7), "union"),
        ({"type": "array", "items": "int"}, number(2**50) + b"\0" * 9, "ends too soon"),
        ({"type": "array", "items": "null"}, number(2**50), "no bytes"),
        (["null", "Odd"], b"\2" * 200_000, "recursion"),
        (logical("bytes", "decimal", precision=9), number(200_000) + b"\1" * 200_000, "decimal"),
        ("Nowhere", b"", "schema 1 cannot be used: .*Nowhere"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_decoded_gets_a_reason(registry, reader, type_, payload, detail):
    with pytest.raises(BadRecordError, match=detail) as raised:
        reader().impression(registry.register(record_schema("Odd", only=type_)) + payload)
    assert raised.value.reason == "undecodable"


def test_a_few_bytes_cannot_ask_for_millions_of_records():
    """In a new process, since fastavro takes its limit when it is first imported."""
    schema = json.dumps({"type": "array", "items": record_schema("Empty")})
    payload = number(5_000_000) + b"\0"
    code = (
        "from schemas.registry.avro import *; from schemas.registry.encryption import *; "
        f"decoder({schema!r}, [], Encryption(RuleSet(), {{}}))({payload!r}, frozenset())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Cannot read 5000000 array items" in done.stderr


def test_damaged_records_raise_nothing_but_a_reason(registry, reader):
    context = {"type": "map", "values": ["string", "float", logical("int", "date")]}
    encode = registry.avro(record_schema("Event", **IDS, context=context, type=["null", "string"]))
    whole, read = encode(**CLICK, context={"a": "b", "c": 1.5}, type="click"), reader()
    rng, reasons = random.Random(0), set()
    for _ in range(2000):
        value = bytearray(whole[: rng.randrange(6, len(whole) + 20)])
        value[rng.randrange(5, len(value))] = rng.randrange(256)
        try:
            read.feedback(bytes(value))
        except BadRecordError as bad:
            reasons.add(bad.reason)
    assert "undecodable" in reasons and reasons <= {"undecodable", "invalid_field"}


def test_a_schema_id_in_a_header_is_named(registry, reader):
    bare = registry.avro(record_schema("Click", **IDS))(impression_id=str(UUID), campaign="c")[5:]
    for read in (reader().impression, reader().feedback):
        with pytest.raises(BadRecordError, match="header") as raised:
            read(bare)
        assert raised.value.reason == "unsupported_format"
        with pytest.raises(BadRecordError, match="EOF"):
            read(b'{"impression_id": ')


def test_the_example_in_the_docs(registry, reader, monkeypatch):
    page = (ROOT / "docs/registry.md").read_text()
    for block in re.findall(r"```sh\n(export ADBANDIT_FEEDBACK.*?)```", page, re.S):
        for assignment in shlex.split(block)[1::2]:
            monkeypatch.setenv(*assignment.split("=", 1))
    encode = registry.avro(json.loads(re.search(r"```json\n(.*?)```", page, re.S)[1]))
    shared = {"ad": {"request_id": 7, "campaign": "spring"}, "at": NOON, "total": Decimal("59.90")}
    view, click, order = (
        reader().feedback(encode(**shared, action=word)) for word in ("VIEW", "CLICK", "PURCHASE")
    )
    assert (view.kind, click[:4]) == ("skipped", ("spring", "7", "click", NOON_MS))
    assert (order.kind, order.value) == ("conversion", 59_900_000)
