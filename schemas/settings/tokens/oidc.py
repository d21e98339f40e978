"""Tokens from an OIDC provider, by the client credentials grant of RFC 6749."""

import base64
import http.client
import ssl
import time
import urllib.request
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode

from pydantic import BaseModel, Field, SecretStr, ValidationError

from schemas.errors import UnavailableError, UserError
from schemas.settings.kafka_login import KafkaLogin
from schemas.settings.tokens.source import Token

_TIMEOUT_SECONDS = 5
_MOST_BYTES = 1024 * 1024
_TRY_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_CHECK_THE_CLIENT = "check ADBANDIT_KAFKA_OAUTH_CLIENT_ID and ADBANDIT_KAFKA_OAUTH_CLIENT_SECRET"
_CHECK_THE_URL = "check ADBANDIT_KAFKA_OAUTH_TOKEN_URL"
_ALLOW_THE_GRANT = "allow this client the client credentials grant"
# Only these words of a refusal are repeated, because the rest may quote the secret.
_ADVICE_BY_ERROR = {
    "invalid_client": _CHECK_THE_CLIENT,
    "invalid_grant": _CHECK_THE_CLIENT,
    "access_denied": _CHECK_THE_CLIENT,
    "invalid_scope": "check ADBANDIT_KAFKA_OAUTH_SCOPE",
    "invalid_request": "it may need ADBANDIT_KAFKA_OAUTH_SCOPE",
    "unauthorized_client": f"{_CHECK_THE_CLIENT}, and {_ALLOW_THE_GRANT}",
    "unsupported_grant_type": _ALLOW_THE_GRANT,
}


class _Grant(BaseModel):
    access_token: str = Field(pattern=r"^[A-Za-z0-9._~+/-]+=*$")
    # An endpoint need not say. Few tokens last less than a minute.
    expires_in: float = Field(60, gt=0, allow_inf_nan=False)


@dataclass(frozen=True)
class TokenEndpoint:
    url: str
    client_id: str
    client_secret: SecretStr
    scope: str | None
    ca_file: Path | None

    @classmethod
    def of(cls, login: KafkaLogin) -> Self:
        url, secret = login.kafka_oauth_token_url, login.kafka_oauth_client_secret
        assert url and secret and login.kafka_oauth_client_id
        scope, ca_file = login.kafka_oauth_scope, login.kafka_oauth_ca_file
        return cls(url, login.kafka_oauth_client_id, secret, scope, ca_file)

    def __str__(self) -> str:
        return f"Kafka's token endpoint at {self.url.partition('?')[0]}"

    def issue(self) -> Token:
        asked_at = time.time()
        status, body = self._post()
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRY_LATER:
            raise UnavailableError(f"{self} is unavailable: it answers HTTP {status}")
        if status != HTTPStatus.OK:
            raise UserError(f"{self} refused to give a token {_why_refused(status, body)}")
        try:
            grant = _Grant.model_validate_json(body)
        except ValidationError:
            raise UserError(f"{self} answered with no usable token: {_CHECK_THE_URL}") from None
        return Token(SecretStr(grant.access_token), asked_at + grant.expires_in)

    def _post(self) -> tuple[int, bytes]:
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        parts = self.client_id, self.client_secret.get_secret_value()
        login = base64.b64encode(":".join(quote(part, safe="") for part in parts).encode())
        headers = {"Authorization": f"Basic {login.decode()}", "Accept": "application/json"}
        request = urllib.request.Request(self.url, urlencode(form).encode(), headers)
        try:
            with self._opener().open(request, timeout=_TIMEOUT_SECONDS) as response:
                body = response.read(_MOST_BYTES)
                # Reading with a limit does not complain of a reply that was cut short.
                if response.length and len(body) < _MOST_BYTES:
                    raise http.client.IncompleteRead(b"")
                return response.status, body
        except http.client.HTTPException:
            raise UnavailableError(f"{self} is unavailable: it gave no whole answer") from None
        except OSError as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                advice = "check the host name and ADBANDIT_KAFKA_OAUTH_CA_FILE"
                raise UserError(f"{self} has a certificate that is not trusted: {advice}") from None
            raise UnavailableError(f"{self} is unavailable: {cause}") from None

    def _opener(self) -> urllib.request.OpenerDirector:
        """Unlike urllib's usual one it follows no redirect, which could take the secret away."""
        opener = urllib.request.OpenerDirector()
        if self.url.lower().startswith("http:"):
            opener.add_handler(urllib.request.HTTPHandler())
            return opener
        try:
            trusted = ssl.create_default_context(cafile=self.ca_file)
        except OSError:
            raise UserError("ADBANDIT_KAFKA_OAUTH_CA_FILE: must hold PEM certificates") from None
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=trusted))
        return opener


def _why_refused(status: int, body: bytes) -> str:
    for error, advice in _ADVICE_BY_ERROR.items():
        if f'"{error}"'.encode() in body:
            return f"({error}): {advice}"
    is_about_the_client = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    return f"(HTTP {status}): {_CHECK_THE_CLIENT if is_about_the_client else _CHECK_THE_URL}"
