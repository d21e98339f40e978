"""Asking a schema registry for schemas, through Confluent's REST API."""

import re
import ssl
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import httpx
from pydantic import BaseModel, Field, ValidationError

from schemas.errors import UnavailableError, UserError
from schemas.reading.fields import BadRecordError
from schemas.registry.encryption import Encryption, RuleSet
from schemas.registry.protoc import is_compiled
from schemas.registry.settings import RegistrySettings

TIMEOUT_SECONDS = 5
# The API's own codes for a subject, a version and a schema that it does not have. Any other 404
# comes from a wrong URL or a proxy, and says nothing about a record.
_NOT_FOUND_CODES = (40401, 40402, 40403)
# Confluent's code for a schema that it has, and that the user may not read.
_DENIED_CODE = 40301
_CONTEXT = re.compile(r":\.[^:]*:")
_ADVICE = {
    401: "check ADBANDIT_SCHEMA_REGISTRY_USERNAME and ADBANDIT_SCHEMA_REGISTRY_PASSWORD",
    403: "allow this user to read the schemas",
}
_WRONG_URL = "check that ADBANDIT_SCHEMA_REGISTRY_URL is the root of Confluent's API"


class _Reference(BaseModel):
    name: str
    subject: str
    version: int


class _Metadata(BaseModel):
    tags: dict[str, list[str]] | None = None


class _Registered(BaseModel):
    text: str = Field(alias="schema")
    format: str | None = Field(None, alias="schemaType")
    references: list[_Reference] | None = None
    subject: str | None = None
    rule_set: RuleSet | None = Field(None, alias="ruleSet")
    metadata: _Metadata | None = None


class Schema(NamedTuple):
    format: str
    text: str
    imports: dict[str, str]
    """By name, the text of each schema that it needs. Each comes after those that it needs."""
    encryption: Encryption


class _RefusedError(UnavailableError):
    """The registry works, but will not answer this request."""

    def __init__(self, message: str, status: int, code: object) -> None:
        super().__init__(message)
        self.is_forbidden = status == 403
        self.may_hide_a_miss = self.is_forbidden and code != _DENIED_CODE
        """Redpanda forbids an id that does not exist too, so that nobody learns which ones do."""


