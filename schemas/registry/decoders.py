"""A decoder for a schema of any format. Importing this needs the `registry` extra."""

from typing import Any

from schemas.errors import UnavailableError
from schemas.reading.fields import BadRecordError
from schemas.registry import avro, json_schema, protobuf
from schemas.registry.cache import Decoder
from schemas.registry.client import Client, Schema
from schemas.registry.values import Decode

_LONGEST_CAUSE = 200


def load_decoder(client: Client, subject: str, id_: int) -> Decoder | None:
    """None if the registry does not have the id."""
    if not (schema := client.schema(id_, subject)):
        return None
    if schema.encryption.of_payload:
        raise BadRecordError(
            "undecodable",
            f"a rule of schema {id_} encrypts whole records, and adbandit has no keys",
        )
    is_json = schema.format == "JSON"
    if is_json and not schema.encryption.of_fields:
        return Decoder(None, is_json)
    # The libraries raise errors of a dozen kinds for a bad schema or bad bytes.
    try:
        decode = _compile(schema)
    except UnavailableError:
        raise
    except Exception as error:
        raise _undecodable(f"schema {id_} cannot be used", error) from None

    def decode_or_refuse(payload: bytes, needed: frozenset[str]) -> Any:
        try:
            return decode(payload, needed)
        except Exception as error:
            raise _undecodable(f"the record does not fit schema {id_}", error) from None

    return Decoder(decode_or_refuse, is_json)


def _compile(schema: Schema) -> Decode:
    if schema.format == "AVRO":
        return avro.decoder(schema.text, schema.imports.values(), schema.encryption)
    if schema.format == "PROTOBUF":
        return protobuf.decoder(schema.text, schema.imports, schema.encryption)
    if schema.format == "JSON":
        return json_schema.decoder(schema.text, schema.imports, schema.encryption)
    raise ValueError(f"its format is {schema.format}, and not Avro, Protobuf or JSON Schema")


def _undecodable(what: str, error: Exception) -> BadRecordError:
    return BadRecordError("undecodable", f"{what}: {str(error)[:_LONGEST_CAUSE]}")
