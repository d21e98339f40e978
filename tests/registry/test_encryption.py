"""Fields that Confluent's serializers encrypt never pass for their plain values."""

import json

import pytest

from schemas.reading.fields import BadRecordError
from tests.support.registries import record_schema

SECRET = "3q2+7wAAAAAAAAAAkHc0n9Zr0Zb0vQ7fXw1n2Y8="
EVENT = {"impression_id": "i-1", "campaign": "spring"}
VIEWER = {"email": SECRET, "device": "phone"}
RULE = {"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]}
DETERMINISTIC = RULE | {"params": {"encrypt.dek.algorithm": "AES256_SIV"}}
TEXTS = ("impression_id", "campaign", "user_id", "segment", "type", "value", "note")


def avro(registry, tagged, **options):
    def with_tags(schema):
        for field in schema["fields"]:
            field["confluent:tags"] = ["PII"] * (field["name"] in tagged)
        return schema

    viewer = with_tags(record_schema("Viewer", email="string", device="string"))
    fields = dict.fromkeys(TEXTS, ["null", "string"]) | {"context": ["null", viewer]}  # noqa: RUF024
    return registry.avro(with_tags(record_schema("ads.Event", **fields)), **options)


def protobuf(registry, tagged, **options):
    def fields(*names):
        tags = ' [(confluent.field_meta).tags = "PII"]'
        return "".join(f"string {n} = {i}{tags * (n in tagged)};" for i, n in enumerate(names, 1))

    text = f"""
        syntax = "proto3"; package ads; import "confluent/meta.proto";
        message Event {{ {fields(*TEXTS)} Viewer context = 20; }}
        message Viewer {{ {fields(*VIEWER)} }}
    """
    return registry.protobuf(text, **options)


def json_schema(registry, tagged, **options):
    def properties(*names):
        return {n: {"type": "string", "confluent:tags": ["PII"] * (n in tagged)} for n in names}

    viewer = {"$ref": "#/$defs/v", "$defs": {"v": {"properties": properties(*VIEWER)}}}
    registry.register(viewer, "JSON", subject="viewer.json")
    context = {"oneOf": [{"type": "null"}, {"$ref": "viewer.json"}]}
    schema = {"properties": properties(*TEXTS) | {"context": context}}
    start = registry.register(schema, "JSON", references=["viewer.json"], **options)
    return lambda **fields: start + json.dumps(fields).encode()


@pytest.fixture(params=[avro, protobuf, json_schema])
def encoder(request, registry):
    def register(*tagged, rule=RULE, **options):
        return request.param(registry, tagged, ruleSet={"domainRules": [rule]}, **options)

    return register


def test_an_encrypted_field_is_refused_only_where_it_is_read(encoder, reader):
    encode = encoder("user_id", "note", "email", "value")
    with pytest.raises(BadRecordError, match=r"user_id: is encrypted .* Map user_id"):
        reader().impression(encode(**EVENT, user_id=SECRET))
    value = encode(**EVENT, user_id=SECRET, note=SECRET, context=VIEWER, value=SECRET)
    read = reader(impression_fields={"user_id": "unused"}).impression(value)
    assert (read["context"]["email"], read["context"]["device"]) == (None, "phone")
    assert reader().feedback(value).kind == "click"
    order = reader().feedback(encode(**EVENT, type="conversion", value=SECRET))
    assert order.fault.startswith("value: is encrypted")


def test_a_deterministic_cipher_keeps_users_apart_but_gives_no_type(encoder, reader):
    value = encoder("user_id", "type", rule=DETERMINISTIC)(**EVENT, user_id=SECRET, type=SECRET)
    assert reader().impression(value)["user_id"] == SECRET
    with pytest.raises(BadRecordError, match="type: is encrypted"):
        reader().feedback(value)


def test_tags_can_stand_beside_the_schema(encoder, reader):
    encode = encoder(metadata={"tags": {"**.segm?nt": ["PII"], "*.*.*.user_id": ["PII"]}})
    assert reader().impression(encode(**EVENT, user_id="u"))["user_id"] == "u"
    with pytest.raises(BadRecordError, match="segment: is encrypted"):
        reader().impression(encode(**EVENT, segment=SECRET))


def test_a_tag_can_give_an_avro_fields_full_name(registry, reader):
    rules = {
        "ruleSet": {"domainRules": [RULE]},
        "metadata": {"tags": {"ads.Viewer.email": ["PII"]}},
    }
    value = avro(registry, (), **rules)(**EVENT, context=VIEWER)
    with pytest.raises(BadRecordError, match="email: is encrypted"):
        reader(impression_fields={"user_id": "context.email"}).impression(value)


def test_a_rule_with_no_tags_encrypts_all_text(registry, reader):
    encode = avro(registry, (), ruleSet={"domainRules": [RULE | {"tags": None}]})
    with pytest.raises(BadRecordError, match="impression_id: is encrypted"):
        reader().feedback(encode(**EVENT))


@pytest.mark.parametrize("change", [{"disabled": True}, {"type": "CEL_FIELD"}, {"tags": ["PCI"]}])
def test_other_rules_change_nothing(registry, reader, change):
    encode = avro(registry, ["user_id"], ruleSet={"domainRules": [RULE | change]})
    assert reader().impression(encode(**EVENT, user_id="u"))["user_id"] == "u"


def test_records_that_are_encrypted_whole_are_named(registry, reader):
    rules = {"encodingRules": [RULE | {"type": "ENCRYPT_PAYLOAD"}]}
    with pytest.raises(BadRecordError, match="encrypts whole records"):
        reader().feedback(registry.register("{}", "JSON", ruleSet=rules) + SECRET.encode())
