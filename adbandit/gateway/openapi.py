"""The gateway's OpenAPI document, made from the models that the topics use."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from adbandit.gateway.answers import STATUSES, Accepted, NoDecision, Refusal
from schemas.events import Decision, Feedback, Impression
from schemas.limits import MAX_RECORD_BYTES
from schemas.reading.event_format import EventFormat

Schema = dict[str, Any]

_NOT_FOR_CALLERS = ("reply_partition", "adbandit_first_appended_ms")


def openapi(format_: EventFormat, needs_token: bool) -> Schema:
    schemas: Schema = {}
    for model in (Impression, Feedback, Decision, NoDecision, Accepted, Refusal):
        schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= schema.pop("$defs", {}) | {model.__name__: schema}
    optional = ["campaign"] if format_.default_campaign else []
    schemas["Impression"] = _as_sent(
        schemas["Impression"], format_.impression_fields, [*optional, "impression_id"]
    )
    schemas["Feedback"] = _as_sent(schemas["Feedback"], format_.feedback_fields, optional)
    decide = _post(
        "decide",
        "Choose an ad. Without an `impression_id`, the gateway makes one.",
        _ref(Impression),
        {"anyOf": [_ref(Decision), _ref(NoDecision)]},
    )
    feedback = _post(
        "feedback",
        "Report clicks, orders or ads that were not shown. If any event is bad, none is sent.",
        {"anyOf": [_ref(Feedback), {"type": "array", "items": _ref(Feedback)}]},
        _ref(Accepted),
    )
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "adbandit",
            "version": version("adbandit"),
            "description": f"A body has at most {MAX_RECORD_BYTES} bytes.",
        },
        "paths": {"/decide": decide, "/feedback": feedback},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if needs_token else [],
    }


def _ref(model: type[BaseModel]) -> Schema:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _post(name: str, summary: str, body: Schema, answer: Schema) -> Schema:
    reasons = defaultdict(list)
    for reason, status in STATUSES.items():
        if reason not in ("not_found", "wrong_method"):
            reasons[str(status)].append(f"`{reason}`")
    refusals = {
        status: {"description": " or ".join(names), **_json(_ref(Refusal))}
        for status, names in reasons.items()
    }
    return {
        "post": {
            "operationId": name,
            "summary": summary,
            "requestBody": {"required": True, **_json(body)},
            "responses": {"200": {"description": "The answer.", **_json(answer)}} | refusals,
        }
    }


def _as_sent(schema: Schema, paths: Mapping[Any, str], optional: Collection[str]) -> Schema:
    """The model's schema, with each field at the sender's path for it."""
    sent = {key: schema[key] for key in ("title", "description")}
    for name, field in schema["properties"].items():
        if name in _NOT_FOR_CALLERS:
            continue
        is_required, holder = name in schema["required"] and name not in optional, sent
        for step in paths.get(name, name).split("."):
            holder = _member(holder, step, is_required, may_be_index=holder is not sent)
        holder |= field
    return sent


def _member(holder: Schema, step: str, is_required: bool, may_be_index: bool) -> Schema:
    if may_be_index and step.isdecimal():
        holder["type"] = "array"
        items: list[Schema] = holder.setdefault("prefixItems", [])
        items += [{} for _ in range(int(step) + 1 - len(items))]
        return items[int(step)]
    holder["type"] = "object"
    if is_required and step not in holder.setdefault("required", []):
        holder["required"].append(step)
    properties: dict[str, Schema] = holder.setdefault("properties", {})
    return properties.setdefault(step, {})
