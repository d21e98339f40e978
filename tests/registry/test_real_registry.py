"""The whole loop with Apicurio's registry, and records from Confluent's own serializers."""

import importlib
import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    topic_record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from adbandit.services.local import running
from schemas.errors import UnavailableError
from schemas.reading.fields import BadRecordError
from tests.support.ports import free_port
from tests.support.registries import Apicurio, frame, record_schema

pytestmark = [pytest.mark.extra, pytest.mark.xdist_group("apicurio")]

CONTEXT = SerializationContext("events", MessageField.VALUE)
BY_RECORD = {"subject.name.strategy": topic_record_subject_name_strategy}
PATHS = {"impression_id": "ad.request", "campaign": "ad.campaign"}
PROTOS = {
    "adbandit_test_ad.proto": """
        syntax = "proto3";
        package ads;
        enum Campaign { CAMPAIGN_UNSPECIFIED = 0; spring = 1; summer = 2; }
        message Ad { int64 request = 1; Campaign campaign = 2; }
    """,
    "adbandit_test_events.proto": """
        syntax = "proto3";
        package ads;
        import "adbandit_test_ad.proto";
        import "google/protobuf/timestamp.proto";
        message Unused {}
        message Events {
          map<string, string> labels = 1;
          message Event {
            enum Type { TYPE_UNSPECIFIED = 0; TYPE_CLICK = 1; TYPE_VIEW = 2; TYPE_CONVERSION = 3; }
            Ad ad = 1;
            Type type = 2;
            map<string, string> context = 3;
            google.protobuf.Timestamp timestamp = 4;
            string value = 5;
            optional bool clicked = 6;
            int32 slot = 7;
          }
        }
    """,
}
AVRO_AD = record_schema(
    "ads.Ad",
    request="long",
    campaign={"type": "enum", "name": "Campaign", "symbols": ["spring", "summer"]},
)
OLD_AVRO = record_schema(
    "ads.Event",
    ad="ads.Ad",
    type=["null", {"type": "enum", "name": "Type", "symbols": ["CLICK", "VIEW", "CONVERSION"]}],
    context={"type": "map", "values": "string"},
    value=["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
)
TIME = {"type": "long", "logicalType": "timestamp-micros"}
NEW_AVRO = OLD_AVRO | {"fields": [{"name": "timestamp", "type": TIME}, *OLD_AVRO["fields"]]}
CLOSED_JSON = json.dumps(
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "ads.JsonEvent",
        "type": "object",
        "properties": {name: {} for name in ("ad", "type", "context", "value")},
        "additionalProperties": False,
    }
)


@pytest.fixture(scope="module")
def apicurio(tmp_path_factory):
    with running([server := Apicurio(tmp_path_factory.mktemp("apicurio"), free_port())], False):
        yield server


class Team:
    """A team's serializers, and the deserializers of the others who read its topics."""

    def __init__(self, url, message):
        self.client = client = SchemaRegistryClient({"url": url})
        client.register_schema("ad", Schema(json.dumps(AVRO_AD), "AVRO"))
        references = [SchemaReference("ads.Ad", "ad", 1)]
        self._old, self._new = (
            AvroSerializer(client, Schema(json.dumps(schema), "AVRO", references), conf=BY_RECORD)
            for schema in (OLD_AVRO, NEW_AVRO)
        )
        self._message = message
        self._protobuf = ProtobufSerializer(message, client)
        self._json = JSONSerializer(CLOSED_JSON, client, conf=BY_RECORD)
        avro, protobuf = AvroDeserializer(client), ProtobufDeserializer(message)
        self.readers = [avro, avro, protobuf, JSONDeserializer(CLOSED_JSON)]

    def events(self, first, campaign, type_=None, value=None):
        """One in each of four schemas, with ids from `first` up."""
        now, shared = datetime.now(UTC), {"context": {"device": "phone"}}
        old, new, proto, plain = (
            shared | {"ad": {"request": first + n, "campaign": campaign}} for n in range(4)
        )
        avro = {"type": type_, "value": value and Decimal(value)}
        message = self._message(**proto, type=type_ and f"TYPE_{type_}", value=value, timestamp=now)
        return [
            self._old(old | avro, CONTEXT),
            self._new(new | avro | {"timestamp": now}, CONTEXT),
            self._protobuf(message, CONTEXT),
            self._json(plain | {"type": type_, "value": value}, CONTEXT),
        ]


