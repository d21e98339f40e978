"""Which fields Confluent's serializers encrypt, by the rules that are registered with a schema."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, Field

Cipher = Literal["randomised", "deterministic"]

_DETERMINISTIC = "AES256_SIV"
_WILDCARDS = {"**.*": ".*", "**": ".*", "*": "[^.]*", "?": "[^.]"}


class EncryptionRule(BaseModel):
    type: str | None = None
    mode: str | None = None
    disabled: bool | None = None
    tags: list[str] | None = None
    params: dict[str, str] | None = None


class RuleSet(BaseModel):
    on_fields: list[EncryptionRule] | None = Field(None, alias="domainRules")
    on_payload: list[EncryptionRule] | None = Field(None, alias="encodingRules")


class Encryption:
    def __init__(self, rule_set: RuleSet, tags_by_pattern: Mapping[str, list[str]]) -> None:
        """Besides the tags in a schema's text, its metadata can give tags to fields by name."""
        self._rules = _in_force(rule_set.on_fields, "ENCRYPT")
        self._tags = [(_regex(pattern), tags) for pattern, tags in tags_by_pattern.items()]
        self.of_fields = bool(self._rules)
        self.of_payload = bool(_in_force(rule_set.on_payload, "ENCRYPT_PAYLOAD"))

    def cipher(self, full_name: str, own_tags: Iterable[str]) -> Cipher | None:
        """For the text and the bytes in this field. None if they are not encrypted."""
        tags = {*own_tags}.union(*(t for name, t in self._tags if name.fullmatch(full_name)))
        algorithms = {
            (rule.params or {}).get("encrypt.dek.algorithm")
            for rule in self._rules
            if not rule.tags or tags.intersection(rule.tags)
        }
        if not algorithms:
            return None
        return "deterministic" if algorithms == {_DETERMINISTIC} else "randomised"


def _in_force(rules: list[EncryptionRule] | None, type_: str) -> list[EncryptionRule]:
    return [r for r in rules or () if r.type == type_ and r.mode != "READ" and not r.disabled]


def _regex(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"(\*\*\.\*|\*\*|\*|\?)", pattern)
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts))
