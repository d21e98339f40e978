"""The settings that say how to log in to Kafka."""

import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, FilePath, SecretStr, field_validator, model_validator

_PASSWORD_LOGIN = ("kafka_username", "kafka_password")
_OIDC_LOGIN = ("kafka_oauth_token_url", "kafka_oauth_client_id", "kafka_oauth_client_secret")
_NEEDED_BY_MECHANISM = {
    "SCRAM-SHA-512": _PASSWORD_LOGIN,
    "SCRAM-SHA-256": _PASSWORD_LOGIN,
    "PLAIN": _PASSWORD_LOGIN,
    "OAUTHBEARER": _OIDC_LOGIN,
    "AWS_MSK_IAM": ("kafka_aws_region",),
}
_OPTIONAL_FOR_OIDC = ("kafka_oauth_scope", "kafka_oauth_extensions", "kafka_oauth_ca_file")
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
# RFC 7628 allows only letters in a name, and keeps "auth" for the token.
_EXTENSION = re.compile(r"\s*(?!auth\b)([A-Za-z]+)\s*=\s*([!-~]+)\s*")


class KafkaLogin(BaseModel):
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None

    kafka_sasl_mechanism: Literal[
        "SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = "SCRAM-SHA-512"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None

    kafka_oauth_token_url: str | None = None
    kafka_oauth_client_id: str | None = None
    kafka_oauth_client_secret: SecretStr | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_extensions: str | None = None
    kafka_oauth_ca_file: FilePath | None = None

    kafka_aws_region: str | None = None

    @field_validator("kafka_oauth_token_url")
    @classmethod
    def _safe_for_a_secret(cls, value: str | None) -> str | None:
        if value and not _is_safe_for_a_secret(value):
            raise ValueError(
                "must look like https://host/path, with no user name or password in it "
                "(http:// is only for localhost, since the secret is sent there)"
            )
        return value

    @field_validator("kafka_oauth_extensions")
    @classmethod
    def _names_and_values(cls, value: str | None) -> str | None:
        _parse_extensions(value)
        return value

    @field_validator("kafka_aws_region")
    @classmethod
    def _region(cls, value: str | None) -> str | None:
        if value and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", value):
            raise ValueError("must be the cluster's region, such as eu-west-1")
        return value

    @model_validator(mode="after")
    def _one_whole_login(self) -> Self:
        mechanism, protocol = self.kafka_sasl_mechanism, self.kafka_security_protocol
        needed = _NEEDED_BY_MECHANISM[mechanism]
        for other, fields in _NEEDED_BY_MECHANISM.items():
            for field in fields + _OPTIONAL_FOR_OIDC * (other == "OAUTHBEARER"):
                if fields != needed and getattr(self, field):
                    raise ValueError(
                        f"ADBANDIT_{field.upper()} is not used when ADBANDIT_KAFKA_SASL_MECHANISM "
                        f"is {mechanism}: remove it, or choose {other}"
                    )
        if any(bool(getattr(self, field)) != protocol.startswith("SASL") for field in needed):
            variables = ", ".join(f"ADBANDIT_{field.upper()}" for field in needed)
            raise ValueError(
                f"{variables} and a SASL_ value of ADBANDIT_KAFKA_SECURITY_PROTOCOL go together"
            )
        if mechanism == "AWS_MSK_IAM" and protocol != "SASL_SSL":
            raise ValueError("AWS_MSK_IAM needs ADBANDIT_KAFKA_SECURITY_PROTOCOL=SASL_SSL")
        return self

    @property
    def logs_in_by_token(self) -> bool:
        return bool(self.kafka_oauth_token_url or self.kafka_aws_region)

    @property
    def sasl_mechanism(self) -> str | None:
        """What the broker is told. MSK takes its IAM tokens as OAUTHBEARER."""
        if self.logs_in_by_token:
            return "OAUTHBEARER"
        return self.kafka_sasl_mechanism if self.kafka_password else None

    @property
    def sasl_extensions(self) -> dict[str, str]:
        return _parse_extensions(self.kafka_oauth_extensions)


def _is_safe_for_a_secret(text: str) -> bool:
    try:
        url = urlsplit(text)
        has_address = (url.hostname or "").encode("idna") and url.port != 0
    except ValueError:
        return False
    private = url.scheme == "https" or (url.scheme == "http" and url.hostname in _LOOPBACK)
    return bool(has_address and private and re.fullmatch("[!-~]+", text)) and "@" not in url.netloc


def _parse_extensions(text: str | None) -> dict[str, str]:
    pairs = [_EXTENSION.fullmatch(pair) for pair in text.split(",")] if text else []
    extensions = {pair[1]: pair[2] for pair in pairs if pair}
    if len(extensions) < len(pairs):
        raise ValueError(
            "must look like logicalCluster=lkc-123,identityPoolId=pool-456, "
            "with each name given once and made of letters only"
        )
    return extensions