@pytest.fixture(scope="module")
def team(apicurio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    for name, text in PROTOS.items():
        Path(folder, name).write_text(text)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", *PROTOS]
    subprocess.run(protoc, cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return Team(apicurio.url, importlib.import_module("adbandit_test_events_pb2").Events.Event)


@pytest.fixture
def theirs(make_world, apicurio):
    mapping = {"impression_fields": PATHS, "feedback_fields": PATHS}
    return lambda **settings: make_world(schema_registry_url=apicurio.url, **mapping, **settings)


def test_all_formats_on_one_topic(theirs, team, client):
    world = theirs(kafka_client=client)
    world.create(goal="revenue", context={"device": "category"}, max_age="10m")
    plain = {"ad": {"request": 5, "campaign": "spring"}, "context": {"device": "phone"}}
    world.send(world.topics.impressions, *team.events(1, "spring"), plain)
    world.start_worker()
    world.settle()
    decisions = {d["impression_id"]: d["context"] for d in world.read(world.topics.decisions)}
    assert decisions == dict.fromkeys("12345", {"device": "phone"})  # noqa: RUF024

    for kind, value in (("VIEW", None), ("CLICK", None), ("CONVERSION", "59.90")):
        world.send(world.topics.feedback, *team.events(1, "spring", kind, value))
    world.settle()
    report = world.run("check").stdout
    assert "Schema registry: reached at" in report and "dead letters" not in report
    assert "4 of the last 12 records read as click" in report and "none of the last" not in report
    for command in ("audit", "rebuild", "audit"):
        world.run(command, "spring")
        totals = [world.total(name) for name in ("shown", "clicks", "conversions", "revenue")]
        assert totals == [5, 4, 4, 4 * 59_900_000]
    assert world.read(world.topics.dead_letters) == []


def test_retried_records_keep_their_first_arrival_and_suit_other_readers(theirs, team, reader):
    world = theirs(partitions=1)
    world.layout()
    world.send(world.topics.impressions, *team.events(1, "summer"))
    world.start_worker()
    world.settle()
    world.create("summer", max_age="10m")
    assert world.json("dead-letters", "retry") == {"sent_back": 4, "still_bad": 0}
    world.settle()
    assert world.total("shown", "summer") == 4

    records = world.records(world.topics.impressions)
    ours = reader(schema_registry_url=world.settings.schema_registry_url, impression_fields=PATHS)
    for first, again, read in zip(records[:4], records[4:], team.readers, strict=True):
        assert ours.impression(again.value)["adbandit_first_appended_ms"] == first.timestamp
        before, after = read(first.value, CONTEXT), read(again.value, CONTEXT)
        if hasattr(after, "DiscardUnknownFields"):
            after.DiscardUnknownFields()
        assert before == after


def test_protobuf_that_was_registered_as_text(apicurio, team, reader):
    shared, text = PROTOS
    team.client.register_schema("text/ad", Schema(PROTOS[shared], "PROTOBUF"))
    references = [SchemaReference(shared, "text/ad", 1)]
    id_ = team.client.register_schema("text", Schema(PROTOS[text], "PROTOBUF", references))
    value = frame(id_) + team.events(1, "spring", "CLICK")[2][5:]
    read = reader(schema_registry_url=apicurio.url, feedback_fields=PATHS).feedback(value)
    assert read[:3] == ("spring", "3", "click")


def test_a_missing_id_is_told_from_a_wrong_url(apicurio, reader):
    with pytest.raises(BadRecordError, match="has no schema 999"):
        reader(schema_registry_url=apicurio.url).impression(frame(999))
    for url in (apicurio.url.partition("/apis")[0], f"{apicurio.url}/more"):
        with pytest.raises(UnavailableError, match="404: check that"):
            reader(schema_registry_url=url).impression(frame(999))
