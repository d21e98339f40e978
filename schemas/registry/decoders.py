"""A decoder for a schema of any format. Importing this needs the `registry` extra."""

from typing import Any

from schemas.errors import UnavailableError
from schemas.parsing import BadRecordError
from schemas.registry import avro, protobuf
from schemas.registry.cache import Decoder
from schemas.registry.client import Client, Schema
from schemas.registry.values import Decode

_LONGEST_CAUSE = 200


def load_decoder(client: Client, id_: int) -> Decoder | None:
    """None if the registry does not have the id."""
    if not (schema := client.schema(id_)):
        return None
    if schema.format == "JSON":
        return Decoder(lambda payload, _: payload, is_json=True)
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

    return Decoder(decode_or_refuse)


def _compile(schema: Schema) -> Decode:
    if schema.format == "AVRO":
        return avro.decoder(schema.text, schema.imports.values())
    if schema.format == "PROTOBUF":
        return protobuf.decoder(schema.text, schema.imports)
    raise ValueError(f"its format is {schema.format}, and not Avro, Protobuf or JSON Schema")


def _undecodable(what: str, error: Exception) -> BadRecordError:
    return BadRecordError("undecodable", f"{what}: {str(error)[:_LONGEST_CAUSE]}")
