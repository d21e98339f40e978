"""Asking a schema registry for schemas, through Confluent's REST API."""

import ssl
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field, ValidationError

from schemas.errors import UnavailableError, UserError
from schemas.parsing import BadRecordError
from schemas.registry.settings import RegistrySettings

TIMEOUT_SECONDS = 5
# The API's own codes for a subject, a version and a schema that it does not have. Any other 404
# comes from a wrong URL or a proxy, and says nothing about a record.
_NOT_FOUND_CODES = (40401, 40402, 40403)
# Confluent's registry then gives a Protobuf schema compiled. Others ignore it.
_COMPILED = "format=serialized"
_ADVICE = {
    401: "check ADBANDIT_SCHEMA_REGISTRY_USERNAME and ADBANDIT_SCHEMA_REGISTRY_PASSWORD",
    403: "allow this user to read the schemas",
}
_WRONG_URL = "check that ADBANDIT_SCHEMA_REGISTRY_URL is the root of Confluent's API"


class _Reference(BaseModel):
    name: str
    subject: str
    version: int


class _Registered(BaseModel):
    text: str = Field(alias="schema")
    format: str | None = Field(None, alias="schemaType")
    references: list[_Reference] | None = None


class Schema(NamedTuple):
    format: str
    text: str
    imports: dict[str, str]
    """By name, the text of each schema that it needs. Each comes after those that it needs."""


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

    def schema(self, id_: int) -> Schema | None:
        if not (registered := self._registered(f"schemas/ids/{id_}?{_COMPILED}")):
            return None
        schema = Schema(registered.format or "AVRO", registered.text, {})
        # JSON can be read without its schema, so what that refers to does not matter.
        if schema.format != "JSON":
            self._add_imports(id_, registered, schema.imports, set())
        return schema

    def _add_imports(
        self, id_: int, registered: _Registered, imports: dict[str, str], seen: set[str]
    ) -> None:
        for reference in registered.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            if not (needed := self._registered(f"{path}?deleted=true&{_COMPILED}")):
                raise BadRecordError(
                    "unknown_schema",
                    f"schema {id_} refers to version {reference.version} of "
                    f"{reference.subject[:200]!r}, which the registry does not have",
                )
            self._add_imports(id_, needed, imports, seen)
            imports[reference.name] = needed.text

    def _registered(self, path: str) -> _Registered | None:
        answer = self._get(path)
        try:
            return None if answer is None else _Registered.model_validate(answer)
        except ValidationError:
            raise self._not_a_registry() from None

    def _get(self, path: str) -> Any:
        """From the first address that works, which is also the first to be asked next time."""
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
        raise UnavailableError(
            f"{registry} answers with {status}: {_ADVICE.get(status, _WRONG_URL)}"
        )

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
