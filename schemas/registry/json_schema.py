"""Finding the encrypted fields of JSON, which is all that a JSON Schema is read for."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from schemas.registry.encryption import Encryption
from schemas.registry.values import Decode, Encrypted


class _Part(NamedTuple):
    """A schema that applies to a value, and the document in which its `$ref` is looked up."""

    schema: Any
    document: Any


def decoder(text: str, imports: Mapping[str, str], encryption: Encryption) -> Decode:
    root, documents = json.loads(text), {name: json.loads(each) for name, each in imports.items()}

    def marked(value: Any, parts: list[_Part], path: str, tags: list[str]) -> Any:
        parts = _with_subschemas(parts, documents)
        if not parts:
            return value
        tags = [*tags, *(tag for part in parts for tag in part.schema.get("confluent:tags", ()))]
        if isinstance(value, dict):
            properties = _below(parts, "properties")
            return {
                k: marked(v, _below(properties, k), f"{path}.{k}", []) for k, v in value.items()
            }
        if isinstance(value, list):
            return [marked(item, _below(parts, "items"), path, tags) for item in value]
        cipher = isinstance(value, str) and encryption.cipher(path, tags)
        return Encrypted(value, cipher) if cipher else value

    return lambda payload, _: marked(from_json(payload), [_Part(root, root)], "$", [])


def _below(parts: Iterable[_Part], key: str) -> list[_Part]:
    return [_Part(schema[key], document) for schema, document in parts if key in schema]


def _with_subschemas(parts: list[_Part], documents: Mapping[str, Any]) -> list[_Part]:
    """With all that they refer to or offer as choices. A schema may refer to itself."""
    found, left = dict[int, _Part](), list(parts)
    while left:
        schema, document = part = left.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = part
            for keyword in ("allOf", "anyOf", "oneOf"):
                left += [_Part(each, document) for each in schema.get(keyword, ())]
            if "$ref" in schema:
                name, _, pointer = schema["$ref"].partition("#")
                target = document = documents.get(name) if name else document
                for step in pointer.split("/")[1:]:
                    target = target.get(step) if isinstance(target, dict) else None
                left.append(_Part(target, document))
    return list(found.values())
