"""Where registries differ: Apicurio's formats, Redpanda's ACLs and Confluent's contexts."""

import base64
from contextlib import closing

import pytest

from schemas.errors import UnavailableError
from schemas.reading.fields import BadRecordError
from tests.support.registries import FakeApicurio3, FakeRedpanda, compiled, frame, record_schema
from tests.support.waiting import eventually
from tests.support.world import said

EVENT = {"impression_id": "i-1", "campaign": "spring"}
SCHEMA = record_schema("Request", impression_id="string", campaign="string")
SWAPPED = record_schema("Other", campaign="string", impression_id="string")
PROTO = 'syntax = "proto3"; message Request { string impression_id = 1; string campaign = 2; }'
IMPRESSIONS, FEEDBACK = "adbandit.impressions-value", "adbandit.feedback-value"


@pytest.fixture
def redpanda():
    with closing(FakeRedpanda()) as registry:
        yield registry


def test_apicurio_3_gives_every_format_and_its_references(reader):
    with closing(FakeApicurio3()) as registry:
        read = reader(schema_registry_url=registry.url).impression
        assert read(registry.avro(SCHEMA, subject="Request")(EVENT)) == EVENT
        assert read(registry.protobuf(PROTO)(**EVENT)) == EVENT
        union = registry.register(["Request"], references=["Request"])
        assert read(union + b"\0\x06i-1\x0cspring") == EVENT


def test_a_protobuf_schema_that_the_registry_has_compiled_is_preferred(registry, reader):
    value = registry.register("text that only the registry understands", "PROTOBUF")
    text = base64.b64encode(compiled(PROTO)).decode()
    registry._serialized = lambda registered: (200, registered | {"schema": text})
    assert reader().impression(value + b"\0\x0a\x03i-1\x12\x06spring") == EVENT


@pytest.mark.parametrize("grant", ["the topic's subject", "describe"])
def test_redpandas_403_for_a_missing_id_is_a_bad_record(redpanda, reader, grant):
    redpanda.avro(SCHEMA, subject=IMPRESSIONS)
    redpanda.readable = {IMPRESSIONS} if grant != "describe" else set()
    redpanda.may_describe = grant == "describe"
    with pytest.raises(BadRecordError, match="has no schema 77, or hides it") as raised:
        reader(schema_registry_url=redpanda.url).impression(frame(77) + b"junk")
    assert raised.value.reason == "unknown_schema"


@pytest.mark.parametrize(
    ("subject", "readable", "may_describe"),
    [
        (IMPRESSIONS, {FEEDBACK}, False),
        (IMPRESSIONS, set(), True),
        ("Request", {IMPRESSIONS}, True),
    ],
)
def test_redpandas_403_for_a_missing_grant_is_waited_for(
    redpanda, reader, subject, readable, may_describe
):
    value, read = (
        redpanda.avro(SCHEMA, subject=subject)(EVENT),
        reader(schema_registry_url=redpanda.url),
    )
    redpanda.readable, redpanda.may_describe = readable, may_describe
    with pytest.raises(UnavailableError, match="403: allow this user"):
        read.impression(value)
    redpanda.readable = {subject}
    assert read.impression(value) == EVENT


def test_on_redpanda_junk_blocks_nothing_and_a_missing_grant_loses_nothing(make_world, redpanda):
    world = make_world(schema_registry_url=redpanda.url)
    impressions, feedback = world.topics.impressions, world.topics.feedback
    impression = redpanda.avro(SCHEMA, subject=f"{impressions}-value")
    click = redpanda.avro(SCHEMA, subject=f"{feedback}-value")
    hidden_click = redpanda.avro(SWAPPED, subject="Other")
    a, b = (EVENT | {"impression_id": id_} for id_ in "ab")
    redpanda.readable = {f"{impressions}-value"}
    world.create(max_age="10m")
    worker = world.start_worker()
    world.send(impressions, frame(77) + b"junk", impression(a), impression(b), partition=0)
    eventually(lambda: world.total("shown"), equals=2)
    world.send(feedback, click(a), hidden_click(b), partition=0)
    said(worker, f"allow this user to read the schemas of {feedback}-value")

    redpanda.readable.add(f"{feedback}-value")
    world.settle()
    assert (world.total("clicks"), world.json("dead-letters", "list")["total"]) == (1, 2)
    worker.stop()
    redpanda.readable.add("Other")
    assert world.json("dead-letters", "retry") == {"sent_back": 1, "still_bad": 1}
    world.start_worker()
    world.settle()
    assert world.total("clicks") == 2
    world.run("audit", "spring")


def test_one_id_is_another_schema_in_each_topics_context(make_world, registry):
    world = make_world(schema_registry_url=registry.url)
    impressions, feedback = world.topics.impressions, world.topics.feedback
    registry.avro(record_schema("Stranger", a="string", b="string"), id_=1)
    impression = registry.avro(SCHEMA, id_=1, subject=f":.ads:{impressions}-value")
    click = registry.avro(SWAPPED, id_=1, subject=f":.web:{feedback}-value")
    world.create()
    world.start_worker()
    world.send(impressions, impression(EVENT))
    world.settle()
    world.send(feedback, click(EVENT))
    world.settle()
    assert (world.total("shown"), world.total("clicks")) == (1, 1)
    assert world.json("audit", "spring")["clicks"] == 1
    assert world.run("check").stdout.count("impression_id='i-1', campaign='spring'") == 2


def test_a_reference_is_looked_for_in_its_schemas_context(registry, reader):
    registry.register(SWAPPED | {"name": "Request"}, subject="Request", id_=1)
    registry.register(SCHEMA, subject=":.ads:Request", id_=1)
    start = registry.register(["Request"], references=["Request"], subject=f":.ads:{IMPRESSIONS}")
    assert reader().impression(start + b"\0\x06i-1\x0cspring") == EVENT


@pytest.mark.parametrize("subject", [IMPRESSIONS, "Request"])
def test_a_url_can_name_the_context_whatever_the_subject(registry, reader, subject):
    registry.avro(SWAPPED, id_=1, subject=IMPRESSIONS)
    value = registry.avro(SCHEMA, id_=1, subject=f":.ads:{subject}")(EVENT)
    assert reader(schema_registry_url=f"{registry.url}/contexts/.ads").impression(value) == EVENT