class Client:
    """It raises UnavailableError for every answer that is not about the schema itself."""

    def __init__(self, settings: RegistrySettings) -> None:
        login = settings.schema_registry_login
        self._addresses = deque(settings.schema_registry_addresses)
        self._http = httpx.Client(
            auth=login if any(login) else None, verify=_tls(settings), timeout=TIMEOUT_SECONDS
        )

    def formats(self) -> list[str]:
        """The formats that the registry supports, which any user who is logged in may ask."""
        answer = self._get("schemas/types")
        if not isinstance(answer, list):
            raise self._not_a_registry()
        return sorted(map(str, answer))

    def schema(self, id_: int, subject: str) -> Schema | None:
        """None if the registry does not have it."""
        if not (registered := self._by_id(id_, subject)):
            return None
        tags = registered.metadata and registered.metadata.tags
        encryption = Encryption(registered.rule_set or RuleSet(), tags or {})
        schema = Schema(registered.format or "AVRO", registered.text, {}, encryption)
        # JSON can be read without its schema, so what that refers to does not matter otherwise.
        if schema.format != "JSON" or encryption.of_fields:
            self._add_imports(id_, registered, schema.imports, set())
        return schema

    def _by_id(self, id_: int, subject: str) -> _Registered | None:
        """Each context of a registry numbers its schemas apart, and the subject tells which it is.

        A sender may name its subjects otherwise, so the id is then looked for by itself.
        """
        is_hidden = False
        for query in ({"subject": subject}, {}):
            try:
                if registered := self._registered(f"schemas/ids/{id_}", query):
                    return registered
            except _RefusedError as error:
                if not (error.may_hide_a_miss and (is_hidden or self._is_stray(id_, subject))):
                    raise
                is_hidden = True
        if is_hidden:
            detail = f"the registry has no schema {id_}, or hides it from this user"
            raise BadRecordError("unknown_schema", detail)
        return None

    def _is_stray(self, id_: int, subject: str) -> bool:
        """Whether a forbidden id is no schema of the topic, so that waiting for a grant is vain."""
        # A user who may describe the registry is told whether the id exists.
        with suppress(_RefusedError):
            return self._get(f"schemas/ids/{id_}/versions", {"subject": subject}) is None
        # A user who may read the topic's subject may read all its schemas.
        try:
            self._get(f"subjects/{quote(subject, safe='')}/versions/latest")
        except _RefusedError as error:
            if error.is_forbidden:
                raise UnavailableError(
                    f"{error} of {subject}, or to describe the registry"
                ) from None
        return True

    def _add_imports(
        self, id_: int, registered: _Registered, imports: dict[str, str], seen: set[str]
    ) -> None:
        context = _CONTEXT.match(registered.subject or "")
        for reference in registered.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            # A subject that names no context is in that of the schema which refers to it.
            subject = reference.subject
            if context and not _CONTEXT.match(subject):
                subject = context[0] + subject
            path = f"subjects/{quote(subject, safe='')}/versions/{reference.version}"
            if not (needed := self._registered(path, {"deleted": "true"})):
                raise BadRecordError(
                    "unknown_schema",
                    f"schema {id_} refers to version {reference.version} of "
                    f"{subject[:200]!r}, which the registry does not have",
                )
            self._add_imports(id_, needed, imports, seen)
            imports[reference.name] = needed.text

    def _registered(self, path: str, query: dict[str, str]) -> _Registered | None:
        if (answer := self._get(path, query)) is None:
            return None
        try:
            registered = _Registered.model_validate(answer)
        except ValidationError:
            raise self._not_a_registry() from None
        if registered.format == "PROTOBUF":
            registered.text = self._compiled(path, query) or registered.text
        return registered

    def _compiled(self, path: str, query: dict[str, str]) -> str | None:
        """A registry may accept text that Google's compiler refuses, so its own result is better.

        Not every registry has one to give: Apicurio sends raw bytes, which JSON has damaged.
        """
        with suppress(UnavailableError, ValidationError):
            text = _Registered.model_validate(
                self._get(path, query | {"format": "serialized"})
            ).text
            return text if is_compiled(text) else None
        return None

    def _get(self, path: str, query: dict[str, str] | None = None) -> Any:
        """From the first address that works, which is also the first to be asked next time."""
        path += f"?{urlencode(query)}" if query else ""
        for _ in range(len(self._addresses) - 1):
            with suppress(UnavailableError):
                return self._get_from(self._addresses[0], path)
            self._addresses.rotate(-1)
        return self._get_from(self._addresses[0], path)

    def _get_from(self, address: str, path: str) -> Any:
        """None if the registry does not have it. No error quotes a body, which may echo a login."""
        registry = f"the schema registry at {address}"
        try:
            response = self._http.get(f"{address}/{path}")
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError, UnicodeError) as error:
            raise UnavailableError(f"{registry} cannot be reached: {error}") from None
        status, answer = response.status_code, None
        with suppress(ValueError):
            answer = response.json()
        if status == 200 and answer is not None:
            return answer
        code = answer.get("error_code") if isinstance(answer, dict) else None
        if status == 404 and code in _NOT_FOUND_CODES:
            return None
        if status == 429 or status >= 500:
            raise UnavailableError(f"{registry} is not working: it answers with {status}")
        message = f"{registry} answers with {status}: {_ADVICE.get(status, _WRONG_URL)}"
        raise _RefusedError(message, status, code)

    def _not_a_registry(self) -> UnavailableError:
        return UnavailableError(f"{self._addresses[0]} is no schema registry: {_WRONG_URL}")


def _tls(settings: RegistrySettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.schema_registry_ca_file)
    except OSError:
        raise UserError("ADBANDIT_SCHEMA_REGISTRY_CA_FILE: must be a readable PEM file") from None
    if certificate := settings.schema_registry_cert_file:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, settings.schema_registry_key_file, password="")
        except OSError:
            raise UserError(
                "ADBANDIT_SCHEMA_REGISTRY_CERT_FILE and ADBANDIT_SCHEMA_REGISTRY_KEY_FILE must "
                "hold a certificate and its key, in PEM and not encrypted"
            ) from None
    return context
